package loaders

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/reqscope"
)

// memo is one loader's state in one scope and partition.
type memo[K comparable, V any] struct {
	loader    *Loader[K, V]
	partition string
	scope     *scopeState // nil for a private loader

	// batches counts source batches, and lastBatch is the number of the latest.
	lastBatch atomic.Uint64
	batches   atomic.Int64

	// mu guards the fields below and the memo's calls. It is never taken while
	// a lane's lock is held.
	mu      sync.Mutex
	entries map[K]entry[K, V]
	// byID lists the keys of each entity. It is made by the scope's first
	// invalidation, so that only scopes that write pay for it.
	byID map[string]map[K]struct{}
	// edits counts the times that entries were dropped or primed.
	edits uint32
	usage Usage
	own   *lane[K, V]
	// partitions is set in the scope's first memo of a partitioned loader,
	// which holds no entries itself.
	partitions map[string]*memo[K, V]
}

// entry is a value, the fact that there is none, or the call that finds out.
type entry[K comparable, V any] struct {
	value  V
	absent bool
	call   *call[K, V]
}

func (l *Loader[K, V]) newMemo(scope *reqscope.Scope) *memo[K, V] {
	m := &memo[K, V]{loader: l}
	if l.options.Share.shared {
		m.scope = l.group.scopes.Get(scope)
	}
	return m
}

// of returns the memo of a partition.
func (m *memo[K, V]) of(partition string) *memo[K, V] {
	if partition == "" {
		return m
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	part := m.partitions[partition]
	if part == nil {
		if m.partitions == nil {
			m.partitions = map[string]*memo[K, V]{}
		}
		part = &memo[K, V]{loader: m.loader, partition: partition, scope: m.scope}
		m.partitions[partition] = part
	}
	return part
}

// each calls fn on the memo of every partition, with its lock held.
func (m *memo[K, V]) each(fn func(*memo[K, V])) {
	m.mu.Lock()
	defer m.mu.Unlock()
	fn(m)
	for _, part := range m.partitions {
		part.each(fn)
	}
}

// recall answers from what the scope has already loaded.
func (m *memo[K, V]) recall(key K) (answer[K, V], bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	e, ok := m.entries[key]
	if !ok || e.call != nil && !e.call.settled {
		return answer[K, V]{}, false
	}
	m.usage.Loads++
	return m.hit(e), true
}

// join is recall for a load that may also share a running call. It needs m.mu.
func (m *memo[K, V]) join(key K, route route) (answer[K, V], bool) {
	if !route.memo && !route.join {
		return answer[K, V]{}, false
	}
	e, ok := m.entries[key]
	switch {
	case !ok:
		return answer[K, V]{}, false
	case e.call == nil || e.call.settled:
		return m.hit(e), true
	case route.join:
		e.call.waiters++
		m.loader.counters.scopeCoalesced.Add(1)
		return answer[K, V]{call: e.call}, true
	default:
		return answer[K, V]{}, false
	}
}

func (m *memo[K, V]) hit(e entry[K, V]) (a answer[K, V]) {
	m.usage.MemoHits++
	switch {
	case e.call != nil:
		a.value, a.err = e.call.take()
	case e.absent:
		a.err = m.loader.notFound
	default:
		a.value = e.value
	}
	return a
}

// expect sizes an empty memo for n keys.
func (m *memo[K, V]) expect(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.entries == nil {
		m.entries = make(map[K]entry[K, V], n)
	}
}

// remember needs m.mu.
func (m *memo[K, V]) remember(key K, e entry[K, V]) {
	if m.entries == nil {
		m.entries = map[K]entry[K, V]{}
	}
	m.entries[key] = e
	if m.byID != nil {
		m.index(key)
	}
}

func (m *memo[K, V]) index(key K) {
	id := m.loader.idOf(key)
	if m.byID[id] == nil {
		m.byID[id] = map[K]struct{}{}
	}
	m.byID[id][key] = struct{}{}
}

// drop forgets everything. Running calls still answer those who wait for them.
func (m *memo[K, V]) drop() {
	m.entries, m.byID = nil, nil
	m.edits++
}

func (m *memo[K, V]) dropEntity(id string) {
	if m.byID == nil {
		m.byID = map[string]map[K]struct{}{}
		for key := range m.entries {
			m.index(key)
		}
	}
	for key := range m.byID[id] {
		delete(m.entries, key)
	}
	delete(m.byID, id)
	m.edits++
}

// Reset implements [reqscope.State].
func (m *memo[K, V]) Reset() { m.each((*memo[K, V]).drop) }

// Close implements [reqscope.State]. Memo hits are counted here, so that a hit
// touches nothing that other requests write.
func (m *memo[K, V]) Close() {
	m.each(func(m *memo[K, V]) {
		if m.usage.MemoHits > 0 {
			m.loader.counters.memoHits.Add(uint64(m.usage.MemoHits))
		}
	})
}

// scopeMemo is a memo of any type.
type scopeMemo interface {
	owner() *Group
	forget([]cache.Target)
	used() Usage
}

func (m *memo[K, V]) owner() *Group { return m.loader.group }

func (m *memo[K, V]) forget(targets []cache.Target) {
	m.each(func(m *memo[K, V]) {
		for _, target := range targets {
			ownKind := target.Name == m.loader.options.Kind
			switch {
			case target.Level == cache.Entity && ownKind:
				m.dropEntity(target.ID)
			case target.Level == cache.Kind && ownKind,
				// A private loader's values may belong to any partition.
				target.Level == cache.Partition && (target.Name == m.partition || m.scope == nil):
				m.drop()
			}
		}
	})
}

func (m *memo[K, V]) used() Usage {
	sum := Usage{Loader: m.loader.name}
	m.each(func(m *memo[K, V]) {
		sum.Loads += m.usage.Loads
		sum.MemoHits += m.usage.MemoHits
		sum.ProcessHits += m.usage.ProcessHits
		sum.RedisHits += m.usage.RedisHits
		sum.Stale += m.usage.Stale
		sum.Batches += int(m.batches.Load())
	})
	return sum
}

// Prime makes this scope answer key with value, in place of anything that it
// has loaded. It does nothing where the memo is off.
func (l *Loader[K, V]) Prime(ctx context.Context, key K, value V) { l.prime(ctx, key, value, true) }

// PrimeIfAbsent is like [Loader.Prime], unless the scope has loaded the key or
// is loading it.
func (l *Loader[K, V]) PrimeIfAbsent(ctx context.Context, key K, value V) {
	l.prime(ctx, key, value, false)
}

func (l *Loader[K, V]) prime(ctx context.Context, key K, value V, replace bool) {
	at, err := l.locate(ctx, 0)
	if err != nil || at.memo == nil || at.mode&reqscope.Disabled != 0 {
		return
	}
	key, err = l.keys.Canonical(key)
	if p := l.policyFor(ctx, at.partition); err != nil || p.disabled || !p.memo {
		return
	}
	m := at.memo
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, known := m.entries[key]; replace || !known {
		m.remember(key, entry[K, V]{value: value})
		m.edits++
	}
}

// Clear makes this scope forget keys. The shared layers keep them; after a
// write, call [Loader.Invalidate].
func (l *Loader[K, V]) Clear(ctx context.Context, keys ...K) {
	l.eachMemo(ctx, func(m *memo[K, V]) {
		for _, key := range keys {
			delete(m.entries, l.respell(key))
		}
		m.edits++
	})
}

// ClearAll makes this scope forget all of the loader's keys.
func (l *Loader[K, V]) ClearAll(ctx context.Context) { l.eachMemo(ctx, (*memo[K, V]).drop) }

func (l *Loader[K, V]) eachMemo(ctx context.Context, fn func(*memo[K, V])) {
	if scope, _ := reqscope.From(ctx); scope != nil {
		l.memos.Get(scope).each(fn)
	}
}
