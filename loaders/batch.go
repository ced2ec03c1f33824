package loaders

import (
	"context"
	"iter"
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
	list    listID          // of every flight, or zero
	solo    bool
	reason  dispatch.Reason
	opened  time.Time
	slot    slotKind
	// endWindow is set if the batch waits for a fixed window.
	endWindow context.CancelFunc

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
func (q *queue[K, V]) newBatch(size int, opened time.Time) *batch[K, V] {
	q.lane.retain()
	q.lane.loader.group.work.Add(1)
	return &batch[K, V]{
		keySet: keySet[K]{keys: make([]K, 0, size)}, flights: make([]*flight[K, V], 0, size),
		queue: q, opened: opened,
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
	if len(b.flights) == 0 {
		b.list = f.list
	} else if b.list != f.list {
		b.list = 0
	}
	f.batch, f.slot, b.solo = b, slot, f.route.solo
	b.flights = append(b.flights, f)
	b.queue.lane.queued++
}

// slotOf returns the position of a new flight's key, or -1.
func (b *batch[K, V]) slotOf(f *flight[K, V]) int32 {
	if f.list != 0 && f.list == b.list {
		return -1
	}
	return b.find(f.key)
}

// start sends the batch on its way, without the keys that nobody waits for.
func (b *batch[K, V]) start(slot slotKind) {
	q, ln, l := b.queue, b.queue.lane, b.queue.lane.loader
	ln.queued -= len(b.flights)
	if b.endWindow != nil {
		b.endWindow()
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

// waitingCalls yields the flights' calls that have not gone.
func waitingCalls[K comparable, V any](flights []*flight[K, V]) iter.Seq[*call[K, V]] {
	return func(yield func(*call[K, V]) bool) {
		for _, f := range flights {
			for c := range f.waiting {
				if !yield(c) {
					return
				}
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
func (ln *lane[K, V]) settle(flights []*flight[K, V], outcomeOf func(*flight[K, V]) *outcome[V], serial uint64) {
	ln.mu.Lock()
	var counted *memo[K, V]
	for _, f := range flights {
		f.outcome, f.settled = outcomeOf(f), true
		if f.route.process || f.route.shadow || f.fills() {
			f.outcome.takers++
		}
		if !f.fills() {
			ln.retire(f)
		}
		for c := range f.waiting {
			// The memo keeps the call, and must not keep other scopes' through it.
			c.flight, c.landed = nil, true
			f.outcome.takers++
			if serial != 0 && c.memo != counted && c.memo.lastBatch.Swap(serial) != serial {
				c.memo.batches.Add(1)
			}
			counted = c.memo
		}
	}
	ln.mu.Unlock()
	// Nothing changes a settled flight's calls.
	for _, f := range flights {
		for c := range f.waiting {
			c.next = nil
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
