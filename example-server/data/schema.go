// Package data is the example's tables, and the loaders and writes over them.
package data

import (
	"context"
	_ "embed"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/loaders/pg"
)

// Org is a row of orgs.
type Org struct {
	ID   int64
	Name string
}

// User is a row of users.
type User struct {
	ID    int64  `json:"id"`
	Name  string `json:"name"`
	Email string `json:"email"`
	Plan  string `json:"plan"`
	OrgID int64  `json:"orgId"`
}

// Post is a row of posts.
type Post struct {
	ID       int64
	AuthorID int64
	Title    string
}

// Comment is a row of comments.
type Comment struct {
	ID       int64
	AuthorID int64
	Body     string
}

// Tag is a row of tags.
type Tag struct {
	ID   int64
	Name string
}

// gqlgen binds a generic type by an alias that has the schema's name for it.
type (
	// MemberConnection is a page of an org's users.
	MemberConnection = pg.Connection[User]
	// MemberEdge is one of them.
	MemberEdge = pg.Edge[User]
	// PageInfo serves every connection.
	PageInfo = pg.PageInfo
)

// Note is a row of notes.
type Note struct {
	ID     int64
	UserID int64
	Body   string
}

var (
	//go:embed schema.sql
	schema string
	//go:embed lists.sql
	lists string
)

// migrations run in order, each unless its table exists.
var migrations = []struct{ table, sql string }{{"dataset", schema}, {"post_tags", lists}}

// Prepare creates and fills the tables if they are absent, and returns the id
// of this copy of the data. Several instances may call it at once.
func Prepare(ctx context.Context, pool *pgxpool.Pool) (dataset string, err error) {
	err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `select pg_advisory_xact_lock(hashtext('fanin_example'))`); err != nil {
			return err
		}
		for _, migration := range migrations {
			var exists bool
			if err := tx.QueryRow(ctx,
				`select exists (select from pg_tables where schemaname = 'fanin_example' and tablename = $1)`, migration.table,
			).Scan(&exists); err != nil {
				return err
			}
			if !exists {
				if _, err := tx.Exec(ctx, migration.sql); err != nil {
					return err
				}
			}
		}
		return tx.QueryRow(ctx, `select id from fanin_example.dataset`).Scan(&dataset)
	})
	if err != nil {
		return "", fmt.Errorf("preparing the schema fanin_example: %w", err)
	}
	return dataset, nil
}
