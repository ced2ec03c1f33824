package loaders

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/fanin-go/fanin/internal/batcher"
	"github.com/fanin-go/fanin/internal/keys"
	"github.com/fanin-go/fanin/internal/layers"
	"github.com/fanin-go/fanin/internal/scope"
	"github.com/fanin-go/fanin/internal/work"
)

type (
	result[V any]               = batcher.Result[layers.Item[V]]
	alone[V any]                = batcher.Alone[layers.Item[V]]
	ticket[K comparable, V any] = batcher.Ticket[K, layers.Item[V]]
	batch[K comparable, V any]  = batcher.Batch[K, layers.Item[V]]
)

// Load returns the value for key, or an error that matches [ErrNotFound].
func (l *Loader[K, V]) Load(ctx context.Context, key K) (V, error) {
	link := scope.Find(ctx)
	if value, ok := l.repeated(link, key); ok {
		return value, nil
	}
	var (
		c call[K, V]
		a answer[K, V]
	)
	if a.err = l.locateAt(ctx, link, 1, &c); a.err == nil {
		if !c.private {
			work.GrowStack() // a private load fits without it
		}
		c.start(key, &a)
	}
	return c.finish(&a)
}

// LoadThunk starts a load, and returns a function that waits for it.
func (l *Loader[K, V]) LoadThunk(ctx context.Context, key K) func() (V, error) {
	var thunk struct {
		call[K, V]
		answer[K, V]
		once sync.Once
	}
	if thunk.err = l.locate(ctx, 1, &thunk.call); thunk.err == nil {
		thunk.start(key, &thunk.answer)
	}
	return func() (V, error) {
		thunk.once.Do(func() { thunk.item.Value, thunk.err = thunk.finish(&thunk.answer) })
		return thunk.item.Value, thunk.err
	}
}

// GetOrLoad is like [Loader.Load], but a miss calls load in place of the
// source, alone and with its own timeout; zero means the loader's. load must
// use the context that it is given, and may return [ErrNotFound].
func (l *Loader[K, V]) GetOrLoad(ctx context.Context, key K, timeout time.Duration, load func(context.Context) (V, error)) (V, error) {
	var (
		c call[K, V]
		a answer[K, V]
	)
	if load == nil || timeout < 0 {
		return a.item.Value, l.errorf("GetOrLoad needs a function, and a timeout that is not negative")
	}
	c.alone = &alone[V]{Timeout: timeout, Load: func(ctx context.Context) (layers.Item[V], error) {
		return l.itemOf(load(ctx))
	}}
	if a.err = l.locate(ctx, 1, &c); a.err == nil {
		c.start(key, &a)
	}
	return c.finish(&a)
}

// itemOf takes the result of a function for one key.
func (l *Loader[K, V]) itemOf(value V, err error) (layers.Item[V], error) {
	if l.isNotFound(err) {
		return l.absent(), nil
	}
	return layers.Item[V]{Value: value, Found: true}, err
}

// answer is a load that has started: the scope's own item, an error, or a ticket.
type answer[K comparable, V any] struct {
	key    K
	item   layers.Item[V]
	err    error
	ticket ticket[K, V]
}

// start takes one key through the layers, up to the point where it must wait.
//
// Each resolver may run on a new goroutine, and growing its stack costs more than
// a hit does. So the functions from here to the wait keep their frames small: they
// fill in their caller's structs, and leave rare work to other functions.
func (c *call[K, V]) start(key K, a *answer[K, V]) {
	l, m := c.loader, c.memo
	if a.key = key; !l.keys.Plain() && !l.canonical(a) {
		return
	}
	if m == nil {
		c.directOne(a)
		return
	}
	if c.recalls && l.routed && m.recall(a) {
		return
	}
	route := c.route(a.key) // it can wait for the policy and the log
	if c.records() {
		c.depend(a.key, route)
	}

	// The lock spans every layer, so that an Invalidate in this scope cannot fall
	// between the read of one and the memo's record of it.
	m.mu.Lock()
	defer m.mu.Unlock()
	m.usage.loads++
	c.edits = m.edits
	var load batcher.Load[K, layers.Item[V]]
	load.Key, load.Alone, load.Solo = a.key, c.alone, !route.Policy.Coalesce
	switch {
	case c.fromMemo(a, &load):
		return
	case c.fromProcess(a, route):
	case c.gaveUp(a, route):
		return
	case l.source.derive != nil && c.alone == nil:
		load.Apart, load.Fresh = c.apart(a.key), !c.recalls || !c.mayJoin(a.key)
		// It may read a memo that is about to be cleared, when this one already is.
		doubtful := c.private && scope.From(c.Context).Scope.Forgetting()
		if c.enqueue(a, route, &load); doubtful {
			m.edits, m.unlisted = m.edits+1, true
			return
		}
	default:
		c.enqueue(a, route, &load)
	}
	c.remember(a)
}

func (c *call[K, V]) enqueue(a *answer[K, V], route layers.Route, load *batcher.Load[K, layers.Item[V]]) {
	l, m := c.loader, c.memo
	switch m.serial.queued++; {
	case c.private:
		a.ticket = m.queue.Add(&c.Caller, load)
		m.countBatch(a.ticket.Batch)
	case !route.Flies():
		a.ticket = l.layers.Queue(c.partition).Add(&c.Caller, load)
	default: // a flight, which goes through Redis and the source
		if a.ticket = l.layers.Load(&c.Caller, c.partition, route, load, &a.item); a.ticket.Batch == nil {
			c.own(a)
		}
	}
}

// fromMemo answers with what the scope has loaded, or joins what it is loading.
// Otherwise it tells the batcher what it knows of the key.
func (c *call[K, V]) fromMemo(a *answer[K, V], load *batcher.Load[K, layers.Item[V]]) bool {
	m := c.memo
	e, known := m.entries.get(a.key)
	if known && c.recalls && m.hit(&e, a) {
		return true
	}
	if known && c.joins && e.batch != nil {
		if _, done := e.ticket().Follow(); done && e.state == loading || !done && c.mayJoin(a.key) {
			var joined bool
			if joined, load.Overdue = e.ticket().Join(&c.Caller); joined {
				c.loader.scopeCoalesced.Add(1)
				a.ticket = e.ticket()
				return true
			}
		}
	}
	m.unlisted = m.unlisted || !c.joins
	load.Distinct = c.private && !known && !m.unlisted
	return false
}

func (c *call[K, V]) fromProcess(a *answer[K, V], route layers.Route) (hit bool) {
	if route.Process {
		if a.item, hit = c.loader.layers.Get(c.partition, a.key, route); hit {
			c.own(a)
		}
	}
	return hit
}

// gaveUp keeps a key that nobody would wait for out of the queues.
func (c *call[K, V]) gaveUp(a *answer[K, V], route layers.Route) bool {
	if a.err = c.Context.Err(); a.err == nil && !route.Redis {
		a.err = c.Outage
	}
	return a.err != nil
}

// finish waits for a load's result, unless this one caller gives up first.
func (c *call[K, V]) finish(a *answer[K, V]) (V, error) {
	if t := a.ticket; t.Batch != nil {
		t.Await(c.Context, c.Driver) // here, where the stack is shallow
		if c.private {
			c.finishPrivate(a)
		} else {
			c.collect(a, c.waitShared(a))
		}
		if c.Driver != nil && c.loader.source.derive != nil {
			t.AwaitPeers(c.Context, c.Driver)
		}
	}
	if c.within != nil {
		c.record(a)
	}
	switch {
	case a.err != nil:
		return *new(V), ownError(a.err)
	case !a.item.Found:
		return a.item.Value, c.loader.notFound
	}
	return a.item.Value, nil
}

func (c *call[K, V]) finishPrivate(a *answer[K, V]) {
	if end, done := a.ticket.Wait(c.Context, c.Driver); done {
		a.item, a.err = end.Result()
	} else {
		end.Leave()
		a.err = c.Context.Err()
	}
	if c.loader.copy != nil || c.keeps != c.joins { // or else the memo's ticket says it all
		c.collect(a, nil)
	}
}

func (c *call[K, V]) waitShared(a *answer[K, V]) (from *batch[K, V]) {
	a.item, from, a.err = c.loader.layers.Wait(&c.Caller, &c.waiter, c.partition, a.key, a.ticket)
	return from
}

// collect puts a load's outcome in the memo, in place of its ticket. The scope's
// loads of one key all get the copy that the first of them made.
func (c *call[K, V]) collect(a *answer[K, V], from *batch[K, V]) {
	m := c.memo
	m.mu.Lock()
	defer m.mu.Unlock()
	if from != nil && a.item.From == layers.FromSource {
		m.countBatch(from.Origin())
	} else if from != nil {
		m.serial.queued = 0
	}
	e, known := m.entries.get(a.key)
	listed, unedited := known && e.ticket() == a.ticket, c.edits == m.edits
	if a.ticket = (ticket[K, V]{}); a.err == nil {
		if known && e.batch == nil && unedited && c.joins {
			a.item.Value, a.item.Found, a.item.Provenance = e.value, e.state == found, e.provenance
			return
		}
		c.own(a)
	}
	switch {
	case a.err == nil && c.keeps && (listed || !known && unedited):
		c.remember(a)
		if a.item.From == layers.FromStale {
			m.edits++ // a load that is still waiting wants better
		}
	case listed && (!c.keeps || from != nil):
		m.remove(a.key)
	}
}

// own turns an item that others may hold into the scope's. It needs the memo's lock.
func (c *call[K, V]) own(a *answer[K, V]) {
	c.memo.usage.from[a.item.From]++
	a.err = c.loader.own(&a.item)
}

func (l *Loader[K, V]) own(item *layers.Item[V]) (err error) {
	if l.copy != nil && item.Found && !item.Unshared {
		item.Value, err = l.copy(item.Value)
	}
	return err
}

// remember keeps a ticket, a value or not-found, and no error. It needs the memo's lock.
func (c *call[K, V]) remember(a *answer[K, V]) {
	var e entry[K, V]
	switch e.batch, e.slot = a.ticket.Batch, a.ticket.Slot; {
	case e.batch != nil && c.joins:
		if e.state = passing; c.keeps {
			e.state = loading
		}
	case e.batch == nil && c.keeps && a.err == nil:
		if e.value, e.provenance = a.item.Value, a.item.Provenance; !a.item.Found {
			e.state = absent
		}
	default:
		return
	}
	c.memo.put(a.key, &e)
}

// canonical respells an answer's key, or answers one that has no canonical form.
func (l *Loader[K, V]) canonical(a *answer[K, V]) bool {
	var err error
	switch a.key, err = l.keys.Canonical(a.key); {
	case err == nil:
		return true
	case errors.Is(err, keys.ErrNull):
		a.item, a.err = work.Try(l.group.crew, func() (layers.Item[V], error) {
			item := l.absent()
			item.Provenance = timeless
			err := l.own(&item)
			return item, err
		})
	default:
		a.err = l.badKey(err)
	}
	return false
}

func (l *Loader[K, V]) badKey(cause error) error { return l.errorf("%w: %w", ErrBadKey, cause) }

// absent is the item for a key that no row has.
func (l *Loader[K, V]) absent() layers.Item[V] {
	if l.source.Empty == nil {
		return layers.Item[V]{}
	}
	return layers.Item[V]{Value: l.source.Empty(), Found: true}
}
