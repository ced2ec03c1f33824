// Package dataloaderv7 lets code written for graph-gophers/dataloader v7 run on
// fanin: [Source] takes its batch functions, and [For] gives its resolvers the
// interface that they already call. docs/migrating.md lists the differences.
package dataloaderv7

import (
	"context"
	"fmt"
	"slices"

	"github.com/graph-gophers/dataloader/v7"

	"github.com/fanin-go/fanin/loaders"
)

// Option configures [Source] or [For].
type Option[K comparable, V any] struct{ tracer dataloader.Tracer[K, V] }

// WithTracer makes [Source] call the tracer's TraceBatch, and [For] its
// TraceLoad and TraceLoadMany.
func WithTracer[K comparable, V any](tracer dataloader.Tracer[K, V]) Option[K, V] {
	return Option[K, V]{tracer: tracer}
}

func tracerOf[K comparable, V any](options []Option[K, V]) dataloader.Tracer[K, V] {
	if len(options) == 0 {
		return nil
	}
	return options[len(options)-1].tracer
}

// Source returns a source that calls fetch, which gives one result per key, in
// order. A result whose error matches [loaders.ErrNotFound] is cached as absent;
// no other error is cached.
func Source[K comparable, V any](fetch dataloader.BatchFunc[K, V], options ...Option[K, V]) loaders.Source[K, V] {
	if fetch == nil {
		return loaders.Source[K, V]{}
	}
	tracer := tracerOf(options)
	return loaders.Positional(func(ctx context.Context, keys []K) ([]V, []error) {
		// Results follow the order that fetch was given, even if it edits its keys.
		given := slices.Clone(keys)
		var results []*dataloader.Result[V]
		if tracer != nil {
			var finish dataloader.TraceBatchFinishFunc[V]
			ctx, finish = tracer.TraceBatch(ctx, given)
			defer func() { finish(results) }()
		}
		results = fetch(ctx, given)
		if len(results) != len(keys) {
			return nil, []error{fmt.Errorf("the batch function returned %d results for %d keys", len(results), len(keys))}
		}
		values, errs := make([]V, len(keys)), make([]error, len(keys))
		for i, result := range results {
			if errs[i] = dataloader.ErrNoResultProvided; result != nil {
				values[i], errs[i] = result.Data, result.Error
			}
		}
		return values, errs
	})
}
