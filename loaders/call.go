package loaders

import (
	"context"

	"github.com/fanin-go/fanin/internal/process"
)

// origin is the step that produced an outcome.
type origin uint8

const (
	fromSource origin = iota
	fromRedis
	fromProcess
	fromStale
)

// outcome is the result for one key, before any scope has copied it.
type outcome[V any] struct {
	process.Item[V]
	err  error
	from origin
	// unshared is set if nothing else holds the value. takers counts the calls
	// and layers that get it: an only taker needs no copy.
	unshared bool
	takers   int32
}

// call is one scope's wait for one key. The scope's concurrent loads of the key
// share it, and several scopes' calls can share a flight.
type call[K comparable, V any] struct {
	memo  *memo[K, V]
	ctx   context.Context // of the load that made it
	key   K
	route route
	own   *closure[V]
	list  listID
	edits uint32 // the memo's count when the call was made

	// The lane's lock guards these.
	lane   *lane[K, V] // set once, before anyone can leave
	flight *flight[K, V]
	next   *call[K, V] // in the lane's inbox, and then in the flight
	// gone is set when nobody waits any more, and landed when the flight has ended.
	gone, landed bool

	// The memo's lock guards these. Once it has settled, they do not change.
	settled bool
	waiters int32
	done    chan struct{} // made for the first load that has to block
	value   V             // the scope's own copy
	err     error
}

// newCall needs m.mu.
func (m *memo[K, V]) newCall(ctx context.Context, at *place[K, V], key K, route route, a *answer[K, V]) {
	c := at.calls.take(at.coming)
	c.memo, c.ctx, c.key, c.route, c.own, c.list = m, ctx, key, route, at.own, at.list
	c.waiters, c.edits = 1, m.edits
	if at.blocks {
		c.done = make(chan struct{})
	}
	a.call, a.done = c, c.done
	if m.own == nil && m.usesOwnLane(route) {
		m.own = m.loader.newLane(m.partition, true)
	}
}

// wait blocks until the load has its result, or this one caller gives up.
func (a *answer[K, V]) wait(ctx context.Context) (none V, _ error) {
	c, done := a.call, a.done
	if c == nil {
		return a.value, a.err
	}
	if done == nil {
		if done = c.pending(); done == nil {
			return c.value, c.err
		}
	}
	if c.route.policy.staleFor > 0 && c.staleBeforeDeadline(ctx, done, a) {
		return a.value, a.err
	}
	if cancelled := ctx.Done(); cancelled == nil {
		<-done
	} else {
		select {
		case <-done:
		case <-cancelled:
			if c.leave() {
				return none, ctx.Err()
			}
		}
	}
	return c.value, c.err
}

// pending returns a channel that closes when the call settles, or nil if it has.
func (c *call[K, V]) pending() <-chan struct{} {
	c.memo.mu.Lock()
	defer c.memo.mu.Unlock()
	if c.settled {
		return nil
	}
	if c.done == nil {
		c.done = make(chan struct{})
	}
	return c.done
}

// settle gives the call its own copy of an outcome, and wakes those who wait.
func (c *call[K, V]) settle(o *outcome[V]) {
	m := c.memo
	value, err := o.Value, o.err
	if err == nil && (!o.Found || !o.unshared || o.takers != 1) {
		value, err = m.loader.deliver(o.Item)
	}
	m.mu.Lock()
	c.value, c.err, c.settled, c.ctx = value, err, true, nil
	switch o.from {
	case fromProcess:
		m.usage.ProcessHits++
	case fromRedis:
		m.usage.RedisHits++
	case fromStale:
		m.usage.Stale++
	}
	switch failed := o.err != nil || err != nil && o.Found; {
	case failed || !c.route.memo:
		c.unlist()
	case !c.route.join && c.edits == m.edits:
		if _, known := m.entries[c.key]; !known {
			m.remember(c.key, entry[K, V]{call: c})
		}
	}
	done := c.done
	m.mu.Unlock()
	if done != nil {
		close(done)
	}
}

// unlist takes the call out of its memo. It needs the memo's lock.
func (c *call[K, V]) unlist() {
	if c.memo.entries[c.key].call == c {
		delete(c.memo.entries, c.key)
	}
}

// leave ends one caller's wait, unless the call has settled. When the last
// caller has left, the flight is told.
func (c *call[K, V]) leave() (left bool) {
	c.memo.mu.Lock()
	c.waiters--
	left = !c.settled
	abandoned := left && c.waiters == 0
	if abandoned {
		c.unlist()
	}
	c.memo.mu.Unlock()
	if abandoned && c.lane != nil {
		c.lane.abandon(c)
	}
	return left
}

// withdraw fails a call that has reached no lane, unless other loads wait for it.
func (c *call[K, V]) withdraw(err error) bool {
	c.memo.mu.Lock()
	defer c.memo.mu.Unlock()
	if c.waiters > 1 {
		return false
	}
	c.err, c.settled = err, true
	if c.done != nil {
		close(c.done)
	}
	c.unlist()
	return true
}
