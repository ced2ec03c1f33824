package loaders

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/fanin-go/fanin/internal/batcher"
	"github.com/fanin-go/fanin/internal/layers"
	"github.com/fanin-go/fanin/internal/scope"
	"github.com/fanin-go/fanin/internal/shadow"
)

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// Stats returns a snapshot of the group.
func (g *Group) Stats() Stats {
	stats := Stats{
		Namespace: g.config.Namespace, Started: g.crew.Time(0).UTC(), UptimeMs: milliseconds(g.crew.Now()),
		Store: StoreStats(g.keeper.Health()), Breaker: g.keeper.Breaker(), Log: LogStats(g.keeper.Stats()), Loaders: []LoaderStats{},
	}
	stats.Memory.Entries, stats.Memory.Bytes, stats.Memory.MaxBytes = g.process.Usage()
	if outbox := g.outbox.Load(); outbox != nil {
		stats.Outbox = new(*outbox)
	}
	g.mu.Lock()
	executors := g.executors
	g.mu.Unlock()
	for _, counts := range executors {
		sum, more := cmp.Or(stats.Executor, &ExecutorStats{}), counts()
		stats.Executor = &ExecutorStats{sum.Operations + more.Operations, sum.FallbackOperations + more.FallbackOperations, sum.FallbackFields + more.FallbackFields}
	}
	var flights layers.Flights
	batches := batcher.Unfinished(g.crew)
	for _, loader := range g.members() {
		stats.Loaders = append(stats.Loaders, loader.stats(&flights, batches))
	}
	if flights.Leaders > 0 {
		stats.Process = CoalescingStats{flights.Leaders, flights.Followers, new(milliseconds(flights.Oldest))}
	}
	return stats
}

// Probe renews what [Group.Stats] otherwise learns only from loads: whether the store
// answers, and each loader's policy. It reads the invalidation log and asks the policy
// provider, unless loads just have. The debug handler calls it.
func (g *Group) Probe(ctx context.Context) {
	if g.crew.Closing() {
		return
	}
	var lookups []<-chan struct{}
	for _, loader := range g.members() {
		if done := loader.probePolicy(); done != nil {
			lookups = append(lookups, done)
		}
	}
	g.keeper.Probe(ctx)
	for _, done := range lookups {
		scope.Wait(ctx, nil, done)
	}
}

// ReportOutbox is for a relay to put its state in [Group.Stats].
func (g *Group) ReportOutbox(stats OutboxStats) { g.outbox.Store(&stats) }

// ReportExecutor is for the gqlgen extension to add a schema's counts to [Group.Stats].
func (g *Group) ReportExecutor(counts func() ExecutorStats) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.executors = append(g.executors, counts)
}

// Usage returns what the group's loaders have done in the scope of ctx, by name.
func (g *Group) Usage(ctx context.Context) (usage []Usage) {
	s := scope.From(ctx).Scope
	if s == nil {
		return nil
	}
	for state := range s.States() {
		if memo, ok := state.(scopeMemo); ok && memo.group() == g {
			if used := memo.used(); used.Loads > 0 {
				usage = append(usage, used)
			}
		}
	}
	slices.SortFunc(usage, func(a, b Usage) int { return strings.Compare(a.Loader, b.Loader) })
	return usage
}

func (l *Loader[K, V]) stats(flights *layers.Flights, batches []batcher.Status) LoaderStats {
	source, p := &l.batcher.Counters, l.declared
	size, wait, latency := source.Histograms()
	s := LoaderStats{
		Name: l.name, Kind: l.options.Kind, Sharing: l.options.Share.String(),
		MemoHits: l.memoHits.Load(), ScopeCoalesced: l.scopeCoalesced.Load(), Unscoped: l.unscoped.Load(),
		Statements: l.statements.Load(), NPlusOne: l.nPlusOne.Load(), Fetches: FetchStats(source.Progress(batches, l.group.crew.Now())),
		SourceKeys: uint64(size.Sum), BatchSize: Histogram(size), Wait: Histogram(wait), SourceLatency: Histogram(latency),
		Errors: ErrorStats{Source: source.Failed.Load(), SourceTimeout: source.TimedOut.Load(), QueueFull: source.Refused.Load()},
	}
	s.Reasons, s.Batches = source.Reasons()
	for _, b := range batches {
		if b.Queued && b.Counters == source {
			s.Queued += int64(b.Keys)
		}
	}
	if l.source.Reads != nil {
		s.Reads = new(l.source.Reads())
	}
	if l.provider != nil {
		p, s.Errors.Policy = l.provider.Latest(), l.provider.Errors.Load()
	}
	s.Policy = PolicyStats{
		Disabled: p.Disabled, Memo: p.Memo, Coalesce: p.Coalesce,
		ProcessTTLMs: milliseconds(p.ProcessTTL), RedisTTLMs: milliseconds(p.RedisTTL),
		NotFoundTTLMs: milliseconds(p.TTL(max(p.ProcessTTL, p.RedisTTL), false)),
		ReadTimeoutMs: milliseconds(p.ReadTimeout), StaleForMs: milliseconds(p.StaleFor),
		ProcessRamp: p.ProcessRamp, RedisRamp: p.RedisRamp, ShadowRamp: p.ShadowRamp,
	}
	if err := l.uncached(); err != nil {
		s.Uncached = err.Error()
	}
	if l.layers != nil {
		c := &l.layers.Counters
		s.ProcessHits, s.RedisHits, s.GroupCoalesced = c.ProcessHits.Load(), c.RedisHits.Load(), c.Coalesced.Load()
		s.Stale, s.Oversized = c.Stale.Load(), c.Oversized.Load()
		s.Errors.Redis, s.Errors.RedisTimeout, s.Errors.Codec = c.RedisErrors.Load(), c.RedisTimeouts.Load(), c.CodecErrors.Load()
		s.Queued += l.layers.Queued(batches)
		l.layers.CountFlights(flights)
	}
	if l.shadow != nil {
		v := &l.shadow.Verdicts
		s.Shadow = ShadowStats{
			Match: v[shadow.Match].Load(), Mismatch: v[shadow.Mismatch].Load(), Superseded: v[shadow.Superseded].Load(),
			Filled: v[shadow.Filled].Load(), Dropped: v[shadow.Dropped].Load(), Failed: v[shadow.Failed].Load(),
		}
	}
	return s
}
