package loaders

import (
	"errors"
	"maps"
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
	sized bool // entries was made with room for more than smallMemo
	usage Usage
	own   *lane[K, V]
	// partitions is set in the scope's first memo of a partitioned loader,
	// which holds no entries itself.
	partitions map[string]*memo[K, V]
}

// entry is a value, or the call that has the result or will.
type entry[K comparable, V any] struct {
	value V
	call  *call[K, V]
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
func (at *place[K, V]) recall(key K, a *answer[K, V]) bool {
	if at.disabled() {
		return false
	}
	at.memo.mu.Lock()
	known := at.memo.recall(key, a)
	at.memo.mu.Unlock()
	return known
}

// recallMany is recall for many keys, and appends the positions of the others to
// unknown. With no lock between them, the look-ups in a large map overlap.
func (at *place[K, V]) recallMany(keys []K, answers []answer[K, V], unknown []int32) []int32 {
	at.memo.mu.Lock()
	defer at.memo.mu.Unlock()
	for i, key := range keys {
		if at.disabled() || !at.memo.recall(key, &answers[i]) {
			unknown = append(unknown, int32(i))
		}
	}
	return unknown
}

// recall needs m.mu.
func (m *memo[K, V]) recall(key K, a *answer[K, V]) bool {
	e, ok := m.entries[key]
	if ok = ok && (e.call == nil || e.call.settled); ok {
		m.usage.Loads++
		m.hit(e, a)
	}
	return ok
}

// join is recall for a load that may also share a running call. It needs m.mu.
func (m *memo[K, V]) join(key K, route route, a *answer[K, V]) bool {
	if !route.memo && !route.join {
		return false
	}
	e, ok := m.entries[key]
	switch {
	case !ok:
		return false
	case e.call == nil || e.call.settled:
		m.hit(e, a)
	case route.join:
		e.call.waiters++
		m.loader.counters.scopeCoalesced.Add(1)
		a.call, a.done = e.call, e.call.done
	default:
		return false
	}
	return true
}

func (m *memo[K, V]) hit(e entry[K, V], a *answer[K, V]) {
	m.usage.MemoHits++
	if a.value = e.value; e.call != nil {
		a.value, a.err = e.call.value, e.call.err
	}
}

// rememberResult keeps a value or not-found, and no other error. It needs m.mu.
func (m *memo[K, V]) rememberResult(key K, a *answer[K, V]) {
	if a.err == nil {
		m.remember(key, entry[K, V]{value: a.value})
	} else if errors.Is(a.err, m.loader.notFound) {
		m.remember(key, entry[K, V]{call: m.loader.notFoundCall})
	}
}

// expect sizes an empty memo for n keys.
func (m *memo[K, V]) expect(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.entries == nil {
		m.entries, m.sized = make(map[K]entry[K, V], n), n > smallMemo
	}
}

// remember needs m.mu.
func (m *memo[K, V]) remember(key K, e entry[K, V]) {
	if m.entries == nil || len(m.entries) == smallMemo && !m.sized {
		m.grow()
	}
	m.entries[key] = e
	if m.byID != nil {
		m.index(key)
	}
}

const (
	// smallMemo is what a Go map holds before it first grows.
	smallMemo = 8
	// maxMemoGuess bounds what a wrong guess of a memo's size can waste.
	maxMemoGuess = 1024
)

// grow makes the map. Once that is no longer small, it goes straight to the
// size that the loader's last large memo reached. Inlined, it would triple the
// frame of remember: see [Loader.start].
//
//go:noinline
func (m *memo[K, V]) grow() {
	if m.entries == nil {
		m.entries = map[K]entry[K, V]{}
		return
	}
	entries := make(map[K]entry[K, V], max(2*smallMemo, m.loader.memoSize.Load()))
	maps.Copy(entries, m.entries)
	m.entries, m.sized = entries, true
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
		if n := len(m.entries); n > smallMemo {
			m.loader.memoSize.Store(int32(min(n, maxMemoGuess)))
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
