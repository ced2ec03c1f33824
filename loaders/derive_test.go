package loaders_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fanin-go/fanin/internal/scope"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/reqscope"
)

// whole is a loader that is made from others, and counts its computations.
type whole struct {
	*node
	runs atomic.Int32
}

type compute = func(context.Context, int) (string, error)

func (n *node) derive(name string, options loaders.Options, fn compute) *whole {
	return n.compose(name, options, loaders.Derive, fn)
}

func (n *node) compose(name string, options loaders.Options, source func(compute) loaders.Source[int, string], fn compute) *whole {
	w := &whole{node: new(*n)}
	options.Version = "1"
	w.Loader = loaders.New(n.group, name, source(func(ctx context.Context, id int) (string, error) {
		w.runs.Add(1)
		return fn(ctx, id)
	}), options)
	return w
}

// nesting is a plain source that loads inside its fetch.
func nesting(fn compute) loaders.Source[int, string] {
	return loaders.Func(func(ctx context.Context, ids []int) (values map[int]string, err error) {
		values = map[int]string{}
		for _, id := range ids {
			if values[id], err = fn(ctx, id); err != nil {
				return nil, err
			}
		}
		return values, nil
	})
}

func (w *whole) wantRuns(n int32) {
	w.t.Helper()
	synctest.Wait()
	wantEqual(w.t, "computations", w.runs.Swap(0), n)
}

// table declares another plain loader in the node's group.
func (n *node) table(name string, options loaders.Options) *node {
	other := *n
	other.db, options.Version = newTable(), "1"
	other.Loader = loaders.New(n.group, name, loaders.Func(other.db.fetch), options)
	return &other
}

// orNone loads a part that may be absent.
func (n *node) orNone(ctx context.Context, id int) (string, error) {
	value, err := n.Load(ctx, id)
	if errors.Is(err, loaders.ErrNotFound) {
		return "none", nil
	}
	return value, err
}

// inBothForms runs test for a derived loader, and for a fetch that loads.
func inBothForms(t *testing.T, parts loaders.Options, test func(*testing.T, *node, func(compute) *whole)) {
	for name, source := range map[string]func(compute) loaders.Source[int, string]{"derived": loaders.Derive[int, string], "nested": nesting} {
		t.Run(name, func(t *testing.T) {
			withNode(t, parts, func(t *testing.T, n *node) {
				test(t, n, func(fn compute) *whole { return n.compose("whole", bothLayers, source, fn) })
			})
		})
	}
}

func TestAValueIsCachedUntilAnyInstanceInvalidatesAPart(t *testing.T) {
	for _, parts := range []loaders.Options{bothLayers, processOnly, redisOnly} {
		inBothForms(t, parts, func(t *testing.T, n *node, declare func(compute) *whole) {
			w, peer := declare(n.orNone), n.peer(parts)
			for id, before := range map[int]string{1: "v1", 99: "none"} {
				w.want(id, before)
				peer.update(2, "other")
				w.want(id, before)
				w.wantRuns(1)
				peer.update(id, "v2")
				w.want(id, "v2")
				w.wantRuns(1)
			}
			n.db.write(1, "v3")
			wantIs(t, peer.InvalidateKind(t.Context()), nil)
			w.want(1, "v3")
		})
	}
}

func TestAScopeSeesItsOwnWriteThroughAPrivateValue(t *testing.T) {
	for _, source := range []func(compute) loaders.Source[int, string]{loaders.Derive[int, string], nesting} {
		withNode(t, loaders.Options{}, func(t *testing.T, n *node) {
			w, ctx := n.compose("whole", loaders.Options{}, source, n.Load), newScope(t)
			w.wantIn(ctx, 1, "v1")
			w.wantIn(ctx, 1, "v1")
			w.wantRuns(1)
			n.db.write(1, "v2")
			wantIs(t, n.Invalidate(ctx, 1), nil)
			w.wantIn(ctx, 1, "v2")
		})
	}
}

func TestDerivedLoadsTakeOneBatchForEachTable(t *testing.T) {
	for _, options := range []loaders.Options{{}, uncachedPublic, processOnly, bothLayers} {
		withNode(t, options, func(t *testing.T, projects *node) {
			roles, orgs := projects.table("role", options), projects.table("org", options)
			role := projects.derive("roleIn", options, func(ctx context.Context, id int) (string, error) {
				if _, err := projects.Load(ctx, id); err != nil {
					return "", err
				}
				return roles.Load(ctx, id)
			})
			allowed := projects.derive("allowed", options, func(ctx context.Context, id int) (string, error) {
				if _, err := role.Load(ctx, id); err != nil {
					return "", err
				}
				return orgs.Load(ctx, id%3)
			})
			ids, ctx := idsUpTo(105), newScope(t)
			_, errs := allowed.LoadMany(ctx, ids)
			wantEqual(t, "errors", errs, nil)
			projects.db.wantBatches(t, fmt.Sprint(ids))
			roles.db.wantBatches(t, fmt.Sprint(ids))
			orgs.db.wantBatches(t, "[0 1 2]")
			for _, l := range projects.group.Stats().Loaders {
				wantEqual(t, l.Name+"'s batches", l.Batches, 1)
			}
			for _, used := range projects.group.Usage(ctx) {
				wantEqual(t, used.Loader+"'s batches in the scope", used.Batches, 1)
			}
		})
	}
}

func TestAPartOfAPartRevokesTheWhole(t *testing.T) {
	inBothForms(t, bothLayers, func(_ *testing.T, n *node, declare func(compute) *whole) {
		inner := n.derive("inner", processOnly, n.Load)
		inner.want(1, "v1")
		outer := declare(inner.Load)
		outer.want(1, "v1")
		outer.want(1, "v1")
		outer.wantRuns(1)
		n.peer(bothLayers).update(1, "v2")
		outer.want(1, "v2")
	})
}

func TestAValueEndsWithItsFirstPart(t *testing.T) {
	inBothForms(t, loaders.Options{Share: loaders.Public, ProcessTTL: time.Minute}, func(_ *testing.T, n *node, declare func(compute) *whole) {
		w := declare(n.Load)
		w.want(1, "v1")
		n.db.write(1, "v2")
		elapse(time.Minute)
		w.want(1, "v2")
	})
}

func TestAValueIsNotCachedIfAPartIsNot(t *testing.T) {
	for _, parts := range []loaders.Options{uncachedPublic, {Share: loaders.Public, ProcessTTL: time.Hour, ProcessRamp: new(0.0)}} {
		inBothForms(t, parts, func(_ *testing.T, n *node, declare func(compute) *whole) {
			w := declare(n.Load)
			w.want(1, "v1")
			n.db.write(1, "v2")
			w.want(1, "v2")
		})
	}
}

func TestAValueIsNotCachedIfAPartFailed(t *testing.T) {
	inBothForms(t, bothLayers, func(_ *testing.T, n *node, declare func(compute) *whole) {
		w := declare(func(ctx context.Context, id int) (string, error) {
			value, _ := n.Load(ctx, id)
			return value + "!", nil
		})
		n.db.Fail(errBroken)
		w.want(1, "!")
		n.db.Fail(nil)
		w.want(1, "v1!")
	})
}

func TestAValueFromAStalePartIsStaleAndNotCached(t *testing.T) {
	withNode(t, loaders.Options{Share: loaders.Public, RedisTTL: time.Minute, StaleFor: time.Hour}, func(t *testing.T, n *node) {
		w, ctx := n.derive("whole", processOnly, n.Load), newScope(t)
		n.want(1, "v1")
		elapse(2 * time.Minute)
		n.db.write(1, "v2")
		n.db.Fail(loaders.ErrUnavailable)
		w.wantIn(ctx, 1, "v1")
		wantEqual(t, "stale loads", n.group.Usage(ctx)[0].Stale, 1)
		n.db.Fail(nil)
		w.want(1, "v2")
	})
}

func TestAPartThatIsInvalidatedDuringTheComputationIsNotServedAgain(t *testing.T) {
	inBothForms(t, bothLayers, func(t *testing.T, n *node, declare func(compute) *whole) {
		w := declare(n.Load)
		early, gate := w.hold(1)
		n.peer(bothLayers).update(1, "v2")
		late := w.begin(newScope(t), 1)
		synctest.Wait()
		gate.Open()
		late.want("v2")
		early.want("v1")
		w.want(1, "v2")
	})
}

func TestAFollowerComputesAfreshWhenAPartOfAPendingPartWasInvalidated(t *testing.T) {
	withNode(t, bothLayers, func(t *testing.T, n *node) {
		outer := n.derive("outer", processOnly, n.derive("inner", processOnly, n.Load).Load)
		_, gate := outer.hold(1)
		n.peer(bothLayers).update(1, "v2")
		late := outer.begin(newScope(t), 1)
		synctest.Wait()
		gate.Open()
		late.want("v2")
	})
}

func TestConcurrentScopesShareOneComputation(t *testing.T) {
	withNode(t, bothLayers, func(t *testing.T, n *node) {
		w := n.derive("whole", processOnly, n.Load)
		first, gate := w.hold(1)
		second := w.begin(newScope(t), 1)
		synctest.Wait()
		gate.Open()
		first.want("v1")
		second.want("v1")
		w.wantRuns(1)
	})
}

func TestASharedComputationReadsNoMemo(t *testing.T) {
	withNode(t, bothLayers, func(t *testing.T, n *node) {
		ctx := newScope(t)
		n.Prime(ctx, 1, "primed")
		n.derive("shared", processOnly, n.Load).wantIn(ctx, 1, "v1")
		n.derive("private", loaders.Options{}, n.Load).wantIn(ctx, 1, "primed")
	})
}

func TestLoadsThatMustBeCurrentComputeFromTheSources(t *testing.T) {
	withNode(t, bothLayers, func(t *testing.T, n *node) {
		w := n.derive("whole", processOnly, n.Load)
		w.want(1, "v1")
		n.db.write(1, "v2")
		w.wantIn(reqscope.Disable(newScope(t)), 1, "v2")
		w.wantIn(t.Context(), 1, "v2")
		ctx, tx := loaders.Begin(newScope(t))
		w.wantIn(ctx, 1, "v2")
		tx.Rollback()
		w.want(1, "v1")
		n.store.CatchUps.Fail(errBroken)
		w.want(1, "v2")
	})
}

func TestAnUncachedDerivedLoaderStillReadsTheLog(t *testing.T) {
	withNode(t, bothLayers, func(_ *testing.T, n *node) {
		w := n.derive("whole", uncachedPublic, n.Load)
		w.want(1, "v1")
		n.peer(bothLayers).update(1, "v2")
		w.want(1, "v2")
	})
}

func TestAValueIsNeverSharedMoreWidelyThanItsParts(t *testing.T) {
	byTenant := loaders.Options{Share: loaders.PartitionBy(tenantOf), ProcessTTL: time.Hour}
	withNode(t, byTenant, func(t *testing.T, n *node) {
		private := n.table("private", loaders.Options{})
		for want, w := range map[string]*whole{
			"it is private":     n.derive("a", byTenant, private.Load),
			"it is partitioned": n.derive("b", processOnly, n.Load),
			"another Share":     n.derive("c", loaders.Options{Share: loaders.PartitionBy(tenantOf)}, n.Load),
		} {
			for _, ctx := range []context.Context{newScope(t), reqscope.Disable(newScope(t))} {
				if _, err := w.Load(asTenant(ctx, "acme"), 1); !strings.Contains(fmt.Sprint(err), want) {
					t.Errorf("got the error %v, want one with %q", err, want)
				}
			}
		}

		w := n.derive("alike", byTenant, n.Load)
		w.wantIn(asTenant(newScope(t), "acme"), 1, "v1")
		n.db.write(1, "v2")
		w.wantIn(asTenant(newScope(t), "other"), 1, "v2")
		w.wantIn(asTenant(newScope(t), "acme"), 1, "v1")
		wantIs(t, n.group.InvalidatePartition(t.Context(), "acme"), nil)
		w.wantIn(asTenant(newScope(t), "acme"), 1, "v2")
	})
}

func TestAKeyMayNeedAnotherOfItsOwnBatch(t *testing.T) {
	for _, options := range []loaders.Options{{}, processOnly} {
		withNode(t, options, func(t *testing.T, n *node) {
			var w *whole
			w = n.derive("chain", options, func(ctx context.Context, id int) (string, error) {
				if id == 100 {
					return n.Load(ctx, 1)
				}
				return w.Load(ctx, id-1)
			})
			values, errs := w.LoadMany(newScope(t), idsUpTo(300))
			wantEqual(t, "errors", errs, nil)
			wantEqual(t, "the last value", values[299], "v1")
			w.wantRuns(300)
		})
	}
}

func TestACycleIsAnErrorWhereverItIsEntered(t *testing.T) {
	for _, options := range []loaders.Options{{}, uncachedPublic, processOnly} {
		withNode(t, options, func(t *testing.T, n *node) {
			var w *whole
			w = n.derive("cycle", options, func(ctx context.Context, id int) (string, error) {
				time.Sleep(time.Millisecond) // so that all have begun
				return w.Load(ctx, (id+1)%3)
			})
			var requests sync.WaitGroup
			shared, began := newScope(t), time.Now()
			for id := range 3 {
				for _, ctx := range []context.Context{shared, newScope(t)} {
					requests.Go(func() {
						if _, err := w.Load(ctx, id); !strings.Contains(fmt.Sprint(err), "a cycle") {
							t.Errorf("key %d: got the error %v", id, err)
						}
					})
				}
			}
			requests.Wait()
			wantAtMost(t, "milliseconds", int(time.Since(began).Milliseconds()), 100)
		})
	}
}

func TestASlowKeyDelaysNoOtherOfItsBatch(t *testing.T) {
	withNode(t, processOnly, func(t *testing.T, n *node) {
		w := n.derive("whole", processOnly, func(ctx context.Context, id int) (string, error) {
			if id == 2 {
				time.Sleep(time.Second)
			}
			return n.Load(ctx, id)
		})
		ctx, began := newScope(t), time.Now()
		fast, slow := w.begin(ctx, 1), w.begin(ctx, 2)
		fast.want("v1")
		wantAtMost(t, "milliseconds", int(time.Since(began).Milliseconds()), 10)
		slow.want("v1")
	})
}

func TestAValueCanDependOnWhatItReadsElsewhere(t *testing.T) {
	inBothForms(t, uncachedPublic, func(t *testing.T, n *node, declare func(compute) *whole) {
		peer := n.peer(uncachedPublic)
		w := declare(func(ctx context.Context, id int) (string, error) {
			found, err := n.db.fetch(ctx, []int{1})
			if id == 1 { // after the read, as a newcomer might
				n.DependOn(ctx, 1)
			} else {
				n.DependOnKind(ctx)
			}
			return found[1], err
		})
		both := func(value string, runs int32) {
			t.Helper()
			w.want(1, value)
			w.want(2, value)
			w.wantRuns(runs)
		}
		both("v1", 2)
		both("v1", 0)
		peer.update(7, "other")
		both("v1", 1)
		for id := 1; id <= 2; id++ {
			peer.update(1, "old")
			early, gate := w.hold(id)
			n.update(1, "new")
			gate.Open()
			early.want("old")
			w.want(id, "new")
		}
	})
}

func TestPastItsBoundAValueDependsOnKinds(t *testing.T) {
	inBothForms(t, bothLayers, func(_ *testing.T, n *node, declare func(compute) *whole) {
		w := declare(func(ctx context.Context, size int) (string, error) {
			values, errs := n.LoadMany(ctx, idsUpTo(size))
			return values[0], errors.Join(errs...)
		})
		w.want(1000, "v1")
		w.want(1001, "v1")
		w.want(1001, "v1")
		w.wantRuns(2)
		n.update(5, "no part")
		w.want(1000, "v1")
		w.wantRuns(0)
		w.want(1001, "v1")
		w.wantRuns(1)
		n.update(100, "v2")
		w.want(1001, "v2")
	})
}

func TestTheBoundInBytesCountsParts(t *testing.T) {
	const bound = 4 << 20
	withConfig(t, loaders.Config{ProcessBytes: bound}, processOnly, func(t *testing.T, n *node) {
		w := n.derive("whole", processOnly, func(ctx context.Context, id int) (string, error) {
			for part := range 100 {
				n.DependOn(ctx, 100*id+part)
			}
			return "v1", nil
		})
		before := liveBytes()
		for id := range 2000 {
			ctx, done := reqscope.OpenNew(t.Context())
			w.wantIn(ctx, id, "v1")
			done()
		}
		elapse(time.Second)
		wantAtMost(t, "bytes kept", liveBytes()-before, bound)
		wantAtMost(t, "entries short of 300", 300-n.group.Stats().Memory.Entries, 0)
	})
}

func TestANewPolicyDropsValuesThatHaveParts(t *testing.T) {
	withNode(t, processOnly, func(_ *testing.T, n *node) {
		w := n.derive("whole", processOnly, n.Load)
		w.want(1, "v1")
		n.group.RefreshPolicy()
		w.want(1, "v1")
		w.want(1, "v1")
		w.wantRuns(2)
	})
}

func TestAFollowerGetsNoValueWhoseDependencyWasDeclaredTooLate(t *testing.T) {
	inBothForms(t, bothLayers, func(t *testing.T, n *node, declare func(compute) *whole) {
		w := declare(func(ctx context.Context, id int) (string, error) {
			defer n.DependOn(ctx, id)
			found, err := n.db.fetch(ctx, []int{id})
			return found[id], err
		})
		_, gate := w.hold(1)
		n.peer(bothLayers).update(1, "v2")
		late := w.begin(newScope(t), 1)
		synctest.Wait()
		gate.Open()
		late.want("v2")
	})
}

func TestATransactionInsideAComputationKeepsItsPartition(t *testing.T) {
	byTenant := loaders.Options{Share: loaders.PartitionBy(tenantOf), ProcessTTL: time.Hour}
	withNode(t, byTenant, func(t *testing.T, n *node) {
		tenant := n.compose("tenant", byTenant, nesting, func(ctx context.Context, _ int) (string, error) {
			return loaders.Partition(ctx), nil
		})
		n.derive("whole", byTenant, func(ctx context.Context, id int) (string, error) {
			ctx, tx := loaders.Begin(ctx)
			defer tx.Rollback()
			return tenant.Load(ctx, id)
		}).wantIn(asTenant(newScope(t), "acme"), 1, "acme")
	})
}

// interlude is a scope's state that runs a function when the scope forgets.
type interlude struct {
	scope.Link
	run func()
}

func (i *interlude) Reset() { i.run() }
func (*interlude) Close()   {}

// 1. The scope forgets the whole.
// 2. Another goroutine makes it again, from the part's old value.
// 3. The scope forgets the part.
func TestAScopeKeepsNothingThatWasMadeWhileItForgot(t *testing.T) {
	withNode(t, loaders.Options{}, func(t *testing.T, n *node) {
		w, ctx := n.derive("whole", loaders.Options{}, n.Load), newScope(t)
		between := scope.Slot[*interlude]{New: func(*scope.Scope) *interlude {
			return &interlude{run: func() { w.wantIn(ctx, 1, "v1") }}
		}}
		n.wantIn(ctx, 1, "v1")
		between.Get(scope.From(ctx).Scope)
		w.wantIn(ctx, 1, "v1")
		n.db.write(1, "v2")
		scope.Forget(ctx)
		w.wantIn(ctx, 1, "v2")
	})
}

func TestAValueIsNotCachedIfItsPartsAreUnknown(t *testing.T) {
	for fix, read := range map[string]func(context.Context, *node, int) (string, error){
		"the context that the function is given": func(ctx context.Context, n *node, id int) (string, error) {
			n.DependOn(ctx, 2)
			return n.Load(context.Background(), id)
		},
		"call DependOn": func(ctx context.Context, n *node, id int) (string, error) {
			rows, err := n.db.fetch(ctx, []int{id})
			return rows[id], err
		},
	} {
		var log strings.Builder
		withConfig(t, loaders.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))}, processOnly, func(_ *testing.T, n *node) {
			w := n.derive("whole", processOnly, func(ctx context.Context, id int) (string, error) { return read(ctx, n, id) })
			w.want(1, "v1")
			n.update(1, "v2")
			w.want(1, "v2")
		})
		if !strings.Contains(log.String(), fix) {
			t.Errorf("the log lacks %q: %s", fix, &log)
		}
	}
}
