package loaders

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/fanin-go/fanin/internal/process"
)

// staleItem is an expired value that a flight's read of Redis found.
type staleItem[V any] struct {
	item  process.Item[V]
	until time.Time
}

func staleFrom[V any](entry stored[V], p *policy, read time.Time) *staleItem[V] {
	if left := entry.life(p) + p.staleFor; entry.ok && entry.Found && left > 0 {
		return &staleItem[V]{item: entry.Item, until: read.Add(left)}
	}
	return nil
}

func (f *flight[K, V]) hasStale() bool { return f.route.redis && f.layers.stale != nil }

// recoverStale answers the failed flights that may use their stale value, and
// returns the other flights.
func (ln *lane[K, V]) recoverStale(flights []*flight[K, V], outcomeOf func(*flight[K, V]) *outcome[V]) []*flight[K, V] {
	l := ln.loader
	candidate := func(f *flight[K, V]) bool { return f.hasStale() && outcomeOf(f).err != nil }
	if !slices.ContainsFunc(flights, candidate) {
		return flights
	}
	allowed, err := await(l.group.ctx, l.group, l.group.config.WriteTimeout, func(context.Context) ([]bool, error) {
		allowed := make([]bool, len(flights))
		for i, f := range flights {
			allowed[i] = candidate(f) && l.allowsStale(outcomeOf(f).err)
		}
		return allowed, nil
	})
	// Another instance may have invalidated the value while the source hung.
	if err != nil || !slices.Contains(allowed, true) || !l.group.log.nextRead(0).wait(l.group.ctx) {
		return flights
	}
	var stale, rest []*flight[K, V]
	for i, f := range flights {
		if allowed[i] && ln.staleStands(f) {
			stale = append(stale, f)
		} else {
			rest = append(rest, f)
		}
	}
	l.counters.stale.Add(uint64(len(stale)))
	ln.settle(stale, func(f *flight[K, V]) *outcome[V] { return &outcome[V]{Item: f.layers.stale.item, from: fromStale} }, 0)
	return rest
}

func (ln *lane[K, V]) staleStands(f *flight[K, V]) bool {
	ln.mu.Lock()
	stands := f.hasStale() && f.layers.hold.Valid() && time.Now().Before(f.layers.stale.until)
	ln.mu.Unlock()
	return stands && !ln.loader.awaitsRetry(ln.partition, f.key)
}

// allowsStale never accepts an error that is the source's real answer,
// whatever the loader's predicate says.
func (l *Loader[K, V]) allowsStale(err error) bool {
	if missing, ok := errors.AsType[*maskedError](err); ok && missing.absence != nil || errors.Is(err, ErrBadKey) || errors.Is(err, fs.ErrPermission) {
		return false
	}
	if sql, ok := errors.AsType[sqlError](err); ok && slices.ContainsFunc(refusalStates, func(prefix string) bool { return strings.HasPrefix(sql.SQLState(), prefix) }) {
		return false
	}
	if l.options.StaleIf != nil {
		return l.options.StaleIf(err)
	}
	return unreachable(err)
}

// refusalStates are the SQLSTATEs of invalid data, a violated constraint,
// failed authorization and a missing privilege.
var refusalStates = []string{"22", "23", "28", "42501"}

// staleBeforeDeadline waits until the caller's deadline is near, and then
// answers with the flight's stale value if the call has still not settled.
func (c *call[K, V]) staleBeforeDeadline(ctx context.Context, done <-chan struct{}, a *answer[K, V]) bool {
	l := c.memo.loader
	deadline, hasDeadline := ctx.Deadline()
	if !hasDeadline || l.options.StaleBeforeDeadline == 0 || !c.route.layered() {
		return false
	}
	ln := l.sharedLane(c.memo.partition)
	defer ln.release()
	// The flight's read of Redis may end later than the margin begins.
	near := time.NewTimer(time.Until(deadline) - l.options.StaleBeforeDeadline)
	defer near.Stop()
	for {
		select {
		case <-done:
			return false
		case <-ctx.Done():
			return false
		case <-near.C:
		}
		ln.mu.Lock()
		f := c.flight
		reading := f == nil || f.batch != nil && f.batch.queue.stage == StageRedis
		ln.mu.Unlock()
		if reading {
			near.Reset(time.Millisecond)
			continue
		}
		if !ln.staleStands(f) || !l.group.log.nextRead(0).wait(ctx) || !ln.staleStands(f) {
			return false
		}
		a.value, a.err = c.leaveWith(f.layers.stale.item)
		return true
	}
}

// leaveWith ends one caller's wait with a stale item. The flight goes on for
// its other callers.
func (c *call[K, V]) leaveWith(item process.Item[V]) (V, error) {
	defer c.leave()
	m := c.memo
	m.loader.counters.stale.Add(1)
	value, err := m.loader.deliver(item)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.usage.Stale++
	if err == nil && c.route.memo && c.waiters == 1 && !c.settled && m.entries[c.key].call == c {
		m.remember(c.key, entry[K, V]{value: value})
	}
	return value, err
}
