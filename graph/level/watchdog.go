package level

import (
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/fanin-go/fanin/internal/batcher"
)

// habit is how long a field's recent runs took, without their waits for loads. One
// run can be preempted, so only several in a row make a habit.
type habit struct {
	slowRuns, blockingRuns atomic.Int32
}

const (
	// A slow run is worth a goroutine of its own, and a blocking one is not worth
	// holding a level for.
	slowRun, blockingRun = 20 * time.Microsecond, 2 * time.Millisecond
	runsInARow           = 3
)

func (h *habit) sampled() bool { return h.slowRuns.Load() > 0 || rand.Uint32()%4 == 0 }
func (h *habit) slow() bool    { return h.slowRuns.Load() >= runsInARow }
func (h *habit) blocks() bool  { return h.blockingRuns.Load() >= runsInARow }

func (h *habit) learn(took time.Duration) {
	// Every request reads these, so they are written only when they change.
	if runs := h.slowRuns.Load(); took >= slowRun && runs < 4*runsInARow {
		h.slowRuns.Store(runs + 1)
	} else if took < slowRun && runs > 0 {
		h.slowRuns.Store(runs - 1)
	}
	if runs := h.blockingRuns.Load(); took >= blockingRun && runs < runsInARow {
		h.blockingRuns.Store(runs + 1)
	} else if took < blockingRun && runs > 0 {
		h.blockingRuns.Store(0)
	}
}

func (n *node) habit() *habit {
	if n.index >= 0 {
		return &n.plan.field.items
	}
	return &n.plan.field.own
}

const (
	tick = 500 * time.Microsecond
	// longestStall is how long a level waits for a task that may only have been
	// preempted. Go's scheduler hands out slices of 10 ms.
	longestStall = 40 * time.Millisecond
)

// watchdog keeps an operation going when a task blocks on something else. The
// operation's lock guards it.
type watchdog struct {
	timer *time.Timer
	armed bool
	// epoch is raised to stop counting the tasks that are running.
	epoch int32
	// blocking is how many of the running tasks are of fields that block.
	blocking int
	// moves counts the starts and stops of the other tasks. It last differed from
	// seen at movedAt.
	moves, seen int
	movedAt     time.Duration
}

func (w *watchdog) moved(n *node, running int) {
	if n.blocks {
		w.blocking += running
	} else {
		w.moves++
	}
}

// watch sets the timer while something waits for a running task. It needs op.mu.
func (op *operation) watch() {
	switch {
	case op.armed && op.roots == 0 && len(op.waves) == 0:
		op.armed = !op.timer.Stop()
	case op.armed || !op.waiting():
	case op.timer == nil:
		op.armed, op.timer = true, time.AfterFunc(tick, op.look)
		op.seen, op.movedAt = op.moves, op.now()
	default:
		op.armed = true
		op.timer.Reset(tick)
		if op.seen != op.moves {
			op.seen, op.movedAt = op.moves, op.now()
		}
	}
}

func (op *operation) waiting() bool {
	return len(op.waves)+len(op.groups) > 0 || op.queue.first != nil && op.parked < maxParked
}

// look runs on each tick. More workers never split a level, so the queue gets them
// at the first sign of a stall. Sending early does, and needs better evidence.
func (op *operation) look() {
	op.mu.Lock()
	if op.seen == op.moves {
		op.mu.Unlock()
		runtime.Gosched() // a task that was preempted is ahead of this goroutine
		idle := batcher.Quiet()
		if op.mu.Lock(); op.seen == op.moves {
			op.unstall(idle)
		}
	}
	op.armed = false
	op.leave()
}

func (op *operation) unstall(idle bool) {
	if op.queue.first != nil && op.parked < maxParked {
		for n, more := op.queue.first, -op.starting; n != nil && more < maxParked; n = n.behind {
			if more++; more > 0 {
				op.addWorker()
			}
		}
	} else if idle || op.running == op.blocking && op.coming == 0 || op.now()-op.movedAt >= longestStall {
		op.epoch++
		op.running, op.blocking, op.coming = 0, 0, 0
	}
}
