package outbox_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/outbox"
)

func Example() {
	box, err := outbox.New(outbox.Config{Schema: "shop_outbox", Rules: []outbox.Rule{
		{Table: "users", Columns: []string{"id"}, Kind: "user"},
		{Table: "posts", Columns: []string{"author_id"}, Kind: "postsByAuthor"},
		{Table: "memberships", Columns: []string{"user_id"}, Partition: true},
	}})
	if err != nil {
		log.Fatal(err)
	}
	migration := box.SQL()
	firstLine, _, _ := strings.Cut(migration, "\n")
	fmt.Println(firstLine)
	// Output:
	// -- fanin's invalidation outbox, format 1.
}

func ExampleOutbox_Relay() {
	var (
		ctx   context.Context // ends at shutdown
		pool  *pgxpool.Pool
		group *loaders.Group // with its loaders declared
		box   *outbox.Outbox
	)
	if err := box.Apply(ctx, pool); err != nil {
		log.Fatal(err)
	}
	go func() {
		if err := box.Relay(ctx, pool, group); err != nil {
			log.Fatal(err)
		}
	}()
}
