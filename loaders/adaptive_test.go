package loaders_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/reqscope"
)

// withoutStore is withNode for a group of one process.
func withoutStore(t *testing.T, options loaders.Options, test func(*testing.T, *node)) {
	bubble(t, func(t *testing.T) {
		n := &node{t: t, db: newTable(), group: openGroup(t, loaders.Config{})}
		n.Loader = loaders.New(n.group, "user", loaders.Func(n.db.fetch), options)
		test(t, n)
	})
}

func TestAWideWaveIsOneBatchAndTakesNoTimer(t *testing.T) {
	for _, options := range []loaders.Options{{}, uncachedPublic, processOnly} {
		withoutStore(t, options, func(t *testing.T, n *node) {
			ctx, began := newScope(t), time.Now()
			var resolvers sync.WaitGroup
			for _, id := range idsUpTo(200) {
				resolvers.Go(func() { _, _ = n.Load(ctx, id) })
			}
			resolvers.Wait()
			n.db.wantBatches(t, fmt.Sprint(idsUpTo(200)))
			wantEqual(t, "the wait", time.Since(began), 0)
		})
	}
}

func TestWavesMergeWhileTheSourceIsBusy(t *testing.T) {
	withoutStore(t, uncachedPublic, func(t *testing.T, n *node) {
		_, first := n.hold(1)
		n.hold(2)
		var waiting []loading
		for id := 3; id <= 5; id++ {
			waiting = append(waiting, n.begin(newScope(t), id))
			synctest.Wait()
		}
		first.Open()
		for _, load := range waiting {
			load.want("v1")
		}
		n.db.wantBatches(t, "[1] [2] [3 4 5]")
	})
}

func TestAKeyThatIsLeftDuringItsWaveIsNotFetched(t *testing.T) {
	withoutStore(t, processOnly, func(t *testing.T, n *node) {
		ctx, cancel := context.WithCancel(newScope(t))
		left, kept := n.LoadThunk(ctx, 1), n.LoadThunk(newScope(t), 2)
		cancel()
		_, err := left()
		wantIs(t, err, context.Canceled)
		loading{t, kept}.want("v1")
		n.db.wantBatches(t, "[2]")
	})
}

func TestAWaveIsCutAtMaxBatchAndDrainedByClose(t *testing.T) {
	withoutStore(t, loaders.Options{MaxBatch: 3}, func(t *testing.T, n *node) {
		ctx := newScope(t)
		var last loading
		for id := range 7 {
			last = loading{t, n.LoadThunk(ctx, id)}
		}
		wantIs(t, n.group.Close(t.Context()), nil)
		n.db.wantBatches(t, "[0 1 2] [3 4 5] [6]")
		last.want("v1")
	})
}

func TestFlushEndsTheWindow(t *testing.T) {
	for _, share := range []loaders.Sharing{{}, loaders.Public} {
		withNode(t, loaders.Options{Share: share, Window: time.Hour}, func(t *testing.T, n *node) {
			ctx, began := newScope(t), time.Now()
			load := n.begin(ctx, 1)
			n.Flush(ctx)
			load.want("v1")
			wantEqual(t, "the wait", time.Since(began), 0)
		})
	}
}

func TestAnUnsharedValueIsCopiedForASecondTaker(t *testing.T) {
	source := loaders.Func(func(context.Context, []int) (map[int]*string, error) { return map[int]*string{1: new("v1")}, nil })
	source.Unshared = true
	for _, options := range []loaders.Options{uncachedPublic, processOnly} {
		bubble(t, func(t *testing.T) {
			l := loaders.New(openGroup(t, loaders.Config{}), "user", source, options)
			for _, scopes := range []int{1, 2} {
				var thunks []func() (*string, error)
				for range scopes {
					thunks = append(thunks, l.LoadThunk(newScope(t), 1))
				}
				for _, thunk := range thunks {
					value, _ := thunk()
					wantEqual(t, "the value", *value, "v1")
					*value = "edited"
				}
			}
		})
	}
}

// Otherwise each request would keep the one before it, for as long as load lasts.
func TestAScopeDoesNotKeepTheScopesThatSharedItsBatch(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l := loaders.New(openGroup(t, loaders.Config{}), "user", loaders.Func(func(context.Context, []int) (map[int]*[64]byte, error) {
			return map[int]*[64]byte{1: {}}, nil
		}), loaders.Options{Share: loaders.Public, ProcessTTL: time.Hour})
		open := newScope(t)
		other := func() weak.Pointer[[64]byte] {
			ctx, done := reqscope.Open(t.Context())
			defer done()
			first, second := l.LoadThunk(ctx, 1), l.LoadThunk(open, 1)
			value, _ := first()
			_, _ = second()
			return weak.Make(value)
		}()
		synctest.Wait()
		runtime.GC()
		if other.Value() != nil {
			t.Error("the closed scope's value is still reachable")
		}
		runtime.KeepAlive(open)
	})
}

func TestAKeyInAnotherSpellingIsNeverSilentlyAbsent(t *testing.T) {
	for ignoresCase, want := range map[bool]string{true: "set Options.Spelling", false: "not found"} {
		l := loaders.New(openGroup(t, loaders.Config{}), "code", loaders.Func(func(_ context.Context, codes []string) (map[string]int, error) {
			found := map[string]int{}
			for _, code := range codes {
				if code == "abc" || ignoresCase && strings.EqualFold(code, "abc") {
					found["abc"] = 1
				}
			}
			return found, nil
		}), loaders.Options{})
		values, errs := l.LoadMany(newScope(t), []string{"abc", "ABC", "other"})
		if values[0] != 1 || !strings.Contains(fmt.Sprint(errs[1]), want) || !errors.Is(errs[2], loaders.ErrNotFound) {
			t.Errorf("got %v and %v, want the second to say %q", values, errs, want)
		}
	}
}
