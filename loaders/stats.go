package loaders

import "time"

// Stats is a snapshot of a group. It holds no key, value or partition. Counters
// run from the group's creation.
type Stats struct {
	Namespace string `json:"namespace"`
	// Started is when the group was made. Snapshots with different ones cannot be subtracted.
	Started  time.Time       `json:"started"`
	UptimeMs float64         `json:"uptimeMs"`
	Process  CoalescingStats `json:"process"`
	Memory   MemoryStats     `json:"memory"`
	Store    StoreStats      `json:"store"`
	// Breaker is "closed", "half-open" or "open", or "none" without a store.
	Breaker string   `json:"breaker"`
	Log     LogStats `json:"log"`
	// Outbox is nil until a relay has reported.
	Outbox *OutboxStats `json:"outbox"`
	// Executor is nil unless a level schema is served with the gqlgen extension.
	Executor *ExecutorStats `json:"executor"`
	Loaders  []LoaderStats  `json:"loaders"`
}

// CoalescingStats describes the flights that scopes can share.
type CoalescingStats struct {
	ActiveLeaders   int `json:"activeLeaders"`
	ActiveFollowers int `json:"activeFollowers"`
	// OldestLeaderAgeMs is nil when there is no leader.
	OldestLeaderAgeMs *float64 `json:"oldestLeaderAgeMs"`
}

// MemoryStats describes the process layer.
type MemoryStats struct {
	Bytes    int64 `json:"bytes"`
	MaxBytes int64 `json:"maxBytes"`
	Entries  int   `json:"entries"`
}

// StoreStats says whether the store answers, as far as loads and [Group.Probe] have found.
type StoreStats struct {
	// State is "up" or "down", "unknown" at first, or "none" without a store. It is
	// down from three failed calls in a row, or an open breaker, until a call succeeds.
	State string `json:"state"`
	// ForMs is how long it has been up or down.
	ForMs float64 `json:"forMs"`
	// LastOutageMs is how long it was down before it last came back, or zero.
	LastOutageMs float64 `json:"lastOutageMs"`
}

// LogStats describes this instance's use of the invalidation log.
type LogStats struct {
	// Reads counts catch-ups, and Errors those that failed or timed out.
	Reads  uint64 `json:"reads"`
	Errors uint64 `json:"errors"`
	// Applied counts the targets that were read from the log.
	Applied uint64 `json:"applied"`
	// Resets counts the times that the process layer was dropped because
	// entries of the log may have been lost.
	Resets uint64 `json:"resets"`
	// AgeMs is the time since the last good catch-up began, or nil.
	AgeMs *float64 `json:"ageMs"`
	// Invalidations counts the targets that this instance was asked to
	// invalidate, FailedInvalidations those that missed the store at first,
	// and PendingInvalidations those that are still being retried.
	Invalidations        uint64 `json:"invalidations"`
	FailedInvalidations  uint64 `json:"failedInvalidations"`
	PendingInvalidations int    `json:"pendingInvalidations"`
}

// LoaderStats describes one loader.
type LoaderStats struct {
	Name string `json:"name"`
	Kind string `json:"kind"`
	// Sharing is "private", "public" or "partitioned".
	Sharing string `json:"sharing"`
	// Policy is the one in force; for a partitioned loader, the latest that
	// the provider gave for any partition.
	Policy PolicyStats `json:"policy"`
	// Uncached says why the loader caches nothing despite its policy; see [Group.Check].
	Uncached string `json:"uncached,omitempty"`

	// MemoHits are added as each scope closes.
	MemoHits    uint64 `json:"memoHits"`
	ProcessHits uint64 `json:"processHits"`
	RedisHits   uint64 `json:"redisHits"`
	// SourceKeys counts the keys that were sent to the source, in Batches.
	SourceKeys uint64 `json:"sourceKeys"`
	Batches    uint64 `json:"batches"`
	// Statements counts what the source sent for them, with retries and the
	// searches for bad keys. Outside package pg, each call of a fetch is one.
	Statements uint64 `json:"statements"`
	// ScopeCoalesced counts loads that joined another load of their scope, and
	// GroupCoalesced those that joined another scope's flight.
	ScopeCoalesced uint64 `json:"scopeCoalesced"`
	GroupCoalesced uint64 `json:"groupCoalesced"`
	// Stale counts keys that were answered with an expired value.
	Stale uint64 `json:"stale"`
	// Unscoped counts keys that were loaded outside an open scope.
	Unscoped uint64 `json:"unscoped"`
	// Oversized counts values that were served but were too large to cache.
	Oversized uint64 `json:"oversized"`
	// NPlusOne counts the scopes, and other loaders' fetches, that waited for ten or
	// more batches in which they had one key each.
	NPlusOne uint64 `json:"nPlusOne"`
	// Queued is the number of keys that wait for a batch to leave.
	Queued int64 `json:"queued"`

	Fetches FetchStats `json:"fetches"`

	// Reasons counts source batches by why they left: "idle" (the process had
	// nothing else to run), "lull" (keys stopped arriving), "shared" (several
	// requests had keys), "limit" (keys kept arriving for too long), "level"
	// (the executor had nothing else to run), "full", "window", "flush", "overflow" (earlier
	// fetches were slow), "retry" or "direct".
	Reasons map[string]uint64 `json:"reasons"`
	// BatchSize is in keys. Wait, from a batch's first key to its leaving, and
	// SourceLatency are in seconds. All three describe source batches.
	BatchSize     Histogram `json:"batchSize"`
	Wait          Histogram `json:"wait"`
	SourceLatency Histogram `json:"sourceLatency"`

	// Reads is nil unless the source has replicas.
	Reads *ReadStats `json:"reads,omitempty"`

	Errors ErrorStats  `json:"errors"`
	Shadow ShadowStats `json:"shadow"`
}

// FetchStats says whether a loader's source answers, whatever the loader caches or shares.
type FetchStats struct {
	// Stuck is set while a fetch is 5 s old. It is also set for a minute after the
	// Unanswered fetches have taken 2 s in all, unless the source answers meanwhile.
	Stuck bool `json:"stuck"`
	// Pending counts the batches that are running or wait to, and OldestAgeMs is the
	// age of the oldest, less Options.Window. Loads that call the source directly
	// count from when the last of them ended.
	Pending     int     `json:"pending"`
	OldestAgeMs float64 `json:"oldestAgeMs"`
	// Abandoned counts the fetches that were cancelled, after 250 ms or more,
	// because all of their callers had given up.
	Abandoned uint64 `json:"abandoned"`
	// Unanswered is how many were abandoned or timed out since the source last answered.
	Unanswered uint64 `json:"unanswered"`
}

// ReadStats counts the batches of a source with replicas by where they were read.
type ReadStats struct {
	Replica uint64 `json:"replica"`
	// Primary counts the others by cause: "mutation", "transaction", "nested",
	// "behind", "unreachable", "promoted", "foreign", "detached", "unprivileged",
	// "no_position", "slow" or "failed".
	Primary map[string]uint64 `json:"primary"`
}

// PolicyStats is a loader's policy with nothing left to inherit.
type PolicyStats struct {
	Disabled      bool    `json:"disabled"`
	Memo          bool    `json:"memo"`
	Coalesce      bool    `json:"coalesce"`
	ProcessTTLMs  float64 `json:"processTtlMs"`
	RedisTTLMs    float64 `json:"redisTtlMs"`
	NotFoundTTLMs float64 `json:"notFoundTtlMs"`
	ReadTimeoutMs float64 `json:"readTimeoutMs"`
	StaleForMs    float64 `json:"staleForMs"`
	ProcessRamp   float64 `json:"processRamp"`
	RedisRamp     float64 `json:"redisRamp"`
	ShadowRamp    float64 `json:"shadowRamp"`
}

// ErrorStats counts failures once per batch or look-up, not per caller.
type ErrorStats struct {
	Source        uint64 `json:"source"`
	SourceTimeout uint64 `json:"sourceTimeout"`
	Redis         uint64 `json:"redis"`
	RedisTimeout  uint64 `json:"redisTimeout"`
	// Codec counts values that could not be encoded or decoded.
	Codec  uint64 `json:"codec"`
	Policy uint64 `json:"policy"`
	// QueueFull counts loads that were refused.
	QueueFull uint64 `json:"queueFull"`
}

// ShadowStats counts shadow jobs by outcome.
type ShadowStats struct {
	Match    uint64 `json:"match"`
	Mismatch uint64 `json:"mismatch"`
	// Superseded jobs saw a difference that a write explained.
	Superseded uint64 `json:"superseded"`
	// Filled jobs found Redis empty for a key that is ramped out, and filled it.
	Filled uint64 `json:"filled"`
	// Dropped jobs found no capacity, or a job running for their key.
	Dropped uint64 `json:"dropped"`
	// Failed jobs met an error, their deadline or Close.
	Failed uint64 `json:"failed"`
}

// Histogram counts observations in buckets.
type Histogram struct {
	// Bounds are inclusive upper bounds. Counts has one count for each, not
	// cumulative, and a last one for everything above.
	Bounds []float64 `json:"bounds"`
	Counts []uint64  `json:"counts"`
	Sum    float64   `json:"sum"`
}

// OutboxStats is a relay's view of the invalidation outbox.
type OutboxStats struct {
	// Pending is the number of rows that wait, and LagMs the age of the oldest.
	Pending int64   `json:"pending"`
	LagMs   float64 `json:"lagMs"`
	// Relayed counts the rows that this instance has turned into invalidations.
	Relayed uint64 `json:"relayed"`
	// Failing reports that the relay's last round failed.
	Failing bool `json:"failing"`
}

// ExecutorStats describes the level executor.
type ExecutorStats struct {
	// Operations counts those that it ran, and FallbackOperations those that it
	// left to gqlgen.
	Operations         uint64 `json:"operations"`
	FallbackOperations uint64 `json:"fallbackOperations"`
	// FallbackFields counts the subtrees of its own operations that it left to gqlgen.
	FallbackFields uint64 `json:"fallbackFields"`
}

// Usage is what one loader has done in one scope.
type Usage struct {
	Loader      string `json:"loader"`
	Loads       int    `json:"loads"`
	MemoHits    int    `json:"memoHits"`
	ProcessHits int    `json:"processHits"`
	RedisHits   int    `json:"redisHits"`
	// Batches counts the source batches that the scope waited for.
	Batches int `json:"batches"`
	// Stale counts the loads that were answered with an expired value.
	Stale int `json:"stale"`
}
