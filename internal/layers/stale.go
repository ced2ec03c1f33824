package layers

import (
	"context"
	"runtime"

	"github.com/fanin-go/fanin/internal/batcher"
	"github.com/fanin-go/fanin/internal/policy"
	"github.com/fanin-go/fanin/internal/work"
)

// stale returns an expired item as one that may cover a failure, or no item.
// Callers find it after their flight has ended, so it has its own claim on the hold.
func (l *Layers[K, V]) stale(item Item[V], from Provenance, p *policy.Settings) Item[V] {
	if from.Until += p.StaleFor; !item.Found || from.Until <= l.Keeper.Crew.Now() {
		return Item[V]{}
	}
	item.From, item.Unshared, item.Provenance = FromStale, false, &from
	l.Keeper.Holds.Retain(from.Hold)
	runtime.AddCleanup(item.Provenance, l.Keeper.Holds.Release, from.Hold)
	return item
}

// Waiter waits for one caller's tickets.
type Waiter[K comparable, V any] struct {
	// checked is the last batch whose failure or delay the log was read for, so
	// that a list reads it once for each.
	checked  *batcher.Batch[K, Item[V]]
	caughtUp bool
	// Covered is the latest error that a stale item stood in for.
	Covered error
}

// Wait follows a ticket to its item, and returns the batch that ended the wait. If
// the source fails, or the caller's deadline is near, a stale item that Redis had
// may stand in.
func (l *Layers[K, V]) Wait(c *batcher.Caller, w *Waiter[K, V], partition string, key K, t batcher.Ticket[K, Item[V]]) (item Item[V], _ *batcher.Batch[K, Item[V]], err error) {
	var stale Item[V]
	stands := func() bool {
		if w.checked != t.Batch { // another instance may have invalidated it while the source hung
			w.checked, w.caughtUp = t.Batch, l.Keeper.CatchUp(c.Context, c.Driver)
		}
		if !w.caughtUp || !stale.Provenance.Hold.Valid() || l.Keeper.Crew.Now() >= stale.Provenance.Until || l.AwaitsRetry(partition, key) {
			return false
		}
		l.Counters.Stale.Add(1)
		return true
	}
	for {
		if stale.Found && !l.awaitInTime(c, t) && c.Context.Err() == nil && stands() {
			t.Leave()
			return stale, t.Batch, nil
		}
		if !t.Await(c.Context, c.Driver) {
			t.Leave()
			return item, nil, c.Context.Err()
		}
		item, err := t.Result()
		if item.From == FromStale {
			stale = item
		}
		if next := t.Next(); next.Batch != nil {
			t = next
			continue
		}
		if err != nil && stale.Found {
			if allowed, _ := work.Try(l.Keeper.Crew, func() (bool, error) { return l.AllowsStale(err), nil }); allowed && stands() {
				w.Covered = err
				return stale, t.Batch, nil
			}
		}
		item.Unshared = item.Unshared && t.Sole()
		return item, t.Batch, err
	}
}

// awaitInTime reports false if the caller's deadline comes near before the batch ends.
func (l *Layers[K, V]) awaitInTime(c *batcher.Caller, t batcher.Ticket[K, Item[V]]) bool {
	deadline, ok := c.Context.Deadline()
	if !ok || l.StaleBeforeDeadline == 0 {
		return true
	}
	near, cancel := context.WithDeadline(c.Context, deadline.Add(-l.StaleBeforeDeadline))
	defer cancel()
	return t.Await(near, c.Driver)
}
