package reqscope

import "context"

// Mode says which steps a load under a context must skip. It is a set of bits.
// Programs use [Disable] and [Enable]; fanin's adapters set the other bits.
type Mode uint8

// The bits of a [Mode].
const (
	// Disabled loads use no memo, cache or flight. They are still batched.
	Disabled Mode = 1 << iota
	// Mutating loads use the memo, but no shared layer or group flight.
	Mutating
	// InTransaction loads are as if disabled, and batch only with each other.
	InTransaction
	// InFetch loads call their source directly.
	InFetch
	// Streaming loads are as if disabled. A new scope does not inherit the bit.
	Streaming
)

// Disable returns a context whose loads use no memo, cache or flight. They are
// still batched, and invalidations still work.
func Disable(ctx context.Context) context.Context { return With(ctx, Disabled) }

// Enable undoes [Disable] for the returned context.
func Enable(ctx context.Context) context.Context {
	scope, mode := From(ctx)
	return &view{Context: ctx, scope: scope, mode: mode &^ Disabled}
}

// With returns a context that has the given bits added to its mode.
func With(ctx context.Context, bits Mode) context.Context {
	scope, mode := From(ctx)
	return &view{Context: ctx, scope: scope, mode: mode | bits}
}

// view holds the scope and the mode together, so that a load walks the
// context's chain once.
type view struct {
	context.Context
	scope *Scope
	mode  Mode
}

type viewKey struct{}

func (v *view) Value(key any) any {
	if _, ok := key.(viewKey); ok {
		return v
	}
	return v.Context.Value(key)
}
