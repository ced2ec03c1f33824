package loaders

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/keys"
	"github.com/fanin-go/fanin/reqscope"
)

// Load returns the value for key, or an error that matches [ErrNotFound].
func (l *Loader[K, V]) Load(ctx context.Context, key K) (V, error) {
	return l.start(ctx, key, nil).wait(ctx)
}

// LoadThunk starts a load, and returns a function that waits for it.
func (l *Loader[K, V]) LoadThunk(ctx context.Context, key K) func() (V, error) {
	started := l.start(ctx, key, nil)
	return sync.OnceValues(func() (V, error) { return started.wait(ctx) })
}

// GetOrLoad is like [Loader.Load], but a miss calls load in place of the
// source, alone and with its own timeout; zero means the loader's. load must
// use the context that it is given, and may return [ErrNotFound].
func (l *Loader[K, V]) GetOrLoad(ctx context.Context, key K, timeout time.Duration, load func(context.Context) (V, error)) (V, error) {
	if load == nil || timeout < 0 {
		var none V
		return none, l.errorf("GetOrLoad needs a function, and a timeout that is not negative")
	}
	return l.start(ctx, key, &closure[V]{load: load, timeout: timeout}).wait(ctx)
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
}

func (a answer[K, V]) wait(ctx context.Context) (V, error) {
	if a.call != nil {
		return a.call.wait(ctx)
	}
	return a.value, a.err
}

// start starts the load of one key.
func (l *Loader[K, V]) start(ctx context.Context, key K, own *closure[V]) answer[K, V] {
	at, err := l.locate(ctx, 1)
	if err != nil {
		return answer[K, V]{err: err}
	}
	key, err = l.keys.Canonical(key)
	if err != nil {
		return l.refuse(err)
	}
	if at.memo == nil {
		return l.direct(ctx, at.partition, []K{key}, own)[0]
	}
	a, isNew := l.lookUp(ctx, &at, key, own)
	if isNew {
		at.submit(ctx, a.call)
	}
	return a
}

// lookUp takes one key through the steps that need no batch: the memo, the
// scope's own calls, and the process layer. If none has it, it returns a new
// call, which the caller submits to a lane. There the call joins a flight or
// leads one, through a Redis batch and a source batch to the fill.
func (l *Loader[K, V]) lookUp(ctx context.Context, at *place[K, V], key K, own *closure[V]) (a answer[K, V], isNew bool) {
	m := at.memo
	if at.mode&reqscope.Disabled == 0 {
		if a, ok := m.recall(key); ok {
			return a, false
		}
	}
	route := l.route(ctx, at, key)

	// The lock spans the read of the process layer, so that an Invalidate in
	// this scope cannot fall between that read and the memo's copy of it.
	m.mu.Lock()
	defer m.mu.Unlock()
	m.usage.Loads++
	if a, ok := m.join(key, route); ok {
		return a, false
	}
	if route.process {
		if item, ok := l.readProcess(m.partition, key, route); ok {
			m.usage.ProcessHits++
			a.value, a.err = l.deliver(item)
			if route.memo && (a.err == nil || !item.Found) {
				m.remember(key, entry[K, V]{value: a.value, absent: a.err != nil})
			}
			return a, false
		}
	}
	if a.err = ctx.Err(); a.err != nil {
		return a, false
	}
	a.call = m.newCall(ctx, key, route, own)
	return a, true
}

// deliver turns an item that others may hold into one scope's result.
func (l *Loader[K, V]) deliver(item cache.Item[V]) (V, error) {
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
func (l *Loader[K, V]) refuse(err error) (a answer[K, V]) {
	if !errors.Is(err, keys.ErrNull) {
		return answer[K, V]{err: l.errorf("%w: %w", ErrBadKey, err)}
	}
	a.value, a.err = try(l.group, func() (V, error) { return l.deliver(l.absent()) })
	return a
}

// absent is the item for a key that no row has.
func (l *Loader[K, V]) absent() cache.Item[V] {
	if l.source.Empty == nil {
		return cache.Item[V]{}
	}
	return cache.Item[V]{Value: l.source.Empty(), Found: true}
}
