// Package layers is what scopes share: the process layer, flights, Redis with its
// fences and fills, and stale values. It leaves the forming of batches to package
// batcher.
package layers

import (
	"context"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/batcher"
	"github.com/fanin-go/fanin/internal/coherence"
	"github.com/fanin-go/fanin/internal/keys"
	"github.com/fanin-go/fanin/internal/policy"
	"github.com/fanin-go/fanin/internal/values"
	"github.com/fanin-go/fanin/internal/work"
)

// Item is a value, or the fact that there is none.
type Item[V any] struct {
	Value V
	// Provenance is nil if the item, or a part of it, was read without a hold.
	Provenance *Provenance
	Found      bool
	From       Origin
	// Unshared is set if nothing but its batch has the value.
	Unshared bool
}

// Origin is the step that gave an item.
type Origin uint8

// The origins of an [Item].
const (
	FromSource Origin = iota
	FromRedis
	FromProcess
	FromStale
)

// Provenance says how long an item can be trusted. Its hold was taken before the
// item was read, and travels with it. One that is taken afterwards is unsound:
//
//  1. A reads v1.
//  2. B commits v2 and invalidates.
//  3. A takes a hold, and caches what it made from v1.
type Provenance struct {
	Hold  coherence.Hold
	Until time.Duration // on the crew's clock
}

// Served is an item for shadow validation to check. For a key that is ramped out of
// Redis, it is what the caller's own fetch returned.
type Served[K comparable, V any] struct {
	Key    K
	Item   Item[V]
	Policy *policy.Settings
}

// Config is what a shared loader declares.
type Config[K comparable, V any] struct {
	Keeper     *coherence.Keeper
	Process    *Process
	Batcher    *batcher.Batcher[K, Item[V]] // the source's
	RedisSlots *batcher.Reserve

	Name, Kind, Fingerprint string
	Keys                    *keys.Plan[K]
	// Source returns a result for each key, or the error of the whole fetch. It adds
	// what the fetch loads to parts, unless that is nil.
	Source func(ctx context.Context, trip Trip, partition string, keys []K, alone *batcher.Alone[Item[V]], parts *coherence.Parts) ([]batcher.Result[Item[V]], error)
	// Codec may hang or exit if it is foreign.
	Codec        cache.Codec[V]
	ForeignCodec bool
	// Copy is nil if values are immutable.
	Copy func(V) (V, error)

	// MayStore is asked after each fetch, which may have shown that nothing would
	// invalidate its rows.
	MayStore func() bool

	AllowsStale         func(error) bool
	StaleBeforeDeadline time.Duration
	Observer            Observer                               // or nil
	Shadow              func(partition string, _ Served[K, V]) // or nil
}

// Layers is one shared loader's layers.
type Layers[K comparable, V any] struct {
	Config[K, V]
	Counters Counters

	kind      *coherence.Kind
	shelf     shelf[K, V]
	redis     batcher.Batcher[K, Item[V]]
	keySize   func(K) int
	valueSize func(V) int
	move      func(V) V // or nil

	public *lane[K, V]
	lanes  sync.Map // of partitions' names to their lanes
	// untilSweep is how many more lanes may be made before idle ones are dropped.
	untilSweep atomic.Int64
}

// Counters counts keys, and for errors the calls that failed.
type Counters struct {
	ProcessHits, RedisHits, Coalesced, Stale, Oversized atomic.Uint64
	RedisErrors, RedisTimeouts, CodecErrors             atomic.Uint64
}

// New returns a loader's layers.
func New[K comparable, V any](config Config[K, V]) *Layers[K, V] {
	source := config.Batcher
	l := &Layers[K, V]{
		Config: config, kind: config.Keeper.Holds.Kind(config.Kind),
		shelf:   shelf[K, V]{config.Process, maphash.MakeSeed()},
		keySize: values.Size[K](), valueSize: values.Size[V](), move: values.Detach[V](),
		// Redis has its own queues and reserve, so a hung database delays no hit.
		// Its calls have their own deadlines, and fail to the source.
		redis: batcher.Batcher[K, Item[V]]{
			Crew: source.Crew, Reserve: config.RedisSlots, Errors: source.Errors, Observed: source.Observed,
			MaxBatch: source.MaxBatch, MaxQueue: source.MaxQueue, QueueTimeout: source.QueueTimeout, Window: source.Window, Timeout: work.Never,
		},
	}
	l.public = l.newLane("")
	return l
}

// Get reads the process layer for a scope that has caught up. Every caller gets
// the same value, so none may change it.
func (l *Layers[K, V]) Get(partition string, key K, route Route) (item Item[V], ok bool) {
	if !route.Process {
		return item, false
	}
	if item, ok = l.Peek(partition, key, route.Policy); ok {
		if l.Counters.ProcessHits.Add(1); route.shadow {
			l.Shadow(partition, Served[K, V]{key, item, route.Policy})
		}
	}
	return item, ok
}

// Peek is [Layers.Get] that counts as no hit.
func (l *Layers[K, V]) Peek(partition string, key K, p *policy.Settings) (Item[V], bool) {
	return l.shelf.get(partition, key, p.ProcessTTL)
}

// Queued returns how many keys wait for Redis.
func (l *Layers[K, V]) Queued(batches []batcher.Status) (keys int64) {
	for _, b := range batches {
		if b.Queued && b.Counters == &l.redis.Counters {
			keys += int64(b.Keys)
		}
	}
	return keys
}
