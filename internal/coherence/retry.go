package coherence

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

// retries has the invalidations that have not reached the store. While a
// target is in it, this instance skips the shared layers for it.
type retries struct {
	asked, failed atomic.Uint64
	size          atomic.Int64 // len(pending), for loads to read without the lock

	mu sync.RWMutex // guards the fields below
	// pending has the number of each target's latest failure, so that an older
	// try that succeeds does not clear a newer one.
	pending map[cache.Target]uint64
	running bool
}

func (k *Keeper) retryLater(targets []cache.Target) {
	q := &k.retries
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
		q.pending = k.widen(q.pending, failure)
	}
	q.size.Store(int64(len(q.pending)))
	if !q.running && k.Crew.Alive.Err() == nil {
		q.running = true
		k.Crew.Begin()
		go k.retry()
	}
}

// widen replaces entities with their kinds, and partitions with every kind.
func (k *Keeper) widen(pending map[cache.Target]uint64, failure uint64) map[cache.Target]uint64 {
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
	for _, kind := range k.Holds.allKinds() {
		kinds[kind] = failure
	}
	return kinds
}

// retry runs until the queue is empty, or until a try after Close has failed.
func (k *Keeper) retry() {
	defer k.Crew.Finish()
	q := &k.retries
	for backoff := firstBackoff; ; backoff = min(2*backoff, longestBackoff) {
		select {
		case <-time.After(backoff):
		case <-k.Crew.Open.Done():
		}
		lastTry := k.Crew.Open.Err() != nil
		q.mu.RLock()
		tried := maps.Clone(q.pending)
		q.mu.RUnlock()
		targets := slices.Collect(maps.Keys(tried))
		unsent, err := k.send(k.Crew.Alive, targets)
		sent := targets[:len(targets)-len(unsent)]
		// A load that was already past the queue's check may have promoted the
		// old value from Redis.
		k.Holds.Drop(sent)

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

// Retrying reports whether any invalidation waits for the store.
func (k *Keeper) Retrying() bool { return k.retries.size.Load() > 0 }

// AwaitsRetry reports whether Redis may still hold an invalidated value of an entity.
func (k *Keeper) AwaitsRetry(kind, partition, id string) bool {
	q := &k.retries
	q.mu.RLock()
	defer q.mu.RUnlock()
	return q.pending[cache.Target{Level: cache.Entity, Name: kind, ID: id}] != 0 ||
		q.pending[cache.Target{Level: cache.Kind, Name: kind}] != 0 ||
		q.pending[cache.Target{Level: cache.Partition, Name: partition}] != 0
}
