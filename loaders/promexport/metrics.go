package promexport

import "github.com/fanin-go/fanin/loaders"

func emitGroup(s *scrape, g loaders.Stats) {
	s.gauge("active_leaders", "Flights that other scopes can join.", float64(g.Process.ActiveLeaders))
	s.gauge("active_followers", "Loads that have joined another scope's flight.", float64(g.Process.ActiveFollowers))
	oldest := 0.0
	if age := g.Process.OldestLeaderAgeMs; age != nil {
		oldest = *age / 1000
	}
	s.gauge("oldest_leader_age_seconds", "Age of the oldest flight, or 0 when there is none.", oldest)

	s.gauge("process_bytes", "Size of the process layer.", float64(g.Memory.Bytes))
	s.gauge("process_max_bytes", "Capacity of the process layer.", float64(g.Memory.MaxBytes))
	s.gauge("process_entries", "Entries in the process layer.", float64(g.Memory.Entries))

	for _, state := range []string{"closed", "half-open", "open"} {
		s.gauge("breaker_state", "1 for the state that the Redis breaker is in. All are 0 without a store.", oneIf(g.Breaker == state), label{"state", state})
	}

	s.counter("log_reads_total", "Catch-ups with the invalidation log.", g.Log.Reads)
	s.counter("log_errors_total", "Catch-ups that failed or timed out.", g.Log.Errors)
	s.counter("log_applied_total", "Targets read from the log.", g.Log.Applied)
	s.counter("log_resets_total", "Times that the process layer was dropped because log entries may have been lost.", g.Log.Resets)
	if age := g.Log.AgeMs; age != nil {
		s.gauge("log_age_seconds", "Time since the last good catch-up began. It grows on an idle instance.", *age/1000)
	}
	s.counter("invalidations_total", "Targets that this instance was asked to invalidate.", g.Log.Invalidations)
	s.counter("invalidations_failed_total", "Targets that did not reach the store at first.", g.Log.FailedInvalidations)
	s.gauge("invalidations_pending", "Targets that are still being retried.", float64(g.Log.PendingInvalidations))

	if e := g.Executor; e != nil {
		const help = "Operations on a level schema, by the executor that ran them."
		s.counter("operations_total", help, e.Operations, label{"executor", "level"})
		s.counter("operations_total", help, e.FallbackOperations, label{"executor", "gqlgen"})
		s.counter("fallback_fields_total", "Subtrees that the level executor left to gqlgen.", e.FallbackFields)
	}
	if o := g.Outbox; o != nil {
		s.gauge("outbox_pending", "Rows that wait in the outbox.", float64(o.Pending))
		s.gauge("outbox_lag_seconds", "Age of the oldest row in the outbox.", o.LagMs/1000)
		s.counter("outbox_relayed_total", "Rows that this instance has turned into invalidations.", o.Relayed)
		s.gauge("outbox_failing", "1 if the relay's last round failed.", oneIf(o.Failing))
	}
	for _, l := range g.Loaders {
		emitLoader(s, l)
	}
}

func emitLoader(s *scrape, l loaders.LoaderStats) {
	loader := label{"loader", l.Name}
	s.counters("hits_total", "Loads answered by a layer.", loader, "layer", map[string]uint64{
		"memo": l.MemoHits, "process": l.ProcessHits, "redis": l.RedisHits,
	})
	s.counters("coalesced_total", "Loads that joined another load of their scope, or a flight of the group.", loader, "within", map[string]uint64{
		"scope": l.ScopeCoalesced, "group": l.GroupCoalesced,
	})
	s.counters("errors_total", "Failures, once for each batch or look-up.", loader, "cause", map[string]uint64{
		"source": l.Errors.Source, "source_timeout": l.Errors.SourceTimeout,
		"redis": l.Errors.Redis, "redis_timeout": l.Errors.RedisTimeout,
		"codec": l.Errors.Codec, "policy": l.Errors.Policy, "queue_full": l.Errors.QueueFull,
	})
	s.counters("shadow_total", "Shadow jobs.", loader, "outcome", map[string]uint64{
		"match": l.Shadow.Match, "mismatch": l.Shadow.Mismatch, "superseded": l.Shadow.Superseded,
		"filled": l.Shadow.Filled, "dropped": l.Shadow.Dropped, "failed": l.Shadow.Failed,
	})
	s.counters("batches_total", "Source batches, by why they left.", loader, "reason", l.Reasons)
	if r := l.Reads; r != nil {
		s.counter("replica_batches_total", "Batches that a replica served.", r.Replica, loader)
		s.counters("primary_batches_total", "Batches of a source with replicas that went to the primary.", loader, "cause", r.Primary)
	}
	s.counter("source_keys_total", "Keys sent to the source.", l.SourceKeys, loader)
	s.counter("statements_total", "Statements that the source sent, with retries and searches for bad keys.", l.Statements, loader)
	s.counter("stale_total", "Keys answered with an expired value.", l.Stale, loader)
	s.counter("unscoped_total", "Keys loaded outside an open scope.", l.Unscoped, loader)
	s.counter("oversized_total", "Values that were served but were too large to cache.", l.Oversized, loader)
	s.gauge("queued_keys", "Keys that wait for a batch to leave.", float64(l.Queued), loader)
	s.histogram("batch_size_keys", "Keys in a source batch.", l.BatchSize, loader)
	s.histogram("batch_wait_seconds", "Time from a source batch's first key to its leaving.", l.Wait, loader)
	s.histogram("source_duration_seconds", "Time that the source took for a batch.", l.SourceLatency, loader)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
