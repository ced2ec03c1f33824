package shadow

import (
	"context"
	"errors"
	"time"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/batcher"
	"github.com/fanin-go/fanin/internal/layers"
)

// check is a shadow job in progress.
type check[K comparable, V any] struct {
	layers.Served[K, V]
	verdict Verdict
	// cached is the value under test, and actual is the source's.
	cached layers.Item[V]
	actual batcher.Result[layers.Item[V]]
	token  cache.Token
}

// validate gives each job its verdict. Every step is one round trip for the
// whole batch.
func (b *batch[K, V]) validate(ctx context.Context) ([]Verdict, error) {
	checks := make([]check[K, V], len(b.jobs))
	var hits, rampedOut []*check[K, V]
	for i, job := range b.jobs {
		c := &checks[i]
		c.Served, c.verdict = job, Failed
		if job.Item.From == layers.FromSource {
			c.actual.Value = job.Item
			rampedOut = append(rampedOut, c)
		} else {
			c.cached = job.Item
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
		case c.actual.Err != nil:
		case b.same(c.cached, c.actual.Value):
			c.verdict = Match
		default:
			differing = append(differing, c)
		}
	}
	b.confirm(ctx, differing)

	results := make([]Verdict, len(checks))
	for i := range checks {
		results[i] = checks[i].verdict
	}
	return results, nil
}

// confirm reads the source again, and then the cache. A difference is a
// mismatch only if the source still differs and the cache still has the value.
func (b *batch[K, V]) confirm(ctx context.Context, checks []*check[K, V]) {
	if len(checks) == 0 {
		return
	}
	l := b.Layers
	b.readSource(ctx, checks)
	if !l.Keeper.CatchUp(ctx, nil) {
		return
	}
	var inRedis []*check[K, V]
	var wrong []K
	judge := func(c *check[K, V], now layers.Item[V], cached bool) {
		c.verdict = Superseded
		if cached && b.same(now, c.cached) && !b.same(c.cached, c.actual.Value) && !l.AwaitsRetry(b.partition, c.Key) {
			c.verdict = Mismatch
			wrong = append(wrong, c.Key)
		}
	}
	for _, c := range checks {
		switch {
		case c.actual.Err != nil:
		case c.Item.From == layers.FromProcess:
			now, cached := l.Peek(b.partition, c.Key, c.Policy)
			judge(c, now, cached)
		default:
			inRedis = append(inRedis, c)
		}
	}
	for i, entry := range b.readRedis(ctx, inRedis) {
		judge(inRedis[i], entry.Item, entry.OK)
	}
	if len(wrong) > 0 && ctx.Err() == nil {
		l.Keeper.Crew.Logger.Warn("fanin: cached values differ from the source, and are evicted; a write was not invalidated",
			"loader", l.Name, "kind", l.Kind, "count", len(wrong))
		_ = b.Invalidate(ctx, wrong...) // it logs and retries a failure
	}
}

func (b *batch[K, V]) same(x, y layers.Item[V]) bool {
	return x.Found == y.Found && (!x.Found || b.Equal(x.Value, y.Value))
}

func (b *batch[K, V]) describe(checks []*check[K, V]) (layers.Trip, []K) {
	keys := make([]K, len(checks))
	for i, c := range checks {
		keys[i] = c.Key
	}
	return layers.Trip{Stage: layers.StageShadow, Keys: len(keys)}, keys
}

// readRedis returns nothing if the read fails, which leaves the checks failed.
func (b *batch[K, V]) readRedis(ctx context.Context, checks []*check[K, V]) []layers.Stored[V] {
	if len(checks) == 0 || ctx.Err() != nil {
		return nil
	}
	trip, keys := b.describe(checks)
	entries, _ := b.Layers.Read(ctx, trip, checks[0].Policy.ReadTimeout, b.partition, keys)
	return entries
}

func (b *batch[K, V]) readCached(ctx context.Context, checks []*check[K, V]) (present, absent []*check[K, V]) {
	for i, entry := range b.readRedis(ctx, checks) {
		if c := checks[i]; entry.OK && entry.Life(c.Policy) > 0 {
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
func (b *batch[K, V]) fence(ctx context.Context, checks []*check[K, V]) []*check[K, V] {
	if len(checks) == 0 {
		return nil
	}
	trip, keys := b.describe(checks)
	p := checks[0].Policy
	tokens, _ := b.Layers.Fence(ctx, trip, p.ReadTimeout, b.partition, keys, p.RedisTTL+p.StaleFor)
	for i, token := range tokens {
		checks[i].token = token
	}
	return checks[:len(tokens)]
}

func (b *batch[K, V]) readSource(ctx context.Context, checks []*check[K, V]) {
	if len(checks) == 0 {
		return
	}
	trip, keys := b.describe(checks)
	var outcomes []batcher.Result[layers.Item[V]]
	err := ctx.Err()
	parts := b.Layers.NewParts(len(keys))
	defer parts.Release()
	if err == nil {
		outcomes, err = b.Layers.Source(ctx, trip, b.partition, keys, nil, parts)
		err = errors.Join(err, ctx.Err()) // a late result is stored nowhere
	}
	composed, _ := parts.Seal()
	for i, c := range checks {
		if composed {
			c.token = "" // Redis could not revoke it with its parts
		}
		if err != nil {
			c.actual.Err = err
		} else {
			c.actual = outcomes[i]
		}
	}
}

func (b *batch[K, V]) fill(ctx context.Context, checks []*check[K, V], fenced time.Time) {
	var fills []layers.Fill[K, V]
	for _, c := range checks {
		if c.actual.Err == nil && c.token != "" {
			fills = append(fills, layers.Fill[K, V]{Key: c.Key, Item: c.actual.Value, Policy: c.Policy, Token: c.token, Fenced: fenced})
		}
	}
	trip := layers.Trip{Stage: layers.StageShadow, Keys: len(fills)}
	if len(fills) == 0 || b.Layers.Fill(ctx, trip, b.partition, fills) != nil {
		return
	}
	for _, c := range checks {
		if c.actual.Err == nil {
			c.verdict = Filled
		}
	}
}
