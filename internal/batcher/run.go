package batcher

import (
	"context"
	"slices"
	"time"

	"github.com/fanin-go/fanin/internal/work"
)

// grace is how long a batch runs on with nobody waiting, because cancelling a
// query costs pgx its connection.
const grace = 250 * time.Millisecond

// pace has a goroutine watch for the end of the batch's wave. That one then runs
// the batch, if it may leave.
func (b *Batch[K, V]) pace() {
	if b.needsPacer && !b.paced {
		b.paced = true
		b.queue.Batcher.Crew.Go(b)
	}
}

// start sends a batch on its way. If it waits in a line, its slot has been taken.
func (b *Batch[K, V]) start(from *line[K, V]) {
	if from != nil {
		from.remove(b)
		b.queue.crowded = b.mixed
	}
	b.state, b.departed = running, b.queue.Batcher.Crew.Now()
	b.ctx, b.cancel = context.WithCancel(context.Background())
	if b.endWave(); !b.paced {
		b.queue.Batcher.Crew.Go(b)
	}
}

func (b *Batch[K, V]) endWave() {
	if b.wave.End(); b.rare != nil && b.rare.window != nil {
		b.rare.window.Stop()
	}
}

// Do implements [work.Job].
func (b *Batch[K, V]) Do() {
	if !b.depart() {
		return
	}
	cfg := b.queue.Batcher
	if b.Origin() == b {
		cfg.Counters.Left(b.reason, len(b.wants), b.departed-b.opened)
		cfg.size.Store(int32(min(len(b.wants), 256)))
	}
	work.Guarded(cfg.Crew, func() (none struct{}, _ error) {
		b.queue.Runner.Run(b)
		return none, nil
	}, func(_ struct{}, panicked error) {
		if panicked != nil {
			b.queue.mu.Lock()
			b.end(panicked, landed)
		}
		cfg.Crew.Finish()
	})
}

// depart waits for the wave if it must, and reports whether this goroutine is to
// run the batch.
func (b *Batch[K, V]) depart() bool {
	q := b.queue
	if q.mu.Lock(); b.state == gathering {
		q.mu.Unlock()
		reason := b.wave.Gather()
		if q.mu.Lock(); b.state == gathering {
			if b.sent {
				reason = Level
			}
			b.clear(reason)
			q.advance()
		}
	}
	switch b.paced = false; {
	case b.state != running || b.departed >= b.deadline:
		q.mu.Unlock()
		return false
	case b.rare != nil && b.rare.apart != nil:
		b.scatter()
		return false
	case slices.Contains(b.wants, 0):
		b.prune()
		return false
	}
	q.Batcher.Crew.Begin() // the runner may fill a cache after it has answered
	q.mu.Unlock()
	return true
}

// Land is called by the runner with its source's error. It frees the batch's slot
// and ends its deadline. It reports whether the runner must now answer: not if
// the source failed, or was too late.
func (b *Batch[K, V]) Land(err error) bool {
	if err != nil {
		b.fail(err)
		return false
	}
	cfg := b.queue.Batcher
	b.queue.mu.Lock()
	defer b.queue.mu.Unlock()
	now := cfg.Crew.Now()
	if b.state != running || now >= b.deadline {
		return false
	}
	cfg.Counters.Ended(b.departed, now, nil)
	cfg.took.Store(int64(now - b.departed))
	cfg.failures.Store(0)
	b.vacate()
	return true
}

// Answer gives each key of a batch that has landed its result.
func (b *Batch[K, V]) Answer(results []Result[V]) {
	b.queue.mu.Lock()
	b.results = results
	b.finish(nil)
}

// vacate takes a batch that has not landed out of its line, or its slot.
func (b *Batch[K, V]) vacate() {
	q, l := b.queue, b.line
	switch {
	case l == nil:
	case b.state == gathering:
		l.remove(b)
	case b.borrowed:
		l.borrowed--
		q.Batcher.Reserve.give(borrower[K, V]{q, l})
	default:
		l.running--
	}
	b.state, b.line = landed, nil
	b.endWave()
	q.advance()
}

// end fails the keys that have not been forwarded, unless the batch is past the
// given state. It releases the queue's lock.
func (b *Batch[K, V]) end(err error, latest state) {
	if b.state > latest {
		b.queue.mu.Unlock()
		return
	}
	if cfg := b.queue.Batcher; b.state == running {
		cfg.Counters.Ended(b.departed, cfg.Crew.Now(), err)
	}
	b.vacate()
	b.rarely().err = err
	b.finish(b.rare.visits)
}

// finish wakes the batch's callers. It releases the queue's lock.
func (b *Batch[K, V]) finish(dropped []visit) {
	if b.state, b.values = finished, nil; b.rare != nil {
		b.rare.visits = nil // a memo keeps the batch, and must not keep other callers
	}
	b.isDone.Store(true)
	b.watch.Stop()
	b.queue.mu.Unlock()
	if b.cancel != nil {
		b.cancel()
	}
	for _, v := range dropped {
		if v.rider != nil {
			v.rider.Drop()
		}
	}
	if close(b.done); b.Origin() != b {
		b.rare.cohort.count(nil, -1)
	}
	b.queue.Batcher.Crew.Finish()
}

// Abort implements [work.Task].
func (b *Batch[K, V]) Abort(cause error) {
	b.queue.mu.Lock()
	b.end(cause, running)
}

// Due implements [work.Task].
func (b *Batch[K, V]) Due() {
	cfg := b.queue.Batcher
	b.queue.mu.Lock()
	switch now := cfg.Crew.Now(); {
	case now >= b.deadline:
		b.end(cfg.Errors.TimedOut(b.budget()), running)
	case b.state == gathering && b.line.standsBy(b, cfg.MaxQueue):
		cfg.Counters.Refused.Add(uint64(len(b.wants)))
		b.end(cfg.Errors.QueueFull(), gathering)
	case b.state == running && b.wanted == 0 && now >= b.rare.left+grace:
		b.end(context.Canceled, running)
	default:
		b.rewatch()
		b.queue.mu.Unlock()
	}
}

// rewatch sets the watch of a batch that does not stand by.
func (b *Batch[K, V]) rewatch() {
	if b.state > running {
		return
	}
	due := b.deadline
	if b.wanted == 0 {
		due = min(due, b.rare.left+grace)
	}
	b.queue.Batcher.Crew.Watch(&b.watch, b, due)
}

// Status is a batch that has not ended.
type Status struct {
	Counters *Counters // of its batcher
	Keys     int
	Queued   bool
	Age      time.Duration // from the end of its window
}

// Unfinished describes a crew's batches.
func Unfinished(crew *work.Crew) (all []Status) {
	for _, task := range crew.Tasks() {
		if b, ok := task.(interface{ status() Status }); ok {
			all = append(all, b.status())
		}
	}
	return all
}

func (b *Batch[K, V]) status() Status {
	b.queue.mu.Lock()
	defer b.queue.mu.Unlock()
	cfg := b.queue.Batcher
	due := b.opened + cfg.Window
	if b.ctx != nil { // it has left
		due = min(due, b.departed)
	}
	return Status{&cfg.Counters, len(b.wants), b.state == gathering, max(0, cfg.Crew.Now()-due)}
}
