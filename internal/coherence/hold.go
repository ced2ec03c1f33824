package coherence

import (
	"hash/maphash"
	"sync"
	"sync/atomic"

	"github.com/fanin-go/fanin/cache"
)

// Hold is a claim on this process's tokens for one entity, its kind and its
// partition. A flight takes one before it reads anything, and its value keeps
// it. An invalidation only marks a token, which revokes every flight and value
// that holds it, however many there are and whenever they are stored.
//
// A copy of a hold can go anywhere. It stops being valid when the last claim on
// its tokens is released, since no invalidation could reach it after that.
type Hold struct {
	entity, partition *token
	kind              *kindToken
	parts             *Parts // nil unless the value was made from others
}

// Valid reports that nothing has invalidated the entity since the hold was
// taken. The zero Hold is not valid.
func (h Hold) Valid() bool {
	return h.entity != nil && !h.entity.dead.Load() && !h.kind.dead.Load() &&
		(h.partition == nil || !h.partition.dead.Load()) && (h.parts == nil || h.parts.Valid())
}

type token struct {
	name  uint64
	refs  int32
	dead  atomic.Bool
	links *link // to the values that were made from it
}

type kindToken struct {
	dead atomic.Bool
	of   *Kind
}

// Holds has the live tokens by the hash of their target. A collision would only
// invalidate too much. A token lasts as long as something holds it.
type Holds struct {
	seed   maphash.Seed
	shards [64]shard // of entities and partitions

	mu    sync.Mutex // guards kinds, and makes drops take turns; taken before a shard's
	kinds map[string]*Kind
	// drops counts those that have ended. The others, like a kind's, have the number of
	// the latest that has begun to touch a partition, or all values with parts.
	drops, partitionChanged, partsChanged atomic.Uint64
}

type shard struct {
	mu   sync.Mutex // guards live, and its tokens' refs and links
	live map[uint64]*token
	_    [48]byte // a cache line each
}

// Kind is a declared kind. Every load of it needs its token, so that has no count
// and no lock.
type Kind struct {
	name    uint64
	token   atomic.Pointer[kindToken]
	changed atomic.Uint64 // the latest drop of it or of any of its entities
}

// NewHolds returns a process's tokens.
func NewHolds() *Holds { return &Holds{seed: maphash.MakeSeed(), kinds: map[string]*Kind{}} }

// Kind declares a kind, or finds it.
func (t *Holds) Kind(name string) *Kind {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.kinds[name] == nil {
		t.kinds[name] = &Kind{name: maphash.String(t.seed, name)}
		t.kinds[name].token.Store(&kindToken{of: t.kinds[name]})
	}
	return t.kinds[name]
}

func (t *Holds) allKinds() (all []cache.Target) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for name := range t.kinds {
		all = append(all, cache.Target{Level: cache.Kind, Name: name})
	}
	return all
}

func (t *Holds) entityName(kind uint64, id []byte) uint64 {
	return maphash.Comparable(t.seed, [2]uint64{kind, maphash.Bytes(t.seed, id)})
}

func (t *Holds) shard(name uint64) *shard { return &t.shards[name%uint64(len(t.shards))] }

// Take takes a hold, which the caller must release.
func (t *Holds) Take(kind *Kind, partition string, id []byte) Hold {
	hold := Hold{entity: t.acquire(t.entityName(kind.name, id)), kind: kind.token.Load()}
	if partition != "" {
		hold.partition = t.acquire(maphash.String(t.seed, partition))
	}
	return hold
}

func (t *Holds) acquire(name uint64) *token {
	s := t.shard(name)
	s.mu.Lock()
	defer s.mu.Unlock()
	held := s.live[name]
	if held == nil {
		if s.live == nil {
			s.live = map[uint64]*token{}
		}
		held = &token{name: name}
		s.live[name] = held
	}
	held.refs++
	return held
}

// Retain adds a claim to a hold, which the caller must release.
func (t *Holds) Retain(h Hold) {
	t.count(h.entity, 1)
	if t.count(h.partition, 1); h.parts != nil {
		h.parts.claims.Add(1)
	}
}

// Release gives up a claim.
func (t *Holds) Release(h Hold) { t.count(h.entity, -1); t.count(h.partition, -1); h.parts.Release() }

func (t *Holds) count(held *token, n int32) {
	if held == nil {
		return
	}
	s := t.shard(held.name)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.count(held, n)
}

func (s *shard) count(held *token, n int32) {
	// A dead token has left the map, and its name may have a new token.
	if held.refs += n; held.refs == 0 && !held.dead.Swap(true) {
		delete(s.live, held.name)
	}
}

// Drop revokes the holds on the targets.
func (t *Holds) Drop(targets []cache.Target) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// A change is noted before its token dies, and the drop is counted after, so that
	// a computation that has missed the one sees the other.
	drop := t.drops.Load() + 1
	defer t.drops.Store(drop)
	for _, target := range targets {
		switch kind := t.kinds[target.Name]; {
		case target.Level == cache.Partition:
			t.partitionChanged.Store(drop)
			t.kill(maphash.String(t.seed, target.Name))
		case kind == nil:
		case target.Level == cache.Entity:
			kind.changed.Store(drop)
			t.kill(t.entityName(kind.name, []byte(target.ID)))
		default:
			kind.changed.Store(drop)
			kind.token.Swap(&kindToken{of: kind}).dead.Store(true)
		}
	}
}

// DropWholes revokes every hold that has parts.
func (t *Holds) DropWholes() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.partsChanged.Store(t.drops.Load() + 1)
	t.drops.Add(1)
}

func (t *Holds) kill(name uint64) {
	s := t.shard(name)
	s.mu.Lock()
	defer s.mu.Unlock()
	if held := s.live[name]; held != nil {
		held.dead.Store(true)
		delete(s.live, name)
		for l := held.links; l != nil; l = l.next {
			l.whole.dead.Store(true)
		}
	}
}
