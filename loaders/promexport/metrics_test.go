package promexport

import (
	"fmt"
	"maps"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/loadertest"
)

// Each number differs, so that a metric which reads the wrong field shows.
func TestEachStatisticReachesItsOwnSeries(t *testing.T) {
	c := NewCollector(loadertest.NewGroup(t, loaders.Config{})).(*collector)
	c.stats = func() loaders.Stats {
		return loaders.Stats{
			Process:  loaders.CoalescingStats{ActiveLeaders: 2, ActiveFollowers: 3, OldestLeaderAgeMs: new(4000.0)},
			Memory:   loaders.MemoryStats{Bytes: 5, MaxBytes: 6, Entries: 7},
			Breaker:  "open",
			Log:      loaders.LogStats{Reads: 8, Errors: 9, Applied: 10, Resets: 11, AgeMs: new(12000.0), Invalidations: 13, FailedInvalidations: 14, PendingInvalidations: 15},
			Outbox:   &loaders.OutboxStats{Pending: 16, LagMs: 17000, Relayed: 18, Failing: true},
			Executor: &loaders.ExecutorStats{Operations: 47, FallbackOperations: 48, FallbackFields: 49},
			Loaders: []loaders.LoaderStats{{
				Name: "user", MemoHits: 19, ProcessHits: 20, RedisHits: 21, SourceKeys: 22, Statements: 50, ScopeCoalesced: 23, GroupCoalesced: 24,
				Stale: 25, Unscoped: 26, Oversized: 27, Queued: 28, Reasons: map[string]uint64{"idle": 29, "full": 30},
				Errors:        loaders.ErrorStats{Source: 31, SourceTimeout: 32, Redis: 33, RedisTimeout: 34, Codec: 35, Policy: 36, QueueFull: 37},
				Shadow:        loaders.ShadowStats{Match: 38, Mismatch: 39, Superseded: 40, Filled: 41, Dropped: 42, Failed: 43},
				BatchSize:     loaders.Histogram{Bounds: []float64{1, 10}, Counts: []uint64{2, 3, 4}, Sum: 44},
				Reads:         &loaders.ReadStats{Replica: 61, Primary: map[string]uint64{"behind": 62}},
				Wait:          loaders.Histogram{Sum: 45},
				SourceLatency: loaders.Histogram{Sum: 46},
			}},
		}
	}
	want := map[string]float64{
		"active_leaders": 2, "active_followers": 3, "oldest_leader_age_seconds": 4,
		"process_bytes": 5, "process_max_bytes": 6, "process_entries": 7,
		"breaker_state closed": 0, "breaker_state half-open": 0, "breaker_state open": 1,
		"log_reads_total": 8, "log_errors_total": 9, "log_applied_total": 10, "log_resets_total": 11, "log_age_seconds": 12,
		"invalidations_total": 13, "invalidations_failed_total": 14, "invalidations_pending": 15,
		"outbox_pending": 16, "outbox_lag_seconds": 17, "outbox_relayed_total": 18, "outbox_failing": 1,
		"operations_total level": 47, "operations_total gqlgen": 48, "fallback_fields_total": 49,
		"hits_total memo": 19, "hits_total process": 20, "hits_total redis": 21, "source_keys_total": 22, "statements_total": 50,
		"replica_batches_total": 61, "primary_batches_total behind": 62,
		"coalesced_total scope": 23, "coalesced_total group": 24,
		"stale_total": 25, "unscoped_total": 26, "oversized_total": 27, "queued_keys": 28, "batches_total idle": 29, "batches_total full": 30,
		"errors_total source": 31, "errors_total source_timeout": 32, "errors_total redis": 33, "errors_total redis_timeout": 34,
		"errors_total codec": 35, "errors_total policy": 36, "errors_total queue_full": 37,
		"shadow_total match": 38, "shadow_total mismatch": 39, "shadow_total superseded": 40,
		"shadow_total filled": 41, "shadow_total dropped": 42, "shadow_total failed": 43,
		"batch_size_keys": 44, "batch_size_keys 1 of 9": 2, "batch_size_keys 10 of 9": 5, "batch_wait_seconds": 45, "source_duration_seconds": 46,
	}

	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(c)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			name := family.GetName()[len("fanin_"):]
			for _, l := range m.GetLabel() {
				if l.GetName() != "group" && l.GetName() != "loader" {
					name += " " + l.GetValue()
				}
			}
			h := m.GetHistogram()
			got[name] = m.GetCounter().GetValue() + m.GetGauge().GetValue() + h.GetSampleSum()
			for _, bucket := range h.GetBucket() {
				got[fmt.Sprint(name, " ", bucket.GetUpperBound(), " of ", h.GetSampleCount())] = float64(bucket.GetCumulativeCount())
			}
		}
	}
	if !maps.Equal(got, want) {
		t.Errorf("\n got %v\nwant %v", got, want)
	}
}
