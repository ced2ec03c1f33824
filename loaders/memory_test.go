package loaders_test

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"weak"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/reqscope"
)

func TestACachedRowDoesNotKeepItsBatch(t *testing.T) {
	type row struct {
		ID   int
		Body [256]byte
	}
	for name, test := range map[string]struct{ immutable, unshared bool }{"copied": {}, "immutable": {immutable: true}, "unshared": {unshared: true}} {
		bubble(t, func(t *testing.T) {
			var block weak.Pointer[row]
			source, options := loaders.Func(func(_ context.Context, ids []int) (map[int]*row, error) {
				rows, found := make([]row, len(ids)), map[int]*row{}
				for i, id := range ids {
					rows[i].ID, found[id] = id, &rows[i]
				}
				block = weak.Make(&rows[0])
				return found, nil
			}), processOnly
			source.Unshared, options.Immutable = test.unshared, test.immutable
			group := openGroup(t, loaders.Config{})
			l := loaders.New(group, "row", source, options)
			func() {
				ctx, done := reqscope.OpenNew(t.Context())
				defer done()
				l.LoadMany(ctx, idsUpTo(100))
			}()
			synctest.Wait()
			if runtime.GC(); block.Value() != nil {
				t.Errorf("%s: the batch's block is still reachable", name)
			}
			cached, _ := l.Load(newScope(t), 150)
			wantEqual(t, "the row", cached.ID, 150)
			wantEqual(t, "hits", group.Stats().Loaders[0].ProcessHits, 1)
		})
	}
}

func liveBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestANoMemoScopeKeepsNothingAfterAnInvalidation(t *testing.T) {
	for _, share := range []loaders.Sharing{{}, loaders.Public} {
		withoutStore(t, loaders.Options{Share: share, NoMemo: true}, func(t *testing.T, n *node) {
			ctx, ids := newScope(t), idsUpTo(500)
			n.LoadThunk(ctx, 1) // so that the memo is never empty
			wantIs(t, n.Invalidate(ctx, 2), nil)
			before := liveBytes()
			for range 40 {
				_, errs := n.LoadMany(ctx, ids)
				wantEqual(t, "errors", errs, nil)
				for i := range ids {
					ids[i] += len(ids)
				}
			}
			wantAtMost(t, "bytes kept for 20,000 keys", liveBytes()-before, 1<<20)
			runtime.KeepAlive(ctx)
		})
	}
}
