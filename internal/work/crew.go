// Package work runs a group's background work: its goroutines, their deadlines,
// the callbacks that may panic in them, and their end at Close.
package work

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// ErrClosed is the cause with which Close ends work.
var ErrClosed = errors.New("fanin: the group is closed")

// Crew is the background work of one group.
type Crew struct {
	Logger *slog.Logger
	// Open ends when Close begins, and Alive when it returns. Each child of a
	// context takes its lock, so they are not for the path of a load.
	Open, Alive context.Context

	began          time.Time
	closing, ended atomic.Bool
	stopOpening    context.CancelCauseFunc
	end            context.CancelCauseFunc
	pending        atomic.Int64
	drained        chan struct{} // closed when nothing is pending after Close began
	drainedOnce    sync.Once
	shards         [8]shard
	pool           pool
}

// NewCrew returns a crew that has started nothing.
func NewCrew(logger *slog.Logger) *Crew {
	c := &Crew{Logger: logger, began: time.Now(), drained: make(chan struct{})}
	c.Open, c.stopOpening = context.WithCancelCause(context.Background())
	c.Alive, c.end = context.WithCancelCause(context.Background())
	return c
}

// Now is the crew's clock, which costs half of what [time.Now] does.
func (c *Crew) Now() time.Duration { return time.Since(c.began) }

// Time converts a reading of the crew's clock.
func (c *Crew) Time(at time.Duration) time.Time { return c.began.Add(at) }

// Closing reports whether Close has begun.
func (c *Crew) Closing() bool { return c.closing.Load() }

// Begin makes Close wait for the matching [Crew.Finish].
func (c *Crew) Begin() { c.pending.Add(1) }

// Finish ends what [Crew.Begin] began.
func (c *Crew) Finish() {
	// Work may have begun between its reaching zero and the start of Close.
	if c.pending.Add(-1) == 0 && c.closing.Load() && c.pending.Load() == 0 {
		c.drainedOnce.Do(func() { close(c.drained) })
	}
}

// Close hurries the watched tasks and waits for pending work. It aborts what is
// left when ctx ends.
func (c *Crew) Close(ctx context.Context) (err error) {
	c.Begin()
	c.closing.Store(true)
	c.stopOpening(ErrClosed)
	for _, task := range c.Tasks() {
		task.Hurry()
	}
	c.Finish()
	select {
	case <-c.drained:
	case <-ctx.Done():
		select {
		case <-c.drained:
		default:
			err = fmt.Errorf("fanin: closed before all work had ended: %w", context.Cause(ctx))
		}
	}
	c.ended.Store(true)
	c.end(ErrClosed)
	for _, task := range c.Tasks() {
		task.Abort(ErrClosed)
	}
	c.pool.close()
	return err
}
