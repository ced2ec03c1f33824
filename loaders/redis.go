package loaders

import (
	"slices"
	"time"
)

// readRedis answers a batch's hits, takes tokens for its misses, and passes
// those on to the source's queue.
func (b *batch[K, V]) readRedis() {
	defer b.end()
	ln, l := b.queue.lane, b.queue.lane.loader
	timeout := b.flights[0].route.policy.readTimeout
	began := time.Now()
	entries, err := l.readStore(l.group.ctx, b.info(StageRedis, len(b.keys)), timeout, ln.partition, b.keys)
	misses := b.flights
	if err == nil {
		misses = b.answerHits(entries, time.Since(began))
	}
	if misses = ln.endProbes(misses); err == nil {
		err = b.fence(misses, timeout)
	}

	now := time.Now()
	ln.mu.Lock()
	defer ln.mu.Unlock()
	for i, f := range misses {
		f.layers.noWrite = err != nil
		if entries != nil {
			f.layers.stale = staleFrom(entries[f.slot], f.route.policy, began)
		}
		ln.source.add(f, len(misses)-i, now)
	}
	b.returnSlot()
	ln.advance()
}

func (b *batch[K, V]) answerHits(entries []stored[V], elapsed time.Duration) (misses []*flight[K, V]) {
	ln, l := b.queue.lane, b.queue.lane.loader
	hits := make([]*flight[K, V], 0, len(b.flights))
	for _, f := range b.flights {
		entry := &entries[f.slot]
		life := entry.life(f.route.policy)
		if !entry.ok || life <= 0 {
			misses = append(misses, f)
			continue
		}
		hits = append(hits, f)
		l.writeProcess(ln.partition, f, entry.Item, life-elapsed)
		if f.route.shadow {
			l.shadow(ln.partition, shadowJob[K, V]{key: f.key, served: entry.Item, from: fromRedis, policy: f.route.policy})
		}
	}
	l.counters.redisHits.Add(uint64(len(hits)))
	ln.settle(hits, func(f *flight[K, V]) *outcome[V] { return &entries[f.slot].outcome }, 0)
	return misses
}

// fence takes the flights' tokens, which must happen before the source is read:
//
//  1. A reads v1 from the source.
//  2. B commits v2 and deletes the token.
//  3. A takes a new token, and stores v1 under it.
func (b *batch[K, V]) fence(flights []*flight[K, V], timeout time.Duration) error {
	if len(flights) == 0 {
		return nil
	}
	ln, l := b.queue.lane, b.queue.lane.loader
	keys := make([]K, len(flights))
	var keep time.Duration
	for i, f := range flights {
		keys[i], keep = f.key, max(keep, f.route.policy.redisTTL+f.route.policy.staleFor)
	}
	tokens, err := l.fenceStore(l.group.ctx, b.info(StageRedis, len(keys)), timeout, ln.partition, keys, keep)
	now := time.Now()
	for i, token := range tokens {
		flights[i].layers.token, flights[i].layers.fenced = token, &now
	}
	return err
}

// fills reports whether a settled flight has a value to write to Redis.
func (f *flight[K, V]) fills() bool {
	return f.route.redis && f.layers.token != "" && !f.layers.noWrite && f.outcome != nil && f.outcome.err == nil && f.outcome.from == fromSource
}

func (b *batch[K, V]) fillRedis(flights []*flight[K, V]) {
	if !slices.ContainsFunc(flights, (*flight[K, V]).fills) {
		return
	}
	ln := b.queue.lane
	fills := make([]fill[K, V], 0, len(flights))
	for _, f := range flights {
		if f.fills() {
			fills = append(fills, fill[K, V]{key: f.key, item: f.outcome.Item, policy: f.route.policy, token: f.layers.token, fenced: *f.layers.fenced})
		}
	}
	_ = ln.loader.fillStore(ln.loader.group.ctx, b.info(StageFill, len(fills)), ln.partition, fills) // counted and logged
	ln.mu.Lock()
	defer ln.mu.Unlock()
	for _, f := range flights {
		if f.fills() {
			ln.retire(f)
		}
	}
}
