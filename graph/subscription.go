package graph

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/99designs/gqlgen/graphql"

	"github.com/fanin-go/fanin/reqscope"
)

// scopeEvents gives each of a subscription's events a scope. It wraps the whole
// response handler: with @subscriptionContext anywhere in the schema, gqlgen
// resolves an event before it calls the response interceptors.
func scopeEvents(op *graphql.OperationContext, start graphql.OperationHandler) graphql.OperationHandler {
	aroundField := op.ResolverMiddleware
	op.ResolverMiddleware = func(ctx context.Context, next graphql.Resolver) (any, error) {
		if ev, ok := ctx.Value(eventKey{}).(*event); ok {
			ev.arrived.Do(ev.renew)
		}
		return aroundField(ctx, next)
	}

	return func(ctx context.Context) graphql.ResponseHandler {
		events := start(ctx)
		return func(ctx context.Context) *graphql.Response {
			ev := &event{Context: ctx}
			ev.renew()
			defer ev.close()
			return events(ev)
		}
	}
}

// event is the context of one subscription event. Its scope is replaced as the
// first field resolves, because otherwise:
//
//  1. A response interceptor loads the viewer, which fills the memo and fixes
//     the scope's place in the log.
//  2. gqlgen waits for the event. Meanwhile a row changes and is invalidated.
//  3. The event's fields see the old row.
type event struct {
	context.Context
	current atomic.Pointer[openScope]
	arrived sync.Once
}

type openScope struct {
	ctx  context.Context
	done func()
}

type eventKey struct{}

func (ev *event) Value(key any) any {
	if _, ok := key.(eventKey); ok {
		return ev
	}
	return ev.current.Load().ctx.Value(key)
}

func (ev *event) renew() {
	ctx, done := reqscope.OpenNew(ev.Context)
	if old := ev.current.Swap(&openScope{ctx, done}); old != nil {
		old.done()
	}
}

func (ev *event) close() {
	ev.arrived.Do(func() {}) // a deferred field that starts late must open nothing
	ev.current.Load().done()
}
