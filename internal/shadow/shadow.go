// Package shadow compares a sample of served values with their source. Its
// batches are detached: they share no flight, queue or slot with callers.
package shadow

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fanin-go/fanin/internal/batcher"
	"github.com/fanin-go/fanin/internal/layers"
	"github.com/fanin-go/fanin/internal/work"
)

// Verdict is the outcome of a job.
type Verdict uint8

// The verdicts, as loaders.ShadowStats describes them.
const (
	Match Verdict = iota
	Mismatch
	Superseded
	Filled
	Dropped
	Failed
	verdicts
)

// Limit bounds a group's jobs.
type Limit struct {
	Max     int64
	running atomic.Int64
}

// Checker runs one loader's jobs.
type Checker[K comparable, V any] struct {
	Layers     *layers.Layers[K, V]
	Limit      *Limit
	Equal      func(a, b V) bool
	Invalidate func(context.Context, ...K) error
	Verdicts   [verdicts]atomic.Uint64

	// mu guards the maps and the jobs of gathering batches. It may be taken under
	// a memo's or a lane's lock.
	mu        sync.Mutex
	active    map[name[K]]struct{}
	gathering map[string]*batch[K, V] // by partition
}

type name[K comparable] struct {
	partition string
	key       K
}

// batch is the jobs of one wave.
type batch[K comparable, V any] struct {
	*Checker[K, V]
	partition string
	jobs      []layers.Served[K, V]
	wave      batcher.Wave
}

// Check starts a job, or drops it. It never blocks.
func (c *Checker[K, V]) Check(partition string, job layers.Served[K, V]) {
	crew := c.Layers.Keeper.Crew
	c.mu.Lock()
	defer c.mu.Unlock()
	_, running := c.active[name[K]{partition, job.Key}]
	if jobs := c.Limit.running.Add(1); running || jobs > c.Limit.Max || crew.Closing() {
		c.Limit.running.Add(-1)
		c.Verdicts[Dropped].Add(1)
		return
	}
	if c.active == nil {
		c.active, c.gathering = map[name[K]]struct{}{}, map[string]*batch[K, V]{}
	}
	c.active[name[K]{partition, job.Key}] = struct{}{}
	b := c.gathering[partition]
	if b == nil || len(b.jobs) >= c.Layers.Batcher.MaxBatch {
		b = &batch[K, V]{Checker: c, partition: partition}
		c.gathering[partition] = b
		crew.Begin()
		crew.Go(b)
	}
	b.jobs = append(b.jobs, job)
	b.wave.Arrive()
}

// Do implements [work.Job].
func (b *batch[K, V]) Do() {
	b.wave.Gather()
	b.mu.Lock()
	if b.gathering[b.partition] == b {
		delete(b.gathering, b.partition)
	}
	b.mu.Unlock()

	// The jobs keep their places until the source really returns, so a source
	// that ignores its deadline cannot gather goroutines.
	defer b.release()
	crew, timeout := b.Layers.Keeper.Crew, b.Layers.Batcher.Timeout
	if timeout == work.Never {
		timeout = time.Minute
	}
	ctx, cancel := context.WithTimeout(crew.Open, timeout)
	defer cancel()
	work.Bounded(ctx, crew, b.validate, func(verdicts []Verdict, err error) {
		defer crew.Finish()
		if err != nil {
			verdicts = slices.Repeat([]Verdict{Failed}, len(b.jobs))
		}
		for _, v := range verdicts {
			b.Verdicts[v].Add(1)
		}
	})
}

func (b *batch[K, V]) release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, job := range b.jobs {
		delete(b.active, name[K]{b.partition, job.Key})
	}
	b.Limit.running.Add(-int64(len(b.jobs)))
}
