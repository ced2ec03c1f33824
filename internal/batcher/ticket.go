package batcher

import (
	"context"
	"time"

	"github.com/fanin-go/fanin/internal/scope"
)

// Ticket is a claim on one key's result. Whoever adds or joins it either waits for
// it to the end or leaves it, or else counts as waiting for good.
type Ticket[K comparable, V any] struct {
	Batch *Batch[K, V]
	Slot  int32
}

// Next returns where a batch that is done has forwarded the ticket, if it has.
func (t Ticket[K, V]) Next() (next Ticket[K, V]) {
	if r := t.Batch.rare; r != nil && r.next != nil {
		next = r.next[t.Slot]
	}
	return next
}

// Follow returns the ticket as far as it has been forwarded, and whether that one
// has its result.
func (t Ticket[K, V]) Follow() (_ Ticket[K, V], done bool) {
	for t.Batch.isDone.Load() {
		next := t.Next()
		if next.Batch == nil {
			return t, true
		}
		t = next
	}
	return t, false
}

// Await waits for the ticket's own batch, and reports false if ctx ends first.
func (t Ticket[K, V]) Await(ctx context.Context, driver scope.Driver) bool {
	return t.Batch.isDone.Load() || scope.Wait(ctx, driver, t.Batch.done)
}

// Wait follows the ticket to its result, or reports false if ctx ends first.
func (t Ticket[K, V]) Wait(ctx context.Context, driver scope.Driver) (_ Ticket[K, V], done bool) {
	for !done && t.Await(ctx, driver) {
		t, done = t.Follow()
	}
	return t, done
}

// Result returns what the ticket's own batch gave, once that is done.
func (t Ticket[K, V]) Result() (value V, err error) {
	if t.Batch.results == nil {
		return value, t.Batch.rare.err
	}
	result := &t.Batch.results[t.Slot]
	return result.Value, result.Err
}

// Sole reports whether one owner alone had asked for a result when it came.
func (t Ticket[K, V]) Sole() bool { return !t.Batch.queue.Shared || t.Batch.owner(t.Slot) != several }

// lock returns the ticket at the end of its forwards, with its queue locked.
func (t Ticket[K, V]) lock() Ticket[K, V] {
	for {
		t.Batch.queue.mu.Lock()
		next := t.Next()
		if next.Batch == nil {
			return t
		}
		t.Batch.queue.mu.Unlock()
		t = next
	}
}

// leastPatience is how long any running batch can be joined.
const leastPatience = time.Second

// Join counts one more caller for the ticket. It reports false if the key has
// failed, or its batch is overdue, and then how long that has run.
//
// Otherwise newcomers would keep a hung fetch alive. The key's next batch gets
// twice that time, so a source that is only slow sees a few tries, not a stampede.
func (t Ticket[K, V]) Join(c *Caller) (joined bool, overdue time.Duration) {
	t = t.lock()
	b, cfg := t.Batch, t.Batch.queue.Batcher
	defer b.queue.mu.Unlock()
	if b.state == finished {
		_, err := t.Result()
		return err == nil, 0
	}
	if newcomer := b.doubted || b.queue.Shared && b.owner(t.Slot) != c.Owner; newcomer && b.state == running {
		if age := cfg.Crew.Now() - b.departed; age > max(leastPatience, b.patience, 2*time.Duration(cfg.took.Load())) {
			return false, age
		}
	}
	if b.want(t.Slot, 1, c.Owner); b.state == gathering {
		b.visit(visit{t.Slot, c.Owner, c.Context, nil})
		if !b.needsPacer { // or else the caller would wait for another's driver
			b.expect(c)
			b.queue.advance()
		}
	}
	return true, 0
}

// Leave ends one caller's wait. A key that nobody waits for is not fetched, and a
// batch that nobody waits for is cancelled after its grace.
func (t Ticket[K, V]) Leave() {
	t = t.lock()
	b := t.Batch
	if b.state != finished {
		b.wants[t.Slot]--
		b.wanted--
		b.doubted = true
	}
	if b.wanted == 0 && b.state == running {
		b.rarely().left = b.queue.Batcher.Crew.Now()
		b.rewatch()
	}
	if b.wanted > 0 {
		b.queue.mu.Unlock()
		return
	}
	b.end(context.Canceled, gathering)
}
