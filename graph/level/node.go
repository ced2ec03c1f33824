package level

import (
	"bytes"
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/99designs/gqlgen/graphql"
)

// env is a context that many nodes inherit. A root field has one, and so does each
// field whose middleware or directives changed its context.
type env struct {
	ctx  context.Context
	op   *operation
	root *root
}

// node is a field or a list item that needs more than a few bytes of text. It is
// a part of the response, the context of its resolver, and a task.
type node struct {
	env    *env
	inner  *env // of its children, if that is another
	plan   *fieldPlan
	parent *node
	index  int // of an item, or -1

	// Its value is out if that is set. Otherwise it is a list of its children, or
	// an object: each child follows its own text, and tail ends it.
	out         graphql.Marshaler
	list        interface{ completeItem(*worker, *node) }
	object      any // the parent of its fields
	first, next *node
	text, tail  []byte
	null        atomic.Bool
	nonNull     bool
	// contextless is set while gqlgen makes the field context, below the node.
	contextless bool

	mu     sync.Mutex // guards fc and result
	fc     *graphql.FieldContext
	result any

	task
}

// fieldContextKey is gqlgen's own, which it shows to any context that it searches.
var fieldContextKey = func() any {
	var spy keySpy
	graphql.GetFieldContext(&spy)
	return spy.key
}()

type keySpy struct {
	context.Context
	key any
}

func (s *keySpy) Value(key any) any {
	s.key = key
	return nil
}

type nodeKey struct{}

func (n *node) Deadline() (time.Time, bool) { return n.env.ctx.Deadline() }
func (n *node) Done() <-chan struct{}       { return n.env.ctx.Done() }
func (n *node) Err() error                  { return n.env.ctx.Err() }

func (n *node) Value(key any) any {
	switch key {
	case nodeKey{}:
		return n
	case fieldContextKey:
		return n.fieldContext()
	}
	return n.env.ctx.Value(key)
}

// fieldContext makes the node's field context, and its parents', on first use.
func (n *node) fieldContext() *graphql.FieldContext {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case n.fc != nil:
		return n.fc
	case n.contextless:
		return n.parent.fieldContext()
	case n.index >= 0:
		n.fc = &graphql.FieldContext{Index: new(n.index)}
	default:
		n.fc, _ = n.plan.field.context(n.env.ctx, n.env.op, n.plan.collected) // only arguments can fail
	}
	n.fc.Parent, n.fc.Result = n.parent.fieldContext(), n.result
	return n.fc
}

// publish notes a resolver's result, and reports whether it marked its field non-null.
func (n *node) publish(result any, ok bool) (marked bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if ok {
		n.result = result
	}
	if n.fc == nil {
		return false
	}
	if ok && result != nil {
		n.fc.Result = result
	}
	return n.fc.NonNull
}

// adopt takes the context that gqlgen would descend with.
func (n *node) adopt(ctx context.Context, changed bool) {
	fc := graphql.GetFieldContext(ctx)
	if changed {
		n.inner = &env{ctx, n.env.op, n.env.root}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.fc = fc
}

// context returns the context that the node's value is marshalled with.
func (n *node) context() context.Context {
	if n.inner != nil {
		return n.inner.ctx
	}
	return n
}

func (n *node) recoverToNull() {
	if op := n.env.op; op.schema.recovers {
		if cause := recover(); cause != nil {
			op.oc.Error(n.context(), op.oc.Recover(n.context(), cause))
			n.set(graphql.Null)
		}
	}
}

// set gives the node a finished value. A null climbs to the nearest nullable
// field, and stops nothing that is running.
func (n *node) set(out graphql.Marshaler) {
	n.out = out
	invalid := n.nonNull && out == graphql.Null || !n.nonNull && out == graphql.RequiredNull && n.index < 0
	for p := n.parent; invalid && p != nil; p = p.parent {
		invalid = !p.null.Swap(true) && p.nonNull
	}
}

// value returns what gqlgen's function for a finished node would have.
func (n *node) value() graphql.Marshaler {
	switch {
	case n.out != nil:
		return n.out
	case n.null.Load():
		return graphql.Null
	default:
		return n
	}
}

var openList, comma, closeList = []byte("["), []byte(","), []byte("]")

// MarshalGQL implements [graphql.Marshaler].
func (n *node) MarshalGQL(w io.Writer) {
	if buffer, ok := w.(*bytes.Buffer); ok && n.parent.parent == nil {
		start := buffer.Len()
		buffer.Grow(int(n.plan.size.Load()))
		defer func() { n.plan.learnSize(buffer.Len() - start) }()
	}
	if n.list != nil {
		_, _ = w.Write(openList)
		for item := n.first; item != nil; item = item.next {
			if item.value().MarshalGQL(w); item.next != nil {
				_, _ = w.Write(comma)
			}
		}
		_, _ = w.Write(closeList)
		return
	}
	for child := n.first; child != nil; child = child.next {
		if _, _ = w.Write(child.text); !child.plan.repeated {
			child.value().MarshalGQL(w)
		}
	}
	_, _ = w.Write(n.tail)
}
