package loaders

import (
	"context"
	"errors"

	"github.com/fanin-go/fanin/internal/layers"
	"github.com/fanin-go/fanin/internal/scope"
	"github.com/fanin-go/fanin/internal/swap"
)

// checkSource lets a test declare a source that has no database, in order to swap it.
func (l *Loader[K, V]) checkSource() error {
	err := l.source.Check(l.options)
	if _, underTest := swap.Groups.Load(l.group); !underTest || !errors.Is(err, swap.ErrNoDatabase) {
		return err
	}
	l.source.Fetch = func(context.Context, Batch[K]) (map[K]V, error) {
		return nil, l.errorf("its source has no database; load under the context that loadertest.Swap returns for it")
	}
	return nil
}

// swapped answers keys from the map that a test has put in place of the source,
// or returns nil.
func (l *Loader[K, V]) swapped(ctx *fetchContext, keys []K) []result[V] {
	if ctx.Mode&scope.Swapped == 0 {
		return nil
	}
	current, _ := ctx.Value(swap.Key[Loader[K, V]]{Loader: l}).(func() map[K]V)
	if current == nil {
		return nil
	}
	values := current()
	if values == nil {
		return nil
	}
	values = foldKeys(values, l.folded)
	results := make([]result[V], len(keys))
	for i, key := range keys {
		if value, ok := values[l.folded(key)]; ok {
			results[i].Value = layers.Item[V]{Value: value, Found: true}
		} else {
			results[i].Value = l.absent()
		}
	}
	return results
}
