package loadertest

import (
	"context"
	"testing"

	"github.com/fanin-go/fanin/internal/scope"
	"github.com/fanin-go/fanin/internal/swap"
	"github.com/fanin-go/fanin/loaders"
)

// Swap returns a context under which the loader reads values in place of its source,
// until the test ends. That holds in every partition, and for GetOrLoad too. A key
// that the map lacks is not found, or has a list source's empty list.
//
// Under the context, loads are batched and memoized, but no loader reads or fills a
// cache. Other contexts see nothing of it, so parallel tests may share a loader.
func Swap[K comparable, V any](ctx context.Context, t testing.TB, loader *loaders.Loader[K, V], values map[K]V) context.Context {
	t.Helper()
	if loader == nil {
		t.Fatal("loadertest: the loader to swap is nil")
	}
	if values == nil {
		values = map[K]V{}
	}
	// Not t.Context, which ends before the cleanups that may still load.
	test, end := context.WithCancel(context.Background())
	t.Cleanup(end)
	ctx = context.WithValue(ctx, swap.Key[loaders.Loader[K, V]]{Loader: loader}, func() map[K]V {
		if test.Err() != nil {
			return nil
		}
		return values
	})
	const mode = scope.Swapped | scope.Current
	if scope.From(ctx).Scope == nil {
		return scope.With(ctx, mode)
	}
	ctx, done := scope.Open(ctx, mode) // the caller's memo and batches are not for these values
	t.Cleanup(done)
	return ctx
}
