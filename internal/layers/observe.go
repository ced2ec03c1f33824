package layers

import (
	"context"

	"github.com/fanin-go/fanin/internal/batcher"
	"github.com/fanin-go/fanin/internal/work"
)

// The stages of a [Trip].
const (
	StageRedis  = "redis"
	StageSource = "source"
	StageFill   = "fill"
	StageShadow = "shadow"
)

// Trip describes one round trip to an observer.
type Trip struct {
	Stage   string
	Keys    int
	Reason  batcher.Reason
	Callers []context.Context
}

func (t Trip) as(stage string, keys int) Trip { return Trip{stage, keys, t.Reason, t.Callers} }

// Observer is told when a trip starts, and through end how it went.
type Observer func(context.Context, Trip) (_ context.Context, end func(error))

// Observe runs fn as one trip, under an observer that may be nil.
func Observe[T any](ctx context.Context, observer Observer, trip Trip, fn func(context.Context) (T, error)) (value T, err error) {
	if observer == nil {
		return fn(ctx)
	}
	ctx, end := observer(ctx, trip)
	err = work.ErrPanic // unless fn returns
	defer func() { end(err) }()
	return fn(ctx)
}
