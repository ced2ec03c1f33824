package loaders_test

import (
	"context"
	"testing"
	"time"

	"github.com/fanin-go/fanin/internal/memstore"
	"github.com/fanin-go/fanin/loaders"
)

func TestLoadsOfOneScopeShareARunningFetchAndItsError(t *testing.T) {
	withNode(t, loaders.Options{}, func(t *testing.T, n *node) {
		ctx, gate := newScope(t), n.stall(&n.db.Point)
		n.db.Fail(errBroken)
		first := n.begin(ctx, 1)
		<-gate.Reached
		n.db.Fail(nil)
		second := n.begin(ctx, 1)
		gate.Open()
		first.wantError(errBroken)
		second.wantError(errBroken)
		n.db.wantBatches(t, "[1]")
	})
}

func TestFollowersShareTheLeadersError(t *testing.T) {
	withNode(t, processOnly, func(t *testing.T, n *node) {
		n.db.Fail(errBroken)
		leader, gate := n.hold(1)
		n.db.Fail(nil)
		follower := n.begin(newScope(t), 1)
		gate.Open()
		leader.wantError(errBroken)
		follower.wantError(errBroken)
		n.db.wantBatches(t, "[1]")
	})
}

func TestAKeyThatIsRampedOutJoinsNoFlight(t *testing.T) {
	options := bothLayers
	options.ProcessRamp, options.RedisRamp = new(0.0), new(0.0)
	withNode(t, options, func(t *testing.T, n *node) {
		n.hold(1)
		n.want(1, "v1")
		n.db.wantBatches(t, "[1] [1]")
	})
}

func TestCallsWithCoalescingOffHaveTheirOwnDeadlines(t *testing.T) {
	options := bothLayers
	options.NoCoalescing = true
	withNode(t, options, func(_ *testing.T, n *node) {
		first, _ := n.hold(1)
		elapse(40 * time.Second)
		second, gate := n.hold(1)
		first.wantError(context.DeadlineExceeded)
		gate.Open()
		second.want("v1")
	})
}

func TestCoalescingStateCountsEachFlightUntilItSettles(t *testing.T) {
	withNode(t, bothLayers, func(t *testing.T, n *node) {
		began := time.Now()
		wantState := func(what string, leaders, followers int) {
			t.Helper()
			age := float64(time.Since(began).Milliseconds())
			wantEqual(t, what, n.group.Stats().Process, loaders.CoalescingStats{ActiveLeaders: leaders, ActiveFollowers: followers, OldestLeaderAgeMs: &age})
		}
		first, firstGate := n.hold(1)
		ctx, cancel := context.WithCancel(newScope(t))
		follower := n.begin(ctx, 1)
		cancel()
		follower.wantError(context.Canceled)
		wantState("after a follower has left", 1, 1)

		n.update(1, "v2")
		second, secondGate := n.hold(1)
		wantState("with a revoked flight and its successor", 2, 1)

		n.stall(&n.store.Fills)
		n.stall(&n.store.Fills)
		firstGate.Open()
		secondGate.Open()
		first.want("v1")
		second.want("v2")
		wantEqual(t, "during the fills", n.group.Stats().Process, loaders.CoalescingStats{})
	})
}

func TestSourceDeadlineStartsWithTheFetch(t *testing.T) {
	withNode(t, loaders.Options{Window: 10 * time.Second, SourceTimeout: time.Second}, func(t *testing.T, n *node) {
		n.stall(&n.db.Point)
		began := time.Now()
		n.begin(newScope(t), 1).wantError(context.DeadlineExceeded)
		wantEqual(t, "wait", time.Since(began), 11*time.Second)
	})
}

func TestLoadersReadDeadlineBoundsItsReadAndItsFence(t *testing.T) {
	options := bothLayers
	options.ReadTimeout = 7 * time.Millisecond
	for _, step := range []string{"read", "fence"} {
		withNode(t, options, func(t *testing.T, n *node) {
			n.stall(n.redisStep(step))
			began := time.Now()
			n.want(1, "v1")
			wantEqual(t, step+": wait", time.Since(began), options.ReadTimeout)
		})
	}
}

func TestFailedReadOrFenceWritesNothingAndCountsOnce(t *testing.T) {
	for _, step := range []string{"read", "fence"} {
		withNode(t, bothLayers, func(t *testing.T, n *node) {
			n.redisStep(step).Fail(errBroken)
			n.begin(newScope(t), 1)
			n.want(1, "v1")
			elapse(time.Second)
			wantEqual(t, step+": errors", n.stats().Errors, loaders.ErrorStats{Redis: 1})
			n.redisStep(step).Fail(nil)
			n.want(1, "v1")
			n.db.wantBatches(t, "[1] [1]")
		})
	}
}

func (n *node) redisStep(name string) *memstore.Point {
	return map[string]*memstore.Point{"read": &n.store.Reads, "fence": &n.store.Fences}[name]
}
