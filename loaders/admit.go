package loaders

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/fanin-go/fanin/internal/process"
)

func (m *memo[K, V]) usesOwnLane(r route) bool {
	return r.transaction || !m.loader.options.Share.shared
}

// laneFor returns the lane of a call, which the caller must release.
func (m *memo[K, V]) laneFor(c *call[K, V]) *lane[K, V] {
	if m.usesOwnLane(c.route) {
		return m.own
	}
	return m.loader.sharedLane(m.partition)
}

// submitOne is submit for one call. Most go by the lane's inbox.
func (at *place[K, V]) submitOne(ctx context.Context, c *call[K, V]) {
	ln := at.memo.laneFor(c)
	posted := ctx.Err() == nil && ln.post(c)
	ln.release()
	if !posted {
		at.submit(ctx, []*call[K, V]{c})
	}
}

// post puts a call in the inbox, unless it must be admitted at once.
func (ln *lane[K, V]) post(c *call[K, V]) bool {
	options := &ln.loader.options
	if c.own != nil || options.Window > 0 {
		return false
	}
	ln.mu.Lock()
	posted := ln.inboxSize+1 < options.MaxBatch && ln.queued+ln.inboxSize < options.MaxQueue
	if posted {
		c.lane, c.next, ln.inbox = ln, ln.inbox, c
		ln.inboxSize++
		ln.pace()
		ln.arrive(c.memo)
	}
	ln.mu.Unlock()
	return posted
}

// submit hands new calls to their lane, waiting for room if it is full.
func (at *place[K, V]) submit(ctx context.Context, calls []*call[K, V]) {
	if err := ctx.Err(); err != nil {
		calls = withdrawAll(calls, err)
	}
	if len(calls) == 0 {
		return
	}
	ln := at.memo.laneFor(calls[0])
	defer ln.release()
	calls, room := ln.admit(calls, ln.loader.options.MaxQueue)
	if room == nil {
		return
	}
	switch calls = ln.answerFromRedis(ctx, calls); {
	case len(calls) == 0:
	case at.refused:
		ln.turnAway(calls)
	default:
		at.refused = ln.waitForRoom(ctx, calls, room)
	}
}

// withdrawAll returns the calls that other loads of the scope have joined, and
// which so must not get this caller's cancellation.
func withdrawAll[K comparable, V any](calls []*call[K, V], err error) []*call[K, V] {
	return slices.DeleteFunc(calls, func(c *call[K, V]) bool { return c.withdraw(err) })
}

// admit makes each call follow a flight or lead one. If the lane fills up, it
// returns the remaining calls and a channel that closes when there is room.
func (ln *lane[K, V]) admit(calls []*call[K, V], limit int) (rest []*call[K, V], room <-chan struct{}) {
	if len(calls) == 0 {
		return nil, nil
	}
	m, now := calls[0].memo, time.Now()
	ln.mu.Lock()
	in := admission[K, V]{lane: ln, began: &now, coming: len(calls), answered: ln.admitInbox(now)}
	for len(calls) > 0 {
		if calls[0].lane = ln; !in.admit(calls[0], limit) {
			// A batch that leaves at once makes room.
			if ln.advance(); ln.queued < limit {
				continue
			}
			if ln.room == nil {
				ln.room = make(chan struct{})
			}
			calls[0].lane, room = nil, ln.room
			break
		}
		calls = calls[1:]
	}
	ln.advance()
	ln.arrive(m)
	ln.mu.Unlock()
	settleAll(in.answered)
	return calls, room
}

// admitInbox admits the inbox's calls in their order of arrival. It needs ln.mu.
func (ln *lane[K, V]) admitInbox(began time.Time) []readyCall[K, V] {
	if ln.inbox == nil {
		return nil
	}
	var oldest *call[K, V]
	for c := ln.inbox; c != nil; {
		c, c.next, oldest = c.next, oldest, c
	}
	in := admission[K, V]{lane: ln, began: new(began), coming: ln.inboxSize}
	ln.inbox, ln.inboxSize = nil, 0
	for c := oldest; c != nil; {
		next := c.next
		if c.next = nil; !c.gone {
			in.admit(c, math.MaxInt)
		}
		c = next
	}
	return in.answered
}

// admission is the admission of several calls under one hold of the lane's lock.
type admission[K comparable, V any] struct {
	lane    *lane[K, V]
	began   *time.Time
	coming  int
	flights slab[flight[K, V]]
	layers  slab[layerState[V]]
	// answered calls need no flight. They are settled once the lock is free.
	answered []readyCall[K, V]
}

type readyCall[K comparable, V any] struct {
	call    *call[K, V]
	outcome *outcome[V]
}

func settleAll[K comparable, V any](calls []readyCall[K, V]) {
	for _, ready := range calls {
		ready.call.settle(ready.outcome)
	}
}

// admit reports false if the call needs a new flight and limit are queued.
func (in *admission[K, V]) admit(c *call[K, V], limit int) bool {
	ln := in.lane
	if f := ln.joinable(c); f != nil {
		ln.loader.counters.groupCoalesced.Add(1)
		if f.settled {
			in.answered = append(in.answered, readyCall[K, V]{c, &outcome[V]{Item: f.outcome.Item, from: f.outcome.from}})
		} else {
			f.layers.followers++
			ln.attach(c, f)
		}
	} else if item, ok := in.readProcess(c); ok {
		in.answered = append(in.answered, readyCall[K, V]{c, &outcome[V]{Item: item, from: fromProcess}})
	} else if ln.queued >= limit {
		return false
	} else {
		in.lead(c)
	}
	in.coming--
	return true
}

// readProcess looks again, since a flight may have stored the value and ended
// after the caller looked.
func (in *admission[K, V]) readProcess(c *call[K, V]) (item process.Item[V], ok bool) {
	if !c.route.process {
		return item, false
	}
	return in.lane.loader.readProcess(in.lane.partition, c.key, c.route)
}
