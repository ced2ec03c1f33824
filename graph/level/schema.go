// Package level runs a gqlgen schema level by level: it takes each field across
// all of its parents, writes plain fields straight into the response, and tells
// the loaders when a level is complete.
//
// Programs do not call it. Its exported names are for the file that faningen
// generates, and may change with any release.
package level

import (
	"context"
	"reflect"
	"time"

	"github.com/99designs/gqlgen/graphql"
	"github.com/99designs/gqlgen/graphql/executor"
	"github.com/maypok86/otter/v2"
	"github.com/vektah/gqlparser/v2/ast"

	"github.com/fanin-go/fanin/graph/internal/tally"
	"github.com/fanin-go/fanin/internal/scope"
)

// Table is what faningen knows of a schema.
type Table[E any] struct {
	Stamp Stamp
	// Types has the object types. Query and Mutation are indexes into it, or -1.
	Types           []Type[E]
	Query, Mutation int
	// Eventful names the types in which reading plain fields can call user code.
	Eventful []string
	// WorkerLimit and OmitPanicHandler are gqlgen's settings.
	WorkerLimit      int
	OmitPanicHandler bool
	// Context returns gqlgen's execution context for an operation.
	Context func(*graphql.OperationContext) E
}

type schema struct {
	graphql.ExecutableSchema
	tally.Counts
	types           []objectType
	query, mutation int
	eventful        map[string]bool
	workerLimit     int32
	recovers        bool
	context         func(*graphql.OperationContext) any
	documents       *otter.Cache[documentKey, *document]
}

// New returns gqlgen's schema, run by the engine. It panics if the table was not
// generated together with gqlgen's code.
func New[E any](inner graphql.ExecutableSchema, table Table[E]) graphql.ExecutableSchema {
	s := &schema{
		ExecutableSchema: inner, query: table.Query, mutation: table.Mutation, eventful: map[string]bool{},
		workerLimit: int32(min(table.WorkerLimit, 1<<30)), recovers: !table.OmitPanicHandler, documents: newDocuments(),
		context: func(oc *graphql.OperationContext) any { return table.Context(oc) },
	}
	for _, name := range table.Eventful {
		s.eventful[name] = true
	}
	for _, t := range table.Types {
		bound := objectType{t.Name, t.Implementors, make(map[string]*field, len(t.Fields))}
		for _, f := range t.Fields {
			f := f.bind(*new(E))
			bound.fields[f.name] = f
		}
		s.types = append(s.types, bound)
	}
	table.check()
	if events, ok := inner.(graphql.ExecutableSchemaWithEventContext); ok {
		return schemaWithEvents{s, events}
	}
	return s
}

type schemaWithEvents struct {
	*schema
	events graphql.ExecutableSchemaWithEventContext
}

func (s schemaWithEvents) ExecWithEventContext(ctx context.Context) graphql.ResponseHandlerWithContext {
	s.FallbackOperations.Add(1)
	return s.events.ExecWithEventContext(ctx)
}

// Exec leaves the operation's directives, its root object and the order of its
// mutations to gqlgen, and takes over inside the root middleware.
func (s *schema) Exec(ctx context.Context) graphql.ResponseHandler {
	respond, first := s.ExecutableSchema.Exec(ctx), true
	oc := graphql.GetOperationContext(ctx)
	if oneScalar(oc.Operation) {
		s.Operations.Add(1)
		return respond
	}
	return func(ctx context.Context) *graphql.Response {
		if first {
			if first = false; !s.takeOver(ctx, oc) {
				s.FallbackOperations.Add(1)
			}
		}
		return respond(ctx)
	}
}

// oneScalar reports an operation that has no level to wait for.
func oneScalar(op *ast.OperationDefinition) bool {
	if len(op.SelectionSet) != 1 || op.Operation == ast.Subscription {
		return false
	}
	only, ok := op.SelectionSet[0].(*ast.Field)
	return ok && len(only.SelectionSet) == 0
}

func (s *schema) takeOver(ctx context.Context, oc *graphql.OperationContext) bool {
	rootType := -1
	switch oc.Operation.Operation {
	case ast.Query:
		rootType = s.query
	case ast.Mutation:
		rootType = s.mutation
	}
	if rootType < 0 || oc.Doc == nil {
		return false
	}
	document := s.document(oc)
	plan := document.root(oc)
	if plan == nil {
		return false
	}
	s.Operations.Add(1)
	op := &operation{schema: s, oc: oc, ec: s.context(oc), document: document, began: time.Now()}
	op.start(op.selection(plan, rootType), graphql.GetFieldContext(ctx))
	return true
}

// start puts the engine inside the operation's root middleware. outside is the
// field whose resolver is running the operation, if any.
func (op *operation) start(roots []fieldPlan, outside *graphql.FieldContext) {
	for i := range roots {
		if f := roots[i].field; f != nil && f.is&Concurrent != 0 {
			op.coming++
		}
	}
	around := op.oc.RootResolverMiddleware
	op.oc.RootResolverMiddleware = func(ctx context.Context, next graphql.RootResolver) graphql.Marshaler {
		// A payload can hold the Query type, whose fields come through here too.
		if graphql.GetFieldContext(ctx).Parent != outside {
			return around(ctx, next)
		}
		plan := op.findRoot(roots, graphql.GetRootFieldContext(ctx).Field.Field)
		if plan == nil || plan.field == nil {
			return around(ctx, next) // introspection
		}
		r := &root{op: op, expected: plan.field.is&Concurrent != 0}
		defer r.arrived()
		// Middleware that has been put around this one may have a step of its own in next.
		if reflect.ValueOf(op.oc.RootResolverMiddleware).Pointer() != op.entry {
			op.schema.FallbackFields.Add(1)
			return around(ctx, next)
		}
		return around(ctx, func(ctx context.Context) graphql.Marshaler { return r.run(ctx, plan) })
	}
	op.entry = reflect.ValueOf(op.oc.RootResolverMiddleware).Pointer()
}

func (op *operation) findRoot(roots []fieldPlan, field *ast.Field) *fieldPlan {
	if len(roots) > 16 {
		op.indexOnce.Do(func() {
			op.index = make(map[*ast.Field]*fieldPlan, len(roots))
			for i := range roots {
				op.index[roots[i].collected.Field] = &roots[i]
			}
		})
		return op.index[field]
	}
	for i := range roots {
		if roots[i].collected.Field == field {
			return &roots[i]
		}
	}
	return nil
}

// run resolves a root field, and returns when its whole subtree has finished.
func (r *root) run(ctx context.Context, plan *fieldPlan) graphql.Marshaler {
	var run struct {
		scope.Context
		env
		subtree     root
		object, top node
	}
	run.Context = scope.Context{Context: ctx, Place: scope.From(ctx)}
	run.Driver, run.env = r.op, env{&run.Context, r.op, &run.subtree}
	run.object.env, run.object.object, run.object.fc = &run.env, struct{}{}, graphql.GetFieldContext(ctx)
	top := &run.top
	top.env, top.plan, top.parent, top.index, top.nonNull = &run.env, plan, &run.object, -1, plan.field.is&NonNull != 0
	r.op.runRoot(r, top)
	if cause := run.subtree.panicked.Load(); cause != nil {
		panic(*cause)
	}
	return top.value()
}

// noMiddleware is the code of the field middleware of a server that has none.
var noMiddleware = func() uintptr {
	ctx := graphql.StartOperationTrace(context.Background())
	oc, _ := executor.New(nil).CreateOperationContext(ctx, &graphql.RawParams{})
	return reflect.ValueOf(oc.ResolverMiddleware).Pointer()
}()

// hasMiddleware errs towards true: only gqlgen's own function that does nothing
// counts as none.
func (op *operation) hasMiddleware() bool {
	return reflect.ValueOf(op.oc.ResolverMiddleware).Pointer() != noMiddleware
}
