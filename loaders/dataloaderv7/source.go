// Package dataloaderv7 lets code written for graph-gophers/dataloader v7 run on
// fanin: [Source] takes its batch functions, and [For] gives its resolvers the
// interface that they already call. docs/migrating.md lists the differences.
package dataloaderv7

import (
	"context"
	"errors"
	"fmt"
	"reflect"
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
	return loaders.Func(func(ctx context.Context, keys []K) (map[K]V, error) {
		// Results follow the order that fetch was given, even if it edits its keys.
		given := slices.Clone(keys)
		var results []*dataloader.Result[V]
		if tracer != nil {
			var finish dataloader.TraceBatchFinishFunc[V]
			ctx, finish = tracer.TraceBatch(ctx, given)
			defer func() { finish(results) }()
		}
		results = fetch(ctx, given)
		return byKey(keys, results)
	})
}

func byKey[K comparable, V any](keys []K, results []*dataloader.Result[V]) (map[K]V, error) {
	if len(results) != len(keys) {
		return nil, fmt.Errorf("the batch function returned %d results for %d keys", len(results), len(keys))
	}
	if err := batchError(results); err != nil {
		return nil, err
	}
	found, failed := make(map[K]V, len(keys)), loaders.KeyErrors[K]{}
	for i, result := range results {
		switch {
		case result == nil:
			failed[keys[i]] = dataloader.ErrNoResultProvided
		case result.Error != nil:
			failed[keys[i]] = result.Error
		default:
			found[keys[i]] = result.Data
		}
	}
	if len(failed) > 0 {
		return found, failed
	}
	return found, nil
}

// batchError returns the error that every result has, which is how a batch
// function reports a failed query. Failing the whole batch has it retried per
// scope, so that one request's bad key neither fails another nor shows in its error.
func batchError[V any](results []*dataloader.Result[V]) (err error) {
	for _, result := range results {
		switch {
		case result == nil || result.Error == nil || errors.Is(result.Error, loaders.ErrNotFound):
			return nil
		case err == nil:
			err = result.Error
		case !reflect.DeepEqual(result.Error, err):
			return nil
		}
	}
	return err
}
