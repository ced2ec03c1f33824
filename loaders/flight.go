package loaders

import (
	"time"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/process"
)

// flight is one execution for one key.
type flight[K comparable, V any] struct {
	key   K
	route route
	own   *closure[V]
	// layers is nil unless the route is layered.
	layers *layerState[V]
	list   listID

	// The lane's lock guards these.
	wanted  int32 // calls that have not gone
	slot    int32 // the key's position in batch
	settled bool
	calls   *call[K, V]
	batch   *batch[K, V]
	outcome *outcome[V]
}

// layerState is what a flight needs only to be shared and stored.
type layerState[V any] struct {
	began *time.Time
	hold  process.Hold // taken before any read

	// These belong to the goroutine that runs the flight's batch.
	token   cache.Token
	fenced  *time.Time
	noWrite bool

	// The lane's lock guards these.
	followers int32
	stale     *staleItem[V]
}

// waiting yields the calls that have not gone.
func (f *flight[K, V]) waiting(yield func(*call[K, V]) bool) {
	for c := f.calls; c != nil; {
		next := c.next // yield may move c to another flight
		if !c.gone && !yield(c) {
			return
		}
		c = next
	}
}

func (r route) sharesFlight() bool { return r.layered() && !r.solo }

func (ln *lane[K, V]) joinable(c *call[K, V]) *flight[K, V] {
	if !c.route.sharesFlight() {
		return nil
	}
	if f := ln.flights[c.key]; f != nil && f.layers.hold.Valid() {
		return f
	}
	return nil
}

func (ln *lane[K, V]) attach(c *call[K, V], f *flight[K, V]) {
	c.flight, c.next, f.calls = f, f.calls, c
	f.wanted++
}

// lead starts a flight for c.
func (in *admission[K, V]) lead(c *call[K, V]) {
	ln, l := in.lane, in.lane.loader
	f := in.flights.take(in.coming)
	f.key, f.route, f.own, f.list = c.key, c.route, c.own, c.list
	ln.attach(c, f)
	if f.route.layered() {
		f.layers = in.layers.take(in.coming)
		f.layers.began = in.began
		f.layers.hold = l.group.process.Hold(l.options.Kind, ln.partition, l.keys.AppendID(make([]byte, 0, 64), &f.key))
	}
	if f.route.sharesFlight() {
		if ln.flights == nil {
			ln.flights, ln.displaced = map[K]*flight[K, V]{}, map[*flight[K, V]]struct{}{}
		}
		if revoked := ln.flights[f.key]; revoked != nil {
			ln.displaced[revoked] = struct{}{}
		}
		ln.flights[f.key] = f
	}
	if f.route.redis {
		ln.redis.add(f, in.coming, *in.began)
	} else {
		ln.source.add(f, in.coming, *in.began)
	}
}

// retire ends a flight: nobody can join it any more. It needs ln.mu.
func (ln *lane[K, V]) retire(f *flight[K, V]) {
	f.settled, f.batch = true, nil
	if f.route.sharesFlight() {
		if ln.flights[f.key] == f {
			delete(ln.flights, f.key)
		} else {
			delete(ln.displaced, f)
		}
	}
	if f.layers != nil {
		ln.loader.group.process.Release(f.layers.hold)
		f.layers.hold = process.Hold{}
	}
}

// grace is how long a fetch runs on with nobody waiting, because cancelling a
// query costs pgx its connection.
const grace = 250 * time.Millisecond

// abandon notes that nobody waits for a call any more.
func (ln *lane[K, V]) abandon(c *call[K, V]) {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	f := c.flight
	if c.landed || f != nil && f.settled {
		return
	}
	if c.gone = true; f == nil {
		return // it is still in the inbox
	}
	f.wanted--
	switch b := f.batch; {
	case f.wanted > 0 || b.cancel == nil:
	case b.grace == nil:
		b.grace = time.AfterFunc(grace, b.cancelIfUnwanted)
	default:
		b.grace.Reset(grace)
	}
}

// count adds the lane's group-level flights to a snapshot.
func (ln *lane[K, V]) count(stats *CoalescingStats) {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	now := time.Now()
	add := func(f *flight[K, V]) {
		if f.settled {
			return
		}
		stats.ActiveLeaders++
		stats.ActiveFollowers += int(f.layers.followers)
		if age := milliseconds(now.Sub(*f.layers.began)); stats.OldestLeaderAgeMs == nil || age > *stats.OldestLeaderAgeMs {
			stats.OldestLeaderAgeMs = &age
		}
	}
	for _, f := range ln.flights {
		add(f)
	}
	for f := range ln.displaced {
		add(f)
	}
}
