package loaders_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/reqscope"
)

func Example() {
	group, err := loaders.NewGroup(loaders.Config{})
	if err != nil {
		panic(err)
	}
	defer group.Close(context.Background())

	table := map[int64]string{1: "free", 2: "team"}
	plans := loaders.New(group, "plan", loaders.Func(func(_ context.Context, ids []int64) (map[int64]string, error) {
		fmt.Println("fetch", ids)
		found := map[int64]string{}
		for _, id := range ids {
			if plan, ok := table[id]; ok {
				found[id] = plan
			}
		}
		return found, nil
	}), loaders.Options{Share: loaders.Public, ProcessTTL: time.Minute})

	request := func() {
		ctx, done := reqscope.Open(context.Background())
		defer done()
		values, errs := plans.LoadMany(ctx, []int64{2, 1, 99})
		fmt.Println(values[:2], errors.Is(errs[2], loaders.ErrNotFound))
	}
	request()
	request()

	table[1] = "pro"
	if err := plans.Invalidate(context.Background(), 1); err != nil {
		panic(err)
	}
	request()
	// Output:
	// fetch [2 1 99]
	// [team free] true
	// [team free] true
	// fetch [1]
	// [team pro] true
}
