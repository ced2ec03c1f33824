package loaders

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/fanin-go/fanin/internal/dispatch"
)

const (
	// ownSlots is how many batches a queue may always run. While they are
	// busy, the next batch grows.
	ownSlots = 2
	// overflowDelay is how long batches wait behind slow ones before they get
	// slots from the group's reserve.
	overflowDelay = 10 * time.Millisecond
	// lookBack is how many waiting batches a new key is tried against.
	lookBack = 4
)

// queue gathers a lane's flights into batches for Redis or for the source. Its
// lane's lock guards it.
type queue[K comparable, V any] struct {
	lane  *lane[K, V]
	stage Stage
	slots *dispatch.Slots

	arrivals    atomic.Uint32
	waiting     []*batch[K, V] // oldest first
	running     int            // batches in the queue's own slots
	borrowed    int            // and in slots of the reserve
	paced       bool           // the pacer is watching
	overflow    *time.Timer
	overflowDue time.Time // zero unless the timer is set
}

// add puts a flight in a batch. The caller then calls advance.
func (q *queue[K, V]) add(f *flight[K, V], more int) {
	options := &q.lane.loader.options
	if f.own != nil && q.stage == StageSource {
		b := q.newBatch(1)
		b.put(f, -1)
		b.reason = dispatch.Direct
		b.start(noSlot)
		return
	}
	q.arrivals.Add(1)
	b, slot := q.fit(f)
	if b == nil {
		b = q.newBatch(min(more, options.MaxBatch))
		q.waiting = append(q.waiting, b)
		if options.Window > 0 {
			b.window = time.AfterFunc(options.Window, func() { q.release(dispatch.Window, b) })
		}
	}
	b.put(f, slot)
	if len(b.keys) >= options.MaxBatch && b.reason == dispatch.Waiting {
		b.reason = dispatch.Full
	}
}

// fit returns a waiting batch that can take f, and the position of its key
// there, or -1 if the key is new to it.
func (q *queue[K, V]) fit(f *flight[K, V]) (withRoom *batch[K, V], slot int32) {
	for _, b := range q.waiting[max(0, len(q.waiting)-lookBack):] {
		if b.reason == dispatch.Retry || b.solo != f.route.solo {
			continue
		}
		switch slot := b.find(f.key); {
		case slot >= 0 && !b.solo:
			return b, slot
		case slot < 0 && withRoom == nil && len(b.keys) < q.lane.loader.options.MaxBatch:
			withRoom = b
		}
	}
	return withRoom, -1
}

// advance starts the batches that may leave, and arranges to be called again
// for the rest.
func (q *queue[K, V]) advance() {
	for len(q.waiting) > 0 {
		switch {
		case q.running >= ownSlots:
			q.armOverflow()
			return
		case q.waiting[0].reason != dispatch.Waiting:
			q.pop().start(ownSlot)
		default:
			if !q.paced && q.lane.loader.options.Window == 0 {
				q.paced = true
				q.lane.loader.group.pacer.Watch(q)
			}
			return
		}
	}
}

func (q *queue[K, V]) pop() *batch[K, V] {
	b := q.waiting[0]
	q.waiting = slices.Delete(q.waiting, 0, 1)
	if !q.overflowDue.IsZero() {
		q.overflowDue = time.Time{}
		q.overflow.Stop()
	}
	return b
}

// Arrivals implements [dispatch.Wave].
func (q *queue[K, V]) Arrivals() uint32 { return q.arrivals.Load() }

// Depart implements [dispatch.Wave].
func (q *queue[K, V]) Depart(reason dispatch.Reason) {
	q.lane.mu.Lock()
	defer q.lane.mu.Unlock()
	q.paced = false
	q.clear(reason, q.waiting)
}

// release lets one batch leave.
func (q *queue[K, V]) release(reason dispatch.Reason, b *batch[K, V]) {
	q.lane.mu.Lock()
	defer q.lane.mu.Unlock()
	q.clear(reason, []*batch[K, V]{b})
}

func (q *queue[K, V]) clear(reason dispatch.Reason, batches []*batch[K, V]) {
	for _, b := range batches {
		if b.reason == dispatch.Waiting {
			b.reason = reason
		}
	}
	q.advance()
}

func (q *queue[K, V]) armOverflow() {
	if !q.overflowDue.IsZero() {
		return
	}
	q.overflowDue = time.Now().Add(overflowDelay)
	if q.overflow == nil {
		q.overflow = time.AfterFunc(overflowDelay, q.borrow)
	} else {
		q.overflow.Reset(overflowDelay)
	}
}

// borrow runs when no batch has left for overflowDelay. It at most doubles the
// queue's running batches, so a backlog does not hit a slow server all at once.
func (q *queue[K, V]) borrow() {
	q.lane.mu.Lock()
	defer q.lane.mu.Unlock()
	if q.overflowDue.IsZero() || time.Now().Before(q.overflowDue) {
		return // a batch left while this call waited for the lock
	}
	q.overflowDue = time.Time{}
	for range q.running + q.borrowed {
		if len(q.waiting) == 0 || q.waiting[0].reason == dispatch.Waiting && q.waiting[0].window != nil || !q.slots.Take(q.borrowed) {
			break
		}
		b := q.pop()
		if b.reason != dispatch.Retry {
			b.reason = dispatch.Overflow
		}
		b.start(borrowedSlot)
	}
	q.advance()
}

// Flush makes the batches that this context's loads would join leave now.
func (l *Loader[K, V]) Flush(ctx context.Context) {
	at, err := l.locate(ctx, 0)
	if err != nil || at.memo == nil {
		return
	}
	at.memo.mu.Lock()
	ln := at.memo.own
	at.memo.mu.Unlock()
	if ln == nil {
		if !l.options.Share.shared {
			return
		}
		ln = l.sharedLane(at.partition)
		defer ln.release()
	}
	ln.mu.Lock()
	defer ln.mu.Unlock()
	ln.redis.clear(dispatch.Flush, ln.redis.waiting)
	ln.source.clear(dispatch.Flush, ln.source.waiting)
}
