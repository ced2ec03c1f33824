package batcher

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/fanin-go/fanin/internal/work"
)

// Reason is why a batch left.
type Reason uint8

// The reasons. The pacer gives Idle, Lull, Shared and Limit, and a driver Level.
const (
	waiting Reason = iota // it has not been told to leave
	Idle
	Lull
	Shared
	Limit
	Level
	Full
	Window
	Flush
	Overflow
	Retry
	Direct
	reasons
)

func (r Reason) String() string {
	return [...]string{"", "idle", "lull", "shared", "limit", "level", "full", "window", "flush", "overflow", "retry", "direct"}[r]
}

// Counters counts a source's batches.
type Counters struct {
	// Refused counts keys that found no room. The others count batches.
	Failed, TimedOut, Refused atomic.Uint64

	reasons             [reasons]atomic.Uint64
	size, wait, latency histogram
	progress
}

// Left counts a batch that has been sent.
func (c *Counters) Left(reason Reason, keys int, waited time.Duration) {
	c.reasons[reason].Add(1)
	c.size.observe(sizeBounds, int64(keys))
	c.wait.observe(timeBounds, waited.Microseconds())
}

// Ended counts its outcome.
func (c *Counters) Ended(began, now time.Duration, err error) {
	took := now - began
	c.latency.observe(timeBounds, took.Microseconds())
	switch {
	case err == nil:
		c.answered()
	case err == context.Canceled: //nolint:errorlint // Only a caller's own leaving is no failure.
		if took >= grace {
			c.abandoned.Add(1)
			c.wentUnanswered(took, now)
		}
	case errors.Is(err, work.ErrClosed):
	case work.TimedOut(err):
		c.TimedOut.Add(1)
		c.wentUnanswered(took, now)
	default:
		c.Failed.Add(1)
		c.answered()
	}
}

// Reasons returns the number of batches for each reason, and their sum.
func (c *Counters) Reasons() (each map[string]uint64, all uint64) {
	each = map[string]uint64{}
	for reason := Idle; reason < reasons; reason++ {
		n := c.reasons[reason].Load()
		each[reason.String()], all = n, all+n
	}
	return each, all
}

// Histogram counts observations in buckets with inclusive upper bounds.
type Histogram struct {
	Bounds []float64
	Counts []uint64
	Sum    float64
}

// Histograms returns the batches' sizes in keys, and their times in seconds.
func (c *Counters) Histograms() (size, wait, latency Histogram) {
	return c.size.snapshot(sizeBounds, 1), c.wait.snapshot(timeBounds, 1e6), c.latency.snapshot(timeBounds, 1e6)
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
