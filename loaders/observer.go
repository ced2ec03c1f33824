package loaders

import (
	"context"

	"github.com/fanin-go/fanin/internal/layers"
)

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
	StageRedis  Stage = layers.StageRedis
	StageSource Stage = layers.StageSource
	StageFill   Stage = layers.StageFill
	StageShadow Stage = layers.StageShadow
)

// observer returns the group's observer as the layers call it, or nil.
func (l *Loader[K, V]) observer() layers.Observer {
	observer := l.group.config.Observer
	if observer == nil {
		return nil
	}
	return func(ctx context.Context, trip layers.Trip) (context.Context, func(error)) {
		return observer.StartBatch(ctx, BatchInfo{l.name, Stage(trip.Stage), trip.Keys, trip.Reason.String(), trip.Callers})
	}
}
