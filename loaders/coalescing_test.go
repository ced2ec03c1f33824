package loaders_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fanin-go/fanin/loaders"
)

func TestOverlappingBatchesFetchTheDifference(t *testing.T) {
	withConfig(t, loaders.Config{ProcessBytes: loaders.NoCapacity}, processOnly, func(t *testing.T, n *node) {
		gate := n.stall(&n.db.Point)
		n.LoadManyThunk(newScope(t), []int{1, 2, 3})
		<-gate.Reached
		second := n.LoadManyThunk(newScope(t), []int{2, 3, 4})
		elapse(10 * time.Millisecond)
		wantEqual(t, "state", n.group.Stats().Process, loaders.CoalescingStats{ActiveLeaders: 3, ActiveFollowers: 2, OldestLeaderAgeMs: new(10.0)})
		n.peer(processOnly).want(1, "v1") // another group shares nothing
		gate.Open()
		values, _ := second()
		wantEqual(t, "values", values, []string{"v1", "v1", "v1"})
		wantEqual(t, "state", n.group.Stats().Process, loaders.CoalescingStats{})
		n.want(2, "v1")
		n.db.wantBatches(t, "[1] [1 2 3] [2] [4]")
	})
}

func TestUnlayeredLoadsJoinOnlyWaitingBatches(t *testing.T) {
	withNode(t, uncachedPublic, func(t *testing.T, n *node) {
		n.begin(newScope(t), 1)
		n.hold(1)
		wantEqual(t, "state", n.group.Stats().Process, loaders.CoalescingStats{})
		n.want(1, "v1")
		n.db.wantBatches(t, "[1] [1]")
	})
}

func TestCancellingEndsOnlyOnesOwnWait(t *testing.T) {
	withNode(t, processOnly, func(t *testing.T, n *node) {
		n.hold(3)
		n.hold(4) // with both slots taken, the next batch waits
		scope, began := newScope(t), time.Now()
		ctx, cancel := context.WithCancel(scope)
		first, second := n.begin(ctx, 1), n.begin(newScope(t), 2)
		cancel()
		first.wantError(context.Canceled)
		wantEqual(t, "wait", time.Since(began), 0)
		second.want("v1")
		n.db.wantBatches(t, "[2] [3] [4]")
		n.wantIn(scope, 1, "v1")
	})
}

func TestNewcomerNeverInheritsACancellation(t *testing.T) {
	for pause, batches := range map[time.Duration]string{10 * time.Millisecond: "[1]", time.Second: "[1] [1]"} {
		withNode(t, processOnly, func(t *testing.T, n *node) {
			fetches := make(chan context.Context, 2)
			n.db.before = func(ctx context.Context, _ []int) error { fetches <- ctx; return nil }
			gate := n.stall(&n.db.Point)
			ctx, cancel := context.WithCancel(newScope(t))
			n.begin(ctx, 1)
			<-gate.Reached
			cancel()
			elapse(pause)
			newcomer := n.begin(newScope(t), 1)
			elapse(time.Second)
			wantEqual(t, "fetch cancelled", (<-fetches).Err() != nil, pause == time.Second)
			gate.Open()
			newcomer.want("v1")
			n.db.wantBatches(t, batches)
		})
	}
}

func TestPanicAndGoexitBecomeErrors(t *testing.T) {
	for _, exit := range []func(){func() { panic("secret") }, runtime.Goexit} {
		var log bytes.Buffer
		withConfig(t, loaders.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))}, processOnly, func(t *testing.T, n *node) {
			n.db.before = func(context.Context, []int) error { time.Sleep(time.Millisecond); exit(); return nil }
			var loads []loading
			for id := range 10 {
				loads = append(loads, n.begin(newScope(t), id%2))
			}
			for _, load := range loads {
				_, err := load.wait()
				wantIs(t, err, loaders.ErrPanic)
				wantEqual(t, "message", err.Error(), "fanin: a callback panicked")
			}
			wantAtMost(t, "fetches", n.stats().Batches, 2)
			wantEqual(t, "stacks", strings.Count(log.String(), "stack="), int(n.stats().Batches))
			n.db.before = nil
			n.want(1, "v1")
		})
	}
}

func TestColdKeyIsFetchedOnceUntilItsFill(t *testing.T) {
	withNode(t, redisOnly, func(t *testing.T, n *node) {
		fill := n.stall(&n.store.Fills)
		first, fetch := n.hold(1)
		for range 500 {
			n.begin(newScope(t), 1)
		}
		fetch.Open()
		first.want("v1")
		<-fill.Reached
		for range 499 {
			n.want(1, "v1")
		}
		n.db.wantBatches(t, "[1]")
		wantEqual(t, "reads", n.store.Reads.Calls(), 1)
	})
}

func TestLateCallerJoinsTheNewerFlight(t *testing.T) {
	withNode(t, bothLayers, func(t *testing.T, n *node) {
		first, firstGate := n.hold(1)
		n.update(1, "v2")
		second, secondGate := n.hold(1)
		firstGate.Open()
		first.want("v1")
		synctest.Wait()
		third := n.begin(newScope(t), 1)
		secondGate.Open()
		second.want("v2")
		third.want("v2")
		n.db.wantBatches(t, "[1] [1]")
	})
}

func TestCoalescingOffSeparatesCallsForOneKey(t *testing.T) {
	options := bothLayers
	options.NoCoalescing = true
	withNode(t, options, func(t *testing.T, n *node) {
		ctx := newScope(t)
		n.db.before = taking(time.Millisecond)
		loads := []loading{n.begin(ctx, 1), n.begin(ctx, 1), n.begin(ctx, 2)}
		wantEqual(t, "state", n.group.Stats().Process, loaders.CoalescingStats{})
		for _, load := range loads {
			load.want("v1")
		}
		wantEqual(t, "reads", n.store.Reads.Calls(), 2)
		n.wantIn(ctx, 1, "v1")
		n.want(1, "v1")
		n.db.wantBatches(t, "[1] [1 2]")
		wantEqual(t, "memo hits", n.group.Usage(ctx)[0].MemoHits, 1)

		revoked, gate := n.hold(3)
		n.update(3, "v2")
		gate.Open()
		revoked.want("v1")
		n.want(3, "v2")
	})
}

func TestSourceDeadlineHoldsAndALateResultIsDropped(t *testing.T) {
	withNode(t, bothLayers, func(t *testing.T, n *node) {
		leader, gate := n.hold(1)
		began := time.Now()
		elapse(time.Second / 2)
		n.begin(newScope(t), 1).wantError(context.DeadlineExceeded)
		wantEqual(t, "wait", time.Since(began), time.Minute)
		_, err := leader.wait()
		timeout, _ := errors.AsType[*loaders.TimeoutError](err)
		wantEqual(t, "error", timeout, &loaders.TimeoutError{Loader: "user", Budget: time.Minute})
		n.db.write(1, "v2")
		gate.Open()
		elapse(time.Second)
		n.want(1, "v2")
	})
}

func TestSourceDeadlineCanBeNone(t *testing.T) {
	withNode(t, loaders.Options{SourceTimeout: loaders.NoTimeout}, func(_ *testing.T, n *node) {
		load, gate := n.hold(1)
		elapse(24 * time.Hour)
		gate.Open()
		load.want("v1")
	})
}

func TestHungReadFallsToTheSourceAndWritesNothing(t *testing.T) {
	withNode(t, bothLayers, func(t *testing.T, n *node) {
		n.stall(&n.store.Reads)
		began := time.Now()
		n.begin(newScope(t), 1)
		n.want(1, "v1")
		wantEqual(t, "wait", time.Since(began), 50*time.Millisecond)
		elapse(time.Second)
		wantEqual(t, "errors", n.stats().Errors, loaders.ErrorStats{RedisTimeout: 1})
		n.want(1, "v1")
		n.db.wantBatches(t, "[1] [1]")
	})
}

func TestFillsAndInvalidationsAreBounded(t *testing.T) {
	withNode(t, bothLayers, func(t *testing.T, n *node) {
		n.stall(&n.store.Fills)
		n.stall(&n.store.Invalidations)
		n.want(1, "v1")
		wantIs(t, n.Invalidate(t.Context(), 1), context.DeadlineExceeded)
		wantIs(t, n.group.Close(t.Context()), nil)
	})
}

func TestGetOrLoadCachesAndHasItsOwnDeadline(t *testing.T) {
	withNode(t, bothLayers, func(t *testing.T, n *node) {
		slow := func(ctx context.Context) (string, error) {
			select {
			case <-ctx.Done():
			case <-time.After(2 * time.Second):
			}
			return "own", nil
		}
		_, err := n.GetOrLoad(newScope(t), 1, time.Second, slow)
		wantIs(t, err, context.DeadlineExceeded)
		_, err = n.GetOrLoad(newScope(t), 1, 0, slow)
		wantIs(t, err, nil)
		n.want(1, "own")
		n.db.wantBatches(t, "")
	})
}

type codeError struct{ code int }

func (*codeError) Error() string   { return "failed" }
func (e *codeError) Is(error) bool { return e.code == 404 }

func TestAnErrorWhoseMethodPanicsFailsItsCallers(t *testing.T) {
	withNode(t, loaders.Options{}, func(t *testing.T, n *node) {
		n.db.before = func(context.Context, []int) error { return (*codeError)(nil) }
		n.begin(newScope(t), 1).wantError(loaders.ErrPanic)
	})
}
