package loaders_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/fanin-go/fanin/internal/scope"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/reqscope"
)

func TestMemoKeepsValuesAndNotFound(t *testing.T) {
	withNode(t, loaders.Options{}, func(t *testing.T, n *node) {
		ctx := newScope(t)
		wantEqual(t, "usage before a load", n.group.Usage(ctx), nil)
		n.LoadMany(ctx, []int{1, 99})
		nested, done := reqscope.Open(ctx)
		defer done()
		n.wantIn(nested, 1, "v1")
		n.begin(nested, 99).wantError(loaders.ErrNotFound)
		n.db.wantBatches(t, "[1 99]")

		n.Prime(ctx, 1, "primed")
		n.wantIn(ctx, 1, "primed")
		n.want(1, "v1")
		n.Clear(ctx, 1)
		n.wantIn(ctx, 1, "v1")
		n.db.wantBatches(t, "[1] [1]")
	})
}

func TestPrimeOutlastsARunningLoad(t *testing.T) {
	withNode(t, processOnly, func(t *testing.T, n *node) {
		ctx := newScope(t)
		running := n.begin(ctx, 1)
		n.Prime(ctx, 1, "primed")
		running.want("v1")
		n.wantIn(ctx, 1, "primed")
		n.want(1, "v1")
	})
}

func TestDisabledAndUnscopedLoadsAreBatchedButUncached(t *testing.T) {
	withNode(t, bothLayers, func(t *testing.T, n *node) {
		n.want(1, "v1")
		n.db.write(1, "v2")
		disabled := reqscope.Disable(newScope(t))
		n.begin(t.Context(), 2)
		n.wantIn(disabled, 1, "v2")
		n.wantIn(t.Context(), 1, "v2")
		n.wantIn(reqscope.Enable(disabled), 1, "v1")
		n.db.wantBatches(t, "[1] [1] [1 2]")
		wantEqual(t, "unscoped", n.stats().Unscoped, 2)
		wantIs(t, n.Invalidate(disabled, 1), nil)
		n.wantIn(reqscope.Enable(disabled), 1, "v2")
	})
}

func TestADisabledContextPassesOverItsScopesMemo(t *testing.T) {
	withNode(t, loaders.Options{}, func(t *testing.T, n *node) {
		ctx := newScope(t)
		n.wantIn(ctx, 1, "v1")
		n.db.write(1, "v2")
		n.wantIn(reqscope.Disable(ctx), 1, "v2")
		values, _ := n.LoadMany(reqscope.Disable(ctx), []int{1})
		wantEqual(t, "values", values, []string{"v2"})
		n.wantIn(ctx, 1, "v1")
	})
}

func TestPrivateLoaderAfterItsScopeCallsTheSourceDirectly(t *testing.T) {
	withNode(t, loaders.Options{}, func(t *testing.T, n *node) {
		n.db.before = func(ctx context.Context, _ []int) error {
			_, bounded := ctx.Deadline()
			wantEqual(t, "deadline", bounded, false)
			return nil
		}
		ctx, done := reqscope.Open(t.Context())
		done()
		n.begin(ctx, 1)
		n.wantIn(ctx, 2, "v1")
		n.db.wantBatches(t, "[1] [2]")
		wantEqual(t, "unscoped", n.stats().Unscoped, 2)
	})
}

func TestMutationSkipsLayersAndFlights(t *testing.T) {
	withNode(t, bothLayers, func(t *testing.T, n *node) {
		n.want(1, "v1")
		n.hold(2)
		n.db.write(1, "v2")
		n.db.write(2, "v2")
		values, _ := n.LoadMany(scope.With(newScope(t), scope.Current), []int{1, 2})
		wantEqual(t, "values", values, []string{"v2", "v2"})
	})
}

func TestLoadInsideAFetchReadsTheSource(t *testing.T) {
	options := bothLayers
	options.Share = loaders.PartitionBy(tenantOf)
	withNode(t, options, func(t *testing.T, n *node) {
		ctx := asTenant(newScope(t), "a")
		n.wantIn(ctx, 1, "v1")
		n.db.write(1, "v2")
		n.db.before = func(ctx context.Context, ids []int) error {
			wantEqual(t, "partition", loaders.Partition(ctx), "a")
			if ids[0] == 2 {
				n.wantIn(ctx, 1, "v2")
			}
			return nil
		}
		n.wantIn(ctx, 2, "v1")
		n.db.wantBatches(t, "[1] [1] [2]")
	})
}

func TestTransactionHoldsInvalidationsUntilItCommits(t *testing.T) {
	withNode(t, bothLayers, func(t *testing.T, n *node) {
		outer := newScope(t)
		n.LoadMany(outer, []int{1, 2})
		ctx, tx := loaders.Begin(outer)
		for id, commit := range map[int]bool{1: true, 2: false} {
			n.db.write(id, "v2")
			inner, savepoint := loaders.Begin(ctx)
			wantIs(t, n.Invalidate(inner, id), nil)
			if commit {
				wantIs(t, savepoint.Commit(inner), nil)
			}
			savepoint.Rollback()
		}
		beside := n.begin(newScope(t), 3)
		n.wantIn(ctx, 1, "v2")
		beside.want("v1")
		n.wantIn(outer, 1, "v1")
		wantIs(t, tx.Commit(ctx), nil)
		n.wantIn(outer, 1, "v2")
		n.want(2, "v1")
		n.db.wantBatches(t, "[1] [1] [1 2] [3]")
	})
}

func TestIndependentTransactionInvalidatesAgainAtTheOuterCommit(t *testing.T) {
	withNode(t, bothLayers, func(t *testing.T, n *node) {
		ctx, outer := loaders.Begin(newScope(t))
		inner, tx := loaders.BeginIndependent(ctx)
		wantIs(t, n.Invalidate(inner, 1), nil)
		wantIs(t, tx.Commit(inner), nil)
		wantEqual(t, "invalidations", n.store.Invalidations.Calls(), 1)
		n.want(1, "v1")
		n.db.write(1, "v2")
		wantIs(t, outer.Commit(ctx), nil)
		n.want(1, "v2")
	})
}

func TestMemoHitAllocatesNothing(t *testing.T) {
	for _, provider := range []loaders.PolicyProvider{nil, &dial{}} {
		withConfig(t, loaders.Config{Policy: provider}, bothLayers, func(t *testing.T, n *node) {
			ctx := newScope(t)
			n.wantIn(ctx, 1, "v1")
			synctest.Wait()
			wantEqual(t, "allocations", testing.AllocsPerRun(1000, func() { _, _ = n.Load(ctx, 1) }), 0)
		})
	}
}

func TestInvalidateReachesTheScopesAroundAClosedOne(t *testing.T) {
	withNode(t, loaders.Options{}, func(t *testing.T, n *node) {
		outer := newScope(t)
		ended, tx := loaders.Begin(outer)
		wantIs(t, tx.Commit(outer), nil)
		n.wantIn(outer, 1, "v1")
		n.db.write(1, "v2")
		wantIs(t, n.Invalidate(ended, 1), nil)
		n.wantIn(outer, 1, "v2")
	})
}
