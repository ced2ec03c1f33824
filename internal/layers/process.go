package layers

import (
	"hash/maphash"
	"time"
	"unsafe"

	"github.com/maypok86/otter/v2"

	"github.com/fanin-go/fanin/internal/coherence"
)

// entryOverhead is what an entry costs beside its own struct: otter's node,
// table slot and sketch, and the entity's token with its map slot.
const entryOverhead = 184

// Process is the process layer of one group: values that all of its loaders
// keep under one bound in bytes.
type Process struct {
	// values is keyed by hash so that a look-up encodes and allocates nothing.
	// An entry carries its full key. It is nil when the capacity is zero.
	values   residents
	maxBytes int64
	holds    *coherence.Holds
}

// residents is an otter cache. A field of that generic type would make every package
// that uses a loader compile all of otter again.
type residents interface {
	GetEntry(uint64) (otter.Entry[uint64, resident], bool)
	Set(uint64, resident) (resident, bool)
	EstimatedSize() int
	WeightedSize() uint64
	CleanUp()
	StopAllGoroutines() bool
}

// resident is an entry of any loader.
type resident interface{ head() *header }

type header struct {
	Provenance
	ttl    time.Duration
	weight uint32
	found  bool
}

func (h *header) head() *header { return h }

type entry[K comparable, V any] struct {
	header
	shelf     *shelf[K, V]
	partition string
	key       K
	value     V
}

// NewProcess returns a layer that holds about maxBytes. With none it keeps nothing.
func NewProcess(maxBytes int64, holds *coherence.Holds) *Process {
	p := &Process{maxBytes: max(maxBytes, 0), holds: holds}
	if maxBytes > 0 {
		p.values = otter.Must(&otter.Options[uint64, resident]{
			MaximumWeight: uint64(maxBytes),
			Weigher:       func(_ uint64, r resident) uint32 { return r.head().weight },
			ExpiryCalculator: otter.ExpiryWritingFunc(func(e otter.Entry[uint64, resident]) time.Duration {
				return e.Value.head().ttl
			}),
			OnAtomicDeletion: func(e otter.DeletionEvent[uint64, resident]) { holds.Release(e.Value.head().Hold) },
		})
	}
	return p
}

// Usage returns the layer's size and its bound. It counts dropped values until
// they are evicted or replaced.
func (p *Process) Usage() (entries int, bytes, maxBytes int64) {
	if p.values == nil {
		return 0, 0, 0
	}
	return p.values.EstimatedSize(), int64(p.values.WeightedSize()), p.maxBytes
}

// Close stops the layer's background work.
func (p *Process) Close() {
	if p.values != nil {
		p.values.StopAllGoroutines()
	}
}

// shelf is one loader's typed part of the process layer.
type shelf[K comparable, V any] struct {
	layer *Process
	seed  maphash.Seed
}

func (s *shelf[K, V]) hash(partition string, key K) uint64 {
	hash := maphash.Comparable(s.seed, key)
	if partition != "" {
		hash = maphash.Comparable(s.seed, [2]uint64{hash, maphash.String(s.seed, partition)})
	}
	return hash
}

// get returns the item if it is fresh, valid and no older than maxAge. Every
// caller gets the same value, so none may change it.
func (s *shelf[K, V]) get(partition string, key K, maxAge time.Duration) (Item[V], bool) {
	if s.layer.values == nil {
		return Item[V]{}, false
	}
	stored, _ := s.layer.values.GetEntry(s.hash(partition, key))
	e, ok := stored.Value.(*entry[K, V])
	if !ok || e.shelf != s || e.key != key || e.partition != partition ||
		!e.Hold.Valid() || e.ttl-stored.ExpiresAfter() > maxAge {
		return Item[V]{}, false
	}
	return Item[V]{Value: e.value, Found: e.found, From: FromProcess, Provenance: &e.Provenance}, true
}

// set stores an item whose key and value reach the given bytes of heap. It does
// nothing if the hold is revoked or ttl is not positive, which to otter would
// mean for ever. The caller keeps its own claim on the hold.
func (s *shelf[K, V]) set(partition string, key K, item Item[V], bytes int, ttl time.Duration, from Provenance) {
	if s.layer.values == nil || ttl <= 0 || !from.Hold.Valid() {
		return
	}
	e := &entry[K, V]{shelf: s, partition: partition, key: key, value: item.Value}
	weight := uint32(entryOverhead + int(unsafe.Sizeof(*e)) + len(partition) + bytes)
	e.header = header{Provenance: from, ttl: ttl, weight: weight, found: item.Found}
	s.layer.holds.Retain(from.Hold)
	s.layer.values.Set(s.hash(partition, key), e)
}
