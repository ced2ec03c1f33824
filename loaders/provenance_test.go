package loaders

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/layers"
	"github.com/fanin-go/fanin/internal/memstore"
	"github.com/fanin-go/fanin/reqscope"
)

// itemOf is Load, for the whole item.
func itemOf(ctx context.Context, t *testing.T, l *Loader[int, int], key int) layers.Item[int] {
	t.Helper()
	var (
		c call[int, int]
		a answer[int, int]
	)
	if err := l.locate(ctx, 1, &c); err != nil {
		t.Fatal(err)
	}
	c.start(key, &a)
	if _, _ = c.finish(&a); a.err != nil || a.item.Provenance == nil {
		t.Fatalf("got %+v and %v, want an item with a provenance", a.item, a.err)
	}
	synctest.Wait()
	return a.item
}

// instanceOn returns a loader with both layers, in which only key 1 has a row.
func instanceOn(t *testing.T, store cache.Store, afterRead func()) *Loader[int, int] {
	group, err := NewGroup(Config{Namespace: "test", Store: store})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = group.Close(context.Background()) })
	return New(group, "row", Func(func(_ context.Context, keys []int) (map[int]int, error) {
		if afterRead(); keys[0] != 1 {
			return nil, nil
		}
		return map[int]int{1: 1}, nil
	}), Options{Share: Public, ProcessTTL: time.Hour, RedisTTL: time.Hour, Version: "1"})
}

func openScope(t *testing.T) context.Context {
	ctx, done := reqscope.OpenNew(t.Context())
	t.Cleanup(done)
	return ctx
}

func TestAHoldTravelsWithItsValueUntilAnInvalidation(t *testing.T) {
	for _, key := range []int{1, 2} {
		synctest.Test(t, func(t *testing.T) {
			store := memstore.New()
			writer, reader := instanceOn(t, store, func() {}), instanceOn(t, store, func() {})
			var all []*layers.Provenance
			for _, step := range []struct {
				loader *Loader[int, int]
				from   layers.Origin
			}{{writer, layers.FromSource}, {writer, layers.FromProcess}, {reader, layers.FromRedis}, {reader, layers.FromProcess}} {
				ctx := openScope(t)
				item := itemOf(ctx, t, step.loader, key)
				if item.From != step.from || item.Provenance.Until <= 0 || item.Provenance.Until > time.Hour {
					t.Fatalf("got %+v until %v, want it from layer %d for up to an hour", item, item.Provenance.Until, step.from)
				}
				if recalled := itemOf(ctx, t, step.loader, key); *recalled.Provenance != *item.Provenance {
					t.Fatalf("the memo changed the provenance from layer %d", step.from)
				}
				all = append(all, item.Provenance)
			}
			for _, invalidated := range []int{3, key} {
				if err := writer.Invalidate(t.Context(), invalidated); err != nil {
					t.Fatal(err)
				}
				itemOf(openScope(t), t, reader, 4) // which reads the log
				for i, p := range all {
					if p.Hold.Valid() != (invalidated != key) {
						t.Errorf("after invalidating %d, hold %d on key %d is valid: %v", invalidated, i, key, p.Hold.Valid())
					}
				}
			}
		})
	}
}

func TestAValueThatIsInvalidatedDuringItsReadArrivesRevoked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l *Loader[int, int]
		l = instanceOn(t, memstore.New(), func() { _ = l.Invalidate(t.Context(), 1) })
		if itemOf(openScope(t), t, l, 1).Provenance.Hold.Valid() {
			t.Error("the hold is valid")
		}
	})
}
