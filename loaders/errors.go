package loaders

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"reflect"
	"time"

	"github.com/fanin-go/fanin/internal/work"
)

// The errors of a load, for [errors.Is].
var (
	// ErrNotFound means that the source has no value for the key.
	ErrNotFound = errors.New("not found")
	// ErrBadKey means that the key cannot name a value.
	ErrBadKey = errors.New("bad key")
	// ErrUnavailable is for sources to wrap when they cannot reach their
	// server. Such a failure is not retried, and allows a stale value.
	ErrUnavailable = errors.New("source unavailable")
	// ErrPanic means that a callback panicked or called runtime.Goexit. The
	// cause and the stack are in the log.
	ErrPanic = work.ErrPanic
	// ErrQueueFull means that the load waited for Options.QueueTimeout.
	ErrQueueFull = errors.New("the queue is full")
	// ErrTooManyKeys means that one call had more than [MaxKeys].
	ErrTooManyKeys = errors.New("too many keys")
	// ErrClosed means that the group has been closed.
	ErrClosed = work.ErrClosed
)

// TimeoutError means that a fetch passed its source deadline. It matches
// [context.DeadlineExceeded].
type TimeoutError struct {
	Loader string
	Budget time.Duration
}

func (e *TimeoutError) Error() string {
	return fmt.Sprintf("fanin: loader %q: the source did not answer within %v", e.Loader, e.Budget)
}

func (e *TimeoutError) Unwrap() error { return context.DeadlineExceeded }

// KeyErrors is returned by a fetch, beside its values, to fail only some keys.
// An error that matches [ErrNotFound] counts as an absent key, unless it comes
// from a nested load of another type of value.
type KeyErrors[K comparable] map[K]error

func (e KeyErrors[K]) Error() string { return fmt.Sprintf("%d keys failed", len(e)) }

// common returns the error that each of several keys has, if there is one. Such
// a fetch failed as a whole, and its error may quote any caller's key.
func (e KeyErrors[K]) common(keys []K) error {
	if len(keys) < 2 || len(e) < len(keys) {
		return nil
	}
	for _, key := range keys[1:] {
		if !reflect.DeepEqual(e[key], e[keys[0]]) {
			return nil
		}
	}
	return e[keys[0]]
}

// notFoundError also matches the source's own error for an absent row.
type notFoundError struct {
	loader string
	value  reflect.Type
	also   error
}

func (e *notFoundError) Error() string { return e.loader + " not found" }

func (e *notFoundError) Is(target error) bool {
	return target == ErrNotFound || errors.Is(e.also, target)
}

func (l *Loader[K, V]) errorf(format string, args ...any) error {
	return fmt.Errorf("fanin: loader %q: %w", l.name, fmt.Errorf(format, args...))
}

// unreachable reports a failure that no key can have caused.
func unreachable(err error) bool {
	_, network := errors.AsType[*net.OpError](err)
	return network || work.TimedOut(err) || errors.Is(err, ErrUnavailable) || errors.Is(err, io.ErrUnexpectedEOF)
}

// isNotFound reports whether a source's error for one key says that the key has
// no value. A nested load's does only if that value was to be passed on: a post
// is not absent because its org, or its parent, is.
func (l *Loader[K, V]) isNotFound(err error) bool {
	if !l.matchesNotFound(err) {
		return false
	}
	nested, ok := errors.AsType[*notFoundError](err)
	return !ok || nested.value == reflect.TypeFor[V]() && nested != l.notFound
}

func (l *Loader[K, V]) matchesNotFound(err error) bool {
	return err != nil && (errors.Is(err, ErrNotFound) || errors.Is(err, l.source.NotFound))
}
