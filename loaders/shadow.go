package loaders

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fanin-go/fanin/internal/dispatch"
	"github.com/fanin-go/fanin/internal/process"
)

// shadowJob checks one served value. For a key that is ramped out of Redis,
// from is fromSource and served is what the caller's own fetch returned.
type shadowJob[K comparable, V any] struct {
	key    K
	served process.Item[V]
	from   origin
	policy *policy
}

type shadowKey[K comparable] struct {
	partition string
	key       K
}

// shadows is a loader's running jobs.
type shadows[K comparable, V any] struct {
	// mu guards the maps and the jobs of gathering batches. It may be taken
	// under a memo's or a lane's lock.
	mu        sync.Mutex
	active    map[shadowKey[K]]struct{}
	gathering map[string]*shadowBatch[K, V] // by partition
}

// shadowBatch is the jobs of one wave. It is detached: it shares no flight,
// queue or slot with callers.
type shadowBatch[K comparable, V any] struct {
	loader    *Loader[K, V]
	partition string
	jobs      []shadowJob[K, V]
	arrivals  atomic.Uint32
}

// shadow starts a job, or drops it. It never blocks.
func (l *Loader[K, V]) shadow(partition string, job shadowJob[K, V]) {
	g, s, name := l.group, &l.shadows, shadowKey[K]{partition, job.key}
	s.mu.Lock()
	defer s.mu.Unlock()
	_, running := s.active[name]
	if jobs := g.shadowJobs.Add(1); running || jobs > int64(g.config.MaxShadowJobs) || g.closed.Load() {
		g.shadowJobs.Add(-1)
		l.counters.shadow[shadowDropped].Add(1)
		return
	}
	if s.active == nil {
		s.active, s.gathering = map[shadowKey[K]]struct{}{}, map[string]*shadowBatch[K, V]{}
	}
	s.active[name] = struct{}{}
	b := s.gathering[partition]
	if b == nil || len(b.jobs) >= l.options.MaxBatch {
		b = &shadowBatch[K, V]{loader: l, partition: partition}
		s.gathering[partition] = b
		g.work.Add(1)
		g.pacer.Watch(b)
	}
	b.jobs = append(b.jobs, job)
	b.arrivals.Add(1)
}

// Arrivals implements [dispatch.Wave].
func (b *shadowBatch[K, V]) Arrivals() (uint32, bool) { return b.arrivals.Load(), false }

// Depart implements [dispatch.Wave].
func (b *shadowBatch[K, V]) Depart(dispatch.Reason, time.Time) {
	s := &b.loader.shadows
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gathering[b.partition] == b {
		delete(s.gathering, b.partition)
	}
	go b.run()
}

func (b *shadowBatch[K, V]) run() {
	l, g := b.loader, b.loader.group
	// The jobs keep their slots until the source really returns, so a source
	// that ignores its deadline cannot gather goroutines.
	defer b.release()
	timeout := l.options.SourceTimeout
	if timeout == NoTimeout {
		timeout = time.Minute
	}
	ctx, cancel := context.WithTimeout(g.open, timeout)
	defer cancel()
	bounded(ctx, g, b.validate, func(verdicts []verdict, err error) {
		defer g.finishWork()
		if err != nil {
			verdicts = slices.Repeat([]verdict{shadowFailed}, len(b.jobs))
		}
		for _, v := range verdicts {
			l.counters.shadow[v].Add(1)
		}
	})
}

func (b *shadowBatch[K, V]) release() {
	s := &b.loader.shadows
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, job := range b.jobs {
		delete(s.active, shadowKey[K]{b.partition, job.key})
	}
	b.loader.group.shadowJobs.Add(-int64(len(b.jobs)))
}
