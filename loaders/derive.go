package loaders

import (
	"context"
	"hash/maphash"
	"sync"

	"github.com/fanin-go/fanin/internal/batcher"
	"github.com/fanin-go/fanin/internal/layers"
	"github.com/fanin-go/fanin/internal/scope"
)

// Derive returns a source whose values are made from other loaders' values.
//
// compute runs for each key at the same time, and must load with the context that
// it is given. Its loads batch across keys and use every layer. With a ProcessTTL
// its result is cached until the first of them expires or is invalidated; it is
// never stored in Redis. For what it reads in another way, it calls
// [Loader.DependOn] or [Loader.DependOnKind].
func Derive[K comparable, V any](compute func(ctx context.Context, key K) (V, error)) Source[K, V] {
	if compute == nil {
		return Source[K, V]{}
	}
	// Fetch serves the loads that must read their sources directly.
	return Source[K, V]{derive: compute, Fetch: func(ctx context.Context, batch Batch[K]) (map[K]V, error) {
		values, failed := make(map[K]V, len(batch.Keys)), KeyErrors[K]{}
		for _, key := range batch.Keys {
			if value, err := compute(ctx, key); err != nil {
				failed[key] = err
			} else {
				values[key] = value
			}
		}
		if len(failed) > 0 {
			return values, failed
		}
		return values, nil
	}}
}

// computation is what a derived loader's fetchContext has beside a fetch's.
type computation struct {
	loader string
	node   uint64
	// shared is set if the loader is, and detached if other scopes may get this result.
	shared, detached bool
}

// apart returns the source of one key of a derived loader.
func (c *call[K, V]) apart(key K) batcher.Apart[layers.Item[V]] {
	l, within, partition := c.loader, c.within, c.partition
	own := &computation{loader: l.name, node: l.node(partition, key), shared: l.options.Share.shared, detached: !c.private}
	var caller context.Context
	if c.private {
		caller = c.Context
	}
	return func(ctx context.Context, driver scope.Driver) (layers.Item[V], error) {
		fetch := l.newFetchContext(ctx, caller, partition)
		fetch.Mode, fetch.Driver = fetch.Mode&^scope.InFetch|scope.Computing, driver
		fetch.outer, fetch.computation = within, own
		keys := []K{key}
		if err := l.descend(fetch, keys, 0); err != nil {
			return layers.Item[V]{}, err
		}
		defer l.group.waits.end(fetch)
		l.keys.Detach(keys)
		strays := l.group.strays.Load()
		item, err := l.itemOf(l.source.derive(fetch, keys[0]))
		if err == nil {
			l.distrust(fetch, strays)
		}
		if fetch.stale.Load() && own.detached {
			item.From = layers.FromStale
		}
		return item, err
	}
}

// distrust keeps a result out of the cache if it may have parts that nobody knows of.
// A load that dropped the function's context cannot be told from any other with no scope.
func (l *Loader[K, V]) distrust(fetch *fetchContext, strays uint64) {
	switch logger := l.group.crew.Logger; {
	case fetch.parts == nil:
	case l.group.strays.Load() != strays:
		fetch.parts.Spoil()
		logger.Warn("fanin: a derived value is not cached, because a load with no scope ran meanwhile; "+
			"load with the context that the function is given, and open a scope in each job", "loader", l.name)
	case !l.depends.Load() && len(l.rules) == 0:
		fetch.parts.Spoil()
		logger.Warn("fanin: a derived value is not cached, because it depends on nothing that is invalidated; "+
			"read through loaders, or call DependOn for the function's own queries", "loader", l.name)
	}
}

func (l *Loader[K, V]) node(partition string, key K) uint64 {
	type name struct {
		loader    *Loader[K, V]
		partition string
		key       K
	}
	return maphash.Comparable(nestingSeed, name{l, partition, key})
}

// mayJoin reports whether a load may wait for a computation that is running.
func (c *call[K, V]) mayJoin(key K) bool {
	l := c.loader
	return c.within == nil || l.source.derive == nil || l.group.waits.add(c.within, l.node(c.partition, key))
}

// waits knows which derived keys wait for which. Two requests that enter a cycle at
// different keys would wait for each other. Where that may be so, a load computes
// its key afresh, and a true cycle then shows in its own ancestors.
type waits struct {
	mu sync.Mutex // guards of and its lists
	// of has what each running computation of a key has asked for.
	of map[uint64]map[*fetchContext][]uint64
}

// add notes a wait, and reports false if it closes a circle.
func (w *waits) add(from *fetchContext, to uint64) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	node := from.computation.node
	if from.ended {
		return true // nothing waits for it any more
	}
	if w.of == nil {
		w.of = map[uint64]map[*fetchContext][]uint64{}
	}
	if w.of[node] == nil {
		w.of[node] = map[*fetchContext][]uint64{}
	}
	w.of[node][from] = append(w.of[node][from], to)
	seen := map[uint64]bool{}
	for next := []uint64{to}; len(next) > 0; {
		at := next[len(next)-1]
		if next = next[:len(next)-1]; at == node {
			return false
		}
		if !seen[at] {
			seen[at] = true
			for _, asked := range w.of[at] {
				next = append(next, asked...)
			}
		}
	}
	return true
}

func (w *waits) end(from *fetchContext) {
	w.mu.Lock()
	defer w.mu.Unlock()
	node := from.computation.node
	from.ended = true
	if delete(w.of[node], from); len(w.of[node]) == 0 {
		delete(w.of, node)
	}
}
