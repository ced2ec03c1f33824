package loaders

import (
	"context"
	"errors"
	"maps"

	"github.com/fanin-go/fanin/internal/match"
)

// One returns a source of one row per key. fetch returns the rows of some keys in
// any order, and key says which key a row answers. A key without a row is not found,
// and a key with two fails alone. fetch may return [KeyErrors] beside its rows.
func One[K comparable, Row any](fetch func(ctx context.Context, keys []K) ([]Row, error), key func(Row) K) Source[K, Row] {
	return fromRows(fetch, key, func(rows []Row, keyAt func(int) K, _ int, failed KeyErrors[K]) map[K]Row {
		return match.One(rows, keyAt, func(key K, err error) { failed[key] = err })
	})
}

// Many is [One] for any number of rows per key. They keep their order, and a key
// without rows has an empty list.
func Many[K comparable, Row any](fetch func(ctx context.Context, keys []K) ([]Row, error), key func(Row) K) Source[K, []Row] {
	source := fromRows(fetch, key, func(rows []Row, keyAt func(int) K, keys int, _ KeyErrors[K]) map[K][]Row {
		return match.Many(rows, keyAt, keys)
	})
	source.Empty = func() []Row { return []Row{} }
	return source
}

func fromRows[K comparable, Row, V any](
	fetch func(context.Context, []K) ([]Row, error), key func(Row) K,
	collect func(rows []Row, keyAt func(int) K, keys int, failed KeyErrors[K]) map[K]V,
) Source[K, V] {
	if fetch == nil || key == nil {
		return Source[K, V]{Check: func(Options) error {
			return errors.New("the source needs a function that returns rows, and one that gives a row's key")
		}}
	}
	return Source[K, V]{Fetch: func(ctx context.Context, batch Batch[K]) (map[K]V, error) {
		rows, err := fetch(ctx, batch.Keys)
		given, perKey := errors.AsType[KeyErrors[K]](err)
		if err != nil && !perKey {
			return nil, err
		}
		failed := KeyErrors[K]{}
		maps.Copy(failed, given)
		values := collect(rows, func(i int) K { return batch.Canonical(key(rows[i])) }, len(batch.Keys), failed)
		if len(failed) == 0 {
			return values, nil
		}
		return values, failed
	}}
}
