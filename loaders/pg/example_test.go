package pg_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
)

// This needs a database with a users table, at DATABASE_URL.
func Example() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	group, err := loaders.NewGroup(loaders.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer group.Close(ctx)

	type User struct {
		ID   int64
		Name string
	}
	users := loaders.New(group, "user",
		pg.One(pool, `select id, name from users where id = any($1)`, func(u *User) int64 { return u.ID }),
		loaders.Options{Share: loaders.Public, ProcessTTL: time.Minute})

	err = pg.InTx(ctx, pool, func(ctx context.Context, tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `update users set name = 'renamed' where id = 7`); err != nil {
			return err
		}
		fmt.Println(users.Load(ctx, 7)) // sees the write
		return users.Invalidate(ctx, 7) // waits for the commit
	})
	if err != nil && !errors.Is(err, pg.ErrNotInvalidated) {
		log.Print("the write failed: ", err)
	}
}

func ExampleSetPartition() {
	pool, err := pgxpool.New(context.Background(), "postgres://localhost/shop") // connects on first use
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	type Note struct{ ID int64 }
	notes := pg.One(pool, `select id from notes where id = any($1)`, func(n *Note) int64 { return n.ID },
		pg.SetPartition("app.tenant"))

	// loaders.New makes this check.
	fmt.Println(notes.Check(loaders.Options{Share: loaders.Public}))
	// Output:
	// pg: BindPartition, SetPartition and SetSchema need a partition; set Options.Share to loaders.PartitionBy(...)
}
