package loaders

import "context"

// Observer is told of each round trip that a group makes for a batch. Package
// oteltrace has one. Hits never reach it; they are counted in [Stats].
type Observer interface {
	// StartBatch is called as a batch leaves. The fetch or the store call runs
	// on the returned context, which must derive from ctx, and then end is
	// called with its error. The error's text can hold keys.
	StartBatch(ctx context.Context, batch BatchInfo) (observed context.Context, end func(error))
}

// BatchInfo describes a batch to an [Observer].
type BatchInfo struct {
	Loader string
	Stage  Stage
	Keys   int
	// Reason is why the batch left: a key of [LoaderStats.Reasons].
	Reason string
	// Callers holds the context of one waiting load from each scope.
	Callers []context.Context
}

// Stage is where a batch goes.
type Stage string

// The stages of a batch.
const (
	StageRedis  Stage = "redis"
	StageSource Stage = "source"
	StageFill   Stage = "fill"
	StageShadow Stage = "shadow"
)
