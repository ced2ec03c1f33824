package level

import (
	"errors"
	"time"

	"github.com/99designs/gqlgen/graphql"
)

// worker is one goroutine's state while it runs tasks.
type worker struct {
	op *operation
	*arena
	// running is its task, which began at began and had its value at ended. Both
	// are zero unless the task is timed.
	running      *node
	began, ended time.Duration
	// spawned are queued when the task ends, by which time their objects' plain
	// fields have all been read.
	spawned taskList
}

// arena has the room for new nodes and text. Workers pass it on, since most of them
// wait for a load and then build one small object.
type arena struct {
	nodes  []node
	text   []byte
	chunks int
}

func (w *worker) room() *arena {
	if w.arena == nil {
		if w.arena = w.op.spare.Swap(nil); w.arena == nil {
			w.arena = &arena{}
		}
	}
	return w.arena
}

// run runs one task. Any way out of it leaves the node with a value.
func (w *worker) run(n *node) {
	w.running, w.began, w.ended = n, w.op.clock(n), 0
	returned := false
	defer func() {
		if w.resolved(n); w.arena != nil {
			w.op.spare.Store(w.arena)
			w.arena = nil
		}
		if !returned {
			w.abandon(n, recover())
		}
	}()
	if n.index >= 0 {
		n.parent.list.completeItem(w, n)
	} else {
		n.plan.field.resolve(w, n)
	}
	returned = true
}

var errGoexit = errors.New("the resolver called runtime.Goexit")

// abandon ends a task that panicked outside any field, or called Goexit.
func (w *worker) abandon(n *node, cause any) {
	op := w.op
	switch n.set(graphql.Null); {
	case cause == nil:
		op.oc.Error(n, errGoexit)
		op.mu.Lock()
		op.finish(w, n)
		op.leave()
	case op.schema.recovers:
		op.oc.Error(n.parent, op.oc.Recover(n.parent, cause))
	default:
		n.env.root.panicked.CompareAndSwap(nil, &cause)
	}
}

// resolved stops the clock of a task, so that building its value does not count.
func (w *worker) resolved(n *node) {
	if n == w.running && w.began != 0 && w.ended == 0 {
		w.ended = w.op.now()
	}
}

// child appends a node to parent's, whose last is *last.
func (w *worker) child(parent *node, last **node, plan *fieldPlan) *node {
	a := w.room()
	if len(a.nodes) == 0 {
		a.chunks++
		a.nodes = make([]node, min(4<<a.chunks/2, 64))
		a.chunks = min(a.chunks, 8)
	}
	n := &a.nodes[0]
	a.nodes = a.nodes[1:]
	if n.env, n.plan, n.parent = parent.env, plan, parent; parent.inner != nil {
		n.env = parent.inner
	}
	if *last == nil {
		parent.first = n
	} else {
		(*last).next = n
	}
	*last = n
	return n
}

func (w *worker) spawn(n *node) { w.spawned.push(n) }

// cut returns the text that has been appended, and starts the next piece.
func (a *arena) cut(text []byte) []byte {
	if a.text = text[len(text):]; cap(a.text) < 128 {
		a.text = make([]byte, 0, 128<<min(a.chunks, 5))
	}
	return text[:len(text):len(text)]
}

// object reads an object's plain fields, and spawns the others.
func (w *worker) object(n *node, fields []fieldPlan) {
	a, direct := w.room(), !w.op.hasMiddleware()
	text := append(a.text, '{')
	var last *node
	for i := range fields {
		p := &fields[i]
		if text = append(text, p.label...); p.field == nil {
			continue // __typename, whose label has its value
		}
		if direct && p.write != nil {
			if written, ok := p.write(text, n.object); ok {
				text = written
				continue
			}
		}
		child := w.child(n, &last, p)
		child.index, child.nonNull, child.text = -1, p.field.is&NonNull != 0, a.cut(text)
		if p.field.is&Concurrent != 0 {
			w.spawn(child)
		} else {
			p.field.resolve(w, child)
		}
		text = a.text
	}
	n.tail = a.cut(append(text, '}'))
}
