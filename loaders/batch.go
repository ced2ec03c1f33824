package loaders

import (
	"context"
	"slices"
	"time"

	"github.com/fanin-go/fanin/internal/dispatch"
)

// batch is the flights of one round trip. Its lane's lock guards it until it
// has started; after that its keys and flights do not change until it ends.
type batch[K comparable, V any] struct {
	keySet[K]
	queue   *queue[K, V]
	flights []*flight[K, V] // several can share a key
	solo    bool
	reason  dispatch.Reason
	opened  time.Time
	window  *time.Timer
	slot    slotKind

	// values has the context values of a private batch, and callers the
	// contexts for the observer.
	values  context.Context
	callers []context.Context

	// cancel is set while a fetch runs. The lane's lock guards both.
	cancel context.CancelFunc
	grace  *time.Timer
}

type slotKind uint8

const (
	noSlot slotKind = iota
	ownSlot
	borrowedSlot
)

// newBatch returns a batch that keeps its lane and group alive until end.
func (q *queue[K, V]) newBatch(size int) *batch[K, V] {
	q.lane.retain()
	q.lane.loader.group.work.Add(1)
	size = max(size, 4)
	return &batch[K, V]{
		keySet: keySet[K]{keys: make([]K, 0, size)}, flights: make([]*flight[K, V], 0, size),
		queue: q, opened: time.Now(),
	}
}

func (b *batch[K, V]) end() {
	b.queue.lane.release()
	b.queue.lane.loader.group.finishWork()
}

// put adds a flight whose key is at slot, or is new if slot is negative.
func (b *batch[K, V]) put(f *flight[K, V], slot int32) {
	if slot < 0 {
		slot = b.push(f.key)
	}
	f.batch, f.slot, b.solo = b, slot, f.route.solo
	b.flights = append(b.flights, f)
	b.queue.lane.queued++
	b.queue.lane.loader.counters.queued.Add(1)
}

// start sends the batch on its way, without the keys that nobody waits for.
func (b *batch[K, V]) start(slot slotKind) {
	q, ln, l := b.queue, b.queue.lane, b.queue.lane.loader
	ln.queued -= len(b.flights)
	l.counters.queued.Add(-int64(len(b.flights)))
	if ln.room != nil {
		close(ln.room)
		ln.room = nil
	}
	if b.window != nil {
		b.window.Stop()
	}
	switch b.slot = slot; slot {
	case ownSlot:
		q.running++
	case borrowedSlot:
		q.borrowed++
	}
	if slices.ContainsFunc(b.flights, unwanted) {
		b.prune()
	}
	if len(b.flights) == 0 {
		b.returnSlot()
		go b.end() // it takes the loader's lock
		return
	}
	b.noteCallers()
	if q.stage == StageRedis {
		go b.readRedis()
		return
	}
	var ctx context.Context
	ctx, b.cancel = l.withSourceDeadline(l.group.ctx, b.flights[0].own)
	go b.fetch(ctx)
}

func unwanted[K comparable, V any](f *flight[K, V]) bool { return f.wanted == 0 }

func (b *batch[K, V]) prune() {
	b.keySet = keySet[K]{}
	b.flights = slices.DeleteFunc(b.flights, func(f *flight[K, V]) bool {
		if unwanted(f) {
			b.queue.lane.retire(f)
			return true
		}
		f.slot = b.add(f.key)
		return false
	})
}

// waitingCalls yields the calls that have not gone. It needs the lane's lock.
func waitingCalls[K comparable, V any](flights []*flight[K, V]) func(yield func(*call[K, V]) bool) {
	return func(yield func(*call[K, V]) bool) {
		for _, f := range flights {
			for c := f.calls; c != nil; {
				next := c.next // yield may move c to another flight
				if !c.gone && !yield(c) {
					return
				}
				c = next
			}
		}
	}
}

func (b *batch[K, V]) noteCallers() {
	ln := b.queue.lane
	if ln.private {
		for c := range waitingCalls(b.flights) {
			b.values = c.ctx
			break
		}
	}
	if ln.loader.group.config.Observer != nil {
		var memos keySet[*memo[K, V]]
		for c := range waitingCalls(b.flights) {
			if int(memos.add(c.memo)) == len(b.callers) {
				b.callers = append(b.callers, c.ctx)
			}
		}
	}
}

// returnSlot needs the lane's lock.
func (b *batch[K, V]) returnSlot() {
	switch q := b.queue; b.slot {
	case ownSlot:
		q.running--
	case borrowedSlot:
		q.borrowed--
		q.slots.Return()
	}
	b.slot = noSlot
}

// cancelIfUnwanted ends a fetch whose grace has passed. Its flights are retired
// first, so that a newcomer cannot inherit the cancellation.
func (b *batch[K, V]) cancelIfUnwanted() {
	ln := b.queue.lane
	ln.mu.Lock()
	defer ln.mu.Unlock()
	if b.cancel == nil || slices.ContainsFunc(b.flights, func(f *flight[K, V]) bool { return !unwanted(f) }) {
		return
	}
	for _, f := range b.flights {
		ln.retire(f)
	}
	b.cancel()
	b.cancel = nil
}

// settle answers the flights' calls with the flights' outcomes. A flight with
// a token stays joinable, with its outcome, until its fill has ended.
func (ln *lane[K, V]) settle(flights []*flight[K, V], outcomeOf func(*flight[K, V]) outcome[V], serial uint64) {
	ln.mu.Lock()
	for _, f := range flights {
		if f.outcome, f.settled = outcomeOf(f), true; !f.fills() {
			ln.retire(f)
		}
	}
	if serial != 0 {
		for c := range waitingCalls(flights) {
			if c.memo.lastBatch.Swap(serial) != serial {
				c.memo.batches.Add(1)
			}
		}
	}
	ln.mu.Unlock()
	// Nothing changes a settled flight's calls.
	for _, f := range flights {
		for c := f.calls; c != nil; c = c.next {
			c.settle(f.outcome)
		}
	}
}

// observe runs fn as one stage of a batch, under the group's observer.
func observe[T any](ctx context.Context, g *Group, info BatchInfo, fn func(context.Context) (T, error)) (value T, err error) {
	if g.config.Observer == nil {
		return fn(ctx)
	}
	ctx, end := g.config.Observer.StartBatch(ctx, info)
	err = ErrPanic // unless fn returns
	defer func() { end(err) }()
	return fn(ctx)
}

func (b *batch[K, V]) info(stage Stage, keys int) BatchInfo {
	return BatchInfo{Loader: b.queue.lane.loader.name, Stage: stage, Keys: keys, Reason: b.reason.String(), Callers: b.callers}
}
