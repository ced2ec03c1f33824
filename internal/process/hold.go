package process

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
type Hold struct {
	entity, kind, partition *token
}

// Valid reports that nothing has invalidated the entity since the hold was
// taken. The zero Hold is not valid.
func (h Hold) Valid() bool {
	return h.entity != nil && !h.entity.dead.Load() && !h.kind.dead.Load() &&
		(h.partition == nil || !h.partition.dead.Load())
}

type token struct {
	name uint64
	refs int32
	dead atomic.Bool
}

// tokens has the live tokens by the hash of their target. A collision would
// only invalidate too much. A token lasts as long as something holds it.
type tokens struct {
	seed maphash.Seed

	mu       sync.Mutex // guards the maps and every token's refs
	entities map[uint64]*token
	wide     map[uint64]*token // kinds and partitions
}

func (t *tokens) name(level cache.Level, name string) uint64 {
	return maphash.String(t.seed, name) + uint64(level)
}

func (t *tokens) entityName(kind uint64, id []byte) uint64 {
	return maphash.Comparable(t.seed, [2]uint64{kind, maphash.Bytes(t.seed, id)})
}

// Hold takes a hold, which the caller must release.
func (p *Layer) Hold(kind, partition string, id []byte) Hold {
	t := &p.tokens
	kindName := t.name(cache.Kind, kind)
	entityName := t.entityName(kindName, id)
	t.mu.Lock()
	defer t.mu.Unlock()
	hold := Hold{entity: acquire(t.entities, entityName), kind: acquire(t.wide, kindName)}
	if partition != "" {
		hold.partition = acquire(t.wide, t.name(cache.Partition, partition))
	}
	return hold
}

func acquire(live map[uint64]*token, name uint64) *token {
	held := live[name]
	if held == nil {
		held = &token{name: name}
		live[name] = held
	}
	held.refs++
	return held
}

func (t *tokens) retain(h Hold) {
	t.mu.Lock()
	defer t.mu.Unlock()
	h.entity.refs++
	h.kind.refs++
	if h.partition != nil {
		h.partition.refs++
	}
}

// Release gives up a hold. Releasing the zero Hold does nothing.
func (p *Layer) Release(h Hold) {
	if h.entity == nil {
		return
	}
	t := &p.tokens
	t.mu.Lock()
	defer t.mu.Unlock()
	release(t.entities, h.entity)
	release(t.wide, h.kind)
	if h.partition != nil {
		release(t.wide, h.partition)
	}
}

func release(live map[uint64]*token, held *token) {
	// A dead token has left the map, and its name may have a new token.
	if held.refs--; held.refs == 0 && !held.dead.Load() {
		delete(live, held.name)
	}
}

// Drop revokes the holds on the targets.
func (p *Layer) Drop(targets []cache.Target) {
	t := &p.tokens
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, target := range targets {
		if target.Level == cache.Entity {
			kill(t.entities, t.entityName(t.name(cache.Kind, target.Name), []byte(target.ID)))
		} else {
			kill(t.wide, t.name(target.Level, target.Name))
		}
	}
}

// DropAll revokes every hold, through its kind.
func (p *Layer) DropAll() {
	t := &p.tokens
	t.mu.Lock()
	defer t.mu.Unlock()
	for name := range t.wide {
		kill(t.wide, name)
	}
}

func kill(live map[uint64]*token, name uint64) {
	if held := live[name]; held != nil {
		held.dead.Store(true)
		delete(live, name)
	}
}
