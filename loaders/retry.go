package loaders

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fanin-go/fanin/cache"
)

const (
	// maxRetries is how many targets can wait before they widen to their kinds.
	maxRetries                   = 10_000
	firstBackoff, longestBackoff = 50 * time.Millisecond, time.Second
)

// retryQueue has the invalidations that have not reached the store. While a
// target is in it, this instance skips the shared layers for it.
type retryQueue struct {
	asked, failed atomic.Uint64
	size          atomic.Int64 // len(pending), for loads to read without the lock

	mu sync.RWMutex // guards the fields below
	// pending has the number of each target's latest failure, so that an older
	// try that succeeds does not clear a newer one.
	pending map[cache.Target]uint64
	running bool
}

func (g *Group) retryLater(targets []cache.Target) {
	q := &g.retries
	q.mu.Lock()
	defer q.mu.Unlock()
	failure := q.failed.Add(uint64(len(targets)))
	if q.pending == nil {
		q.pending = map[cache.Target]uint64{}
	}
	for _, target := range targets {
		q.pending[target] = failure
	}
	if len(q.pending) > maxRetries {
		q.pending = g.widen(q.pending, failure)
	}
	q.size.Store(int64(len(q.pending)))
	if !q.running && g.ctx.Err() == nil {
		q.running = true
		g.work.Add(1)
		go g.retry()
	}
}

// widen replaces entities with their kinds, and partitions with every kind.
func (g *Group) widen(pending map[cache.Target]uint64, failure uint64) map[cache.Target]uint64 {
	kinds, partitions := map[cache.Target]uint64{}, map[cache.Target]uint64{}
	for target := range pending {
		if target.Level == cache.Partition {
			partitions[target] = failure
		} else {
			kinds[cache.Target{Level: cache.Kind, Name: target.Name}] = failure
		}
	}
	if len(partitions) <= maxRetries/2 {
		maps.Copy(kinds, partitions)
		return kinds
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for kind := range g.kinds {
		kinds[cache.Target{Level: cache.Kind, Name: kind}] = failure
	}
	return kinds
}

// retry runs until the queue is empty, or until a try after Close has failed.
func (g *Group) retry() {
	defer g.finishWork()
	q := &g.retries
	for backoff := firstBackoff; ; backoff = min(2*backoff, longestBackoff) {
		select {
		case <-time.After(backoff):
		case <-g.open.Done():
		}
		lastTry := g.open.Err() != nil
		q.mu.RLock()
		tried := maps.Clone(q.pending)
		q.mu.RUnlock()
		targets := slices.Collect(maps.Keys(tried))
		unsent, err := g.send(g.ctx, targets)
		sent := targets[:len(targets)-len(unsent)]
		// A load that was already past the queue's check may have promoted the
		// old value from Redis.
		g.process.Drop(sent)

		q.mu.Lock()
		for _, target := range sent {
			if q.pending[target] == tried[target] {
				delete(q.pending, target)
			}
		}
		q.size.Store(int64(len(q.pending)))
		done := len(q.pending) == 0 || lastTry && err != nil
		q.running = !done
		q.mu.Unlock()
		if done {
			return
		}
	}
}

// awaitsRetry reports whether Redis may still hold an invalidated value for key.
func (l *Loader[K, V]) awaitsRetry(partition string, key K) bool {
	return l.group.retries.size.Load() > 0 && l.inRetryQueue(partition, key)
}

func (l *Loader[K, V]) inRetryQueue(partition string, key K) bool {
	q := &l.group.retries
	q.mu.RLock()
	defer q.mu.RUnlock()
	return q.pending[cache.Target{Level: cache.Entity, Name: l.options.Kind, ID: l.idOf(key)}] != 0 ||
		q.pending[cache.Target{Level: cache.Kind, Name: l.options.Kind}] != 0 ||
		q.pending[cache.Target{Level: cache.Partition, Name: partition}] != 0
}
