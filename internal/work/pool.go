package work

import (
	"sync"
	"time"
)

// Job is what a goroutine of the pool runs.
type Job interface{ Do() }

// jobFunc is a function as a [Job].
type jobFunc func()

// Do calls f.
func (f jobFunc) Do() { f() }

// Go runs job on another goroutine. That is one whose stack has grown already, if
// any is idle: growing a stack for pgx or go-redis costs more than a small batch.
func (c *Crew) Go(job Job) {
	p := &c.pool
	p.mu.Lock()
	if len(p.idle) == 0 {
		p.mu.Unlock()
		go p.work(job)
		return
	}
	jobs := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	p.unused = min(p.unused, len(p.idle))
	p.mu.Unlock()
	jobs <- job
}

// idleLife is how long a goroutine may stay unused, and at most half its life.
const idleLife = 500 * time.Millisecond

type pool struct {
	mu     sync.Mutex // guards the fields below
	idle   []chan Job // the longest idle first
	unused int        // how many of those have been idle since the last trim
	trim   *time.Timer
	closed bool
}

func (p *pool) work(job Job) {
	for jobs := make(chan Job, 1); job != nil; job = <-jobs {
		if job.Do(); !p.rest(jobs) {
			return
		}
	}
}

func (p *pool) rest(jobs chan Job) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return false
	}
	if p.idle = append(p.idle, jobs); p.trim == nil {
		p.trim = time.AfterFunc(idleLife, p.dismiss)
	}
	return true
}

func (p *pool) dismiss() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		p.unused = len(p.idle)
	}
	for _, jobs := range p.idle[:p.unused] {
		close(jobs)
	}
	p.idle = p.idle[p.unused:]
	if p.unused = len(p.idle); p.unused > 0 {
		p.trim.Reset(idleLife)
	} else if p.trim != nil {
		p.trim.Stop()
		p.trim = nil
	}
}

func (p *pool) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.dismiss()
}
