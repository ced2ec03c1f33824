package batcher

import (
	"cmp"
	"context"
	"slices"

	"github.com/fanin-go/fanin/internal/work"
)

// move sends a key's callers on to another batch, under the locks of both queues.
func (b *Batch[K, V]) move(slot int32, to Ticket[K, V]) {
	r := b.rarely()
	if r.next == nil {
		r.next = make([]Ticket[K, V], len(b.wants))
	}
	r.next[slot] = to
	to.Batch.want(to.Slot, b.wants[slot], b.owner(slot))
	to.Batch.patience = max(to.Batch.patience, b.patience)
}

// moveVisits lets the visits follow their keys.
func (b *Batch[K, V]) moveVisits() {
	var staying []visit
	for _, v := range b.rarely().visits {
		if to := (Ticket[K, V]{b, v.slot}).Next(); to.Batch != nil {
			v.slot = to.Slot
			to.Batch.visit(v)
		} else {
			staying = append(staying, v)
		}
	}
	b.rare.visits = staying
}

func (b *Batch[K, V]) wantedSlots() (slots []int32) {
	for slot, n := range b.wants {
		if n > 0 {
			slots = append(slots, int32(slot))
		}
	}
	return slots
}

// successor returns a batch for some of the keys, with the same deadline.
func (b *Batch[K, V]) successor(slots []int32, reason Reason) *Batch[K, V] {
	next := b.queue.open(len(slots), nil)
	next.reason, next.values, next.deadline = reason, b.values, min(next.deadline, b.deadline)
	for _, slot := range slots {
		b.move(slot, Ticket[K, V]{next, next.push(b.keys.keys[slot])})
	}
	next.rewatch()
	return next
}

// prune hands the slot of a batch that is leaving to one without the keys that
// nobody waits for. It releases the queue's lock.
func (b *Batch[K, V]) prune() {
	if slots := b.wantedSlots(); len(slots) > 0 {
		next := b.successor(slots, b.reason)
		next.opened, next.line, next.borrowed, b.line = b.opened, b.line, b.borrowed, nil
		b.moveVisits()
		next.start(nil)
	}
	b.vacate()
	b.end(context.Canceled, landed)
}

// After so many first tries have failed with nothing succeeding, the fault is put
// down to the source, and only one in searchEvery is retried.
const maxFailures, searchEvery = 16, 64

// fail ends a batch whose source failed. If one owner's key may have failed
// another's, it is retried in halves, until each error is its callers' own. One bad
// key among n so costs about 2·log₂(n) fetches.
func (b *Batch[K, V]) fail(err error) {
	q, cfg := b.queue, b.queue.Batcher
	retry, redacted := false, err
	// An error's methods are callbacks, and must have their chance to panic before the lock is taken.
	if _ = work.TimedOut(err); q.Shared && len(b.wants) > 1 {
		retry, redacted = cfg.Errors.Retryable(err), cfg.Errors.Redact(err)
	}
	q.mu.Lock()
	switch {
	case b.state != running:
	case cfg.Crew.Now() >= b.deadline:
		err = cfg.Errors.TimedOut(b.budget())
	case b.mixed:
		if retry && b.reason != Retry {
			failures := cfg.failures.Add(1)
			retry = failures <= maxFailures || failures%searchEvery == 0
		}
		if err = redacted; retry {
			b.halve()
		}
	}
	b.end(err, running)
}

func (b *Batch[K, V]) halve() {
	slots := b.wantedSlots()
	slices.SortStableFunc(slots, func(x, y int32) int { return cmp.Compare(b.owner(x), b.owner(y)) })
	for half := range slices.Chunk(slots, max(1, (len(slots)+1)/2)) {
		b.queue.rarely().retries.push(b.successor(half, Retry))
	}
	b.moveVisits()
}

// Forward is [Batch.Answer], except that the keys for which onward gives a load go
// on to another queue, whose batch may leave at once. Their results stay readable.
func (b *Batch[K, V]) Forward(results []Result[V], to *Queue[K, V], onward func(slot int) (Load[K, V], bool)) {
	b.queue.mu.Lock()
	to.mu.Lock()
	for slot, wants := range b.wants {
		switch load, ok := onward(slot); {
		case !ok:
		case wants == 0:
			results[slot].Err = context.Canceled
		default:
			next := to.place(to.taking(), &load, len(b.wants)-slot)
			if b.move(int32(slot), next); to.Batcher.Window == 0 {
				next.Batch.clear(b.reason)
			}
		}
	}
	b.moveVisits()
	to.advance()
	to.mu.Unlock()
	b.results = results
	b.finish(b.rare.visits)
}
