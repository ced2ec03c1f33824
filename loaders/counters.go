package loaders

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/fanin-go/fanin/internal/dispatch"
	"github.com/fanin-go/fanin/reqscope"
)

// counters is the live side of [LoaderStats].
type counters struct {
	memoHits, processHits, redisHits        atomic.Uint64
	sourceKeys, batches                     atomic.Uint64
	scopeCoalesced, groupCoalesced          atomic.Uint64
	stale, unscoped, oversized              atomic.Uint64
	sourceErrors, sourceTimeouts            atomic.Uint64
	redisErrors, redisTimeouts, codecErrors atomic.Uint64
	policyErrors, queueFull                 atomic.Uint64
	queued                                  atomic.Int64
	reasons                                 [dispatch.Reasons]atomic.Uint64
	shadow                                  [verdictCount]atomic.Uint64
	size, wait, latency                     histogram
}

// batchLeft returns the batch's number.
func (c *counters) batchLeft(reason dispatch.Reason, keys int, waited time.Duration) uint64 {
	c.reasons[reason].Add(1)
	c.sourceKeys.Add(uint64(keys))
	c.size.observe(sizeBounds, int64(keys))
	c.wait.observe(timeBounds, waited.Microseconds())
	return c.batches.Add(1)
}

func (c *counters) batchEnded(took time.Duration, err error) {
	c.latency.observe(timeBounds, took.Microseconds())
	switch {
	case err == nil || errors.Is(err, ErrClosed):
	case timedOut(err):
		c.sourceTimeouts.Add(1)
	default:
		c.sourceErrors.Add(1)
	}
}

var (
	sizeBounds = []int64{1, 2, 5, 10, 20, 50, 100, 200, 500, 1000}
	// timeBounds are in microseconds.
	timeBounds = []int64{25, 50, 100, 250, 500, 1e3, 2500, 5e3, 1e4, 25e3, 5e4, 1e5, 25e4, 1e6, 1e7}
)

type histogram struct {
	counts [16]atomic.Uint64
	sum    atomic.Int64
}

func (h *histogram) observe(bounds []int64, n int64) {
	bucket, _ := slices.BinarySearch(bounds, n)
	h.counts[bucket].Add(1)
	h.sum.Add(n)
}

func (h *histogram) snapshot(bounds []int64, perUnit float64) Histogram {
	s := Histogram{Sum: float64(h.sum.Load()) / perUnit}
	for _, bound := range bounds {
		s.Bounds = append(s.Bounds, float64(bound)/perUnit)
	}
	for i := range len(bounds) + 1 {
		s.Counts = append(s.Counts, h.counts[i].Load())
	}
	return s
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// Stats returns a snapshot of the group.
func (g *Group) Stats() Stats {
	stats := Stats{Namespace: g.config.Namespace, Breaker: "none", Log: g.log.stats(), Loaders: []LoaderStats{}}
	stats.Memory.Entries, stats.Memory.Bytes, stats.Memory.MaxBytes = g.process.Usage()
	stats.Log.Invalidations, stats.Log.FailedInvalidations = g.retries.asked.Load(), g.retries.failed.Load()
	stats.Log.PendingInvalidations = int(g.retries.size.Load())
	if g.HasStore() {
		stats.Breaker = g.breaker.State().String()
	}
	if outbox := g.outbox.Load(); outbox != nil {
		stats.Outbox = new(*outbox)
	}
	g.mu.Lock()
	loaders := slices.Clone(g.loaders)
	g.mu.Unlock()
	for _, loader := range loaders {
		stats.Loaders = append(stats.Loaders, loader.stats(&stats.Process))
	}
	return stats
}

// ReportOutbox is for a relay to put its state in [Group.Stats].
func (g *Group) ReportOutbox(stats OutboxStats) { g.outbox.Store(&stats) }

// Usage returns what the group's loaders have done in the scope of ctx, by name.
func (g *Group) Usage(ctx context.Context) []Usage {
	scope, _ := reqscope.From(ctx)
	if scope == nil {
		return nil
	}
	var usage []Usage
	for state := range scope.States() {
		if memo, ok := state.(scopeMemo); ok && memo.owner() == g {
			if used := memo.used(); used.Loads > 0 {
				usage = append(usage, used)
			}
		}
	}
	slices.SortFunc(usage, func(a, b Usage) int { return strings.Compare(a.Loader, b.Loader) })
	return usage
}

func (l *Loader[K, V]) stats(flights *CoalescingStats) LoaderStats {
	l.mu.Lock()
	lanes := slices.Collect(maps.Values(l.lanes))
	l.mu.Unlock()
	if l.public != nil {
		lanes = append(lanes, l.public)
	}
	for _, ln := range lanes {
		ln.count(flights)
	}

	c := &l.counters
	reasons := map[string]uint64{}
	for reason := dispatch.Idle; reason < dispatch.Reasons; reason++ {
		reasons[reason.String()] = c.reasons[reason].Load()
	}
	return LoaderStats{
		Name: l.name, Kind: l.options.Kind, Sharing: l.options.Share.String(), Policy: l.latestPolicy.Load().stats(),
		MemoHits: c.memoHits.Load(), ProcessHits: c.processHits.Load(), RedisHits: c.redisHits.Load(),
		SourceKeys: c.sourceKeys.Load(), Batches: c.batches.Load(),
		ScopeCoalesced: c.scopeCoalesced.Load(), GroupCoalesced: c.groupCoalesced.Load(),
		Stale: c.stale.Load(), Unscoped: c.unscoped.Load(), Oversized: c.oversized.Load(), Queued: c.queued.Load(),
		Reasons:       reasons,
		BatchSize:     c.size.snapshot(sizeBounds, 1),
		Wait:          c.wait.snapshot(timeBounds, 1e6),
		SourceLatency: c.latency.snapshot(timeBounds, 1e6),
		Errors: ErrorStats{
			Source: c.sourceErrors.Load(), SourceTimeout: c.sourceTimeouts.Load(),
			Redis: c.redisErrors.Load(), RedisTimeout: c.redisTimeouts.Load(),
			Codec: c.codecErrors.Load(), Policy: c.policyErrors.Load(), QueueFull: c.queueFull.Load(),
		},
		Shadow: ShadowStats{
			Match: c.shadow[shadowMatch].Load(), Mismatch: c.shadow[shadowMismatch].Load(),
			Superseded: c.shadow[shadowSuperseded].Load(), Filled: c.shadow[shadowFilled].Load(),
			Dropped: c.shadow[shadowDropped].Load(), Failed: c.shadow[shadowFailed].Load(),
		},
	}
}
