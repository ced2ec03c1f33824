// Package reqscope marks the lifetime of one request or job. Loaders keep
// their memo in the scope, and take its opening as the moment from which data
// must be fresh.
//
// HTTP handlers get a scope from package middleware. Jobs call [Open].
package reqscope

import (
	"context"

	"github.com/fanin-go/fanin/internal/scope"
)

// Open returns a context with a scope, and the function that closes it. If ctx
// already has an open scope, that one is reused and done does nothing.
func Open(ctx context.Context) (scoped context.Context, done func()) {
	if at := scope.From(ctx); at.Scope != nil && at.Mode&scope.Streaming == 0 {
		return ctx, func() {}
	}
	return OpenNew(ctx)
}

// OpenNew is like [Open], but never reuses a scope. Call it when the identity
// behind a context changes. If ctx is disabled, so is the new scope.
func OpenNew(ctx context.Context) (scoped context.Context, done func()) { return scope.Open(ctx, 0) }

// Disable returns a context whose loads use no memo, cache or flight. They are
// still batched, and invalidations still work.
func Disable(ctx context.Context) context.Context { return scope.With(ctx, scope.Disabled) }

// Enable undoes [Disable] for the returned context.
func Enable(ctx context.Context) context.Context {
	at := scope.From(ctx)
	at.Mode &^= scope.Disabled
	return &scope.Context{Context: ctx, Place: at}
}
