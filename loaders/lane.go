package loaders

import (
	"context"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fanin-go/fanin/cache"
)

// lane holds the flights and queues of the calls that may share a batch: one
// partition of a shared loader, or one scope of a private loader or transaction.
type lane[K comparable, V any] struct {
	loader    *Loader[K, V]
	partition string
	// private lanes belong to one scope, and their fetches see its values.
	private bool
	// refs counts batches and submitters, so that an idle partition costs nothing.
	refs atomic.Int32

	mu sync.Mutex // guards the fields below, and the lane's flights and batches
	// flights can be joined while their holds are valid. displaced has the
	// revoked ones that are still running behind a successor.
	flights       map[K]*flight[K, V]
	displaced     map[*flight[K, V]]struct{}
	redis, source queue[K, V]
	queued        int           // flights in batches that have not left
	room          chan struct{} // closed when a batch leaves a full lane
}

// flight is one execution for one key.
type flight[K comparable, V any] struct {
	key   K
	route route
	own   *closure[V]
	began time.Time
	// hold was taken before any read. It is zero unless the route is layered.
	hold cache.Hold

	// These belong to the goroutine that runs the flight's batch.
	token   cache.Token
	fenced  time.Time
	noWrite bool

	// The lane's lock guards these.
	calls     *call[K, V]
	wanted    int32 // calls that have not gone
	followers int32
	slot      int32 // the key's position in batch
	settled   bool
	batch     *batch[K, V]
	stale     *staleItem[V]
	outcome   outcome[V]
}

func (l *Loader[K, V]) newLane(partition string, private bool) *lane[K, V] {
	ln := &lane[K, V]{loader: l, partition: partition, private: private}
	ln.redis = queue[K, V]{lane: ln, stage: StageRedis, slots: l.group.redisSlots}
	ln.source = queue[K, V]{lane: ln, stage: StageSource, slots: l.group.sourceSlots}
	return ln
}

// sharedLane returns a partition's lane, which the caller must release.
func (l *Loader[K, V]) sharedLane(partition string) *lane[K, V] {
	if l.public != nil {
		return l.public
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	ln := l.lanes[partition]
	if ln == nil {
		ln = l.newLane(strings.Clone(partition), false)
		l.lanes[ln.partition] = ln
	}
	ln.retain()
	return ln
}

func (ln *lane[K, V]) counted() bool { return !ln.private && ln.partition != "" }

func (ln *lane[K, V]) retain() {
	if ln.counted() {
		ln.refs.Add(1)
	}
}

func (ln *lane[K, V]) release() {
	if !ln.counted() || ln.refs.Add(-1) > 0 {
		return
	}
	l := ln.loader
	l.mu.Lock()
	defer l.mu.Unlock()
	if ln.refs.Load() == 0 && l.lanes[ln.partition] == ln {
		delete(l.lanes, ln.partition)
	}
}

// submit hands new calls to their lane, waiting for room if it is full.
func (at *place[K, V]) submit(ctx context.Context, calls ...*call[K, V]) {
	if len(calls) == 0 {
		return
	}
	m, l := at.memo, at.memo.loader
	var ln *lane[K, V]
	if calls[0].route.transaction || !l.options.Share.shared {
		ln = m.own
	} else {
		ln = l.sharedLane(m.partition)
		defer ln.release()
	}
	calls, room := ln.admit(calls, l.options.MaxQueue)
	switch {
	case room == nil:
	case at.refused:
		ln.turnAway(calls)
	default:
		at.refused = ln.waitForRoom(ctx, slices.Clone(calls), room)
	}
}

func (ln *lane[K, V]) waitForRoom(ctx context.Context, calls []*call[K, V], room <-chan struct{}) (refused bool) {
	l := ln.loader
	timeout := time.NewTimer(l.options.QueueTimeout)
	defer timeout.Stop()
	for room != nil {
		select {
		case <-room:
			calls, room = ln.admit(calls, l.options.MaxQueue)
		case <-ctx.Done():
			// Another load of the scope may have joined a call, and must not
			// get this caller's cancellation. Those calls go in over the limit.
			calls = slices.DeleteFunc(calls, func(c *call[K, V]) bool { return c.withdraw(ctx.Err()) })
			ln.admit(calls, math.MaxInt)
			return false
		case <-timeout.C:
			ln.turnAway(calls)
			return true
		}
	}
	return false
}

func (ln *lane[K, V]) turnAway(calls []*call[K, V]) {
	l := ln.loader
	l.counters.queueFull.Add(uint64(len(calls)))
	err := l.errorf("%w: %d keys have waited for %v", ErrQueueFull, l.options.MaxQueue, l.options.QueueTimeout)
	for _, c := range calls {
		c.settle(outcome[V]{err: err})
	}
}

// admit makes each call follow a flight or lead one. If the lane fills up, it
// returns the remaining calls and a channel that closes when there may be room.
func (ln *lane[K, V]) admit(calls []*call[K, V], limit int) (rest []*call[K, V], room <-chan struct{}) {
	type ready struct {
		call    *call[K, V]
		outcome outcome[V]
	}
	var answered []ready
	now := time.Now()
	ln.mu.Lock()
	for i, c := range calls {
		if f := ln.joinable(c); f != nil {
			ln.loader.counters.groupCoalesced.Add(1)
			if f.settled {
				answered = append(answered, ready{c, f.outcome})
			} else {
				f.followers++
				ln.attach(c, f)
			}
			continue
		}
		// A flight may have stored the value and ended since the caller looked.
		if c.route.process {
			if item, ok := ln.loader.readProcess(ln.partition, c.key, c.route); ok {
				answered = append(answered, ready{c, outcome[V]{Item: item, from: fromProcess}})
				continue
			}
		}
		if ln.queued >= limit {
			if ln.room == nil {
				ln.room = make(chan struct{})
			}
			rest, room = calls[i:], ln.room
			break
		}
		ln.lead(c, now, len(calls)-i)
	}
	ln.redis.advance()
	ln.source.advance()
	ln.mu.Unlock()
	for _, a := range answered {
		a.call.settle(a.outcome)
	}
	return rest, room
}

func (r route) sharesFlight() bool { return r.layered() && !r.solo }

func (ln *lane[K, V]) joinable(c *call[K, V]) *flight[K, V] {
	if !c.route.sharesFlight() {
		return nil
	}
	if f := ln.flights[c.key]; f != nil && f.hold.Valid() {
		return f
	}
	return nil
}

func (ln *lane[K, V]) attach(c *call[K, V], f *flight[K, V]) {
	c.flight, c.next, f.calls = f, f.calls, c
	f.wanted++
	if c.lane == nil {
		c.lane = ln
	}
}

// lead starts a flight. more is how many the caller may be about to start.
func (ln *lane[K, V]) lead(c *call[K, V], now time.Time, more int) {
	l := ln.loader
	f := &flight[K, V]{key: c.key, route: c.route, own: c.own, began: now}
	ln.attach(c, f)
	if f.route.layered() {
		f.hold = l.group.process.Hold(l.options.Kind, ln.partition, l.keys.AppendID(make([]byte, 0, 64), &f.key))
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
		ln.redis.add(f, more)
	} else {
		ln.source.add(f, more)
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
	ln.loader.group.process.Release(f.hold)
	f.hold = cache.Hold{}
}

// grace is how long a fetch runs on with nobody waiting, because cancelling a
// query costs pgx its connection.
const grace = 250 * time.Millisecond

// abandon notes that nobody waits for a call any more.
func (ln *lane[K, V]) abandon(c *call[K, V]) {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	f := c.flight
	if f == nil || f.settled {
		return
	}
	c.gone = true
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
		stats.ActiveFollowers += int(f.followers)
		if age := milliseconds(now.Sub(f.began)); stats.OldestLeaderAgeMs == nil || age > *stats.OldestLeaderAgeMs {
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
