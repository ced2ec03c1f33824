package loaders_test

import (
	"context"
	"testing"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/reqscope"
)

func TestABatchSaysWhetherItsRowsMayBeCached(t *testing.T) {
	group, err := loaders.NewGroup(loaders.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer group.Close(context.Background())
	type loader = *loaders.Loader[int, bool]
	tell := loaders.Source[int, bool]{Fetch: func(_ context.Context, batch loaders.Batch[int]) (map[int]bool, error) {
		return map[int]bool{1: batch.Shared}, nil
	}}
	around := func(inner loader) loaders.Source[int, bool] {
		return loaders.Func(func(ctx context.Context, _ []int) (map[int]bool, error) {
			shared, err := inner.Load(ctx, 1)
			return map[int]bool{1: shared}, err
		})
	}
	public := loaders.Options{Share: loaders.Public}
	private := loaders.New(group, "private", tell, loaders.Options{})
	between := loaders.New(group, "between", around(private), loaders.Options{})
	for l, want := range map[loader]bool{
		private: false,
		between: false,
		loaders.New(group, "shared", tell, public):           true,
		loaders.New(group, "outer", around(between), public): true,
	} {
		ctx, end := reqscope.OpenNew(t.Context())
		if got, err := l.Load(ctx, 1); got != want || err != nil {
			t.Errorf("%s: Shared is %t (%v)", l.Name(), got, err)
		}
		ctx, tx := loaders.Begin(ctx)
		if got, err := l.Load(ctx, 1); got || err != nil {
			t.Errorf("%s in a transaction: Shared is %t (%v)", l.Name(), got, err)
		}
		tx.Rollback()
		end()
	}
}
