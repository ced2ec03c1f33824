package graph

import (
	"context"
	"errors"

	"github.com/99designs/gqlgen/graphql"

	"github.com/fanin-go/fanin/loaders"
)

// Nullable turns not-found into null, for the resolver of a nullable field:
//
//	return graph.Nullable(r.users.Load(ctx, id))
func Nullable[V any](value *V, err error) (*V, error) {
	if errors.Is(err, loaders.ErrNotFound) {
		return nil, nil
	}
	return value, err
}

// Batch is the body of a batch resolver, @goField(batch: true). It loads one
// value for each parent, in order.
//
// A failed key is an error at its own item's path. A missing key is null if the
// field is nullable, and an error if not. Nil parents are skipped. gqlgen calls
// a batch resolver once for each list; the calls for nested lists share a batch.
func Batch[P any, K comparable, V any](ctx context.Context, loader *loaders.Loader[K, V], parents []*P, key func(*P) K) ([]V, error) {
	return loadEach(ctx, loader, parents, always(key), nullable(ctx))
}

// BatchOptional is [Batch] for a key that can be absent, such as a nullable
// foreign key. A parent whose key is nil loads nothing and gets null.
func BatchOptional[P any, K comparable, V any](ctx context.Context, loader *loaders.Loader[K, V], parents []*P, key func(*P) *K) ([]V, error) {
	return loadEach(ctx, loader, parents, func(parent *P) (k K, ok bool) {
		if p := key(parent); p != nil {
			return *p, true
		}
		return k, false
	}, nullable(ctx))
}

// Entities is the body of a federation entity resolver,
// @entityResolver(multi: true). Each representation keeps its position. A
// missing entity is null, and a failed one is null with an error at its path.
func Entities[R any, K comparable, V any](ctx context.Context, loader *loaders.Loader[K, *V], representations []*R, key func(*R) K) ([]*V, error) {
	return loadEach(ctx, loader, representations, always(key), true)
}

func always[T any, K comparable](key func(*T) K) func(*T) (K, bool) {
	return func(item *T) (K, bool) { return key(item), true }
}

// nullable reports whether the field being resolved may be null.
func nullable(ctx context.Context) bool {
	fc := graphql.GetFieldContext(ctx)
	return fc != nil && !fc.NonNull && fc.Field.Field != nil && !fc.Field.Definition.Type.NonNull
}

// loadEach returns one value for each item, and any errors in the form that
// gqlgen spreads over the items.
func loadEach[T any, K comparable, V any](ctx context.Context, loader *loaders.Loader[K, V], items []*T, key func(*T) (K, bool), missingIsNull bool) ([]V, error) {
	keys := make([]K, 0, len(items))
	positions := make([]int, 0, len(items))
	for i, item := range items {
		if item == nil {
			continue
		}
		if k, ok := key(item); ok {
			keys, positions = append(keys, k), append(positions, i)
		}
	}
	loaded, errs := loader.LoadMany(ctx, keys)
	if errs == nil && len(keys) == len(items) {
		return loaded, nil
	}
	if len(loaded) < len(keys) { // the whole call was refused
		return nil, errs[0]
	}

	values := make([]V, len(items))
	var failed graphql.BatchErrorList
	for i, position := range positions {
		switch {
		case errs == nil || errs[i] == nil:
			values[position] = loaded[i]
		case missingIsNull && errors.Is(errs[i], loaders.ErrNotFound):
		default:
			if failed == nil {
				failed = make(graphql.BatchErrorList, len(items))
			}
			failed[position] = errs[i]
		}
	}
	if failed != nil {
		return values, failed
	}
	return values, nil
}
