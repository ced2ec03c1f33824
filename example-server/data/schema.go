// Package data is the example's tables, and the loaders and writes over them.
package data

import (
	"context"
	_ "embed"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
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

// Note is a row of notes.
type Note struct {
	ID     int64
	UserID int64
	Body   string
}

//go:embed schema.sql
var schema string

// Prepare creates and fills the tables if they are absent, and returns the id
// of this copy of the data. Several instances may call it at once.
func Prepare(ctx context.Context, pool *pgxpool.Pool) (dataset string, err error) {
	err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `select pg_advisory_xact_lock(hashtext('fanin_example'))`); err != nil {
			return err
		}
		var exists bool
		if err := tx.QueryRow(ctx,
			`select exists (select from pg_tables where schemaname = 'fanin_example' and tablename = 'dataset')`,
		).Scan(&exists); err != nil {
			return err
		}
		if !exists {
			if _, err := tx.Exec(ctx, schema); err != nil {
				return err
			}
		}
		return tx.QueryRow(ctx, `select id from fanin_example.dataset`).Scan(&dataset)
	})
	if err != nil {
		return "", fmt.Errorf("preparing the schema fanin_example: %w", err)
	}
	return dataset, nil
}
