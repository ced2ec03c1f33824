package batcher

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/fanin-go/fanin/internal/work"
)

type state uint8

const (
	gathering state = iota
	running
	landed // its runner has it, and no deadline can end it
	finished
)

// Batch is the keys of one round trip. Its queue's lock guards it. Its keys stand
// once it runs, and everything does once it is done.
//
// It is the context of its fetch, which has no caller's cancellation.
type Batch[K comparable, V any] struct {
	queue  *Queue[K, V]
	line   *line[K, V] // nil if it needs no slot
	behind *Batch[K, V]
	keys   keySet[K]
	wants  []int32 // how many callers wait for each key
	alone  *Alone[V]
	rare   *rareBatch[K, V]

	done    chan struct{}
	results []Result[V]

	watch                      work.Watch
	opened, deadline, departed time.Duration
	// patience is how long it may run before newcomers stop joining it.
	patience time.Duration
	ctx      context.Context
	cancel   context.CancelFunc
	values   context.Context // the first caller's

	wanted int32 // the sum of wants
	wave   Wave
	isDone atomic.Bool
	state  state
	reason Reason
	// mixed says that its keys have several owners. paced is set while a goroutine
	// watches its wave.
	mixed, needsPacer, paced, borrowed, sent bool
	// doubted is set once a caller has left, after which its owner's are newcomers too.
	doubted bool
}

// rareBatch is what a private loader's batch seldom needs.
type rareBatch[K comparable, V any] struct {
	owners []uint64 // of each key in a shared queue, or several
	visits []visit
	next   []Ticket[K, V] // where each key was forwarded, if it was
	window *time.Timer
	left   time.Duration // when its last caller left
	err    error         // of every key that was not forwarded, if there are no results

	apart  []Apart[V]   // for each key, until they are scattered
	origin *Batch[K, V] // that it was scattered from
	cohort *cohort
}

// several is the owner of a key that more than one owner wants.
const several = ^uint64(0)

// visit is a load that a runner or an observer must know of.
type visit struct {
	slot  int32
	owner uint64
	ctx   context.Context
	rider Rider
}

func (b *Batch[K, V]) rarely() *rareBatch[K, V] {
	if b.rare == nil {
		b.rare = &rareBatch[K, V]{}
	}
	return b.rare
}

// open returns a batch that Close waits for.
func (q *Queue[K, V]) open(size int, alone *Alone[V]) *Batch[K, V] {
	cfg := q.Batcher
	b := &Batch[K, V]{queue: q, alone: alone, done: make(chan struct{}), opened: cfg.Crew.Now()}
	b.keys.keys, b.wants = make([]K, 0, size), make([]int32, 0, size)
	window := cfg.Window
	if alone != nil {
		window = 0
	}
	if q.Shared {
		b.rarely().owners = make([]uint64, 0, size)
	}
	b.deadline = b.opened + window + min(b.budget(), work.Never-b.opened-window)
	due := b.deadline
	if q.fresh.first != nil && alone == nil {
		due = min(due, b.opened+min(cfg.QueueTimeout, work.Never/2))
	}
	cfg.Crew.Begin()
	switch {
	case !cfg.Crew.Watch(&b.watch, b, due):
		b.deadline = b.opened
		go b.Abort(work.ErrClosed)
	case cfg.Crew.Closing():
		b.reason = Flush
	case window > 0:
		b.rarely().window = time.AfterFunc(window, func() { b.release(Window) })
	}
	return b
}

func (b *Batch[K, V]) budget() time.Duration {
	if b.alone != nil && b.alone.Timeout > 0 {
		return b.alone.Timeout
	}
	return b.queue.Batcher.Timeout
}

// push adds a key that the batch lacks.
func (b *Batch[K, V]) push(key K) int32 {
	if b.wants = append(b.wants, 0); b.queue.Shared {
		b.rare.owners = append(b.rare.owners, 0)
	}
	if len(b.wants) == b.queue.Batcher.MaxBatch && b.reason != Retry && b.reason != Direct {
		b.reason = Full
	}
	return b.keys.push(key)
}

// want counts n more callers for a key.
func (b *Batch[K, V]) want(slot, n int32, owner uint64) {
	b.wants[slot] += n
	if b.wanted += n; !b.queue.Shared {
		return
	}
	owners := b.rare.owners
	if owners[slot] != 0 && owners[slot] != owner {
		owner = several
	}
	if owners[slot] = owner; !b.mixed && (owner == several || owner != owners[0]) {
		b.mixed = true
		b.wave.End()
	}
}

func (b *Batch[K, V]) owner(slot int32) uint64 {
	if !b.queue.Shared {
		return several
	}
	return b.rare.owners[slot]
}

func (b *Batch[K, V]) visit(v visit) {
	if !b.queue.Batcher.Observed {
		v.ctx = nil
	}
	if v.ctx != nil || v.rider != nil {
		r := b.rarely()
		if r.visits == nil {
			r.visits = make([]visit, 0, cap(b.wants))
		}
		r.visits = append(r.visits, v)
	}
}

// expect sees to it that the end of a caller's wave sends a gathering batch.
func (b *Batch[K, V]) expect(c *Caller) {
	if b.reason == waiting && b.queue.Batcher.Window == 0 && (c.Driver == nil || !c.Driver.Hold(b)) {
		if b.needsPacer = true; c.Coming <= 1 { // a list is one arrival
			b.wave.Arrive()
		}
	}
}

// clear lets a batch leave as soon as it has a slot.
func (b *Batch[K, V]) clear(reason Reason) { b.reason = cmp.Or(b.reason, reason) }

func (b *Batch[K, V]) release(reason Reason) {
	b.queue.mu.Lock()
	defer b.queue.mu.Unlock()
	if b.state == gathering {
		b.clear(reason)
		b.queue.advance()
	}
}

// Send implements [scope.Wave].
//
// If several owners have been sharing the queue's batches, it yields first, so that
// the others who are runnable can add their keys.
func (b *Batch[K, V]) Send() {
	b.queue.mu.Lock()
	defer b.queue.mu.Unlock()
	if b.state != gathering {
		return
	}
	if b.sent = true; b.queue.crowded {
		b.needsPacer = true
		b.wave.End()
	} else {
		b.clear(Level)
	}
	b.queue.advance()
}

// Hurry implements [work.Task].
func (b *Batch[K, V]) Hurry() { b.release(Flush) }
