package loaders

import (
	"context"

	"github.com/fanin-go/fanin/cache"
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
	cache.Item[V]
	from origin
	err  error
}

// call is one scope's wait for one key. The scope's concurrent loads of the key
// share it, and several scopes' calls can share a flight.
type call[K comparable, V any] struct {
	memo  *memo[K, V]
	ctx   context.Context // of the load that made it
	key   K
	route route
	own   *closure[V]

	// The lane's lock guards these.
	lane   *lane[K, V] // set once, before anyone can leave
	flight *flight[K, V]
	next   *call[K, V]
	gone   bool

	// The memo's lock guards these.
	settled, taken bool
	waiters        int32
	edits          uint32        // the memo's count when the call was made
	done           chan struct{} // made by the first load that has to block
	outcome        outcome[V]
}

// newCall needs m.mu.
func (m *memo[K, V]) newCall(ctx context.Context, key K, route route, own *closure[V]) *call[K, V] {
	c := &call[K, V]{memo: m, ctx: ctx, key: key, route: route, own: own, waiters: 1, edits: m.edits}
	if route.join {
		m.remember(key, entry[K, V]{call: c})
	}
	if m.own == nil && (route.transaction || !m.loader.options.Share.shared) {
		m.own = m.loader.newLane(m.partition, true)
	}
	return c
}

// wait blocks until the call settles, or this one caller gives up.
func (c *call[K, V]) wait(ctx context.Context) (V, error) {
	value, done, err := c.poll()
	if done == nil {
		return value, err
	}
	if c.route.policy.staleFor > 0 {
		if item, ok := c.staleBeforeDeadline(ctx, done); ok {
			return c.leaveWith(item)
		}
	}
	select {
	case <-done:
		value, _, err = c.poll()
		return value, err
	case <-ctx.Done():
		c.leave()
		return value, ctx.Err()
	}
}

// poll returns the result, or else a channel that closes when there is one.
func (c *call[K, V]) poll() (value V, done <-chan struct{}, err error) {
	c.memo.mu.Lock()
	defer c.memo.mu.Unlock()
	if c.settled {
		value, err = c.take()
		return value, nil, err
	}
	if c.done == nil {
		c.done = make(chan struct{})
	}
	return value, c.done, nil
}

// take returns the scope's own copy of a settled result. It needs the memo's
// lock. The first reader makes the copy, so that scopes copy in parallel.
func (c *call[K, V]) take() (V, error) {
	if !c.taken && c.outcome.err == nil {
		c.outcome.Value, c.outcome.err = c.memo.loader.deliver(c.outcome.Item)
		if c.outcome.err != nil && c.outcome.Found {
			c.unlist()
		}
	}
	c.taken = true
	return c.outcome.Value, c.outcome.err
}

// settle gives the call its outcome, and wakes those who wait for it.
func (c *call[K, V]) settle(o outcome[V]) {
	m := c.memo
	m.mu.Lock()
	c.outcome, c.settled, c.ctx = o, true, nil
	switch o.from {
	case fromProcess:
		m.usage.ProcessHits++
	case fromRedis:
		m.usage.RedisHits++
	case fromStale:
		m.usage.Stale++
	}
	switch {
	case o.err != nil || !c.route.memo:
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

// leave ends one caller's wait. When the last has left, the flight is told.
func (c *call[K, V]) leave() {
	c.memo.mu.Lock()
	c.waiters--
	abandoned := c.waiters == 0 && !c.settled
	if abandoned {
		c.unlist()
	}
	c.memo.mu.Unlock()
	if abandoned && c.lane != nil {
		c.lane.abandon(c)
	}
}

// withdraw fails a call that has reached no lane, unless other loads wait for it.
func (c *call[K, V]) withdraw(err error) bool {
	c.memo.mu.Lock()
	defer c.memo.mu.Unlock()
	if c.waiters > 1 {
		return false
	}
	c.outcome.err, c.settled = err, true
	c.unlist()
	return true
}
