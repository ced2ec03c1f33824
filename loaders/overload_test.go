package loaders_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/reqscope"
)

// outcome is how one request went.
type outcome struct {
	took time.Duration
	err  error
}

// traffic sends requests at a steady rate, whether or not earlier ones have ended.
// Each has a scope of its own and loads one key.
func (n *node) traffic(requests, perSecond int, patience time.Duration, key func(i int) int) []outcome {
	outcomes := make([]outcome, requests)
	var all sync.WaitGroup
	for i := range outcomes {
		all.Go(func() {
			ctx, done := reqscope.OpenNew(context.Background())
			defer done()
			ctx, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			began := time.Now()
			_, err := n.Load(ctx, key(i))
			outcomes[i] = outcome{time.Since(began), err}
		})
		time.Sleep(time.Second / time.Duration(perSecond))
	}
	all.Wait()
	return outcomes
}

func distinctKeys(i int) int { return 100 + i }

func quantile(outcomes []outcome, q float64) time.Duration {
	var times []time.Duration
	for _, o := range outcomes {
		times = append(times, o.took)
	}
	slices.Sort(times)
	return times[int(q*float64(len(times)-1))]
}

func failures(outcomes []outcome) (n int) {
	for _, o := range outcomes {
		if o.err != nil {
			n++
		}
	}
	return n
}

func wantAtMost[N int | uint64 | time.Duration](t *testing.T, what string, got, limit N) {
	t.Helper()
	if t.Logf("%s: %v", what, got); got > limit {
		t.Errorf("%s: got %v, want at most %v", what, got, limit)
	}
}

// taking is a source's delay.
func taking(d time.Duration) func(context.Context, []int) error {
	return func(ctx context.Context, _ []int) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func hang(ctx context.Context, _ []int) error { <-ctx.Done(); return ctx.Err() }

func hangOnce() func(context.Context, []int) error {
	var hung atomic.Bool
	return func(ctx context.Context, ids []int) error {
		if hung.Swap(true) {
			return nil
		}
		return hang(ctx, ids)
	}
}

func TestBadKeysUnderLoadFailAndSlowNoOthers(t *testing.T) {
	withoutStore(t, uncachedPublic, func(t *testing.T, n *node) {
		bad := func(id int) bool { return id%50 == 0 }
		n.db.before = func(_ context.Context, ids []int) error {
			if time.Sleep(3 * time.Millisecond); slices.ContainsFunc(ids, bad) {
				return errBroken
			}
			return nil
		}
		outcomes := n.traffic(6000, 3000, time.Hour, distinctKeys)
		for i, o := range outcomes {
			if bad(distinctKeys(i)) != (o.err != nil) {
				t.Fatalf("key %d gave %v", distinctKeys(i), o.err)
			}
		}
		wantAtMost(t, "the median", quantile(outcomes, 0.5), 7*time.Millisecond)
		wantAtMost(t, "the slowest", quantile(outcomes, 1), 50*time.Millisecond)
	})
}

func TestASourceThatFailsEverythingIsNotFloodedWithRetries(t *testing.T) {
	withoutStore(t, uncachedPublic, func(t *testing.T, n *node) {
		n.db.before = taking(3 * time.Millisecond)
		n.db.Fail(errBroken)
		outcomes := n.traffic(6000, 3000, time.Hour, distinctKeys)
		for _, o := range outcomes {
			wantIs(t, o.err, errBroken)
		}
		wantAtMost(t, "the median", quantile(outcomes, 0.5), 7*time.Millisecond)
		wantAtMost(t, "the slowest", quantile(outcomes, 1), 100*time.Millisecond)
		wantAtMost(t, "retries", n.stats().Reasons["retry"], 600)
		n.db.Fail(nil)
		n.want(1, "v1")
	})
}

func TestSmallBatchesKeepUpWithAnySource(t *testing.T) {
	for _, latency := range []time.Duration{7 * time.Millisecond, 100 * time.Millisecond} {
		withoutStore(t, loaders.Options{Share: loaders.Public, MaxBatch: 10}, func(t *testing.T, n *node) {
			n.db.before = taking(latency)
			outcomes := n.traffic(5000, 5000, time.Hour, distinctKeys)
			wantEqual(t, "failures", failures(outcomes), 0)
			wantAtMost(t, "the slowest", quantile(outcomes, 1), latency+10*time.Millisecond)
		})
	}
}

func TestNewcomersLeaveAHungFetch(t *testing.T) {
	for _, options := range []loaders.Options{processOnly, bothLayers} {
		withNode(t, options, func(t *testing.T, n *node) {
			n.db.before = hangOnce()
			ctx, cancel := context.WithTimeout(newScope(t), time.Second)
			defer cancel()
			go n.LoadMany(ctx, idsUpTo(100))
			synctest.Wait()
			outcomes := n.traffic(700, 10, time.Second, func(i int) int { return 100 + i%100 })
			wantEqual(t, "failures after the first second", failures(outcomes[11:]), 0)
		})
	}
}

func TestARetryLoopInOneScopeLeavesAHungFetch(t *testing.T) {
	for _, options := range []loaders.Options{{}, {NoMemo: true}, uncachedPublic, processOnly, bothLayers} {
		withNode(t, options, func(t *testing.T, n *node) {
			n.db.before = hangOnce()
			scope, began := newScope(t), time.Now()
			for err := errBroken; err != nil; {
				ctx, cancel := context.WithTimeout(scope, 300*time.Millisecond)
				_, err = n.Load(ctx, 1)
				cancel()
			}
			wantAtMost(t, "the wait", time.Since(began), 1200*time.Millisecond)
			n.db.wantBatches(t, "[1] [1]")
		})
	}
}

func TestASlowSourceSeesNoStampede(t *testing.T) {
	for _, patience := range []time.Duration{time.Second, time.Hour} {
		withoutStore(t, processOnly, func(t *testing.T, n *node) {
			n.db.before = taking(10 * time.Second)
			outcomes := n.traffic(600, 20, patience, func(int) int { return 1 })
			wantAtMost(t, "fetches", n.stats().Batches, 5)
			wantEqual(t, "the last request", outcomes[len(outcomes)-1], outcome{})
		})
	}
}

func TestEveryMissOfAHungSourceEndsAtSourceTimeout(t *testing.T) {
	for _, options := range []loaders.Options{uncachedPublic, bothLayers} {
		withNode(t, options, func(t *testing.T, n *node) {
			n.db.before = hang
			outcomes := n.traffic(2000, 20, time.Hour, distinctKeys)
			for _, o := range outcomes {
				if _, ok := errors.AsType[*loaders.TimeoutError](o.err); !ok {
					t.Fatalf("got %v, want the source's timeout", o.err)
				}
			}
			wantAtMost(t, "the slowest", quantile(outcomes, 1), time.Minute)
		})
	}
}

func TestALongListWaitsForAHungSourceOnce(t *testing.T) {
	for _, options := range []loaders.Options{{}, uncachedPublic, processOnly} {
		withoutStore(t, options, func(t *testing.T, n *node) {
			n.db.before = hang
			began := time.Now()
			_, errs := n.LoadMany(newScope(t), idsUpTo(10_000))
			for _, err := range errs {
				wantIs(t, err, context.DeadlineExceeded)
			}
			wantEqual(t, "errors", len(errs), 10_000)
			wantEqual(t, "the wait", time.Since(began), time.Minute)
		})
	}
}

func TestALongListGetsWhatRedisHasWhileTheSourceHangs(t *testing.T) {
	options := redisOnly
	options.StaleFor = 24 * time.Hour
	for name, test := range map[string]struct {
		warm func(id int) bool
		age  time.Duration
	}{
		"some hits":     {func(id int) bool { return id%100 == 0 }, 0},
		"late hits":     {func(id int) bool { return id > 6000 }, 0},
		"all are stale": {func(int) bool { return true }, 2 * time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			withNode(t, options, func(t *testing.T, n *node) {
				ids := idsUpTo(6500)
				n.LoadMany(newScope(t), slices.DeleteFunc(slices.Clone(ids), func(id int) bool { return !test.warm(id) }))
				elapse(test.age)
				n.db.before = hang
				began := time.Now()
				values, _ := n.LoadMany(newScope(t), ids)
				wantEqual(t, "the wait", time.Since(began), time.Minute)
				for i, id := range ids {
					if test.warm(id) != (values[i] == "v1") {
						t.Fatalf("key %d gave %q", id, values[i])
					}
				}
				wantEqual(t, "flights", n.group.Stats().Process, loaders.CoalescingStats{})
			})
		})
	}
}

// slowCodec takes its time over each value.
type slowCodec struct{ encode, decode time.Duration }

func (c slowCodec) Marshal(value string) ([]byte, error) {
	time.Sleep(c.encode)
	return []byte(value), nil
}

func (c slowCodec) Unmarshal(data []byte) (string, error) {
	time.Sleep(c.decode)
	return string(data), nil
}

func TestTimeInTheCodecIsNoFailureOfRedis(t *testing.T) {
	for _, codec := range []slowCodec{{decode: time.Millisecond}, {encode: 20 * time.Millisecond}} {
		withNode(t, loaders.Options{}, func(t *testing.T, n *node) {
			source, options := loaders.Func(n.db.fetch), bothLayers
			source.Codec, options.Version = codec, "1"
			loaders.New(n.group, "slow", source, options).LoadMany(newScope(t), idsUpTo(100))
			elapse(time.Minute)

			peer := n.peer(loaders.Options{}).group
			l := loaders.New(peer, "slow", source, options)
			l.LoadMany(newScope(t), idsUpTo(100))
			l.LoadMany(newScope(t), idsUpTo(100))
			elapse(time.Minute)
			stats := peer.Stats().Loaders[1]
			wantEqual(t, "keys from the source, Redis and the process", []uint64{stats.SourceKeys, stats.RedisHits, stats.ProcessHits}, []uint64{0, 100, 100})
			wantEqual(t, "the reader's errors", stats.Errors, loaders.ErrorStats{})
			wantEqual(t, "the writer's errors", n.group.Stats().Loaders[1].Errors, loaders.ErrorStats{})
		})
	}
}

func TestOneStallOfRedisLeavesTheBreakerClosed(t *testing.T) {
	withNode(t, loaders.Options{}, func(t *testing.T, n *node) {
		options := redisOnly
		options.Version = "1"
		var all []*loaders.Loader[int, string]
		for i := range 10 {
			all = append(all, loaders.New(n.group, strconv.Itoa(i), loaders.Func(n.db.fetch), options))
			all[i].LoadMany(newScope(t), []int{1})
		}
		synctest.Wait()
		for _, l := range all {
			time.AfterFunc(70*time.Millisecond, n.stall(&n.store.Reads).Open)
			l.LoadThunk(newScope(t), 1)
		}
		elapse(70 * time.Millisecond)
		wantEqual(t, "fetches so far", n.db.Calls(), 20)
		wantEqual(t, "the breaker", n.group.Stats().Breaker, "closed")
		for _, l := range all {
			l.LoadMany(newScope(t), []int{1})
		}
		wantEqual(t, "fetches", n.db.Calls(), 20)
	})
}

func TestTwoGroupsWavesDoNotHoldEachOtherUp(t *testing.T) {
	withNode(t, loaders.Options{}, func(t *testing.T, n *node) {
		peer := n.peer(loaders.Options{})
		for range 20 {
			first, second := n.LoadThunk(newScope(t), 1), peer.LoadThunk(newScope(t), 2)
			loading{t, first}.want("v1")
			loading{t, second}.want("v1")
		}
		// The collector is a running goroutine too, and may outlast a wave or two.
		wantAtMost(t, "waves that waited for a lull", 40-n.stats().Reasons["idle"]-peer.stats().Reasons["idle"], 10)
	})
}

func TestWorkersOfOneScopeDoNotKeepAHungFetchAlive(t *testing.T) {
	for _, options := range []loaders.Options{{}, processOnly} {
		withoutStore(t, options, func(t *testing.T, n *node) {
			n.db.before = hangOnce()
			scope, began := newScope(t), time.Now()
			var workers sync.WaitGroup
			for range 2 { // out of step, so that one of them always waits
				workers.Go(func() {
					for err := errBroken; err != nil; {
						ctx, cancel := context.WithTimeout(scope, time.Second)
						_, err = n.Load(ctx, 1)
						cancel()
					}
				})
				time.Sleep(500 * time.Millisecond)
			}
			workers.Wait()
			wantAtMost(t, "the wait", time.Since(began), 2*time.Second)
		})
	}
}

func TestAScopeThatHasNotGivenUpSharesItsSlowFetch(t *testing.T) {
	withoutStore(t, loaders.Options{}, func(t *testing.T, n *node) {
		n.db.before = taking(10 * time.Second)
		scope := newScope(t)
		n.begin(scope, 1)
		elapse(5 * time.Second)
		n.wantIn(scope, 1, "v1")
		n.db.wantBatches(t, "[1]")
	})
}
