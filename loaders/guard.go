package loaders

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"time"
)

// guarded calls fn, and then finish with its result. Return, panic and Goexit
// are three exits, and each reaches finish.
func guarded[T any](g *Group, fn func() (T, error), finish func(T, error)) {
	var (
		value    T
		err      error
		returned bool
	)
	defer func() {
		if !returned {
			err = g.panicked(recover())
		}
		finish(value, err)
	}()
	if value, err = fn(); err != nil {
		_ = unreachable(err) // an error's methods are callbacks too, and a typed nil's may panic
	}
	returned = true
}

// try is [guarded] for a callback that runs on the caller's own goroutine.
func try[T any](g *Group, fn func() (T, error)) (value T, err error) {
	guarded(g, fn, func(v T, e error) { value, err = v, e })
	return value, err
}

// panicked logs a panic, and returns an error that is safe to show a client.
func (g *Group) panicked(cause any) error {
	if cause == nil {
		cause = "runtime.Goexit"
	}
	g.logger.Error("fanin: a callback panicked", "cause", fmt.Sprint(cause), "stack", string(debug.Stack()))
	return fmt.Errorf("fanin: %w", ErrPanic)
}

// bounded calls fn on this goroutine, and finish exactly once: with fn's
// result, or with ctx's cause as soon as ctx ends, even if fn never returns.
func bounded[T any](ctx context.Context, g *Group, fn func(context.Context) (T, error), finish func(T, error)) {
	expire := func() {
		var none T
		finish(none, context.Cause(ctx))
	}
	if ctx.Err() != nil {
		expire()
		return
	}
	stop := context.AfterFunc(ctx, expire)
	guarded(g, func() (T, error) { return fn(ctx) }, func(value T, err error) {
		switch {
		case !stop():
		case ctx.Err() != nil:
			expire()
		default:
			finish(value, err)
		}
	})
}

// await calls fn on another goroutine, and waits for it for at most timeout.
func await[T any](ctx context.Context, g *Group, timeout time.Duration, fn func(context.Context) (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	done := make(chan result, 1)
	go guarded(g, func() (T, error) { return fn(ctx) }, func(value T, err error) { done <- result{value, err} })
	select {
	case r := <-done:
		if r.err == nil || ctx.Err() == nil {
			return r.value, r.err
		}
	case <-ctx.Done():
	}
	// An overloaded process sees a deadline before a reply that came long ago,
	// and would lose its cache just when it needs it. So let the runnable
	// goroutines go first, which on an idle process takes no time.
	for range 3 {
		runtime.Gosched()
		select {
		case r := <-done:
			if r.err == nil {
				return r.value, nil
			}
		default:
		}
	}
	var none T
	return none, context.Cause(ctx)
}
