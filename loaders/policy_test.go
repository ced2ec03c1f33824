package loaders_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fanin-go/fanin/loaders"
)

// dial is a provider that a test turns.
type dial struct {
	group  *loaders.Group
	policy atomic.Pointer[loaders.Policy]
}

func (d *dial) Attach(g *loaders.Group) {
	d.group = g
	d.set(loaders.Policy{})
}

func (d *dial) set(p loaders.Policy) {
	d.policy.Store(&p)
	d.group.RefreshPolicy()
}

func (d *dial) Policy(context.Context, string, string) (loaders.Policy, error) {
	return *d.policy.Load(), nil
}

func withDial(t *testing.T, options loaders.Options, test func(*testing.T, *node, *dial)) {
	t.Helper()
	d := &dial{}
	withConfig(t, loaders.Config{Policy: d}, options, func(t *testing.T, n *node) { test(t, n, d) })
}

func TestOverlayChangesOnlyWhatItSets(t *testing.T) {
	withDial(t, bothLayers, func(t *testing.T, n *node, d *dial) {
		n.want(1, "v1")
		synctest.Wait()
		d.set(loaders.Policy{Memo: new(false), ProcessRamp: new(0.0)})
		ctx := newScope(t)
		n.wantIn(ctx, 1, "v1")
		n.wantIn(ctx, 1, "v1")
		wantEqual(t, "usage", n.group.Usage(ctx), []loaders.Usage{{Loader: "user", Loads: 2, RedisHits: 2}})

		d.set(loaders.Policy{Disabled: true})
		n.db.write(1, "v2")
		n.want(1, "v2")
		n.update(1, "v3")
		d.set(loaders.Policy{})
		n.want(1, "v3")
	})
}

func TestPolicyIsPerPartition(t *testing.T) {
	provider := loaders.PolicyFunc(func(_ context.Context, loader, partition string) (loaders.Policy, error) {
		return loaders.Policy{Disabled: loader == "user" && partition == "b"}, nil
	})
	options := processOnly
	options.Share = loaders.PartitionBy(tenantOf)
	withConfig(t, loaders.Config{Policy: provider}, options, func(t *testing.T, n *node) {
		for range 2 {
			n.wantIn(asTenant(newScope(t), "a"), 1, "v1")
			n.wantIn(asTenant(newScope(t), "b"), 2, "v1")
		}
		n.db.wantBatches(t, "[1] [2] [2]")
	})
}

func TestBadProviderLeavesLoadsUncachedButBatched(t *testing.T) {
	for name, provider := range map[string]loaders.PolicyFunc{
		"fails":  func(context.Context, string, string) (loaders.Policy, error) { return loaders.Policy{}, errBroken },
		"panics": func(context.Context, string, string) (loaders.Policy, error) { panic("no policy") },
		"is wrong": func(context.Context, string, string) (loaders.Policy, error) {
			return loaders.Policy{RedisRamp: new(101.0)}, nil
		},
		"hangs": func(ctx context.Context, _, _ string) (loaders.Policy, error) {
			<-ctx.Done()
			return loaders.Policy{}, nil
		},
	} {
		withConfig(t, loaders.Config{Policy: provider}, bothLayers, func(t *testing.T, n *node) {
			began := time.Now()
			for range 2 {
				n.LoadMany(newScope(t), []int{1, 2})
			}
			wantEqual(t, name+": prompt", time.Since(began) < 60*time.Millisecond, true)
			n.db.wantBatches(t, "[1 2] [1 2]")
			elapse(time.Second)
			wantEqual(t, name+": errors", n.stats().Errors.Policy, 1)
		})
	}
}

func TestASlowProviderIsCountedOnlyWhenALoadMissesIt(t *testing.T) {
	slow := loaders.PolicyFunc(func(context.Context, string, string) (loaders.Policy, error) {
		time.Sleep(200 * time.Millisecond)
		return loaders.Policy{}, nil
	})
	withConfig(t, loaders.Config{Policy: slow}, processOnly, func(t *testing.T, n *node) {
		for range 10 {
			n.want(1, "v1")
			elapse(300 * time.Millisecond)
		}
		n.db.wantBatches(t, "[1] [1]")
		wantEqual(t, "errors", n.stats().Errors.Policy, 1)
	})
}

func TestPolicyChangeLeavesAFlightAlone(t *testing.T) {
	withDial(t, bothLayers, func(t *testing.T, n *node, d *dial) {
		leader, gate := n.hold(1)
		d.set(loaders.Policy{Coalesce: new(false)})
		n.db.Fail(errBroken)
		n.begin(newScope(t), 1).wantError(errBroken)
		d.set(loaders.Policy{RedisRamp: new(0.0)})
		follower := n.begin(newScope(t), 1)
		gate.Open()
		leader.want("v1")
		follower.want("v1")
		synctest.Wait()
		wantEqual(t, "fills under the leader's policy", n.store.Fills.Calls(), 1)
	})
}

func TestRampCohortsArePinnedAndOnlyGrow(t *testing.T) {
	cohort := func(options loaders.Options) (members string) {
		withNode(t, options, func(t *testing.T, n *node) {
			n.LoadMany(newScope(t), idsUpTo(40))
			synctest.Wait()
			for _, id := range idsUpTo(40) {
				n.db.write(id, "v.")
			}
			values, _ := n.LoadMany(newScope(t), idsUpTo(40))
			for _, value := range values {
				members += value[1:]
			}
		})
		return members
	}
	var process, redis []string
	for _, ramp := range []float64{10, 50, 90} {
		options := bothLayers
		options.ProcessRamp, options.RedisRamp = new(ramp), new(0.0)
		process = append(process, cohort(options))
		options.ProcessRamp, options.RedisRamp = new(0.0), new(ramp)
		redis = append(redis, cohort(options))
	}
	got := [][]string{process, redis}
	for _, layer := range got {
		for i := range layer[0] {
			wantEqual(t, "a key stays in", layer[0][i] <= layer[1][i] && layer[1][i] <= layer[2][i], true)
		}
	}
	wantEqual(t, "cohorts", got, [][]string{{
		"...........1.......................1....",
		"1...1...11.1111..11....1111..11..1111..1",
		"1.11111111111111111111111111.11111111.11",
	}, {
		"...1..............1...1......1...11.....",
		"11.1...1..1.1.111.1...1....111..1111.1..",
		"1111.111111.111111111.11..11111111111111",
	}})
}

func TestPrimeLeavesNoOldValueOnceTheMemoIsOff(t *testing.T) {
	var failure atomic.Pointer[error]
	failure.Store(new(error))
	provider := loaders.PolicyFunc(func(context.Context, string, string) (loaders.Policy, error) {
		return loaders.Policy{}, *failure.Load()
	})
	withConfig(t, loaders.Config{Policy: provider}, loaders.Options{}, func(t *testing.T, n *node) {
		ctx := newScope(t)
		n.wantIn(ctx, 1, "v1")
		failure.Store(&errBroken)
		n.group.RefreshPolicy()
		n.db.write(1, "v2")
		n.Prime(ctx, 1, "v2")
		n.wantIn(ctx, 1, "v2")
	})
}
