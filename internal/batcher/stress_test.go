package batcher_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fanin-go/fanin/internal/batcher"
	"github.com/fanin-go/fanin/internal/work"
)

var seeds = flag.Int("seeds", 20, "how many seeds TestRandomOperations runs")

const stressTimeout = 100 * time.Millisecond

// stress is a private queue, and a shared one with another in front of it.
type stress struct {
	t      *testing.T
	queues []*queue
	// latest is a ticket for others to join.
	latest atomic.Pointer[claim]
	values atomic.Int64
}

type claim struct {
	ticket
	key int
}

// TestRandomOperations runs on every core. The bubble itself fails it on a stuck
// caller or a leaked goroutine.
func TestRandomOperations(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, s := newRig(t, newBatcher(t)), &stress{t: t}
				b := r.Batcher
				b.MaxBatch, b.MaxQueue, b.QueueTimeout, b.Timeout = 4, 6, 20*time.Millisecond, stressTimeout
				b.Reserve, b.Window = batcher.NewReserve(4), time.Duration(seed%3/2)*time.Millisecond
				r.Runner = s
				s.queues = []*queue{r.queue, forwarding(r), {Batcher: b, Runner: s}}
				var callers sync.WaitGroup
				for owner := range uint64(12) {
					random := rand.New(rand.NewPCG(seed, owner))
					callers.Go(func() {
						for range 40 {
							s.operate(random, owner+1)
						}
					})
				}
				callers.Wait()
				time.Sleep(time.Minute)
				for _, q := range s.queues {
					wantEqual(t, "idle", q.Idle(), true)
				}
				wantEqual(t, "unfinished batches", batcher.Unfinished(b.Crew), nil)
				wantEqual(t, "some loads succeeded", s.values.Load() > 100, true)

				r.Runner, b.Window, b.MaxBatch = r, 0, 1
				r.add(1, 1000, 1001, 1002, 1003, 1004)
				time.Sleep(15 * time.Millisecond)
				wantEqual(t, "slots, with half of the reserve", len(r.sent()), 4)
				time.Sleep(time.Minute)
				wantEqual(t, "Close", b.Crew.Close(context.Background()), nil)
			})
		})
	}
}

func (s *stress) Run(b *batch) {
	keys, sum := b.Keys(), 0
	if len(keys) > 4 || len(slices.Compact(slices.Sorted(slices.Values(keys)))) != len(keys) {
		s.t.Errorf("a batch has the keys %v", keys)
	}
	for _, key := range keys {
		sum += key * key
	}
	time.Sleep(time.Duration(sum%15) * time.Millisecond)
	var err error
	switch {
	case slices.Min(keys) < 0:
		err = errBad
	case sum%41 == 1:
		panic("simulated")
	case sum%41 == 2:
		time.Sleep(time.Second)
	}
	if b.Land(err) {
		b.Answer(doubles(keys))
	}
}

func (s *stress) operate(random *rand.Rand, owner uint64) {
	c, q := caller(owner), s.queues[random.IntN(len(s.queues))]
	if random.IntN(4) == 0 {
		c.Driver = &driver{}
	}
	if random.IntN(3) == 0 {
		ctx, cancel := context.WithTimeout(c.Context, time.Duration(random.IntN(12))*time.Millisecond)
		defer cancel()
		c.Context = ctx
	}
	var claims []claim
	if other := s.latest.Load(); other != nil && random.IntN(3) == 0 {
		if joined, _ := other.Join(c); joined {
			claims = append(claims, *other)
		}
	}
	began, isList := time.Now(), random.IntN(2) == 0
	for left := 1 + random.IntN(6); left > 0; left-- {
		l := load{Key: random.IntN(30) - 1, Solo: random.IntN(8) == 0}
		if isList {
			c.Coming = left
		}
		if random.IntN(20) == 0 {
			l.Alone = &batcher.Alone[int]{}
		}
		added := claim{q.Add(c, &l), l.Key}
		claims = append(claims, added)
		s.latest.Store(&added)
	}
	if c.Done(); random.IntN(10) == 0 {
		q.Flush()
	}
	for _, claim := range claims {
		end, done := claim.Wait(c.Context, c.Driver)
		if !done {
			end.Leave()
			continue
		}
		// Nobody who still waits is told of a cancellation.
		value, err := end.Result()
		if err == nil && value == 2*claim.key {
			s.values.Add(1)
		} else if !slices.ContainsFunc([]error{errBad, errRedacted, errTimedOut, errFull, work.ErrPanic}, func(target error) bool { return errors.Is(err, target) }) {
			s.t.Errorf("key %d gave %d and %v", claim.key, value, err)
		}
	}
	if took := time.Since(began); took > 2*(stressTimeout+time.Millisecond) {
		s.t.Errorf("two steps took %v", took)
	}
}
