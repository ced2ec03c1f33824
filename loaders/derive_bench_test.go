package loaders_test

import (
	"context"
	"errors"
	"testing"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/reqscope"
)

// BenchmarkParts opens a scope for each load, with no store, on a source in memory.
func BenchmarkParts(b *testing.B) {
	const hot, parts = 1024, 100
	group, err := loaders.NewGroup(loaders.Config{})
	if err != nil {
		b.Fatal(err)
	}
	defer group.Close(context.Background())
	plain := loaders.New(group, "plain", nesting(func(context.Context, int) (string, error) { return "v1", nil }), processOnly)
	derived := loaders.New(group, "derived", loaders.Derive(func(ctx context.Context, id int) (string, error) {
		ids := make([]int, parts)
		for i := range ids {
			ids[i] = id*parts + i
		}
		values, errs := plain.LoadMany(ctx, ids)
		return values[0], errors.Join(errs...)
	}), processOnly)
	load := func(l *loaders.Loader[int, string], id int) {
		ctx, done := reqscope.OpenNew(context.Background())
		defer done()
		if value, err := l.Load(ctx, id); value != "v1" {
			b.Fatal(value, err)
		}
	}
	for id := range hot {
		load(derived, id)
	}
	for _, l := range []*loaders.Loader[int, string]{plain, derived} {
		b.Run(l.Name()+" hit", func(b *testing.B) {
			for turn := 0; b.Loop(); turn++ {
				load(l, turn%hot)
			}
		})
	}
	b.Run("derived miss", func(b *testing.B) {
		for turn := 0; b.Loop(); turn++ {
			_ = derived.Invalidate(b.Context(), turn%hot) // only a store can fail
			load(derived, turn%hot)
		}
	})
}
