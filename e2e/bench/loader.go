package main

import (
	"context"
	"errors"

	"github.com/graph-gophers/dataloader/v7"
	"github.com/vikstrous/dataloadgen"
	"golang.org/x/sync/errgroup"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/dataloaderv7"
)

// loader is what workloads call, whichever library is behind it.
type loader[K comparable, V any] interface {
	Load(context.Context, K) (V, error)
	LoadAll(context.Context, []K) ([]V, error)
}

// binding is a table as one stack reads it.
type binding[K comparable, V any] struct {
	// open returns the loader for a request.
	open func(context.Context) loader[K, V]
	// direct reads a list without the loader's timer. It is nil if there is none.
	direct func(context.Context, []K) ([]V, error)
	// invalidate is nil if there is no cache.
	invalidate func(context.Context, K) error
}

// perRequest reports whether open makes something new each time.
func (a approach) perRequest() bool {
	return a.library == viaBridge || a.library == viaDataloadgen || a.library == viaDataloader
}

func bind[K comparable, V any](s *stack, t table[K, V]) binding[K, V] {
	switch {
	case s.isFanin():
		return bindFanin(s, t)
	case s.library == viaMemory:
		return binding[K, V]{open: always[K, V](inMemory[K, V](t.memory))}
	}
	var b binding[K, V]
	fetch, one := t.fetch, t.one
	if s.caching != uncached {
		cache := newSturdy(s, t)
		fetch, one, b.invalidate = cache.fetch, cache.one, cache.invalidate
		if s.caching == halfWarm {
			fetch = cache.fetchHalf
		}
	}
	if s.perRequest() {
		b.direct = perList[K, V]{fetch: fetch}.list
	}
	switch s.library {
	case viaDataloadgen:
		wait := dataloadgen.WithWait(s.wait)
		b.open = func(context.Context) loader[K, V] { return dataloadgen.NewMappedLoader(fetch, wait) }
	case viaDataloader:
		batch, wait := batchFunc(fetch), dataloader.WithWait[K, V](s.wait)
		b.open = func(context.Context) loader[K, V] { return thunks[K, V]{dataloader.NewBatchedLoader(batch, wait)} }
	case viaLists:
		b.open = always[K, V](perList[K, V]{one, fetch})
	default:
		b.open = always[K, V](perKey[K, V](one))
	}
	return b
}

func bindFanin[K comparable, V any](s *stack, t table[K, V]) binding[K, V] {
	source := t.source
	if s.library == viaBridge {
		source = dataloaderv7.Source(batchFunc(t.fetch))
	}
	l := loaders.New(s.group, t.name, source, s.options())
	b := binding[K, V]{
		open:       always[K, V](native[K, V]{l}),
		invalidate: func(ctx context.Context, key K) error { return l.Invalidate(ctx, key) },
	}
	switch s.library {
	case viaBridge:
		b.open = func(ctx context.Context) loader[K, V] { return thunks[K, V]{dataloaderv7.For(ctx, l)} }
	case viaGetOrLoad:
		b.open = always[K, V](perKey[K, V](func(ctx context.Context, key K) (V, error) {
			return l.GetOrLoad(ctx, key, 0, func(ctx context.Context) (V, error) { return t.one(ctx, key) })
		}))
	}
	return b
}

func always[K comparable, V any](l loader[K, V]) func(context.Context) loader[K, V] {
	return func(context.Context) loader[K, V] { return l }
}

// native is a fanin loader.
type native[K comparable, V any] struct{ *loaders.Loader[K, V] }

func (l native[K, V]) LoadAll(ctx context.Context, keys []K) ([]V, error) {
	values, errs := l.LoadMany(ctx, keys)
	return values, errors.Join(errs...)
}

// thunks is a loader with dataloader v7's interface.
type thunks[K comparable, V any] struct{ inner dataloader.Interface[K, V] }

func (l thunks[K, V]) Load(ctx context.Context, key K) (V, error) { return l.inner.Load(ctx, key)() }

func (l thunks[K, V]) LoadAll(ctx context.Context, keys []K) ([]V, error) {
	values, errs := l.inner.LoadMany(ctx, keys)()
	return values, errors.Join(errs...)
}

func batchFunc[K comparable, V any](fetch func(context.Context, []K) (map[K]V, error)) dataloader.BatchFunc[K, V] {
	return func(ctx context.Context, keys []K) []*dataloader.Result[V] {
		found, err := fetch(ctx, keys)
		results, pointers := make([]dataloader.Result[V], len(keys)), make([]*dataloader.Result[V], len(keys))
		for i, key := range keys {
			results[i] = dataloader.Result[V]{Data: found[key], Error: err}
			pointers[i] = &results[i]
		}
		return pointers
	}
}

// perKey reads each key by itself, and those of a list concurrently.
type perKey[K comparable, V any] func(context.Context, K) (V, error)

func (one perKey[K, V]) Load(ctx context.Context, key K) (V, error) { return one(ctx, key) }

func (one perKey[K, V]) LoadAll(ctx context.Context, keys []K) ([]V, error) {
	return concurrently(ctx, one, keys)
}

// concurrently gives each key a goroutine.
func concurrently[K comparable, V any](ctx context.Context, l loader[K, V], keys []K) ([]V, error) {
	if len(keys) == 1 {
		value, err := l.Load(ctx, keys[0])
		return []V{value}, err
	}
	var group errgroup.Group
	values := make([]V, len(keys))
	for i, key := range keys {
		group.Go(func() (err error) {
			values[i], err = l.Load(ctx, key)
			return err
		})
	}
	return values, group.Wait()
}

// perList reads each list with one statement.
type perList[K comparable, V any] struct {
	perKey[K, V]
	fetch func(context.Context, []K) (map[K]V, error)
}

func (l perList[K, V]) LoadAll(ctx context.Context, keys []K) ([]V, error) {
	if len(keys) == 1 {
		return l.perKey.LoadAll(ctx, keys)
	}
	return l.list(ctx, keys)
}

func (l perList[K, V]) list(ctx context.Context, keys []K) ([]V, error) {
	found, err := l.fetch(ctx, keys)
	return mapped(keys, func(key K) V { return found[key] }), err
}

// inMemory reads the dataset.
type inMemory[K comparable, V any] func(K) V

func (get inMemory[K, V]) Load(_ context.Context, key K) (V, error) { return get(key), nil }

func (get inMemory[K, V]) LoadAll(_ context.Context, keys []K) ([]V, error) {
	return mapped(keys, get), nil
}

func mapped[A, B any](in []A, f func(A) B) []B {
	out := make([]B, len(in))
	for i, a := range in {
		out[i] = f(a)
	}
	return out
}

// sequence returns the n ids that follow after.
func sequence(after, n int64) []int64 {
	ids := make([]int64, n)
	for i := range ids {
		ids[i] = after + 1 + int64(i)
	}
	return ids
}
