package coherence

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Parts is what one computation has read through loaders. A hold that has parts is
// revoked with any of them. An entity's invalidation marks its dependants, so the
// cost of a hit grows only with the number of kinds.
type Parts struct {
	holds *Holds
	since uint64 // the number of drops that had ended when the computation began
	limit int

	claims atomic.Int32
	dead   atomic.Bool
	trails atomic.Bool
	kinds  atomic.Pointer[[]partKind] // replaced, never edited

	// mu guards the fields below, which stand once it is sealed. It is taken before
	// a shard's lock.
	mu                   sync.Mutex
	entities, partitions []*link
	linked               map[*token]struct{}
	until                time.Duration
	used, wide, sealed   bool
}

// partKind is the kind of some parts. If wide, all of its entities are parts.
type partKind struct {
	token *kindToken
	wide  bool
}

// link is a claim on a token, in the token's list. The token's shard guards the list.
type link struct {
	token      *token
	whole      *Parts
	prev, next *link
}

// NewParts begins a computation, which the caller must release. Past limit entities,
// it depends on their kinds.
func (t *Holds) NewParts(limit int) *Parts {
	p := &Parts{holds: t, since: t.drops.Load(), limit: limit, until: math.MaxInt64}
	p.claims.Store(1)
	return p
}

// In reports whether the computation can depend on these tokens.
func (p *Parts) In(holds *Holds) bool { return p.holds == holds }

// Valid reports that all that has been read so far still stands. It is true of nil.
func (p *Parts) Valid() bool {
	if p == nil {
		return true
	}
	for _, kind := range p.allKinds() {
		if kind.token.dead.Load() || kind.wide && kind.token.of.changed.Load() > p.since {
			return false
		}
	}
	return !p.dead.Load() && (p.kinds.Load() == nil || p.holds.partsChanged.Load() <= p.since)
}

func (p *Parts) allKinds() []partKind {
	if kinds := p.kinds.Load(); kinds != nil {
		return *kinds
	}
	return nil
}

// Trail notes that a part may be added after it has been read.
func (p *Parts) Trail() { p.trails.Store(true) }

// MayHaveMisled reports that Valid is false, and may have been true for too long.
func (p *Parts) MayHaveMisled() bool { return p != nil && p.trails.Load() && !p.Valid() }

// edit runs fn unless the computation has ended.
func (p *Parts) edit(fn func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.sealed {
		p.used = true
		fn()
	}
}

// Spoil notes a read that no invalidation is sure to reach.
func (p *Parts) Spoil() { p.edit(func() { p.dead.Store(true) }) }

// EndBy makes the whole end no later than a time on the crew's clock.
func (p *Parts) EndBy(until time.Duration) { p.edit(func() { p.until = min(p.until, until) }) }

// Take adds an entity that is about to be read.
func (p *Parts) Take(kind *Kind, partition string, id []byte) {
	hold := p.holds.Take(kind, partition, id)
	defer p.holds.Release(hold)
	p.Add(hold, math.MaxInt64)
}

// TakeLate adds an entity that may have been read already, or with no id all of a
// kind. A hold that comes after its read counts only if it has missed nothing.
func (p *Parts) TakeLate(kind *Kind, partition string, id []byte) {
	if p.Take(kind, partition, id); id == nil {
		p.edit(func() { p.addKind(partKind{kind.token.Load(), true}) })
	}
	if kind.changed.Load() > p.since || partition != "" && p.holds.partitionChanged.Load() > p.since {
		p.Spoil()
	}
}

// Add adds a value's hold, with its own parts, and the time at which the value ends.
func (p *Parts) Add(hold Hold, until time.Duration) {
	p.edit(func() {
		p.until = min(p.until, until)
		p.addKind(partKind{token: hold.kind})
		p.addEntity(hold.entity)
		p.link(&p.partitions, hold.partition)
		if hold.parts != nil {
			p.merge(hold.parts)
		}
		if len(p.partitions) > p.limit {
			p.dead.Store(true)
		}
	})
}

func (p *Parts) merge(other *Parts) {
	for _, kind := range other.allKinds() {
		p.addKind(kind)
	}
	for _, l := range other.entities {
		p.addEntity(l.token)
	}
	for _, l := range other.partitions {
		p.link(&p.partitions, l.token)
	}
	if !other.Valid() {
		p.dead.Store(true)
	}
}

func (p *Parts) addKind(kind partKind) {
	kind.wide = kind.wide || p.wide
	if kinds := p.allKinds(); !slices.Contains(kinds, kind) {
		p.kinds.Store(new(append(slices.Clip(kinds), kind)))
	}
}

func (p *Parts) addEntity(entity *token) {
	if p.wide {
		return
	}
	if p.link(&p.entities, entity); len(p.entities) > p.limit {
		p.wide = true
		for _, kind := range p.allKinds() {
			p.addKind(kind)
		}
		p.unlink(p.entities)
		p.entities = nil
	}
}

func (p *Parts) link(list *[]*link, to *token) {
	if _, known := p.linked[to]; known || to == nil || p.dead.Load() {
		return
	}
	s := p.holds.shard(to.name)
	s.mu.Lock()
	defer s.mu.Unlock()
	if to.dead.Load() {
		p.dead.Store(true)
		return
	}
	l := &link{token: to, whole: p, next: to.links}
	if l.next != nil {
		l.next.prev = l
	}
	if to.links, to.refs = l, to.refs+1; p.linked == nil {
		p.linked = map[*token]struct{}{}
	}
	p.linked[to], *list = struct{}{}, append(*list, l)
}

func (p *Parts) unlink(links []*link) {
	for _, l := range links {
		s := p.holds.shard(l.token.name)
		s.mu.Lock()
		if l.next != nil {
			l.next.prev = l.prev
		}
		if l.prev != nil {
			l.prev.next = l.next
		} else {
			l.token.links = l.next
		}
		l.prev, l.next = nil, nil
		s.count(l.token, -1)
		s.mu.Unlock()
	}
}

// Seal ends the computation. It reports whether that read anything, and when the
// first of those values ends.
func (p *Parts) Seal() (used bool, until time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sealed, p.linked = true, nil
	return p.used, p.until
}

// Release gives up a claim. The parts are not valid after the last.
func (p *Parts) Release() {
	if p != nil && p.claims.Add(-1) == 0 {
		p.Seal()
		p.dead.Store(true)
		p.unlink(p.entities)
		p.unlink(p.partitions)
	}
}

// With returns a hold that sealed parts revoke too. It has no claim on them.
func (h Hold) With(parts *Parts) Hold {
	h.parts = parts
	return h
}

// PartsBytes is the heap that a hold's parts keep: for each a link, its place in a
// list, and a token with its map slot.
func (h Hold) PartsBytes() int {
	if h.parts == nil {
		return 0
	}
	return 160 + 16*cap(h.parts.allKinds()) + 112*(len(h.parts.entities)+len(h.parts.partitions))
}
