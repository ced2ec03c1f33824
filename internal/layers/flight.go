package layers

import (
	"cmp"
	"strings"
	"sync"
	"time"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/batcher"
	"github.com/fanin-go/fanin/internal/coherence"
)

// lane has the flights and queues of one partition.
type lane[K comparable, V any] struct {
	*Layers[K, V]
	partition         string
	toRedis, toSource batcher.Queue[K, Item[V]]

	mu sync.Mutex // guards flights and their lists; taken before a queue's lock
	// flights has each key's newest flight, which lists those that it displaced.
	flights map[K]*flight[K, V]
}

// flight is one execution for one key, which scopes can share while its hold is valid.
type flight[K comparable, V any] struct {
	lane   *lane[K, V]
	key    K
	route  Route
	alone  *batcher.Alone[Item[V]]
	hold   coherence.Hold // taken before any read
	began  time.Duration
	outage error // if set, the answer to a miss in Redis

	// These belong to the goroutine that runs the flight's batch.
	token   cache.Token
	fenced  time.Duration
	slot    int32
	noWrite bool

	// The lane's lock guards these.
	retired   bool
	followers int32
	parts     *coherence.Parts // what its fetch has loaded so far
	ticket    batcher.Ticket[K, Item[V]]
	older     *flight[K, V]
}

// Flies reports whether a load needs a flight. If not, it joins the source's queue.
func (r Route) Flies() bool { return r.Layered() || r.shadow }

// Queue returns a partition's queue for the source.
func (l *Layers[K, V]) Queue(partition string) *batcher.Queue[K, Item[V]] {
	return &l.lane(partition).toSource
}

// Load joins a key's flight or leads one, and returns its ticket. If a flight has
// just put the value in the process layer, it sets hit and returns no ticket.
func (l *Layers[K, V]) Load(c *batcher.Caller, partition string, route Route, load *batcher.Load[K, Item[V]], hit *Item[V]) (t batcher.Ticket[K, Item[V]]) {
	ln := l.lane(partition)
	ln.mu.Lock()
	defer ln.mu.Unlock()
	load.Solo = load.Solo || c.Outage != nil // nobody else may get its error
	older, shared := ln.flights[load.Key], route.Layered() && !load.Solo
	if older != nil && shared && !load.Fresh && older.hold.Valid() && older.parts.Valid() {
		joined, overdue := older.ticket.Join(c)
		if joined {
			older.followers++
			l.Counters.Coalesced.Add(1)
			return older.ticket
		}
		load.Overdue = max(load.Overdue, overdue)
	}
	if item, ok := l.Get(partition, load.Key, route); ok {
		*hit = item
		return t
	}

	f := &flight[K, V]{lane: ln, key: load.Key, route: route, alone: load.Alone, outage: c.Outage, began: l.Keeper.Crew.Now()}
	f.hold = l.Keeper.Holds.Take(l.kind, partition, l.Keys.AppendID(make([]byte, 0, 64), &f.key))
	if shared {
		if ln.flights == nil {
			ln.flights = map[K]*flight[K, V]{}
		}
		f.older, ln.flights[f.key] = older, f
	}
	queue := &ln.toSource
	if load.Rider = f; route.Redis {
		queue, load.Alone = &ln.toRedis, nil
	}
	f.ticket = queue.Add(c, load)
	return f.ticket
}

// track gives flights the parts of their fetch, unless they have had some, and
// returns the number of their followers.
func (ln *lane[K, V]) track(flights []*flight[K, V], parts *coherence.Parts) (followers int32) {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	for _, f := range flights {
		f.parts, followers = cmp.Or(f.parts, parts), followers+f.followers
	}
	return followers
}

// Drop implements [batcher.Rider].
func (f *flight[K, V]) Drop() { f.lane.retire([]*flight[K, V]{f}) }

// retire ends flights: nobody can join them any more.
func (ln *lane[K, V]) retire(flights []*flight[K, V]) {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	for _, f := range flights {
		if f.retired {
			continue
		}
		f.retired = true
		ln.Keeper.Holds.Release(f.hold)
		switch newer := ln.flights[f.key]; {
		case newer != f:
			for ; newer != nil; newer = newer.older {
				if newer.older == f {
					newer.older = f.older
				}
			}
		case f.older == nil:
			delete(ln.flights, f.key)
		default:
			ln.flights[f.key] = f.older
		}
	}
}

func (l *Layers[K, V]) newLane(partition string) *lane[K, V] {
	ln := &lane[K, V]{Layers: l, partition: partition}
	ln.toRedis = batcher.Queue[K, Item[V]]{Batcher: &l.redis, Runner: redisStep[K, V]{ln}, Shared: true}
	ln.toSource = batcher.Queue[K, Item[V]]{Batcher: l.Batcher, Runner: sourceStep[K, V]{ln}, Shared: true}
	return ln
}

// idleLanes is how many lanes may be made between two sweeps, at least.
const idleLanes = 1024

func (l *Layers[K, V]) lane(partition string) *lane[K, V] {
	if partition == "" {
		return l.public
	}
	return l.partitionLane(partition)
}

func (l *Layers[K, V]) partitionLane(partition string) *lane[K, V] {
	ln, ok := l.lanes.Load(partition)
	if !ok {
		if l.untilSweep.Add(-1) == -idleLanes {
			l.sweep()
		}
		partition := strings.Clone(partition)
		ln, _ = l.lanes.LoadOrStore(partition, l.newLane(partition))
	}
	return ln.(*lane[K, V])
}

// sweep drops the idle lanes. One that gets a load meanwhile still answers it.
func (l *Layers[K, V]) sweep() {
	busy := int64(0)
	for partition, ln := range l.lanes.Range {
		if ln := ln.(*lane[K, V]); ln.toRedis.Idle() && ln.toSource.Idle() && ln.count(&Flights{}) {
			l.lanes.Delete(partition)
		} else {
			busy++
		}
	}
	l.untilSweep.Store(busy)
}

// Flush lets a partition's waiting batches leave.
func (l *Layers[K, V]) Flush(partition string) {
	ln := l.lane(partition)
	ln.toRedis.Flush()
	ln.toSource.Flush()
}

// Flights sums up those that have not answered yet.
type Flights struct {
	Leaders, Followers int
	Oldest             time.Duration
}

// CountFlights adds the loader's flights to sum.
func (l *Layers[K, V]) CountFlights(sum *Flights) {
	l.public.count(sum)
	for _, ln := range l.lanes.Range {
		ln.(*lane[K, V]).count(sum)
	}
}

func (ln *lane[K, V]) count(sum *Flights) (none bool) {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	now := ln.Keeper.Crew.Now()
	for _, f := range ln.flights {
		for ; f != nil; f = f.older {
			if _, answered := f.ticket.Follow(); !answered {
				*sum = Flights{sum.Leaders + 1, sum.Followers + int(f.followers), max(sum.Oldest, now-f.began)}
			}
		}
	}
	return len(ln.flights) == 0
}
