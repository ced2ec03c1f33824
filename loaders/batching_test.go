package loaders_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/reqscope"
)

func TestResultsFollowTheirKeys(t *testing.T) {
	withNode(t, loaders.Options{}, func(t *testing.T, n *node) {
		n.db.write(2, "two")
		n.db.write(3, "three")
		values, errs := n.LoadMany(newScope(t), []int{3, 1, 99, 2})
		wantEqual(t, "values", values, []string{"three", "v1", "", "two"})
		wantIs(t, errs[2], loaders.ErrNotFound)
		wantEqual(t, "errors", errs, []error{nil, nil, errs[2], nil})
		n.db.wantBatches(t, "[1 2 3 99]")
	})
}

func TestKeysAreDeduplicatedWithCachingOff(t *testing.T) {
	withNode(t, loaders.Options{MaxBatch: 3}, func(t *testing.T, n *node) {
		n.db.write(2, "two")
		values, _ := n.LoadMany(reqscope.Disable(newScope(t)), []int{1, 2, 1, 1, 3})
		wantEqual(t, "values", values, []string{"v1", "two", "v1", "v1", "v1"})
		n.db.wantBatches(t, "[1 2 3]")
		n.LoadMany(newScope(t), []int{1, 2, 3, 4})
		n.db.wantBatches(t, "[1 2 3] [4]")
	})
}

func TestLongListsThatShareABatchAreDeduplicated(t *testing.T) {
	withNode(t, loaders.Options{Share: loaders.Public}, func(t *testing.T, n *node) {
		ids := idsUpTo(150)
		for _, lists := range [][][]int{
			{ids[:100], ids[50:]},
			{ids[:100], ids[149:], ids[100:]},
			{ids[149:], ids},
		} {
			var waits []func() ([]string, []error)
			for _, list := range lists {
				waits = append(waits, n.LoadManyThunk(newScope(t), list))
			}
			for _, wait := range waits {
				_, errs := wait()
				wantEqual(t, "errors", errs, nil)
			}
			n.db.wantBatches(t, fmt.Sprint(ids))
		}
	})
}

func TestFailedFetchIsKeptNowhere(t *testing.T) {
	withNode(t, bothLayers, func(t *testing.T, n *node) {
		n.LoadMany(newScope(t), []int{1, 2})
		ctx := newScope(t)
		n.db.Fail(errBroken)
		values, errs := n.LoadMany(ctx, []int{1, 2, 3})
		wantEqual(t, "values", values, []string{"v1", "v1", ""})
		wantEqual(t, "errors", errs, []error{nil, nil, errBroken})
		n.db.Fail(nil)
		n.wantIn(ctx, 3, "v1")
		n.db.wantBatches(t, "[1 2] [3] [3]")
	})
}

func TestSharedBatchIsRetriedPerScope(t *testing.T) {
	withNode(t, processOnly, func(t *testing.T, n *node) {
		n.db.before = func(_ context.Context, ids []int) error {
			if slices.Contains(ids, -1) {
				return errBroken
			}
			return nil
		}
		bad, good := n.begin(newScope(t), -1), n.begin(newScope(t), 1)
		bad.wantError(errBroken)
		good.want("v1")
		n.db.wantBatches(t, "[-1] [-1 1] [1]")

		n.db.Fail(loaders.ErrUnavailable)
		first, second := n.begin(newScope(t), 2), n.begin(newScope(t), 3)
		first.wantError(loaders.ErrUnavailable)
		second.wantError(loaders.ErrUnavailable)
		n.db.wantBatches(t, "[2 3]")
	})
}

func TestOneErrorForEveryKeyFailsTheBatch(t *testing.T) {
	withNode(t, loaders.Options{}, func(t *testing.T, n *node) {
		l := loaders.New(n.group, "positional", loaders.Positional(func(_ context.Context, ids []int) ([]int, []error) {
			if slices.Contains(ids, -1) {
				return nil, slices.Repeat([]error{errBroken}, len(ids))
			}
			return ids, nil
		}), loaders.Options{Share: loaders.Public})
		bad, good := l.LoadThunk(newScope(t), -1), l.LoadThunk(newScope(t), 1)
		_, err := bad()
		wantIs(t, err, errBroken)
		_, err = good()
		wantIs(t, err, nil)
	})
}

func TestKeyErrorsEmptyListsAndStrayRows(t *testing.T) {
	fetches := 0
	source := loaders.Func(func(context.Context, []int) (map[int][]int, error) {
		fetches++
		return map[int][]int{1: {7}}, loaders.KeyErrors[int]{2: errBroken}
	})
	source.Empty = func() []int { return []int{} }
	l := loaders.New(openGroup(t, loaders.Config{}), "lists", source, loaders.Options{})
	values, errs := l.LoadMany(newScope(t), []int{1, 2, 3})
	wantEqual(t, "values", values, [][]int{{7}, nil, {}})
	wantEqual(t, "errors", errs, []error{nil, errBroken, nil})
	if _, err := l.Load(newScope(t), 4); !strings.Contains(fmt.Sprint(err), "nobody asked for") {
		t.Fatalf("a stray row gave %v", err)
	}
	fetches = 0
	if _, errs := l.LoadMany(newScope(t), idsUpTo(1000)); !strings.Contains(fmt.Sprint(errs[999]), "nobody asked for") || fetches > 70 {
		t.Fatalf("a source that always strays gave %v after %d fetches", errs[999], fetches)
	}
}

func TestTheSearchForAStrayRowKeepsErrorsWithTheirKeys(t *testing.T) {
	l := loaders.New(openGroup(t, loaders.Config{}), "strays", loaders.Func(func(_ context.Context, ids []int) (map[int]int, error) {
		found, failed := map[int]int{}, loaders.KeyErrors[int]{}
		denied := fmt.Errorf("%w among %d", errBroken, len(ids))
		for _, id := range ids {
			if id < 0 {
				failed[id] = denied
			} else {
				found[id%10] = id
			}
		}
		return found, failed
	}), loaders.Options{})
	values, errs := l.LoadMany(newScope(t), []int{-1, -2, 1, 12})
	wantEqual(t, "values", values, []int{0, 0, 1, 0})
	wantEqual(t, "errors", fmt.Sprint(errs[:3]), fmt.Sprintf("[%[1]v among 4 %[1]v among 4 <nil>]", errBroken))
	if !strings.Contains(fmt.Sprint(errs[3]), "nobody asked for") {
		t.Fatalf("the stray row's key gave %v", errs[3])
	}
}

func TestAHalfThatFailsWholeIsRetriedPerScope(t *testing.T) {
	withNode(t, loaders.Options{}, func(t *testing.T, n *node) {
		l := loaders.New(n.group, "strays", loaders.Func(func(_ context.Context, ids []int) (map[int]int, error) {
			switch fmt.Sprint(ids) {
			case "[-1 1 2 13]":
				return map[int]int{1: 1, 2: 2, 3: 3}, loaders.KeyErrors[int]{-1: errBroken}
			case "[-1 1]":
				return nil, loaders.KeyErrors[int]{-1: errBroken, 1: errBroken}
			}
			found := map[int]int{}
			for _, id := range ids {
				found[id] = id
			}
			return found, nil
		}), loaders.Options{Share: loaders.Public})
		l.LoadThunk(newScope(t), -1)
		innocent := l.LoadThunk(newScope(t), 1)
		l.LoadMany(newScope(t), []int{2, 13})
		_, err := innocent()
		wantIs(t, err, nil)
	})
}

func TestSlowFetchesDoNotHoldUpOthers(t *testing.T) {
	withConfig(t, loaders.Config{MaxExtraFetches: 1}, redisOnly, func(t *testing.T, n *node) {
		n.want(9, "v1")
		_, gate := n.hold(1)
		n.hold(2)
		n.want(3, "v1")
		n.hold(4)
		behind := n.begin(newScope(t), 5)
		n.want(9, "v1") // a Redis hit, with every source slot taken
		elapse(time.Second)
		n.db.wantBatches(t, "[1] [2] [3] [4] [9]")
		gate.Open()
		behind.want("v1")
	})
}

func TestOnePartitionCannotTakeEverySlot(t *testing.T) {
	options := loaders.Options{Share: loaders.PartitionBy(tenantOf), MaxBatch: 1}
	withConfig(t, loaders.Config{MaxExtraFetches: 8}, options, func(t *testing.T, n *node) {
		n.db.before = func(ctx context.Context, _ []int) error { <-ctx.Done(); return nil }
		for i, running := range []uint64{2 + 4, 2 + 4 + 2 + 2} {
			n.LoadManyThunk(asTenant(newScope(t), fmt.Sprint("tenant ", i)), idsUpTo(50))
			elapse(time.Second)
			wantEqual(t, "fetches", n.stats().Batches, running)
		}
	})
}

func TestFullQueueMakesCallersWait(t *testing.T) {
	options := loaders.Options{Share: loaders.Public, Window: 3 * time.Second, MaxQueue: 1, QueueTimeout: 2 * time.Second}
	withNode(t, options, func(t *testing.T, n *node) {
		n.begin(newScope(t), 1)
		n.begin(newScope(t), 2).wantError(loaders.ErrQueueFull)
		ctx, cancel := context.WithTimeout(newScope(t), time.Millisecond)
		defer cancel()
		n.begin(ctx, 3).wantError(context.DeadlineExceeded)
		n.want(4, "v1")
		n.db.wantBatches(t, "[1] [4]")
	})
}

func TestLimitedWorkersFinishAndLeaveNothing(t *testing.T) {
	for _, limit := range []time.Duration{time.Hour, 50*time.Millisecond + 1} {
		withNode(t, loaders.Options{}, func(t *testing.T, n *node) {
			n.db.before = taking(time.Millisecond)
			ctx, cancel := context.WithTimeout(newScope(t), limit)
			defer cancel()
			var workers sync.WaitGroup
			for ids := range slices.Chunk(idsUpTo(1000), 100) {
				workers.Go(func() {
					for _, id := range ids {
						_, _ = n.Load(ctx, id) // the count below tells which worked
					}
				})
			}
			workers.Wait() // the bubble fails if a goroutine is left
			elapse(time.Second)
			wantEqual(t, "keys", n.stats().SourceKeys, min(1000, 10*uint64(limit/time.Millisecond+1)))
		})
	}
}

func TestManyKeysWaitForAFullQueueOnce(t *testing.T) {
	withNode(t, loaders.Options{Window: time.Minute, MaxQueue: 2}, func(t *testing.T, n *node) {
		began := time.Now()
		_, errs := n.LoadManyThunk(newScope(t), idsUpTo(10))()
		wantEqual(t, "wait", time.Since(began), time.Minute)
		wantIs(t, errs[1], nil)
		wantIs(t, errs[9], loaders.ErrQueueFull)
	})
}

func TestAFullQueueDelaysNoRedisHit(t *testing.T) {
	options := redisOnly
	options.MaxBatch, options.MaxQueue = 2, 4
	withConfig(t, loaders.Config{MaxExtraFetches: 1}, options, func(t *testing.T, n *node) {
		n.want(1, "v1")
		n.begin(newScope(t), 99).wantError(loaders.ErrNotFound)
		synctest.Wait()
		n.db.before = func(ctx context.Context, _ []int) error { <-ctx.Done(); return nil }
		for ids := range slices.Chunk(idsUpTo(10), 2) {
			n.LoadManyThunk(newScope(t), ids)
			elapse(20 * time.Millisecond)
		}
		began := time.Now()
		n.want(1, "v1")
		n.begin(newScope(t), 99).wantError(loaders.ErrNotFound)
		wantEqual(t, "wait", time.Since(began), 0)

		values, errs := n.LoadMany(newScope(t), []int{2, 1})
		wantIs(t, errs[0], loaders.ErrQueueFull)
		wantEqual(t, "the hit beside it", values[1], "v1")
	})
}
