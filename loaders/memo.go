package loaders

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/batcher"
	"github.com/fanin-go/fanin/internal/coherence"
	"github.com/fanin-go/fanin/internal/layers"
	"github.com/fanin-go/fanin/internal/scope"
)

// memo is one loader's state in one scope and partition.
type memo[K comparable, V any] struct {
	scope.Link
	loader    *Loader[K, V]
	partition string
	owner     uint64              // stands for the scope in shared batches
	standing  *coherence.Standing // nil unless the loader may use the log
	queue     batcher.Queue[K, layers.Item[V]]
	repeats   atomic.Bool // set by the first hit
	endless   bool        // its scope is a stream's, whose loads may be hours apart

	mu      sync.Mutex // guards the fields below; taken before any lock of the layers
	entries table[K, entry[K, V]]
	// byID lists the keys of each entity. It is made by the scope's first
	// invalidation, so that only scopes that write pay for it.
	byID map[string]map[K]struct{}
	// partitions is set in the scope's first memo of a partitioned loader,
	// which holds no entries itself.
	partitions *table[string, *memo[K, V]]
	lastBatch  *batch[K, V]
	usage      usage
	serial     serial
	// edits counts the times that entries were dropped or primed.
	edits uint32
	// unlisted is set once the queue may have a key that entries lacks.
	unlisted bool
}

type usage struct {
	loads, memoHits, batches int32
	from                     [layers.FromStale + 1]int32
}

// entry is the scope's own value with its provenance, or a ticket. A private
// loader's entries stay tickets, so that a miss touches the memo once.
type entry[K comparable, V any] struct {
	value      V
	provenance *layers.Provenance
	batch      *batch[K, V]
	slot       int32
	state      entryState
}

type entryState uint8

const (
	found entryState = iota
	absent
	loading
	passing // loading, and not to be kept
)

func (e *entry[K, V]) item() layers.Item[V] {
	return layers.Item[V]{Value: e.value, Provenance: e.provenance, Found: e.state == found}
}

func (e *entry[K, V]) ticket() ticket[K, V] { return ticket[K, V]{Batch: e.batch, Slot: e.slot} }

// newMemo returns the memo of a scope, or of one load that has none.
func (l *Loader[K, V]) newMemo(s *scope.Scope) *memo[K, V] {
	m := &memo[K, V]{loader: l, owner: rand.Uint64()>>1 + 1, endless: s.Streaming()}
	m.queue.Batcher, m.queue.Runner = &l.batcher, m
	if s != nil && l.routed && l.layers != nil && l.group.HasStore() {
		m.standing = l.group.standings.Get(s)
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
	if m.partitions == nil {
		m.partitions = &table[string, *memo[K, V]]{}
	}
	part, ok := m.partitions.get(partition)
	if !ok {
		part = m.loader.newMemo(nil)
		part.partition, part.standing, part.endless = partition, m.standing, m.endless
		m.partitions.put(partition, &part, 0)
	}
	return part
}

// each calls fn on the memo of every partition, with its lock held.
func (m *memo[K, V]) each(fn func(*memo[K, V])) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if fn(m); m.partitions != nil {
		for name := range m.partitions.keys() {
			part, _ := m.partitions.get(name)
			part.each(fn)
		}
	}
}

// recall answers from what the scope has already loaded.
func (m *memo[K, V]) recall(a *answer[K, V]) bool {
	m.mu.Lock()
	e, ok := m.entries.get(a.key)
	if ok = ok && m.hit(&e, a); ok {
		m.usage.loads++
	}
	m.mu.Unlock()
	return ok
}

// repeated is recall for the commonest case, before a call is set up: a value
// under a key that needs no respelling, in a scope that has had a hit.
func (l *Loader[K, V]) repeated(link *scope.Context, key K) (value V, ok bool) {
	at := link.At()
	if at.Scope == nil || at.Mode&forgetful != 0 || !l.keys.Plain() || l.options.Share.partitioned || l.group.crew.Closing() {
		return value, false
	}
	m := l.memos.Get(at.Scope)
	if !m.repeats.Load() {
		return value, false
	}
	m.mu.Lock()
	e, ok := m.entries.get(key)
	if ok = ok && e.batch == nil && e.state == found; ok {
		m.usage.loads++
		m.usage.memoHits++
	}
	m.mu.Unlock()
	return e.value, ok
}

// The methods from here to drop need m.mu.

// hit answers with an entry that has its value, or is a private ticket that does.
func (m *memo[K, V]) hit(e *entry[K, V], a *answer[K, V]) bool {
	switch {
	case e.batch == nil:
		a.item = e.item()
	case e.state == passing || m.loader.layers != nil:
		return false
	default:
		end, done := e.ticket().Follow()
		if !done {
			return false
		}
		item, err := end.Result()
		if err != nil {
			return false
		}
		if a.item = item; item.Found {
			m.entries.put(a.key, &entry[K, V]{value: item.Value, provenance: item.Provenance}, 0)
		}
	}
	if m.usage.memoHits++; m.usage.memoHits == 1 {
		m.repeats.Store(true)
	}
	return true
}

func (m *memo[K, V]) countBatch(b *batch[K, V]) {
	if m.lastBatch != b {
		m.lastBatch = b
		m.usage.batches++
		m.serial.batch()
	}
}

func (m *memo[K, V]) put(key K, e *entry[K, V]) {
	if m.entries.put(key, e, int(m.loader.memoSize.Load())); m.byID != nil {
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

func (m *memo[K, V]) remove(key K) {
	m.entries.delete(key)
	if m.unlisted = true; m.entries.len() == 0 {
		m.byID = nil
	}
	if m.byID != nil {
		id := m.loader.idOf(key)
		if delete(m.byID[id], key); len(m.byID[id]) == 0 {
			delete(m.byID, id)
		}
	}
}

func (m *memo[K, V]) dropEntity(id string) {
	if m.byID == nil && m.entries.len() > 0 {
		m.byID = map[string]map[K]struct{}{}
		for key := range m.entries.keys() {
			m.index(key)
		}
	}
	for key := range m.byID[id] {
		m.remove(key)
	}
	m.edits++
}

// drop forgets everything. Running loads still answer those who wait for them.
func (m *memo[K, V]) drop() {
	m.entries, m.byID, m.unlisted = table[K, entry[K, V]]{}, nil, true
	m.edits++
}

// expect makes room for n more keys.
func (m *memo[K, V]) expect(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.entries.reserve(max(m.entries.len()+n, int(m.loader.memoSize.Load())))
}

// Reset implements [scope.State].
func (m *memo[K, V]) Reset() {
	m.each(func(m *memo[K, V]) {
		m.drop()
		m.judgeSerial()
	})
}

// maxMemoGuess bounds what a wrong guess of a memo's size can waste.
const maxMemoGuess = 1024

// Close implements [scope.State]. Memo hits are counted here, so that a hit
// touches nothing that other requests write.
func (m *memo[K, V]) Close() {
	l := m.loader
	m.each(func(m *memo[K, V]) {
		if m.judgeSerial(); m.usage.memoHits > 0 {
			l.memoHits.Add(uint64(m.usage.memoHits))
		}
		if n := int32(min(m.entries.len(), maxMemoGuess)); n > 0 && n != l.memoSize.Load() {
			l.memoSize.Store(n)
		}
	})
}

// scopeMemo is a memo of any type.
type scopeMemo interface {
	group() *Group
	forget(*Group, []cache.Target)
	used() Usage
}

func (m *memo[K, V]) group() *Group { return m.loader.group }

func (m *memo[K, V]) forget(g *Group, targets []cache.Target) {
	if m.loader.composed.Load() { // a memo does not know what its values were made from
		m.Reset()
	}
	if m.loader.group != g {
		return
	}
	m.each(func(m *memo[K, V]) {
		for _, target := range targets {
			ownKind := target.Name == m.loader.options.Kind
			switch {
			case target.Level == cache.Entity && ownKind:
				m.dropEntity(target.ID)
			case target.Level == cache.Kind && ownKind,
				// A private loader's values may belong to any partition.
				target.Level == cache.Partition && (target.Name == m.partition || m.loader.layers == nil):
				m.drop()
			}
		}
	})
}

func (m *memo[K, V]) used() Usage {
	sum := Usage{Loader: m.loader.name}
	m.each(func(m *memo[K, V]) {
		u := &m.usage
		sum.Loads += int(u.loads)
		sum.MemoHits += int(u.memoHits)
		sum.ProcessHits += int(u.from[layers.FromProcess])
		sum.RedisHits += int(u.from[layers.FromRedis])
		sum.Stale += int(u.from[layers.FromStale])
		sum.Batches += int(u.batches)
	})
	return sum
}
