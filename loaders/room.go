package loaders

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/fanin-go/fanin/internal/process"
)

// waitForRoom admits calls as a full lane empties, and reports whether it had
// to turn some away.
func (ln *lane[K, V]) waitForRoom(ctx context.Context, calls []*call[K, V], room <-chan struct{}) (refused bool) {
	l := ln.loader
	timeout := time.NewTimer(l.options.QueueTimeout)
	defer timeout.Stop()
	for room != nil {
		select {
		case <-room:
			calls, room = ln.admit(calls, l.options.MaxQueue)
		case <-ctx.Done():
			ln.admit(withdrawAll(calls, ctx.Err()), math.MaxInt)
			return false
		case <-timeout.C:
			ln.turnAway(calls)
			return true
		}
	}
	return false
}

func (ln *lane[K, V]) turnAway(calls []*call[K, V]) {
	l := ln.loader
	l.counters.queueFull.Add(uint64(len(calls)))
	err := l.errorf("%w: %d keys have waited for %v", ErrQueueFull, l.options.MaxQueue, l.options.QueueTimeout)
	for _, c := range calls {
		c.settle(&outcome[V]{err: err})
	}
}

var errNotInRedis = errors.New("not in Redis")

// answerFromRedis settles the calls whose values Redis has, and returns the
// rest. It sends probes, which never go on to the source and so need no room:
// a lane that a hung database has filled delays no Redis hit.
func (ln *lane[K, V]) answerFromRedis(ctx context.Context, calls []*call[K, V]) []*call[K, V] {
	probeOf := map[*call[K, V]]*call[K, V]{}
	var probes []*call[K, V]
	for _, c := range calls {
		if c.route.redis {
			probeOf[c] = &call[K, V]{
				memo: c.memo, ctx: ctx, key: c.key, waiters: 1,
				route: route{policy: c.route.policy, redis: true, solo: true, probe: true},
			}
			probes = append(probes, probeOf[c])
		}
	}
	ln.admit(probes, math.MaxInt)
	return slices.DeleteFunc(calls, func(c *call[K, V]) bool {
		if probeOf[c] == nil {
			return false
		}
		value, err := (&answer[K, V]{call: probeOf[c]}).wait(ctx)
		if err != nil && !errors.Is(err, ln.loader.notFound) {
			return false
		}
		c.settle(&outcome[V]{Item: process.Item[V]{Value: value, Found: err == nil}, unshared: true, takers: 1})
		return true
	})
}

// endProbes answers the probes among a read's misses, and returns the others.
func (ln *lane[K, V]) endProbes(misses []*flight[K, V]) []*flight[K, V] {
	isProbe := func(f *flight[K, V]) bool { return f.route.probe }
	if !slices.ContainsFunc(misses, isProbe) {
		return misses
	}
	probes := slices.DeleteFunc(slices.Clone(misses), func(f *flight[K, V]) bool { return !isProbe(f) })
	ln.settle(probes, func(*flight[K, V]) *outcome[V] { return &outcome[V]{err: errNotInRedis} }, 0)
	return slices.DeleteFunc(slices.Clone(misses), isProbe)
}
