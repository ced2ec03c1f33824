package loaders

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/fanin-go/fanin/internal/keys"
	"github.com/fanin-go/fanin/internal/process"
)

// Load returns the value for key, or an error that matches [ErrNotFound].
func (l *Loader[K, V]) Load(ctx context.Context, key K) (V, error) {
	var a answer[K, V]
	if l.start(ctx, key, nil, &a); a.call == nil {
		return a.value, ownError(a.err)
	}
	return a.result(ctx)
}

// LoadThunk starts a load, and returns a function that waits for it.
func (l *Loader[K, V]) LoadThunk(ctx context.Context, key K) func() (V, error) {
	var thunk struct {
		answer[K, V]
		once sync.Once
	}
	l.start(ctx, key, nil, &thunk.answer)
	return func() (V, error) {
		thunk.once.Do(func() { thunk.value, thunk.err = thunk.result(ctx) })
		return thunk.value, thunk.err
	}
}

// GetOrLoad is like [Loader.Load], but a miss calls load in place of the
// source, alone and with its own timeout; zero means the loader's. load must
// use the context that it is given, and may return [ErrNotFound].
func (l *Loader[K, V]) GetOrLoad(ctx context.Context, key K, timeout time.Duration, load func(context.Context) (V, error)) (V, error) {
	if load == nil || timeout < 0 {
		var none V
		return none, l.errorf("GetOrLoad needs a function, and a timeout that is not negative")
	}
	var a answer[K, V]
	l.start(ctx, key, &closure[V]{load: load, timeout: timeout}, &a)
	return a.result(ctx)
}

// closure is the source of one GetOrLoad.
type closure[V any] struct {
	load    func(context.Context) (V, error)
	timeout time.Duration
}

// answer is a load that has started: its result, or the call to wait for.
type answer[K comparable, V any] struct {
	value V
	err   error
	call  *call[K, V]
	done  <-chan struct{} // the call's, if it has one yet
}

func (a *answer[K, V]) result(ctx context.Context) (V, error) {
	value, err := a.wait(ctx)
	return value, ownError(err)
}

// start starts the load of one key.
//
// Each resolver runs on a new goroutine, and growing its stack costs more than
// a hit does. So the functions from here to the wait keep their frames small:
// they fill in their caller's structs, and leave rare work to other functions.
func (l *Loader[K, V]) start(ctx context.Context, key K, own *closure[V], a *answer[K, V]) {
	at := place[K, V]{own: own, blocks: true}
	if a.err = l.locate(ctx, 1, &at); a.err != nil {
		return
	}
	if !l.keys.Plain() {
		if key, a.err = l.keys.Canonical(key); a.err != nil {
			l.refuse(a.err, a)
			return
		}
	}
	if at.memo == nil {
		l.directOne(ctx, &at, key, a)
	} else if !at.recall(key, a) && l.lookUp(ctx, &at, key, a) {
		at.submitOne(ctx, a.call)
	}
}

// lookUp takes a key that the memo lacked through the other steps that need no
// batch: the scope's own calls, and the process layer. If neither has it, it
// makes a new call and returns true. The caller submits that to a lane, where it
// joins a flight or leads one, through a Redis batch and a source batch to the fill.
func (l *Loader[K, V]) lookUp(ctx context.Context, at *place[K, V], key K, a *answer[K, V]) (isNew bool) {
	m := at.memo
	route := l.route(ctx, at, key)

	// The lock spans the read of the process layer, so that an Invalidate in
	// this scope cannot fall between that read and the memo's copy of it.
	m.mu.Lock()
	defer m.mu.Unlock()
	m.usage.Loads++
	if m.join(key, route, a) {
		return false
	}
	if route.process {
		if item, ok := l.readProcess(m.partition, key, route); ok {
			m.usage.ProcessHits++
			a.value, a.err = l.deliver(item)
			if route.memo {
				m.rememberResult(key, a)
			}
			return false
		}
	}
	if m.newCall(ctx, at, key, route, a); route.join {
		m.remember(key, entry[K, V]{call: a.call})
	}
	return true
}

// deliver turns an item that others may hold into one scope's result.
func (l *Loader[K, V]) deliver(item process.Item[V]) (V, error) {
	switch {
	case !item.Found:
		return item.Value, l.notFound
	case l.copy == nil:
		return item.Value, nil
	default:
		return l.copy(item.Value)
	}
}

// refuse answers a key that has no canonical form.
func (l *Loader[K, V]) refuse(err error, a *answer[K, V]) {
	if errors.Is(err, keys.ErrNull) {
		a.value, a.err = try(l.group, func() (V, error) { return l.deliver(l.absent()) })
	} else {
		a.err = l.badKey(err)
	}
}

func (l *Loader[K, V]) badKey(cause error) error { return l.errorf("%w: %w", ErrBadKey, cause) }

// absent is the item for a key that no row has.
func (l *Loader[K, V]) absent() process.Item[V] {
	if l.source.Empty == nil {
		return process.Item[V]{}
	}
	return process.Item[V]{Value: l.source.Empty(), Found: true}
}
