package dataloaderv7_test

import (
	"context"
	"fmt"
	"log"

	"github.com/graph-gophers/dataloader/v7"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/dataloaderv7"
	"github.com/fanin-go/fanin/reqscope"
)

func Example() {
	batchUsers := func(_ context.Context, ids []int) []*dataloader.Result[string] {
		results := make([]*dataloader.Result[string], len(ids))
		for i, id := range ids {
			results[i] = &dataloader.Result[string]{Data: fmt.Sprint("user ", id)}
		}
		return results
	}

	// Once, at start-up.
	group, err := loaders.NewGroup(loaders.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer group.Close(context.Background())
	users := loaders.New(group, "user", dataloaderv7.Source(batchUsers), loaders.Options{})

	// For each request. In a server, middleware.Scope opens the scope.
	ctx, done := reqscope.Open(context.Background())
	defer done()
	loader := dataloaderv7.For(ctx, users)

	one, many := loader.Load(ctx, 7), loader.LoadMany(ctx, []int{8, 7})
	fmt.Println(one())
	fmt.Println(many())
	// Output:
	// user 7 <nil>
	// [user 8 user 7] []
}
