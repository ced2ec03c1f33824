package batcher

import (
	"slices"
	"sync"
	"time"
)

const (
	// ownSlots is how many batches a line may always run. While they are busy,
	// the next batch grows.
	ownSlots = 2
	// overflowDelay is how long a batch waits before it may take a slot from the
	// reserve. It counts from the batch's first key, whatever leaves meanwhile.
	overflowDelay = 10 * time.Millisecond
)

// Queue has the batches of the callers that may share one. Set its exported
// fields before the first Add.
type Queue[K comparable, V any] struct {
	Batcher *Batcher[K, V]
	Runner  Runner[K, V]
	// Shared is set if the callers have several owners.
	Shared bool

	// mu guards the fields below, and the queue's batches until they are done. It
	// is taken before that of a queue to which this one forwards.
	mu   sync.Mutex
	pins int32 // callers in the middle of a list
	// crowded says that the last batch to leave had several owners.
	crowded bool
	fresh   line[K, V]
	rare    *rareState[K, V]
}

// line is batches in order of age, and the slots that they run in.
type line[K comparable, V any] struct {
	first, last       *Batch[K, V]
	running, borrowed int32
	starved           bool // the reserve will wake it
}

// rareState is what a queue needs only when its source is slow or failing.
type rareState[K comparable, V any] struct {
	// retries have slots of their own, so that they delay no other key.
	retries  line[K, V]
	timer    *time.Timer
	timerDue time.Duration // zero unless the timer is set
}

func (q *Queue[K, V]) rarely() *rareState[K, V] {
	if q.rare == nil {
		q.rare = &rareState[K, V]{}
	}
	return q.rare
}

// Add puts a key in a batch. It never waits: past MaxQueue the batch stands by,
// and fails if there is no room for it within QueueTimeout.
func (q *Queue[K, V]) Add(c *Caller, load *Load[K, V]) Ticket[K, V] {
	q.mu.Lock()
	if c.Coming > 0 && c.Driver == nil && c.pin(q) {
		q.pins++
	}
	t := q.place(q.taking(), load, c.Coming)
	t.Batch.board(t.Slot, c, load)
	q.advance()
	q.mu.Unlock()
	return t
}

func (b *Batch[K, V]) board(slot int32, c *Caller, load *Load[K, V]) {
	if b.wanted == 0 {
		b.values = c.Context
	}
	if b.want(slot, 1, c.Owner); load.Rider != nil || b.queue.Batcher.Observed {
		b.visit(visit{slot, c.Owner, c.Context, load.Rider})
	}
	if load.Apart != nil {
		b.boardApart(slot, c, load)
	}
	b.patience = max(b.patience, 2*load.Overdue)
	b.expect(c)
}

// taking returns the batch that new keys may join, or nil. A late key must not
// inherit a deadline that the wait for a slot has used up.
func (q *Queue[K, V]) taking() *Batch[K, V] {
	if cfg, b := q.Batcher, q.fresh.last; b != nil && (q.fresh.running < ownSlots || cfg.Crew.Now()-b.opened < cfg.Timeout/4) {
		return b
	}
	return nil
}

// place finds a key a slot, in b if it can.
func (q *Queue[K, V]) place(b *Batch[K, V], load *Load[K, V], coming int) Ticket[K, V] {
	if cfg := q.Batcher; b != nil && load.Alone == nil {
		slot := int32(-1)
		if !load.Distinct {
			slot = b.keys.find(load.Key)
		}
		if slot >= 0 && !load.Solo {
			return Ticket[K, V]{b, slot}
		}
		if slot < 0 && len(b.keys.keys) < min(cfg.MaxBatch, cfg.MaxQueue) {
			return Ticket[K, V]{b, b.push(load.Key)}
		}
	}
	return q.placeFirst(load, coming)
}

// placeFirst opens a batch for a key.
func (q *Queue[K, V]) placeFirst(load *Load[K, V], coming int) Ticket[K, V] {
	cfg, b, key := q.Batcher, q.fresh.last, load.Key
	if load.Alone != nil {
		b = q.open(1, load.Alone)
		b.reason = Direct
		b.push(key)
		b.start(nil)
		return Ticket[K, V]{b, 0}
	}
	if b != nil && !b.needsPacer && cfg.Window == 0 {
		b.clear(Full) // it takes no more keys, and those behind it must not wait for its driver
	}
	b = q.open(min(cfg.MaxBatch, max(coming, int(cfg.size.Load()))), nil)
	q.fresh.push(b)
	return Ticket[K, V]{b, b.push(key)}
}

func (l *line[K, V]) push(b *Batch[K, V]) {
	if l.last == nil {
		l.first = b
	} else {
		l.last.behind = b
	}
	b.line, l.last = l, b
}

// remove takes out a waiting batch.
func (l *line[K, V]) remove(b *Batch[K, V]) {
	var before *Batch[K, V]
	link := &l.first
	for *link != b {
		before, link = *link, &(*link).behind
	}
	if *link, b.behind = b.behind, nil; l.last == b {
		l.last = before
	}
}

// standsBy reports whether at least limit keys wait in front of b.
func (l *line[K, V]) standsBy(b *Batch[K, V], limit int) bool {
	for other := l.first; other != b && limit > 0; other = other.behind {
		limit -= len(other.wants)
	}
	return limit <= 0
}

// advance starts the batches that may leave. Whatever changes a queue calls it.
func (q *Queue[K, V]) advance() {
	q.advanceLine(&q.fresh)
	if q.rare != nil {
		q.advanceLine(&q.rare.retries)
	}
}

func (q *Queue[K, V]) advanceLine(l *line[K, V]) {
	for b := l.first; b != nil; b = l.first {
		pinned := q.pins > 0 && b == q.fresh.last && b.reason != Full
		switch {
		case pinned && !b.mixed:
			return
		case b.reason == waiting && (l.running < ownSlots && !pinned || !b.needsPacer):
			b.pace()
			return
		case l.running < ownSlots && !pinned:
			l.running++
		case q.borrow(l, b):
			if b.borrowed = true; b.reason != Retry {
				b.reason = Overflow
			}
		default:
			return
		}
		b.start(l)
	}
}

// borrow takes a slot of the reserve for a batch that has waited long enough, or
// sees to it that the queue is woken when that may succeed.
func (q *Queue[K, V]) borrow(l *line[K, V], b *Batch[K, V]) bool {
	r, due := q.rarely(), b.opened+overflowDelay
	if l.starved || r.timerDue != 0 && r.timerDue <= due {
		return false
	}
	if wait := due - q.Batcher.Crew.Now(); wait > 0 {
		if r.timerDue = due; r.timer == nil {
			r.timer = time.AfterFunc(wait, q.wake)
		} else {
			r.timer.Reset(wait)
		}
		return false
	}
	if l.starved = !q.Batcher.Reserve.take(l.borrowed, borrower[K, V]{q, l}); l.starved {
		return false
	}
	l.borrowed++
	return true
}

func (q *Queue[K, V]) wake() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.rare.timerDue = 0
	q.advance()
}

// borrower is a line as the reserve knows it.
type borrower[K comparable, V any] struct {
	queue *Queue[K, V]
	line  *line[K, V]
}

func (b borrower[K, V]) wake() {
	b.queue.mu.Lock()
	defer b.queue.mu.Unlock()
	b.line.starved = false
	b.queue.advance()
}

func (q *Queue[K, V]) unpin() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.pins--
	q.advance()
}

// Flush lets every waiting batch leave.
func (q *Queue[K, V]) Flush() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for b := q.fresh.first; b != nil; b = b.behind {
		b.clear(Flush)
	}
	q.advance()
}

// Idle reports that nothing waits or runs in the queue's slots.
func (q *Queue[K, V]) Idle() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.fresh.first == nil && q.fresh.running == 0 && q.fresh.borrowed == 0
}

// Reserve is a group's slots for queues whose own are held by slow batches.
type Reserve struct {
	mu      sync.Mutex // guards the fields below; taken after a queue's
	free    int32
	starved []starved
}

type starved struct {
	held int32
	line interface{ wake() }
}

// NewReserve returns a reserve of n slots.
func NewReserve(n int) *Reserve { return &Reserve{free: int32(min(n, 1<<30))} }

// take gives a slot to a line that holds the given number, if more than that are
// free. So one line gets at most half of the reserve.
func (r *Reserve) take(held int32, line interface{ wake() }) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.free <= held {
		r.starved = append(r.starved, starved{held, line})
		return false
	}
	r.free--
	return true
}

// give returns a slot, and wakes the lines that may now get one. A line that
// gives one back holds fewer than it said.
func (r *Reserve) give(from interface{ wake() }) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.free++
	r.starved = slices.DeleteFunc(r.starved, func(s starved) bool {
		hopeful := s.held < r.free || s.line == from
		if hopeful {
			go s.line.wake()
		}
		return hopeful
	})
}
