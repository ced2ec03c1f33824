package loaders_test

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fanin-go/fanin/loaders"
)

func shadowed(options loaders.Options) loaders.Options {
	options.ShadowRamp = 100
	return options
}

func (n *node) wantShadow(want loaders.ShadowStats) {
	n.t.Helper()
	elapse(time.Second)
	wantEqual(n.t, "shadow jobs", n.stats().Shadow, want)
}

func TestShadowEvictsAConfirmedMismatch(t *testing.T) {
	solo := bothLayers
	solo.NoCoalescing = true
	for _, options := range []loaders.Options{processOnly, redisOnly, solo} {
		withNode(t, shadowed(options), func(t *testing.T, n *node) {
			n.LoadMany(newScope(t), []int{1, 2})
			synctest.Wait()
			n.db.write(2, "v2")
			n.want(1, "v1")
			n.wantShadow(loaders.ShadowStats{Match: 1})
			n.want(2, "v1")
			n.wantShadow(loaders.ShadowStats{Match: 1, Mismatch: 1})
			n.db.wantBatches(t, "[1] [1 2] [2] [2]")
			n.want(2, "v2")
		})
	}
}

func TestShadowUsesTheSourcesComparator(t *testing.T) {
	withNode(t, loaders.Options{}, func(t *testing.T, n *node) {
		source := loaders.Func(n.db.fetch)
		source.Equal = func(a, b string) bool { return len(a) == len(b) }
		l := loaders.New(n.group, "lenient", source, shadowed(processOnly))
		l.LoadMany(newScope(t), []int{1})
		n.db.write(1, "v2")
		l.LoadMany(newScope(t), []int{1})
		elapse(time.Second)
		wantEqual(t, "shadow jobs", n.group.Stats().Loaders[1].Shadow, loaders.ShadowStats{Match: 1})
	})
}

func TestShadowTellsAWriteFromAMismatch(t *testing.T) {
	withNode(t, shadowed(bothLayers), func(_ *testing.T, n *node) {
		n.want(1, "v1")
		n.db.write(1, "v2")
		hit, gate := n.hold(1)
		hit.want("v1")
		n.peer(bothLayers).update(1, "v2")
		gate.Open()
		n.wantShadow(loaders.ShadowStats{Superseded: 1})
	})
}

func TestShadowFillsAndComparesKeysThatAreRampedOut(t *testing.T) {
	options := shadowed(redisOnly)
	options.RedisRamp = new(0.0)
	withNode(t, options, func(t *testing.T, n *node) {
		fence := n.stall(&n.store.Fences)
		n.want(1, "v1")
		<-fence.Reached
		n.db.write(1, "v2")
		fence.Open()
		n.wantShadow(loaders.ShadowStats{Filled: 1})
		n.peer(redisOnly).want(1, "v2")
		n.want(1, "v2")
		n.wantShadow(loaders.ShadowStats{Filled: 1, Match: 1})
		n.db.wantBatches(t, "[1] [1] [1]")
	})
}

func TestShadowJobKeepsItsSlotUntilItsFetchReturns(t *testing.T) {
	for capacity, next := range map[int]int{1: 2, 100: 1} {
		withConfig(t, loaders.Config{MaxShadowJobs: capacity}, shadowed(processOnly), func(t *testing.T, n *node) {
			n.LoadMany(newScope(t), []int{1, 2})
			_, gate := n.hold(1)
			wantEqual(t, "state", n.group.Stats().Process, loaders.CoalescingStats{})
			elapse(time.Minute)
			n.want(next, "v1")
			n.wantShadow(loaders.ShadowStats{Failed: 1, Dropped: 1})
			gate.Open()
			synctest.Wait()
			n.want(next, "v1")
			n.wantShadow(loaders.ShadowStats{Failed: 1, Dropped: 1, Match: 1})
		})
	}
}

func TestCloseCancelsShadowJobs(t *testing.T) {
	withNode(t, shadowed(processOnly), func(t *testing.T, n *node) {
		n.want(1, "v1")
		n.hold(1)
		began := time.Now()
		wantIs(t, n.group.Close(t.Context()), nil)
		wantEqual(t, "wait", time.Since(began), 0)
		n.wantShadow(loaders.ShadowStats{Failed: 1})
	})
}

func TestShadowJobsLeaveInBatches(t *testing.T) {
	withNode(t, shadowed(processOnly), func(t *testing.T, n *node) {
		n.LoadMany(newScope(t), idsUpTo(200))
		n.LoadMany(newScope(t), idsUpTo(200))
		n.wantShadow(loaders.ShadowStats{Match: 200})
		// The pacer runs beside the test, and may split the wave.
		if fetches := n.db.Calls(); fetches > 100 {
			t.Fatalf("200 jobs took %d fetches", fetches)
		}
	})
}

func TestShadowJobHasTheSourcesDeadlineOrAMinute(t *testing.T) {
	for timeout, deadline := range map[time.Duration]time.Duration{5 * time.Second: 5 * time.Second, loaders.NoTimeout: time.Minute} {
		options := shadowed(processOnly)
		options.SourceTimeout = timeout
		withNode(t, options, func(_ *testing.T, n *node) {
			n.want(1, "v1")
			n.hold(1)
			elapse(deadline - 1500*time.Millisecond)
			n.wantShadow(loaders.ShadowStats{})
			n.wantShadow(loaders.ShadowStats{Failed: 1})
		})
	}
}

func TestDifferenceThatASecondReadDeniesIsNoMismatch(t *testing.T) {
	withNode(t, shadowed(processOnly), func(_ *testing.T, n *node) {
		n.want(1, "v1")
		n.db.write(1, "v2")
		_, gate := n.hold(1)
		n.db.write(1, "v1")
		gate.Open()
		n.wantShadow(loaders.ShadowStats{Superseded: 1})
	})
}

func TestMismatchIsLoggedWithoutValues(t *testing.T) {
	var log bytes.Buffer
	withConfig(t, loaders.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))}, shadowed(processOnly), func(t *testing.T, n *node) {
		n.db.write(1, "old secret")
		n.want(1, "old secret")
		n.db.write(1, "new secret")
		n.want(1, "old secret")
		n.wantShadow(loaders.ShadowStats{Mismatch: 1})
		wantEqual(t, "lines", strings.Count(log.String(), "differ from the source"), 1)
		wantEqual(t, "values", strings.Count(log.String(), "secret"), 0)
	})
}

func TestShadowFindsAMismatchInAKeyThatIsRampedOut(t *testing.T) {
	options := shadowed(redisOnly)
	options.RedisRamp = new(0.0)
	withNode(t, options, func(_ *testing.T, n *node) {
		n.want(1, "v1")
		n.wantShadow(loaders.ShadowStats{Filled: 1})
		n.db.write(1, "v2")
		n.want(1, "v2")
		n.wantShadow(loaders.ShadowStats{Filled: 1, Mismatch: 1})
		n.peer(redisOnly).want(1, "v2")
	})
}

func TestLateShadowReadFillsNothing(t *testing.T) {
	options := shadowed(redisOnly)
	options.RedisRamp = new(0.0)
	withNode(t, options, func(t *testing.T, n *node) {
		n.stall(&n.db.Point).Open() // the caller's own fetch
		gate := n.stall(&n.db.Point)
		n.want(1, "v1")
		<-gate.Reached
		elapse(time.Minute)
		gate.Open()
		n.wantShadow(loaders.ShadowStats{Failed: 1})
		wantEqual(t, "fills", n.store.Fills.Calls(), 0)
	})
}
