package sqldb_test

import (
	"context"
	"database/sql"
	"log"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/sqldb"
)

// The tests of this package need drivers and an ORM, and are in the module e2e/stacks.
func Example() {
	type User struct {
		ID   int64
		Name string
	}
	var (
		db    *sql.DB
		group *loaders.Group
		// usersByID is a query of an ORM, of sqlc, or your own.
		usersByID func(context.Context, sqldb.Conn, []int64) ([]*User, error)
	)
	users := loaders.New(group, "user", sqldb.One(db, usersByID, func(u *User) int64 { return u.ID }), loaders.Options{})

	err := sqldb.InTx(context.Background(), db, func(ctx context.Context, tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, "update users set name = 'Ada' where id = 1"); err != nil {
			return err
		}
		return users.Invalidate(ctx, 1) // waits for the commit
	})
	if err != nil {
		log.Print(err)
	}
}
