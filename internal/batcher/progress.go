package batcher

import (
	"sync/atomic"
	"time"
)

const (
	// A source is stuck once a fetch is stuckAge old. Callers who give up sooner end
	// each fetch before that, so it is also stuck once it has left fetches unanswered
	// for stuckWaste in all: until it answers one, or for stuckMemory after the last.
	stuckAge    = 5 * time.Second
	stuckWaste  = 2 * time.Second
	stuckMemory = time.Minute
)

// progress is what shows a source that has stopped answering.
type progress struct {
	abandoned atomic.Uint64
	// These describe the fetches that were abandoned or timed out since the last answer.
	unanswered     atomic.Uint64
	wasted, latest atomic.Int64
	// Direct fetches are on no list. While there are any, one of them has run since
	// directSince at least.
	direct      atomic.Int32
	directSince atomic.Int64
}

func (p *progress) answered() {
	if p.unanswered.Load() != 0 {
		p.unanswered.Store(0)
		p.wasted.Store(0)
	}
}

func (p *progress) wentUnanswered(took, now time.Duration) {
	p.latest.Store(int64(now))
	p.wasted.Add(int64(took))
	p.unanswered.Add(1)
}

// BeginDirect notes a fetch that runs on its caller's goroutine, and returns how many do.
func (p *progress) BeginDirect(now time.Duration) int32 {
	if p.direct.Load() == 0 {
		p.directSince.Store(int64(now))
	}
	return p.direct.Add(1)
}

// EndDirect ends what BeginDirect began.
func (p *progress) EndDirect(now time.Duration) {
	p.directSince.Store(int64(now))
	p.direct.Add(-1)
}

// Progress has the fields of loaders.FetchStats.
type Progress struct {
	Stuck                 bool
	Pending               int
	OldestAgeMs           float64
	Abandoned, Unanswered uint64
}

// Progress describes the source's fetches, given the crew's unfinished batches.
func (c *Counters) Progress(batches []Status, now time.Duration) Progress {
	var oldest time.Duration
	pending := int(c.direct.Load())
	if pending > 0 {
		oldest = max(0, now-time.Duration(c.directSince.Load()))
	}
	for _, b := range batches {
		if b.Counters == c {
			pending, oldest = pending+1, max(oldest, b.Age)
		}
	}
	unanswered := c.unanswered.Load()
	silent := unanswered > 0 && time.Duration(c.wasted.Load()) >= stuckWaste && now-time.Duration(c.latest.Load()) < stuckMemory
	return Progress{silent || oldest >= stuckAge, pending, oldest.Seconds() * 1000, c.abandoned.Load(), unanswered}
}
