package work

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"runtime/debug"
	"time"
)

// ErrPanic means that a callback panicked or called runtime.Goexit.
var ErrPanic = errors.New("a callback panicked")

// TimedOut reports whether err says that a deadline passed.
func TimedOut(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout() || errors.Is(err, context.DeadlineExceeded)
}

// Guarded calls fn, and then finish with its result. Return, panic and Goexit
// are three exits, and each reaches finish.
func Guarded[T any](c *Crew, fn func() (T, error), finish func(T, error)) {
	var (
		value    T
		err      error
		returned bool
	)
	defer func() {
		if !returned {
			err = c.panicked(recover())
		}
		finish(value, err)
	}()
	if value, err = fn(); err != nil {
		_ = TimedOut(err) // an error's methods are callbacks too, and a typed nil's may panic
	}
	returned = true
}

// Try is [Guarded] for a callback that runs on the caller's own goroutine.
func Try[T any](c *Crew, fn func() (T, error)) (value T, err error) {
	Guarded(c, fn, func(v T, e error) { value, err = v, e })
	return value, err
}

// panicked logs a panic, and returns an error that is safe to show a client.
func (c *Crew) panicked(cause any) error {
	if cause == nil {
		cause = "runtime.Goexit"
	}
	c.Logger.Error("fanin: a callback panicked", "cause", fmt.Sprint(cause), "stack", string(debug.Stack()))
	return fmt.Errorf("fanin: %w", ErrPanic)
}

// Bounded calls fn on this goroutine, and finish exactly once: with fn's
// result, or with ctx's cause as soon as ctx ends, even if fn never returns.
func Bounded[T any](ctx context.Context, c *Crew, fn func(context.Context) (T, error), finish func(T, error)) {
	expire := func() {
		var none T
		finish(none, context.Cause(ctx))
	}
	if ctx.Err() != nil {
		expire()
		return
	}
	stop := context.AfterFunc(ctx, expire)
	Guarded(c, func() (T, error) { return fn(ctx) }, func(value T, err error) {
		switch {
		case !stop():
		case ctx.Err() != nil:
			expire()
		default:
			finish(value, err)
		}
	})
}

// Await calls fn on another goroutine, and waits for it for at most timeout.
func Await[T any](ctx context.Context, c *Crew, timeout time.Duration, fn func(context.Context) (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	done := make(chan result, 1)
	c.Go(jobFunc(func() {
		Guarded(c, func() (T, error) { return fn(ctx) }, func(value T, err error) { done <- result{value, err} })
	}))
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
