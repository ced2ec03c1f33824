package level

import (
	"context"
	"sync/atomic"

	"github.com/99designs/gqlgen/graphql"
	"github.com/vektah/gqlparser/v2/ast"
)

// Type is one object type of a generated table. E is always the generated
// package's execution context.
type Type[E any] struct {
	Name         string
	Implementors []string
	Fields       []AnyField[E]
}

// AnyField is a [Field] of any parent and value.
type AnyField[E any] interface {
	bind(E) *field
}

// Field says how to resolve one field of a parent P to a value V.
type Field[E, P, V any] struct {
	Name string
	Is   Trait
	// Context and Run are gqlgen's own functions for the field.
	Context func(context.Context, E, graphql.CollectedField) (*graphql.FieldContext, error)
	Run     func(context.Context, E, graphql.CollectedField, P) graphql.Marshaler
	// Get calls the resolver or method, or reads the struct. Without it or Batch,
	// the field is left to Run.
	Get   func(context.Context, E, P) (any, error)
	Batch func(context.Context, E, []P) ([]V, error)
	// Around wraps the field in its directives. Without it, a field that has any
	// is left to Run.
	Around func(context.Context, E, P, graphql.Resolver) graphql.Resolver
	// Write appends a scalar that is in the struct, or reports false.
	Write func([]byte, P) ([]byte, bool)
	Shape Shape[V]
}

// Trait is a set of facts about a [Field].
type Trait uint16

// The traits of a [Field].
const (
	NonNull Trait = 1 << iota
	// Concurrent fields run after their object's plain fields, beside each other.
	Concurrent
	Method
	Resolver
	HasArgs
	HasDirectives
	// Composite values have fields of their own.
	Composite
	// Spawns is a resolver that is known to load from goroutines of its own.
	Spawns
)

// field is a [Field] as the engine calls it. It lasts as long as its schema, and
// remembers how its resolver behaves.
type field struct {
	name    string
	is      Trait
	batches bool
	context func(context.Context, *operation, graphql.CollectedField) (*graphql.FieldContext, error)
	write   func([]byte, any) ([]byte, bool)
	resolve func(*worker, *node)
	// own is the habit of its resolver, items that of its list's items, and calls
	// that of its batch resolver.
	own, items, calls habit
	spawns            atomic.Bool
}

type objectType struct {
	name         string
	implementors []string
	fields       map[string]*field
}

func (f Field[E, P, V]) bind(E) *field {
	bound := &field{name: f.Name, is: f.Is, batches: f.Batch != nil, resolve: (&f).resolve}
	bound.context = func(ctx context.Context, op *operation, collected graphql.CollectedField) (*graphql.FieldContext, error) {
		return f.Context(ctx, op.ec.(E), collected)
	}
	if write := f.Write; write != nil {
		bound.write = func(text []byte, parent any) ([]byte, bool) { return write(text, parent.(P)) }
	}
	bound.spawns.Store(f.Is&Spawns != 0)
	return bound
}

// resolve gives n its value, by the shortest way that nobody can tell from gqlgen's.
func (f *Field[E, P, V]) resolve(w *worker, n *node) {
	op := n.env.op
	ec, parent := op.ec.(E), n.parent.object.(P)
	wrapped := f.Is&HasDirectives != 0 || n.plan.hasDirectives
	switch {
	case f.Get != nil && !wrapped && f.Is&HasArgs == 0 && !op.hasMiddleware():
		f.bare(w, n, ec, parent)
	case f.Batch != nil, f.Get != nil && f.Is&Composite != 0 && (!wrapped || f.Around != nil):
		f.throughMiddleware(w, n, ec, parent)
	default:
		if n.contextless = true; f.Is&Composite != 0 {
			op.fallBack(n)
		}
		n.set(f.Run(n, ec, n.plan.collected, parent))
	}
}

// bare resolves a field that nothing wraps. Its field context is made only if
// something asks for it.
func (f *Field[E, P, V]) bare(w *worker, n *node, ec E, parent P) {
	defer n.recoverToNull()
	result, err := f.Get(n, ec, parent)
	w.resolved(n)
	marked := n.publish(result, err == nil)
	if err == nil && result != nil {
		f.Shape.complete(w, n, result.(V))
		return
	}
	if err != nil {
		n.env.op.oc.Error(n, graphql.AddFieldLocationToError(n, err))
	} else if marked || n.nonNull {
		graphql.AddInvalidNullError(n, "")
	}
	if marked && !n.nonNull {
		n.set(graphql.RequiredNull)
	} else {
		n.set(graphql.Null)
	}
}

// descended stands for a value that the engine is completing.
var descended graphql.Marshaler = new(graphql.Array)

// throughMiddleware has gqlgen resolve the field, and takes over where that would
// descend, with the context that the innermost resolver got.
func (f *Field[E, P, V]) throughMiddleware(w *worker, n *node, ec E, parent P) {
	op := n.env.op
	var given context.Context // to the outermost middleware
	n.contextless = true
	out := graphql.ResolveField(n, op.oc, n.plan.collected,
		func(ctx context.Context, field graphql.CollectedField) (*graphql.FieldContext, error) {
			return f.Context(ctx, ec, field)
		},
		func(ctx context.Context) (any, error) {
			if f.Batch != nil {
				return f.batched(ctx, n, ctx != given)
			}
			return f.Get(ctx, ec, parent)
		},
		func(ctx context.Context, next graphql.Resolver) graphql.Resolver {
			if given = ctx; f.Around != nil {
				return f.Around(ctx, ec, parent, next)
			}
			return next
		},
		func(ctx context.Context, _ ast.SelectionSet, value V) graphql.Marshaler {
			w.resolved(n)
			n.adopt(ctx, ctx != given)
			f.Shape.complete(w, n, value)
			return descended
		}, op.schema.recovers, n.nonNull)
	if out != descended {
		n.set(out)
	}
}

// Shape says how a value becomes part of the response.
type Shape[V any] interface {
	complete(w *worker, n *node, value V)
}

// Marshal is gqlgen's own function for a value.
type Marshal[E, V any] func(context.Context, E, ast.SelectionSet, V) graphql.Marshaler

// Leaf is the shape of a value that gqlgen marshals.
func Leaf[E, V any](marshal Marshal[E, V]) Shape[V] { return marshal }

func (m Marshal[E, V]) complete(_ *worker, n *node, value V) {
	defer n.recoverToNull()
	n.set(m(n.context(), n.env.op.ec.(E), n.plan.collected.Selections, value))
}

// Opaque is the shape of a value with fields that the engine cannot reach.
func Opaque[E, V any](marshal Marshal[E, V]) Shape[V] { return opaque[E, V]{marshal} }

type opaque[E, V any] struct{ marshal Marshal[E, V] }

func (o opaque[E, V]) complete(w *worker, n *node, value V) {
	n.env.op.fallBack(n)
	o.marshal.complete(w, n, value)
}

// Object is the shape of an object, interface or union. open returns the index of
// the value's type and the parent of its fields, or -1 to leave it to marshal.
func Object[E, V any](marshal Marshal[E, V], open func(V) (int, any)) Shape[V] {
	return &object[E, V]{marshal, open}
}

type object[E, V any] struct {
	marshal Marshal[E, V]
	open    func(V) (int, any)
}

func (o *object[E, V]) complete(w *worker, n *node, value V) {
	index, parent := o.open(value)
	if index < 0 {
		o.marshal.complete(w, n, value)
		return
	}
	n.object = parent
	w.object(n, n.env.op.selection(n.plan, index))
}

// List is the shape of a list of objects, or of such lists.
func List[V any](item Shape[V], nonNull, itemsNonNull bool) Shape[[]V] {
	return &list[V]{item, nonNull, itemsNonNull}
}

type list[V any] struct {
	item                  Shape[V]
	nonNull, itemsNonNull bool
}

func (l *list[V]) complete(w *worker, n *node, items []V) {
	if items == nil && !l.nonNull {
		n.set(graphql.Null)
		return
	}
	// An item whose plain fields call user code may block or load in it, and must
	// not hold up the others.
	apart := len(items) > 1 && (n.plan.eventful || n.env.op.hasMiddleware())
	n.list = l
	var last *node
	for i := range items {
		item := w.child(n, &last, n.plan)
		item.index, item.nonNull, item.result = i, l.itemsNonNull, &items[i]
		if apart {
			w.spawn(item)
		} else {
			l.item.complete(w, item, items[i])
		}
	}
}

func (l *list[V]) completeItem(w *worker, item *node) { l.item.complete(w, item, *item.result.(*V)) }
