package batcher

import (
	"context"
	"iter"
	"time"

	"github.com/fanin-go/fanin/internal/work"
)

// Keys returns the batch's distinct keys, which the runner must not change.
func (b *Batch[K, V]) Keys() []K { return b.keys.keys }

// Reason says why the batch left.
func (b *Batch[K, V]) Reason() Reason { return b.reason }

// Alone returns the source of a batch that has one of its own.
func (b *Batch[K, V]) Alone() *Alone[V] { return b.alone }

// Trip is what a runner knows of a batch's loads.
type Trip struct {
	// Values is the context of the first caller, unless the queue is shared.
	Values context.Context
	visits []visit
}

// Trip returns nothing once the batch's deadline has passed.
func (b *Batch[K, V]) Trip() (trip Trip) {
	b.queue.mu.Lock()
	defer b.queue.mu.Unlock()
	if b.rare != nil {
		trip.visits = b.rare.visits
	}
	if !b.queue.Shared {
		trip.Values = b.values
	}
	return trip
}

// Riders yields each rider with the position of its key.
func (t Trip) Riders() iter.Seq2[int, Rider] {
	return func(yield func(int, Rider) bool) {
		for _, v := range t.visits {
			if v.rider != nil && !yield(int(v.slot), v.rider) {
				return
			}
		}
	}
}

// Callers returns a context of each owner, if the batcher is observed.
func (t Trip) Callers() (callers []context.Context) {
	var owners keySet[uint64]
	for _, v := range t.visits {
		if v.ctx != nil && int(owners.add(v.owner)) == len(callers) {
			callers = append(callers, v.ctx)
		}
	}
	return callers
}

// Deadline implements [context.Context].
func (b *Batch[K, V]) Deadline() (time.Time, bool) {
	if b.deadline == work.Never {
		return time.Time{}, false
	}
	return b.queue.Batcher.Crew.Time(b.deadline), true
}

// Done implements [context.Context].
func (b *Batch[K, V]) Done() <-chan struct{} { return b.ctx.Done() }

// Err implements [context.Context].
func (b *Batch[K, V]) Err() error {
	err := b.ctx.Err()
	if err != nil && b.queue.Batcher.Crew.Now() >= b.deadline {
		return context.DeadlineExceeded
	}
	return err
}

// Value implements [context.Context].
func (b *Batch[K, V]) Value(key any) any { return b.ctx.Value(key) }
