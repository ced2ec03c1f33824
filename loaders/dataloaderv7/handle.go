package dataloaderv7

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/graph-gophers/dataloader/v7"

	"github.com/fanin-go/fanin/internal/scope"
	"github.com/fanin-go/fanin/loaders"
)

// For returns loader as a [dataloader.Interface] for the scope of ctx. Call it
// where you made a dataloader for each request.
//
// Each call uses the scope of its own context, such as a mutation's, or that of
// ctx if it has none. Clear, ClearAll and Flush reach all of these scopes.
func For[K comparable, V any](ctx context.Context, loader *loaders.Loader[K, V], options ...Option[K, V]) dataloader.Interface[K, V] {
	in := scope.From(ctx).Scope
	return &handle[K, V]{loader: loader, tracer: tracerOf(options), ctx: ctx, scope: in}
}

type handle[K comparable, V any] struct {
	loader *loaders.Loader[K, V]
	tracer dataloader.Tracer[K, V] // or nil
	ctx    context.Context
	scope  *scope.Scope // of ctx, or nil

	mu sync.Mutex // guards others and sweepAt
	// others has a context for each further scope that the handle was used in.
	others  map[*scope.Scope]context.Context
	sweepAt int
}

func (h *handle[K, V]) Load(ctx context.Context, key K) dataloader.Thunk[V] {
	if h.tracer == nil {
		return h.loader.LoadThunk(h.scoped(ctx), key)
	}
	// As in dataloader, the batch does not run under one key's span.
	_, finish := h.tracer.TraceLoad(ctx, key)
	thunk := h.loader.LoadThunk(h.scoped(ctx), key)
	finish(thunk)
	return thunk
}

func (h *handle[K, V]) LoadMany(ctx context.Context, keys []K) dataloader.ThunkMany[V] {
	if h.tracer == nil || len(keys) > loaders.MaxKeys {
		return h.loader.LoadManyThunk(h.scoped(ctx), keys)
	}
	ctx, finishMany := h.tracer.TraceLoadMany(ctx, keys)
	finishes := make([]dataloader.TraceLoadFinishFunc[V], len(keys))
	for i, key := range keys {
		_, finishes[i] = h.tracer.TraceLoad(ctx, key)
	}
	// Every key is queued first, because a tracer may wait for its thunk.
	thunk := h.loader.LoadManyThunk(h.scoped(ctx), keys)
	for i, finish := range finishes {
		finish(func() (V, error) {
			values, errs := thunk()
			if errs == nil {
				return values[i], nil
			}
			return values[i], errs[i]
		})
	}
	finishMany(thunk)
	return thunk
}

func (h *handle[K, V]) Prime(ctx context.Context, key K, value V) dataloader.Interface[K, V] {
	h.loader.PrimeIfAbsent(h.scoped(ctx), key, value)
	return h
}

func (h *handle[K, V]) Clear(ctx context.Context, key K) dataloader.Interface[K, V] {
	h.scoped(ctx)
	h.inEachScope(func(ctx context.Context) { h.loader.Clear(ctx, key) })
	return h
}

func (h *handle[K, V]) ClearAll() dataloader.Interface[K, V] {
	h.inEachScope(h.loader.ClearAll)
	return h
}

func (h *handle[K, V]) Flush() { h.inEachScope(h.loader.Flush) }

// scoped returns the context to call the loader with, and notes its scope.
func (h *handle[K, V]) scoped(ctx context.Context) context.Context {
	switch in := scope.From(ctx).Scope; in {
	case h.scope:
	case nil:
		return borrowed{Context: ctx, lender: h.ctx}
	default:
		h.note(ctx, in)
	}
	return ctx
}

func (h *handle[K, V]) note(ctx context.Context, in *scope.Scope) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.others == nil {
		h.others = map[*scope.Scope]context.Context{}
	}
	h.others[in] = ctx
	// A websocket's handle meets a scope per event, and must not keep them all.
	if len(h.others) > h.sweepAt {
		maps.DeleteFunc(h.others, func(_ *scope.Scope, ctx context.Context) bool {
			open := scope.From(ctx).Scope
			return open == nil
		})
		h.sweepAt = 2 * len(h.others)
	}
}

func (h *handle[K, V]) inEachScope(do func(context.Context)) {
	h.mu.Lock()
	others := slices.Collect(maps.Values(h.others))
	h.mu.Unlock()
	do(h.ctx)
	for _, ctx := range others {
		do(ctx)
	}
}

// borrowed is a context, such as context.TODO(), that takes the values it lacks
// from another, and with them the scope.
type borrowed struct {
	context.Context
	lender context.Context
}

func (c borrowed) Value(key any) any {
	if value := c.Context.Value(key); value != nil {
		return value
	}
	return c.lender.Value(key)
}
