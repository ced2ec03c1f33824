// Package scope is what a context tells a load: its scope, the steps that it
// must skip, and who sends its batches. Package reqscope is its public face.
package scope

import (
	"context"
	"iter"
	"sync/atomic"
)

// Scope is one request, job, operation or event.
type Scope struct {
	closed     atomic.Bool
	forgetting atomic.Int32 // the goroutines in Enclosing
	states     atomic.Pointer[Link]
	// root is the context that Open returned. It lives here so that opening a
	// scope is one allocation.
	root Context
}

// Mode says which steps a load must skip. It is a set of bits.
type Mode uint8

// The bits of a [Mode].
const (
	// Disabled loads use no memo, cache or flight. They are still batched.
	Disabled Mode = 1 << iota
	// Current loads must see writes that may not be invalidated yet. They use
	// the memo, but no shared layer or flight.
	Current
	// InTransaction loads are as if disabled, and batch only with each other.
	InTransaction
	// InFetch loads call their source directly.
	InFetch
	// Streaming loads are as if disabled. A new scope does not inherit the bit.
	Streaming
	// Swapped loads may read a test's map, and so batch only within their scope.
	Swapped
	// Computing loads are made by a derived loader's function.
	Computing
)

// Place is where a context puts its loads.
type Place struct {
	Scope  *Scope // nil if there is none, or if it has closed
	Driver Driver // nil unless the caller dispatches exactly
	Mode   Mode
}

// Context holds a whole place, so that a load walks the context's chain once.
type Context struct {
	context.Context
	Place
}

type contextKey struct{}

// Value implements [context.Context].
func (c *Context) Value(key any) any {
	if _, ok := key.(contextKey); ok {
		return c
	}
	return c.Context.Value(key)
}

// From returns the context's place.
func From(ctx context.Context) Place { return Find(ctx).At() }

// Find returns the context's link that has its place, or nil.
func Find(ctx context.Context) *Context {
	c, _ := ctx.Value(contextKey{}).(*Context)
	return c
}

// At returns the place as it is now. c may be nil.
func (c *Context) At() (at Place) {
	if c != nil {
		if at = c.Place; at.Scope != nil && at.Scope.closed.Load() {
			at.Scope = nil
		}
	}
	return at
}

// Open opens a new scope, in the context's mode with bits added.
func Open(ctx context.Context, bits Mode) (scoped context.Context, done func()) {
	at := From(ctx)
	s := &Scope{}
	s.root = Context{ctx, Place{s, at.Driver, at.Mode&^Streaming | bits}}
	return &s.root, s.close
}

// With returns a context that has bits added to its mode.
func With(ctx context.Context, bits Mode) context.Context {
	at := From(ctx)
	at.Mode |= bits
	return &Context{ctx, at}
}

// Enclosing yields the states of the open scopes around a context, for the caller
// to clear. It goes on past scopes that have closed.
func Enclosing(ctx context.Context) iter.Seq[State] {
	return func(yield func(State) bool) {
		for c := Find(ctx); c != nil; c = Find(c.Context) {
			if c.Scope == nil || c != &c.Scope.root || c.Scope.closed.Load() {
				continue
			}
			c.Scope.forgetting.Add(1)
			defer c.Scope.forgetting.Add(-1)
			for state := range c.Scope.States() {
				if !yield(state) {
					return
				}
			}
		}
	}
}

// Streaming reports whether the scope was opened for a stream. s may be nil.
func (s *Scope) Streaming() bool { return s != nil && s.root.Mode&Streaming != 0 }

// Forgetting reports that some of the states may have been cleared, and others not
// yet. s may be nil.
func (s *Scope) Forgetting() bool { return s != nil && s.forgetting.Load() > 0 }

// Forget makes the scopes around a context forget what they have loaded.
func Forget(ctx context.Context) {
	for state := range Enclosing(ctx) {
		state.Reset()
	}
}

func (s *Scope) close() {
	if !s.closed.Swap(true) {
		for state := range s.States() {
			state.Close()
		}
	}
}
