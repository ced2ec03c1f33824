package level

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/99designs/gqlgen/graphql"
	"github.com/vektah/gqlparser/v2/ast"

	"github.com/fanin-go/fanin/internal/scope"
)

// maxParked is how many of an operation's workers may wait for loads. Past it the
// level is sent as it stands, which by then is several full batches.
const maxParked = 4096

// operation schedules one operation's tasks, and is the driver of their loads.
//
// A worker runs tasks one after another. When one waits for a load, a new worker
// goes on with the queue. When nothing is left to run, the level is complete, and
// its batches are sent.
type operation struct {
	schema    *schema
	oc        *graphql.OperationContext
	ec        any
	document  *document
	began     time.Time
	entry     uintptr // the code of its root middleware
	spare     atomic.Pointer[arena]
	indexOnce sync.Once
	index     map[*ast.Field]*fieldPlan

	// mu guards the fields below, and those of tasks and roots. It is taken under
	// the loaders' locks, so nothing may be sent while it is held.
	mu    sync.Mutex
	queue taskList
	// These may yet add to the level: tasks that are running, workers that have
	// not taken one, and root fields that have not reached the engine.
	running, starting, coming int
	roots                     int // that are in the engine
	// waits counts the goroutines that wait on each channel, and parked those that
	// wait for loads.
	waits  map[<-chan struct{}]int
	parked int
	waves  []scope.Wave
	groups map[groupKey]*group
	// loose counts tasks that load from several goroutines. Only the pacer can tell
	// when those have all arrived.
	loose int
	// held has the tasks that each list keeps back under worker_limit.
	held map[*node]*backlog
	watchdog
}

// root is one root field: its arrival, or the subtree of one run of it.
type root struct {
	op       *operation
	expected bool // it counts as coming
	pending  int
	done     chan struct{} // made if its goroutine must wait
	panicked atomic.Pointer[any]
}

// task is a node's standing with the scheduler.
type task struct {
	behind *node
	waited time.Duration
	// epoch is the watchdog's when the task was counted as running, or zero.
	epoch int32
	waits int32 // its goroutines that wait for loads
	// busy counts an item's running tasks, and busyItems a list's such items.
	busy, busyItems               int32
	started, timed, blocks, loose bool
}

type taskList struct{ first, last *node }

func (l *taskList) push(n *node) { l.take(&taskList{n, n}) }

// take moves all of other's tasks to the end of l.
func (l *taskList) take(other *taskList) {
	switch {
	case other.first == nil:
		return
	case l.first == nil:
		l.first = other.first
	default:
		l.last.behind = other.first
	}
	l.last, *other = other.last, taskList{}
}

func (l *taskList) pop() *node {
	n := l.first
	l.first, n.behind = n.behind, nil
	return n
}

func (op *operation) now() time.Duration { return time.Since(op.began) + 1 }

// clock is now for a task that is timed, and otherwise stands still.
func (op *operation) clock(n *node) time.Duration {
	if !n.timed {
		return 0
	}
	return op.now()
}

// arrived is called when a root field's middleware has returned, perhaps without
// calling the engine.
func (r *root) arrived() {
	r.op.mu.Lock()
	r.arrive()
	r.op.leave()
}

func (r *root) arrive() {
	if r.expected {
		r.expected, r.op.coming = false, max(0, r.op.coming-1)
	}
}

// runRoot works on a root field's tasks for as long as they head the queue, and
// then waits for the rest.
func (op *operation) runRoot(arrival *root, top *node) {
	r := top.env.root
	op.mu.Lock()
	arrival.arrive()
	op.roots++
	r.pending = 1
	(&worker{op: op}).work(top, r)
	if r.pending > 0 {
		r.done = make(chan struct{})
	}
	done := r.done
	if op.leave(); done != nil {
		<-done
	}
}

// work runs n and then the queue, or only one root's tasks. It needs op.mu.
func (w *worker) work(n *node, only *root) {
	for op := w.op; n != nil; n = op.next(only) {
		n.started, n.blocks, n.timed = true, n.habit().blocks(), n.habit().sampled() || n.index < 0 && n.plan.field.batches
		if op.count(n); n.index < 0 && n.plan.field.spawns.Load() {
			op.loosen(n)
		}
		if n.habit().slow() {
			op.handOff()
		}
		op.watch()
		op.mu.Unlock()
		w.run(n)
		op.mu.Lock()
		op.finish(w, n)
	}
}

func (op *operation) next(only *root) *node {
	for op.queue.first != nil && (only == nil || op.queue.first.env.root == only) {
		if n := op.queue.pop(); op.schema.workerLimit == 0 || op.admit(n) {
			return n
		}
	}
	return nil
}

func (op *operation) finish(w *worker, n *node) {
	if n.waits == 0 {
		op.uncount(n)
	}
	if n.started = false; n.loose {
		op.loose--
	}
	if w.began != 0 {
		n.habit().learn(w.ended - w.began - n.waited)
	}
	r := n.env.root
	for child := w.spawned.first; child != nil; child = child.behind {
		r.pending++
	}
	op.queue.take(&w.spawned)
	if r.pending--; r.pending == 0 {
		if op.roots--; r.done != nil {
			close(r.done)
		}
	}
}

// count notes that a task is running, and uncount that it has ended or waits.
func (op *operation) count(n *node) {
	op.running++
	op.moved(n, 1)
	n.epoch = op.epoch + 1
	op.occupy(n, 1)
}

func (op *operation) uncount(n *node) {
	if n.epoch == op.epoch+1 {
		op.running--
		op.moved(n, -1)
	}
	n.epoch = 0
	op.occupy(n, -1)
}

// handOff sees to it that a worker is on its way to the queue.
func (op *operation) handOff() {
	if op.queue.first != nil && op.starting == 0 && op.parked < maxParked {
		op.addWorker()
	}
}

func (op *operation) addWorker() {
	op.starting++
	go func() {
		growStack(0)
		op.mu.Lock()
		op.starting--
		(&worker{op: op}).work(op.next(nil), nil)
		op.leave()
	}()
}

// growStack grows a new goroutine's stack while there is one frame to copy.
//
//go:noinline
func growStack(i int) byte {
	if i == 0 {
		return 0 // the frame is reserved, and never touched
	}
	var frame [2 << 10]byte
	return frame[i]
}

// leave releases op.mu for a goroutine that stops working. If it was the last, the
// level is complete.
func (op *operation) leave() {
	op.handOff()
	var waves []scope.Wave
	if op.running+op.starting+op.coming == 0 && len(op.waves)+len(op.groups) > 0 && !op.woken() {
		// Batch resolvers go first, since they have keys to add.
		if !op.releaseGroups() {
			waves, op.waves = op.waves, nil
		}
	}
	op.watch()
	op.mu.Unlock()
	for _, wave := range waves {
		wave.Send()
	}
}

// woken reports whether some waiter's load has ended, so that it is about to run.
func (op *operation) woken() bool {
	for done := range op.waits {
		select {
		case <-done:
			return true
		default:
		}
	}
	return false
}

// Hold implements [scope.Driver].
func (op *operation) Hold(wave scope.Wave) bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	if op.roots == 0 || op.loose > 0 {
		return false
	}
	// Sending twice is harmless, so a long list need not be searched.
	if !slices.Contains(op.waves[max(0, len(op.waves)-8):], wave) {
		op.waves = append(op.waves, wave)
		op.watch()
	}
	return true
}

// Wait implements [scope.Driver].
func (op *operation) Wait(ctx context.Context, done <-chan struct{}) {
	op.wait(ctx, done, ctx.Done(), 1)
}

// wait parks a goroutine of the task that ctx belongs to. loads is one for a load.
func (op *operation) wait(ctx context.Context, done, cancelled <-chan struct{}, loads int) {
	n, _ := ctx.Value(nodeKey{}).(*node)
	op.mu.Lock()
	if n = op.taskOf(n); n != nil {
		if n.waits++; n.waits == 1 {
			op.uncount(n)
			n.waited -= op.clock(n)
		} else if op.loosen(n); n.index < 0 {
			n.plan.field.spawns.Store(true)
		}
	}
	if op.waits == nil {
		op.waits = map[<-chan struct{}]int{}
	}
	op.waits[done]++
	op.parked += loads
	op.leave()

	select {
	case <-done:
	case <-cancelled:
	}

	op.mu.Lock()
	if op.waits[done]--; op.waits[done] == 0 {
		delete(op.waits, done)
	}
	if op.parked -= loads; n != nil {
		if n.waits--; n.waits == 0 && n.started {
			n.waited += op.clock(n)
			op.count(n)
			op.watch()
			op.mu.Unlock()
			return
		}
	}
	op.leave()
}

// taskOf returns the running task in which a node is being resolved, if any.
func (op *operation) taskOf(n *node) *node {
	for ; n != nil && n.env.op == op; n = n.parent {
		if n.started {
			return n
		}
	}
	return nil
}

func (op *operation) loosen(n *node) {
	if !n.loose {
		n.loose = true
		op.loose++
	}
}

// fallBack counts a subtree that gqlgen is about to run, on goroutines of its own.
func (op *operation) fallBack(n *node) {
	op.schema.FallbackFields.Add(1)
	op.mu.Lock()
	defer op.mu.Unlock()
	if n = op.taskOf(n); n != nil {
		op.loosen(n)
	}
	op.handOff()
}
