// Package dispatch decides when a batch leaves, and how many may run at once.
package dispatch

import (
	"runtime"
	"runtime/metrics"
	"slices"
	"sync"
	"time"
)

// Reason is why a batch left.
type Reason uint8

// The reasons. The pacer gives Idle, Lull, Shared and Limit.
const (
	Waiting Reason = iota // it has not been told to leave
	Idle
	Lull
	Shared
	Limit
	Full
	Window
	Flush
	Overflow
	Retry
	Direct
	Reasons // the number of reasons
)

func (r Reason) String() string {
	return [...]string{"", "idle", "lull", "shared", "limit", "full", "window", "flush", "overflow", "retry", "direct"}[r]
}

const (
	// In a busy process, a wave waits for its next key for patience times the
	// keys that it has and the goroutines that could bring one, up to maxLull.
	// So a lone load hardly waits, and a wide level survives a pause.
	patience = 25 * time.Microsecond
	maxLull  = 500 * time.Microsecond
	// limit is how long a wave waits while keys keep coming.
	limit = time.Millisecond
	// crowded is how long the pacer stays awake while others wait for a core.
	crowded = 300 * time.Microsecond
	// sampleEvery spares the scheduler's lock, which each sample takes.
	sampleEvery = 2 * time.Microsecond
	// maxRounds ends the wait where the clock stands still, as in a synctest bubble.
	maxRounds = 1000
)

// Wave is a batch that is gathering keys.
type Wave interface {
	// Arrivals returns how many loads have come, and whether from several scopes.
	Arrivals() (loads uint32, shared bool)
	// Depart is called once for each Watch, with the time of that. It must not block.
	Depart(reason Reason, began time.Time)
}

// Pacer tells waves when their keys have stopped arriving.
//
// A timer cannot do that: on an idle process even the shortest takes over a
// millisecond. So the pacer asks the scheduler. If no other goroutine is
// running or runnable, every resolver that could add a key is already waiting,
// and the batch leaves at once. A busy process is never in that state, and
// there the batch leaves after a lull. A wave that several requests feed has no
// end to wait for: it leaves at once, and grows only while the source is busy.
//
// One goroutine watches all waves, since two would each see the other running.
// It exists only while there is a wave to watch.
type Pacer struct {
	mu      sync.Mutex // guards added and running
	added   []Wave
	running bool

	// These belong to the running goroutine.
	watches []watch
	samples [2]metrics.Sample
}

type watch struct {
	wave           Wave
	arrivals       uint32
	rounds         int
	began, arrived time.Time
}

// Watch starts watching a wave.
func (p *Pacer) Watch(wave Wave) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.added = append(p.added, wave)
	if !p.running {
		p.running = true
		go p.run()
	}
}

func (p *Pacer) run() {
	for began := time.Now(); p.adopt(); {
		runnable, running := p.schedulerLoad()
		now := time.Now()
		for i := range p.watches {
			w := &p.watches[i]
			if reason := w.judge(runnable, running, now); reason != Waiting {
				w.wave.Depart(reason, w.began)
				w.wave = nil
			}
		}
		p.watches = slices.DeleteFunc(p.watches, func(w watch) bool { return w.wave == nil })
		if len(p.watches) > 0 {
			pause(runnable, now.Sub(began), now)
		}
	}
}

// pause lets time pass between two samples.
//
// A sleep can take a millisecond if the process falls idle, so the pacer stays
// awake at first. It yields only if there is something to yield to, because
// yielding wakes an idle core, which then counts as running. But awake it keeps
// its core from stealing work and polling the network, so once it has watched
// for long, it sleeps. A process that is that busy fires its timers on time.
func pause(runnable uint64, watched time.Duration, sampled time.Time) {
	switch {
	case watched > limit, watched > crowded && runnable > 0:
		time.Sleep(sampleEvery)
	case runnable > 0:
		runtime.Gosched()
	default:
		for spent := time.Since(sampled); spent > 0 && spent < sampleEvery; {
			spent = time.Since(sampled)
		}
	}
}

// adopt takes over the added waves, and reports whether there is any to watch.
func (p *Pacer) adopt() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, wave := range p.added {
		now := time.Now()
		p.watches = append(p.watches, watch{wave: wave, began: now, arrived: now})
	}
	clear(p.added)
	p.added = p.added[:0]
	p.running = len(p.watches) > 0
	return p.running
}

func (p *Pacer) schedulerLoad() (runnable, running uint64) {
	p.samples[0].Name = "/sched/goroutines/runnable:goroutines"
	p.samples[1].Name = "/sched/goroutines/running:goroutines"
	metrics.Read(p.samples[:])
	return p.samples[0].Value.Uint64(), p.samples[1].Value.Uint64()
}

func (w *watch) judge(runnable, running uint64, now time.Time) Reason {
	arrivals, shared := w.wave.Arrivals()
	if w.rounds++; arrivals != w.arrivals {
		w.arrivals, w.arrived, w.rounds = arrivals, now, 0
	}
	switch quiet := now.Sub(w.arrived); {
	case shared:
		return Shared
	case runnable == 0 && running <= 1 && w.rounds > 0: // the pacer itself is running
		return Idle
	case quiet >= min(maxLull, patience*time.Duration(max(1, uint64(arrivals)+runnable))),
		quiet == 0 && w.rounds >= maxRounds:
		return Lull
	case now.Sub(w.began) >= limit:
		return Limit
	default:
		return Waiting
	}
}
