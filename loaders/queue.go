package loaders

import (
	"context"
	"slices"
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

	waiting     []*batch[K, V] // oldest first
	running     int            // batches in the queue's own slots
	borrowed    int            // and in slots of the reserve
	overflow    *time.Timer
	overflowDue time.Time // zero unless the timer is set
}

// add puts a flight in a batch. The caller then calls advance.
func (q *queue[K, V]) add(f *flight[K, V], more int, opened time.Time) {
	options := &q.lane.loader.options
	if f.own != nil && q.stage == StageSource {
		b := q.newBatch(1, opened)
		b.put(f, -1)
		b.reason = dispatch.Direct
		b.start(noSlot)
		return
	}
	b, slot := q.fit(f)
	if b == nil {
		b = q.newBatch(min(more, options.MaxBatch), opened)
		q.waiting = append(q.waiting, b)
		if options.Window > 0 {
			q.openWindow(b)
		}
	}
	b.put(f, slot)
	if len(b.keys) >= options.MaxBatch {
		b.clear(dispatch.Full)
	}
}

// fit returns a waiting batch that can take f, and the position of its key
// there, or -1 if the key is new to it.
func (q *queue[K, V]) fit(f *flight[K, V]) (withRoom *batch[K, V], slot int32) {
	for _, b := range q.waiting[max(0, len(q.waiting)-lookBack):] {
		if b.reason == dispatch.Retry || b.solo != f.route.solo {
			continue
		}
		switch slot := b.slotOf(f); {
		case slot >= 0 && !b.solo:
			return b, slot
		case slot < 0 && withRoom == nil && len(b.keys) < q.lane.loader.options.MaxBatch:
			withRoom = b
		}
	}
	return withRoom, -1
}

// advance starts the batches that may leave, and reports whether the next one
// waits only for the end of its wave.
func (q *queue[K, V]) advance() (gathering bool) {
	for len(q.waiting) > 0 {
		switch {
		case q.running >= ownSlots:
			q.armOverflow()
			return false
		case q.waiting[0].reason == dispatch.Waiting:
			return q.waiting[0].endWindow == nil
		default:
			q.pop().start(ownSlot)
		}
	}
	return false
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

// openWindow holds a batch for the loader's window, or until Close begins.
func (q *queue[K, V]) openWindow(b *batch[K, V]) {
	var window context.Context
	window, b.endWindow = context.WithTimeout(q.lane.loader.group.open, q.lane.loader.options.Window)
	context.AfterFunc(window, func() {
		q.lane.mu.Lock()
		defer q.lane.mu.Unlock()
		b.clear(dispatch.Window)
		q.lane.advance()
	})
}

// clear lets a batch leave as soon as it has a slot.
func (b *batch[K, V]) clear(reason dispatch.Reason) {
	if b.reason == dispatch.Waiting {
		b.reason = reason
	}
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
		if len(q.waiting) == 0 || q.waiting[0].reason == dispatch.Waiting && q.waiting[0].endWindow != nil || !q.slots.Take(q.borrowed) {
			break
		}
		b := q.pop()
		if b.reason != dispatch.Retry {
			b.reason = dispatch.Overflow
		}
		b.start(borrowedSlot)
	}
	q.lane.advance()
}
