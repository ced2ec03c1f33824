// Package reqscope marks the lifetime of one request or job. Loaders keep
// their memo in the scope, and take its opening as the moment from which data
// must be fresh.
//
// HTTP handlers get a scope from package middleware. Jobs call [Open].
package reqscope

import (
	"context"
	"iter"
	"sync/atomic"
)

// Scope is one request, job, operation or event.
type Scope struct {
	closed atomic.Bool
	states atomic.Pointer[state]
	// root is the context that Open returned. It lives here so that opening a
	// scope is one allocation.
	root view
}

// Open returns a context with a scope, and the function that closes it. If ctx
// already has an open scope, that one is reused and done does nothing.
func Open(ctx context.Context) (scoped context.Context, done func()) {
	if scope, mode := From(ctx); scope != nil && mode&Streaming == 0 {
		return ctx, func() {}
	}
	return OpenNew(ctx)
}

// OpenNew is like [Open], but never reuses a scope. Call it when the identity
// behind a context changes. The new scope inherits the context's [Mode].
func OpenNew(ctx context.Context) (scoped context.Context, done func()) {
	scope := newScope(ctx, 0)
	return &scope.root, scope.close
}

// OpenStream opens the scope of a long-lived connection. Its own loads are as
// if disabled, and [Open] gives each piece of work under it a scope of its own.
func OpenStream(ctx context.Context) (scoped context.Context, done func()) {
	scope := newScope(ctx, Streaming)
	return &scope.root, scope.close
}

func newScope(ctx context.Context, bits Mode) *Scope {
	_, mode := From(ctx)
	scope := &Scope{}
	scope.root = view{Context: ctx, scope: scope, mode: mode&^Streaming | bits}
	return scope
}

// From returns the context's scope and mode. The scope is nil if there is none
// or if it has closed.
func From(ctx context.Context) (*Scope, Mode) {
	v, ok := ctx.Value(viewKey{}).(*view)
	if !ok {
		return nil, 0
	}
	if v.scope == nil || v.scope.closed.Load() {
		return nil, v.mode
	}
	return v.scope, v.mode
}

// Enclosing yields the open scopes around a context, innermost first. It goes
// on past those that have closed.
func Enclosing(ctx context.Context) iter.Seq[*Scope] {
	return func(yield func(*Scope) bool) {
		for outer := ctx; ; {
			v, ok := outer.Value(viewKey{}).(*view)
			if !ok {
				return
			}
			if opened := v.scope != nil && v == &v.scope.root; opened && !v.scope.closed.Load() && !yield(v.scope) {
				return
			}
			outer = v.Context
		}
	}
}

// Reset makes every loader forget what it has loaded in this scope.
func (s *Scope) Reset() {
	for state := range s.States() {
		state.Reset()
	}
}

func (s *Scope) close() {
	if s.closed.Swap(true) {
		return
	}
	for state := range s.States() {
		state.Close()
	}
}
