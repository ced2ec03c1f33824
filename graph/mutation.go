package graph

import (
	"context"

	"github.com/99designs/gqlgen/graphql"

	"github.com/fanin-go/fanin/internal/scope"
)

// mutate makes a mutation's loads see its writes, invalidated or not. It wraps
// this operation's middleware, because a field interceptor on the server would
// cost every field of every query.
func mutate(ctx context.Context, op *graphql.OperationContext) context.Context {
	// gqlgen chains field contexts as outside ← Mutation ← root field. Outside is
	// nil, unless a resolver of another operation is running this one.
	outside := graphql.GetFieldContext(ctx)
	aroundRoot, aroundField := op.RootResolverMiddleware, op.ResolverMiddleware

	op.RootResolverMiddleware = func(ctx context.Context, next graphql.RootResolver) graphql.Marshaler {
		// A payload can hold the Query type, whose fields come through here too.
		if graphql.GetFieldContext(ctx).Parent == outside {
			scope.Forget(ctx)
		}
		return aroundRoot(ctx, next)
	}
	op.ResolverMiddleware = func(ctx context.Context, next graphql.Resolver) (any, error) {
		if graphql.GetFieldContext(ctx).Parent.Parent != outside {
			return aroundField(ctx, next)
		}
		return aroundField(ctx, func(ctx context.Context) (any, error) {
			defer scope.Forget(ctx) // a resolver that fails may have written first
			return next(ctx)
		})
	}
	return scope.With(ctx, scope.Current)
}

// syncing holds a mutation's response back until its writes are invalidated. It is
// outside the response interceptors, since one of those may commit them.
func (e *extension) syncing(start graphql.OperationHandler) graphql.OperationHandler {
	return func(operation context.Context) graphql.ResponseHandler {
		payloads := start(operation)
		return func(ctx context.Context) *graphql.Response {
			resp := payloads(ctx)
			if resp == nil {
				return nil
			}
			if err := e.group.Sync(operation); err != nil {
				e.group.Logger().Error("fanin: a mutation's writes may not be seen until the outbox's next round", "error", err)
			}
			return resp
		}
	}
}
