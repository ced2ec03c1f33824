package batcher

import (
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// In a busy process, a wave waits for its next key for patience times the keys
	// that it has, up to maxLull. So a lone load hardly waits, and a wide level
	// survives a pause.
	patience = 25 * time.Microsecond
	maxLull  = 500 * time.Microsecond
	// limit is how long a wave waits while keys keep coming. Under load one yield
	// lasts longer than that, so it also gets leastYields that bring keys.
	limit, leastYields = time.Millisecond, 3
	// maxRounds ends the wait where the clock stands still, as in a synctest bubble.
	maxRounds = 1000
)

// Wave is the arrival of one batch's keys. The zero value has had none.
type Wave struct {
	arrivals atomic.Uint32
	ended    atomic.Bool
}

// Arrive notes a key.
func (w *Wave) Arrive() { w.arrivals.Add(1) }

// End says that there is no one wave to wait for.
func (w *Wave) End() { w.ended.Store(true) }

// pacers counts the goroutines in Gather, in all groups, so that none takes
// another for a resolver.
var pacers atomic.Int64

// Gather returns when keys have stopped arriving.
//
// A timer cannot tell that: on an idle process even the shortest takes over a
// millisecond. So it yields, which in a busy process lets the wave's resolvers
// run, and lasts longer than a lull. If it is back sooner, it asks the scheduler
// whether any goroutine is left that could add a key.
func (w *Wave) Gather() Reason {
	pacers.Add(1)
	defer pacers.Add(-1)
	began := time.Now()
	var arrived time.Duration
	for seen, rounds, fruitful := w.arrivals.Load(), 0, 0; ; rounds++ {
		runtime.Gosched()
		now, arrivals := time.Since(began), w.arrivals.Load()
		switch quiet := now - arrived; {
		case w.ended.Load():
			return Shared
		case arrivals != seen && now >= limit && fruitful >= leastYields:
			return Limit
		case arrivals != seen:
			seen, arrived, rounds, fruitful = arrivals, now, 0, fruitful+1
		case quiet >= min(maxLull, patience*time.Duration(max(1, arrivals))), quiet == 0 && rounds >= maxRounds:
			return Lull
		case schedulerLoad() <= uint64(pacers.Load()) && w.arrivals.Load() == seen:
			return Idle
		}
	}
}

// Quiet reports that no goroutine but the caller, and pacers, is running or runnable.
func Quiet() bool { return schedulerLoad() <= uint64(pacers.Load())+1 }

var samples = sync.Pool{New: func() any {
	return &[2]metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}, {Name: "/sched/goroutines/running:goroutines"}}
}}

// schedulerLoad returns how many goroutines are running or runnable.
func schedulerLoad() uint64 {
	s := samples.Get().(*[2]metrics.Sample)
	defer samples.Put(s)
	metrics.Read(s[:])
	return s[0].Value.Uint64() + s[1].Value.Uint64()
}
