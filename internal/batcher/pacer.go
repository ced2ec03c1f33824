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
	// limit is how long a wave waits while keys keep coming.
	limit = time.Millisecond
	// Under load one yield lasts longer than a lull, and may end before the wave's
	// resolvers on another core have run.
	leastYields = 3
	// A yield that is back within instant has run nothing else. The pacer does that
	// for spin, and then naps between yields.
	instant, spin = 10 * time.Microsecond, 30 * time.Microsecond
	// maxYields ends the wait where the clock stands still, as in a synctest bubble.
	maxYields = 1000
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
	var arrived, before time.Duration
	for seen, yields, fruitful := w.arrivals.Load(), 1, 0; ; yields++ {
		runtime.Gosched()
		var runnable, running uint64
		now := time.Since(began)
		alone := now-before <= instant
		if alone {
			runnable, running = schedulerLoad()
		}
		arrivals := w.arrivals.Load()
		lull := min(maxLull, patience*time.Duration(max(1, uint64(arrivals)+runnable)))
		switch quiet := now - arrived; {
		case w.ended.Load():
			return Shared
		case arrivals != seen && now >= limit && fruitful >= leastYields:
			return Limit
		case arrivals != seen:
			seen, arrived, yields, fruitful = arrivals, now, 0, fruitful+1
		case alone && runnable+running <= uint64(pacers.Load()):
			return Idle
		case quiet >= limit, quiet == 0 && yields >= maxYields,
			quiet >= lull && yields >= leastYields:
			return Lull
		}
		if before = now; alone && now > 0 && (runnable >= uint64(pacers.Load()) || now >= spin && arrivals > 2) {
			stepAside(runnable)
			before = time.Since(began)
		}
	}
}

// stepAside lets the pacer's core do something better than spin. A goroutine that
// only yields keeps it from taking those that wait for another core.
func stepAside(runnable uint64) {
	others := uint64(pacers.Add(-1))
	defer pacers.Add(1)
	if runnable > others {
		time.Sleep(instant / 2)
	} else {
		nap()
	}
}

// Quiet reports that no goroutine but the caller, and pacers, is running or runnable.
func Quiet() bool {
	runnable, running := schedulerLoad()
	return runnable+running <= uint64(pacers.Load())+1
}

var samples = sync.Pool{New: func() any {
	return &[2]metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}, {Name: "/sched/goroutines/running:goroutines"}}
}}

func schedulerLoad() (runnable, running uint64) {
	s := samples.Get().(*[2]metrics.Sample)
	defer samples.Put(s)
	metrics.Read(s[:])
	return s[0].Value.Uint64(), s[1].Value.Uint64()
}
