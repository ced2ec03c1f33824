package loaders

import (
	"context"
	"errors"
	"time"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/process"
)

// verdict is the outcome of a shadow job.
type verdict uint8

const (
	shadowMatch verdict = iota
	shadowMismatch
	shadowSuperseded
	shadowFilled
	shadowDropped
	shadowFailed
	verdictCount
)

// check is a shadow job in progress.
type check[K comparable, V any] struct {
	shadowJob[K, V]
	verdict verdict
	// cached is the value under test, and actual is the source's.
	cached process.Item[V]
	actual outcome[V]
	token  cache.Token
}

// validate gives each job its verdict. Every step is one round trip for the
// whole batch.
func (b *shadowBatch[K, V]) validate(ctx context.Context) ([]verdict, error) {
	checks := make([]check[K, V], len(b.jobs))
	var hits, rampedOut []*check[K, V]
	for i, job := range b.jobs {
		c := &checks[i]
		c.shadowJob, c.verdict = job, shadowFailed
		if job.from == fromSource {
			c.actual.Item = job.served
			rampedOut = append(rampedOut, c)
		} else {
			c.cached = job.served
			hits = append(hits, c)
		}
	}
	inRedis, unfilled := b.readCached(ctx, rampedOut)
	unfilled = b.fence(ctx, unfilled)
	fenced := time.Now()
	b.readSource(ctx, append(hits[:len(hits):len(hits)], unfilled...))
	b.fill(ctx, unfilled, fenced)

	var differing []*check[K, V]
	for _, c := range append(hits, inRedis...) {
		switch {
		case c.actual.err != nil:
		case b.same(c.cached, c.actual.Item):
			c.verdict = shadowMatch
		default:
			differing = append(differing, c)
		}
	}
	b.confirm(ctx, differing)

	results := make([]verdict, len(checks))
	for i := range checks {
		results[i] = checks[i].verdict
	}
	return results, nil
}

// confirm reads the source again, and then the cache. A difference is a
// mismatch only if the source still differs and the cache still has the value.
func (b *shadowBatch[K, V]) confirm(ctx context.Context, checks []*check[K, V]) {
	if len(checks) == 0 {
		return
	}
	l, g := b.loader, b.loader.group
	b.readSource(ctx, checks)
	if g.HasStore() && !g.log.nextRead(0).wait(ctx) {
		return
	}
	var inRedis []*check[K, V]
	var wrong []K
	judge := func(c *check[K, V], now process.Item[V], cached bool) {
		c.verdict = shadowSuperseded
		if cached && b.same(now, c.cached) && !b.same(c.cached, c.actual.Item) && !l.awaitsRetry(b.partition, c.key) {
			c.verdict = shadowMismatch
			wrong = append(wrong, c.key)
		}
	}
	for _, c := range checks {
		switch {
		case c.actual.err != nil:
		case c.from == fromProcess:
			now, cached := l.shelf.Get(b.partition, c.key, c.policy.processTTL)
			judge(c, now, cached)
		default:
			inRedis = append(inRedis, c)
		}
	}
	for i, entry := range b.readRedis(ctx, inRedis) {
		judge(inRedis[i], entry.Item, entry.ok)
	}
	if len(wrong) > 0 && ctx.Err() == nil {
		g.logger.Warn("fanin: cached values differ from the source, and are evicted; a write was not invalidated",
			"loader", l.name, "kind", l.options.Kind, "count", len(wrong))
		_ = l.Invalidate(ctx, wrong...) // it logs and retries a failure
	}
}

func (b *shadowBatch[K, V]) same(x, y process.Item[V]) bool {
	return x.Found == y.Found && (!x.Found || b.loader.source.Equal(x.Value, y.Value))
}

func (b *shadowBatch[K, V]) describe(checks []*check[K, V]) (BatchInfo, []K) {
	keys := make([]K, len(checks))
	for i, c := range checks {
		keys[i] = c.key
	}
	return BatchInfo{Loader: b.loader.name, Stage: StageShadow, Keys: len(keys)}, keys
}

// readRedis returns nothing if the read fails, which leaves the checks failed.
func (b *shadowBatch[K, V]) readRedis(ctx context.Context, checks []*check[K, V]) []stored[V] {
	if len(checks) == 0 || ctx.Err() != nil {
		return nil
	}
	info, keys := b.describe(checks)
	entries, _ := b.loader.readStore(ctx, info, checks[0].policy.readTimeout, b.partition, keys)
	return entries
}

func (b *shadowBatch[K, V]) readCached(ctx context.Context, checks []*check[K, V]) (present, absent []*check[K, V]) {
	for i, entry := range b.readRedis(ctx, checks) {
		if c := checks[i]; entry.ok && entry.life(c.policy) > 0 {
			c.cached = entry.Item
			present = append(present, c)
		} else {
			absent = append(absent, c)
		}
	}
	return present, absent
}

// fence returns the checks that got a token. The caller's value cannot be
// stored under it, since that was read before the token was taken.
func (b *shadowBatch[K, V]) fence(ctx context.Context, checks []*check[K, V]) []*check[K, V] {
	if len(checks) == 0 {
		return nil
	}
	info, keys := b.describe(checks)
	p := checks[0].policy
	tokens, _ := b.loader.fenceStore(ctx, info, p.readTimeout, b.partition, keys, p.redisTTL+p.staleFor)
	for i, token := range tokens {
		checks[i].token = token
	}
	return checks[:len(tokens)]
}

func (b *shadowBatch[K, V]) readSource(ctx context.Context, checks []*check[K, V]) {
	if len(checks) == 0 {
		return
	}
	info, keys := b.describe(checks)
	var outcomes []outcome[V]
	err := ctx.Err()
	if err == nil {
		outcomes, err = b.loader.readSource(b.loader.newFetchContext(ctx, nil, b.partition), info, b.partition, keys, nil)
		err = errors.Join(err, ctx.Err()) // a late result is stored nowhere
	}
	for i, c := range checks {
		if err != nil {
			c.actual.err = err
		} else {
			c.actual = outcomes[i]
		}
	}
}

func (b *shadowBatch[K, V]) fill(ctx context.Context, checks []*check[K, V], fenced time.Time) {
	var fills []fill[K, V]
	for _, c := range checks {
		if c.actual.err == nil {
			fills = append(fills, fill[K, V]{key: c.key, item: c.actual.Item, policy: c.policy, token: c.token, fenced: fenced})
		}
	}
	info := BatchInfo{Loader: b.loader.name, Stage: StageShadow, Keys: len(fills)}
	if len(fills) == 0 || b.loader.fillStore(ctx, info, b.partition, fills) != nil {
		return
	}
	for _, c := range checks {
		if c.actual.err == nil {
			c.verdict = shadowFilled
		}
	}
}
