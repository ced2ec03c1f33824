package loaders

import (
	"context"
	"errors"

	"github.com/fanin-go/fanin/internal/keys"
	"github.com/fanin-go/fanin/internal/layers"
	"github.com/fanin-go/fanin/internal/scope"
)

// DependOn says, inside a fetch or a derived loader's function, that the value
// being made ends with these entities, as if it had loaded them.
func (l *Loader[K, V]) DependOn(ctx context.Context, of ...K) {
	fetch, partition := l.dependant(ctx)
	for i := 0; fetch != nil && i < len(of); i++ {
		switch key, err := l.keys.CanonicalID(of[i]); {
		case err == nil:
			fetch.parts.TakeLate(l.kind, partition, l.keys.AppendID(make([]byte, 0, 64), &key))
		case !errors.Is(err, keys.ErrNull):
			fetch.parts.Spoil()
		}
	}
}

// DependOnKind is [Loader.DependOn] for every entity of the loader's kind, as a
// search of its table needs.
func (l *Loader[K, V]) DependOnKind(ctx context.Context) {
	if fetch, partition := l.dependant(ctx); fetch != nil {
		fetch.parts.TakeLate(l.kind, partition, nil)
	}
}

// dependant returns the fetch around ctx, if its value can still be cached.
func (l *Loader[K, V]) dependant(ctx context.Context) (fetch *fetchContext, partition string) {
	if fetch = enclosing(ctx); fetch == nil || fetch.parts == nil {
		return nil, ""
	}
	fetch.parts.Trail()
	var err error
	if l.options.Share.partitioned {
		partition, err = l.partitionOf(ctx)
	}
	if err != nil || !l.admits(ctx, partition) || !fetch.parts.In(l.group.keeper.Holds) {
		fetch.parts.Spoil()
		return nil, ""
	}
	return fetch, partition
}

// enclosing returns the fetch that a load is part of, if any, and marks its loader.
func enclosing(ctx context.Context) *fetchContext {
	fetch, _ := ctx.Value(fetchKey{}).(*fetchContext)
	if fetch != nil && !fetch.depends.Load() {
		fetch.composed.Store(true)
		fetch.depends.Store(true)
	}
	return fetch
}

// enter places a call in the fetch or the computation that makes it.
func (c *call[K, V]) enter(mode scope.Mode) error {
	l := c.loader
	c.current = c.current || mode&(scope.Disabled|scope.InTransaction) != 0
	if c.within = enclosing(c.Context); c.within == nil || mode&scope.InFetch != 0 {
		return nil
	}
	whole, share := c.within.computation, l.options.Share
	switch {
	case !whole.shared:
	case !share.shared:
		return l.errorf("it is private, and the shared loader %q would give its values to other requests; share both, or neither", whole.loader)
	case share.partitioned && c.within.by == nil && c.Context.Value(share.by) == nil:
		return l.errorf("it is partitioned, and the public loader %q would give its values to other partitions; give both the same PartitionBy value", whole.loader)
	}
	// Its callers have read the log of their own group only.
	c.detached = whole.detached && c.within.group == l.group
	return nil
}

// records reports whether the call's values go into one that may be cached.
func (c *call[K, V]) records() bool { return c.within != nil && c.within.parts != nil }

// depend makes a key a part of the value that is being made. That comes before the
// read, so that no invalidation falls between the two.
func (c *call[K, V]) depend(key K, route layers.Route) {
	l, fetch := c.loader, c.within
	if c.memo != nil {
		fetch.parts.Trail() // the key's own parts come with its value
	}
	if route.Layered() && fetch.parts.In(l.group.keeper.Holds) {
		fetch.parts.Take(l.kind, c.partition, l.keys.AppendID(make([]byte, 0, 64), &key))
		return
	}
	if fetch.parts.Spoil(); !l.caches() || route.Layered() {
		fetch.group.crew.Logger.Warn("fanin: a value is not cached, because it is made from a loader that has no TTL or is in another group", "part", l.name)
	}
}

// record adds what a load has brought to the value that is being made.
func (c *call[K, V]) record(a *answer[K, V]) {
	l, fetch, from := c.loader, c.within, a.item.Provenance
	stale := a.err == nil && a.item.From == layers.FromStale
	if stale {
		fetch.stale.Store(true)
	}
	switch {
	case fetch.parts == nil || from == timeless:
	case a.err != nil || stale || !fetch.parts.Valid() || !l.gate.Open():
		fetch.parts.Spoil()
	case c.memo == nil: // it was read from the source, under the hold that depend took
		p := c.findPolicy()
		fetch.parts.EndBy(l.group.crew.Now() + p.TTL(max(p.ProcessTTL, p.RedisTTL), a.item.Found))
	case from == nil:
		fetch.parts.Spoil()
	default:
		fetch.parts.Add(from.Hold, from.Until)
	}
}

// timeless is the provenance of the answer to a NULL key.
var timeless = &layers.Provenance{}
