package redisstore

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
)

// scripted is an electorate that answers as it is told to.
type scripted struct {
	mu           sync.Mutex // guards the fields below
	naming       naming
	delay        time.Duration
	err          error
	polls, rests int
}

func (s *scripted) with(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *scripted) rest() { s.with(func() { s.rests++ }) }

func (s *scripted) poll(_ context.Context, named func(naming)) error {
	s.mu.Lock()
	s.polls++
	n, delay, err := s.naming, s.delay, s.err
	s.mu.Unlock()
	time.Sleep(delay)
	if err == nil {
		named(n)
	}
	return err
}

// call confirms a primary for a call with that timeout, and returns how long it waited.
func call(l *lease, id string, timeout time.Duration) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	began := time.Now()
	_, err := l.confirm(ctx, id, began)
	return time.Since(began), err
}

func wantCall(t *testing.T, l *lease, id string, timeout, wait time.Duration, want error) {
	t.Helper()
	if waited, err := call(l, id, timeout); waited != wait || !errors.Is(err, want) {
		t.Fatalf("waited %v for the error %v, want %v and %v", waited, err, wait, want)
	}
}

const readTimeout, writeTimeout = 50 * time.Millisecond, time.Second

// withLease runs test once the first Invalidate on "a" has returned. The bubble
// fails if a goroutine outlives the idle store.
func withLease(t *testing.T, test func(*testing.T, *lease, *scripted)) {
	synctest.Test(t, func(t *testing.T) {
		voters := &scripted{naming: naming{id: "a"}}
		l := &lease{voters: voters}
		defer time.Sleep(2 * idleAfter)
		wantCall(t, l, "a", readTimeout, 0, errProbation)
		wantCall(t, l, "a", writeTimeout, probation, nil)
		test(t, l, voters)
	})
}

func TestAWarmCallWaitsForNoRenewal(t *testing.T) {
	withLease(t, func(t *testing.T, l *lease, voters *scripted) {
		voters.with(func() { voters.delay = 100 * time.Millisecond })
		for range 10 {
			time.Sleep(idleAfter / 3)
			wantCall(t, l, "a", readTimeout, 0, nil)
		}
	})
}

func TestALeaseIsTimedFromTheQuestion(t *testing.T) {
	withLease(t, func(t *testing.T, l *lease, voters *scripted) {
		voters.with(func() { voters.delay = 2 * leaseTime })
		time.Sleep(10 * leaseTime)
		wantCall(t, l, "a", readTimeout, readTimeout/10*9, errUnnamed)
	})
}

func TestASuccessorWaitsOutTheLeasesOnItsPredecessor(t *testing.T) {
	for name, successor := range map[string]naming{"another server": {id: "b"}, "the same, elected again": {id: "a", reign: 2}} {
		t.Run(name, func(t *testing.T) {
			withLease(t, func(t *testing.T, l *lease, voters *scripted) {
				cutOff := &lease{voters: &scripted{naming: naming{id: "a"}}}
				wantCall(t, cutOff, "a", writeTimeout, probation, nil)
				stale := cutOff.voters.(*scripted)
				stale.with(func() { stale.err = errors.New("unreachable") })
				voters.with(func() { voters.naming = successor })
				time.Sleep(renewEvery)

				_, err := call(l, successor.id, writeTimeout)
				must(t, err)
				_, err = call(cutOff, "a", readTimeout)
				wantError(t, err, "no majority", "unreachable")
			})
		})
	}
}

func TestANarrowMajorityOnlyRenews(t *testing.T) {
	withLease(t, func(t *testing.T, l *lease, voters *scripted) {
		voters.with(func() { voters.naming.narrow = true })
		time.Sleep(10 * leaseTime)
		wantCall(t, l, "a", readTimeout, 0, nil)
		voters.with(func() { voters.naming.id = "b" })
		wantCall(t, l, "b", time.Hour, maxLeaseWait, errUnnamed)
	})
}

func TestRenewalsPauseWhileIdleAndEndWithTheClient(t *testing.T) {
	withLease(t, func(t *testing.T, l *lease, voters *scripted) {
		wantQuiet := func(rests int) {
			t.Helper()
			voters.with(func() { voters.polls = 0 })
			time.Sleep(time.Second)
			voters.with(func() {
				if voters.polls != 0 || voters.rests != rests {
					t.Errorf("%d polls and %d rests, want none and %d", voters.polls, voters.rests, rests)
				}
			})
		}
		time.Sleep(idleAfter + time.Second)
		wantQuiet(1)
		wantCall(t, l, "a", readTimeout, 0, nil) // with no second probation

		voters.with(func() { voters.err = redis.ErrClosed })
		time.Sleep(3 * renewEvery)
		wantQuiet(2)
	})
}
