// Package graph connects loaders to gqlgen. [Extension] gives each operation
// and each subscription event the right scope; [Batch] and [Entities] turn a
// loader into a batch resolver or a federation entity resolver.
//
// gqlgen names an application's own package graph too, so this one is usually
// imported as fanin.
package graph

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/99designs/gqlgen/graphql"
	"github.com/vektah/gqlparser/v2/ast"

	"github.com/fanin-go/fanin/graph/internal/tally"
	"github.com/fanin-go/fanin/internal/scope"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/reqscope"
)

// Extension returns the gqlgen extension for a group.
//
//   - An operation over plain HTTP uses the request's scope, or opens one. Over
//     a websocket or SSE it has a fresh one. With @defer, the scope lasts to the
//     last payload.
//   - A mutation reads from the sources, and its memo is dropped before and
//     after each root resolver. With the outbox on, it answers only once every
//     instance would see its writes.
//   - Each subscription event has a fresh scope, and reads from the sources. The
//     subscription resolver, and the goroutine that it starts, use no memo either.
//   - A response that used an expired value has {"fanin": {"stale": true}} in
//     its extensions.
//
// It adds no work to the fields of a query.
func Extension(group *loaders.Group, opts ...Option) graphql.HandlerExtension {
	e := &extension{group: group}
	for _, opt := range opts {
		opt(e)
	}
	return e
}

// Option configures [Extension].
type Option func(*extension)

type extension struct {
	group *loaders.Group
	// showUsage is nil when no response shows its usage.
	showUsage func(context.Context) bool
}

var _ graphql.OperationInterceptor = (*extension)(nil)

func (*extension) ExtensionName() string { return "Fanin" }

func (e *extension) Validate(schema graphql.ExecutableSchema) error {
	if e.group == nil {
		return errors.New("fanin: graph.Extension needs a group from loaders.NewGroup, not nil")
	}
	if level, ok := schema.(interface{ Tally() *tally.Counts }); ok {
		counts := level.Tally()
		e.group.ReportExecutor(func() loaders.ExecutorStats {
			return loaders.ExecutorStats{
				Operations: counts.Operations.Load(), FallbackOperations: counts.FallbackOperations.Load(), FallbackFields: counts.FallbackFields.Load(),
			}
		})
	}
	return nil
}

func (e *extension) InterceptOperation(ctx context.Context, next graphql.OperationHandler) graphql.ResponseHandler {
	op := graphql.GetOperationContext(ctx)
	if op.Operation.Operation == ast.Subscription {
		// An event can overtake the invalidation of the write that caused it.
		ctx, done := scope.Open(ctx, scope.Streaming|scope.Current)
		return execute(ctx, scopeEvents(op, e.reporting(next)), done, true)
	}
	open := reqscope.Open
	if streamed(op.Headers) {
		open = reqscope.OpenNew
	}
	ctx, done := open(ctx)
	if op.Operation.Operation == ast.Mutation {
		ctx, next = mutate(ctx, op), e.syncing(next)
	}
	return execute(ctx, e.reporting(next), done, false)
}

// streamed applies the tests by which gqlgen picks its websocket and SSE
// transports. A scope that such an operation inherits is the connection's.
func streamed(h http.Header) bool {
	return h.Get("Upgrade") != "" || strings.Contains(h.Get("Accept"), "text/event-stream")
}

// execute starts an operation, and calls done after its last payload. That
// cannot be deferred here: start returns before any of a query's resolvers run.
func execute(ctx context.Context, start graphql.OperationHandler, done func(), subscription bool) graphql.ResponseHandler {
	var payloads graphql.ResponseHandler
	defer func() {
		if payloads == nil { // start panicked
			done()
		}
	}()
	payloads = start(ctx)

	watching := false
	return func(ctx context.Context) (resp *graphql.Response) {
		defer func() {
			more := resp != nil && (subscription || resp.HasNext != nil && *resp.HasNext)
			if !more {
				done()
			} else if !watching {
				// Plain POST never asks for the deferred payloads, and a stream can
				// break before its end. Both finish by cancelling the context.
				watching = true
				context.AfterFunc(ctx, done)
			}
		}()
		return payloads(ctx)
	}
}
