package loaders

import (
	"context"
	"errors"
	"fmt"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/coverage"
)

// Source is where a loader's values come from. Package pg makes sources from
// SQL; [Func] and [Positional] make them from functions.
type Source[K comparable, V any] struct {
	// Fetch returns the values that exist for a batch's keys. To fail only
	// some keys it returns [KeyErrors] beside the map. It must not change the
	// values once it has returned them.
	Fetch func(ctx context.Context, batch Batch[K]) (map[K]V, error)
	// Fingerprint changes when the meaning of the values does, such as the SQL.
	// Without one, a loader that uses Redis needs Options.Version.
	Fingerprint string
	// Empty gives the value of an absent key, for one-to-many sources.
	// Without it, an absent key is [ErrNotFound].
	Empty func() V
	// Unshared promises that each value is made by its fetch and kept by nothing
	// else, so that a scope that is alone in wanting it needs no copy.
	Unshared bool
	// NotFound is an error that the loader's not-found errors also match.
	NotFound error
	// Check refuses, at declaration, options that the source cannot serve.
	Check func(Options) error
	// Inspect is set by package pg, and tells [Group.Check] what the source reads.
	// A source without it is trusted to be invalidated for all that it reads.
	Inspect coverage.Inspector
	// Reads is set by package pg if the source has replicas, for [Group.Stats].
	Reads func() ReadStats
	// Codec replaces the default codec.
	Codec cache.Codec[V]
	// Equal replaces the deep comparison of shadow validation. It must not
	// change its arguments.
	Equal func(a, b V) bool

	closuresOnly bool
	derive       func(context.Context, K) (V, error)
}

// Batch is the input of one fetch.
type Batch[K comparable] struct {
	// Keys are distinct, and spelled as [Options.Spelling] says.
	Keys []K
	// Partition is empty unless the loader is partitioned.
	Partition string
	// Shared is set if the rows may be cached, so that they must not come from a
	// replica that may lag: this fetch, or one around it, is a shared loader's and
	// is not in a transaction.
	Shared bool
	// Canonical returns one key for all the spellings of a row's key.
	Canonical func(K) K
}

// Func returns a source that calls fetch. A key that is absent from its map is
// not found.
func Func[K comparable, V any](fetch func(ctx context.Context, keys []K) (map[K]V, error)) Source[K, V] {
	if fetch == nil {
		return Source[K, V]{}
	}
	return Source[K, V]{Fetch: func(ctx context.Context, batch Batch[K]) (map[K]V, error) {
		return fetch(ctx, batch.Keys)
	}}
}

// Positional returns a source over a fetch function in dataloadgen's form: one
// value per key, in order, and no errors, one per key, or one for the batch.
func Positional[K comparable, V any](fetch func(ctx context.Context, keys []K) ([]V, []error)) Source[K, V] {
	if fetch == nil {
		return Source[K, V]{}
	}
	return Func(func(ctx context.Context, keys []K) (map[K]V, error) {
		values, errs := fetch(ctx, keys)
		if len(errs) == 1 && len(keys) > 1 {
			if errs[0] != nil {
				return nil, errs[0]
			}
			errs = nil
		}
		if len(errs) != 0 && len(errs) != len(keys) {
			return nil, fmt.Errorf("the fetch returned %d errors for %d keys", len(errs), len(keys))
		}
		found, failed := make(map[K]V, len(keys)), KeyErrors[K]{}
		for i, key := range keys {
			switch {
			case len(errs) > 0 && errs[i] != nil:
				failed[key] = errs[i]
			case len(values) != len(keys):
				return nil, fmt.Errorf("the fetch returned %d values for %d keys", len(values), len(keys))
			default:
				found[key] = values[i]
			}
		}
		if len(failed) > 0 {
			return found, failed
		}
		return found, nil
	})
}

// NoSource is the source of a loader that is used only through
// [Loader.GetOrLoad].
func NoSource[K comparable, V any]() Source[K, V] {
	return Source[K, V]{closuresOnly: true, Fetch: func(context.Context, Batch[K]) (map[K]V, error) {
		return nil, errors.New("fanin: the loader has no source; call GetOrLoad")
	}}
}
