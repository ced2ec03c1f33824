package loaders

import (
	"context"

	"github.com/fanin-go/fanin/internal/batcher"
	"github.com/fanin-go/fanin/internal/layers"
	"github.com/fanin-go/fanin/internal/policy"
	"github.com/fanin-go/fanin/internal/scope"
)

// call is what the keys of one Load or LoadMany have in common.
type call[K comparable, V any] struct {
	batcher.Caller
	loader    *Loader[K, V]
	memo      *memo[K, V] // nil for loads that call the source directly
	partition string
	policy    *policy.Settings // found on the first miss
	alone     *alone[V]
	waiter    layers.Waiter[K, V]
	within    *fetchContext // the fetch or computation that makes the call, if any
	edits     uint32        // the memo's count at the latest start

	// private calls batch in their scope's own queue. The others may use the
	// layers, unless they must be current.
	private, current bool
	// detached calls are made for several scopes, which have all read the log.
	detached bool
	// The memo may answer the call, keep its results, and let it join the scope's
	// other loads. The last two are known with the policy.
	recalls, keeps, joins bool
}

// locate finds the place of n keys that are loaded under ctx.
func (l *Loader[K, V]) locate(ctx context.Context, n int, c *call[K, V]) error {
	return l.locateAt(ctx, scope.Find(ctx), n, c)
}

// forgetful modes get no answer from the memo.
const forgetful = scope.Disabled | scope.InTransaction | scope.Streaming | scope.InFetch

func (l *Loader[K, V]) locateAt(ctx context.Context, link *scope.Context, n int, c *call[K, V]) (err error) {
	at := link.At()
	c.loader, c.Context, c.Driver = l, ctx, at.Driver
	c.current = at.Mode&scope.Current != 0
	if at.Mode&(scope.InFetch|scope.Computing) != 0 {
		if err := c.enter(at.Mode); err != nil {
			return err
		}
	} else if l.group.crew.Closing() { // a fetch that Close is waiting for may still need its loads
		return ErrClosed
	}
	if l.options.Share.partitioned {
		if c.partition, err = l.partitionOf(ctx); err != nil {
			return err
		}
	}
	// A mutation reads the primary, and a shared batch may go to a replica.
	c.private = l.layers == nil || at.Mode&(scope.InTransaction|scope.Swapped) != 0 ||
		at.Mode&(scope.Current|scope.Streaming) == scope.Current && l.source.Reads != nil
	switch {
	case at.Mode&scope.InFetch != 0:
		return nil
	case c.detached: // a memo would let one key's function see another's edits
		c.memo, c.recalls = c.ownMemo(), at.Mode&forgetful == 0
	case at.Scope != nil:
		c.memo = l.memos.Get(at.Scope).of(c.partition)
		c.recalls = at.Mode&forgetful == 0
	default:
		l.group.strays.Add(1)
		if l.unscoped.Add(uint64(n)); c.private {
			return nil
		}
		c.memo = c.ownMemo()
	}
	c.Owner = c.memo.owner
	return nil
}

// ownMemo returns a memo that no other call has.
func (c *call[K, V]) ownMemo() *memo[K, V] {
	m := c.loader.newMemo(nil)
	m.partition = c.partition
	return m
}

func (c *call[K, V]) findPolicy() *policy.Settings {
	if c.policy == nil {
		c.policy = c.loader.policyFor(c.Context, c.partition)
		on := c.recalls && !c.policy.Disabled
		c.keeps, c.joins = on && c.policy.Memo, on && c.policy.Coalesce
		c.current = c.current || c.policy.Disabled || !c.recalls && c.memo != nil
		// A shared computation uses the layers on its callers' word.
		if c.loader.source.derive != nil && !c.private && (c.current || !c.caughtUp()) {
			c.private, c.current = true, true
		}
	}
	return c.policy
}

// caughtUp reports whether the layers are fresh enough. A direct load reads none.
func (c *call[K, V]) caughtUp() bool {
	return c.memo == nil || c.detached || c.loader.group.keeper.CaughtUp(c.Context, c.Driver, c.memo.standing)
}

// admits reports whether something would invalidate what the loader reads.
func (l *Loader[K, V]) admits(ctx context.Context, partition string) bool {
	return l.gate.Open() || l.gate.Admit(ctx, partition)
}

// route decides which layers a key uses.
func (c *call[K, V]) route(key K) layers.Route {
	p, l := c.findPolicy(), c.loader
	if !c.current && p.Caches() && l.admits(c.Context, c.partition) {
		if route := l.layers.Route(p, c.partition, key); !route.Layered() || c.caughtUp() {
			return route
		}
	}
	return layers.Route{Policy: p}
}

// Flush makes the batches that this context's loads would join leave now.
func (l *Loader[K, V]) Flush(ctx context.Context) {
	var c call[K, V]
	switch {
	case l.locate(ctx, 0, &c) != nil || c.memo == nil:
	case c.private:
		c.memo.queue.Flush()
	default:
		l.layers.Flush(c.partition)
	}
}
