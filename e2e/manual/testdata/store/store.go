// Package store stands for what sqlc generates for database/sql.
package store

import (
	"context"
	"database/sql"
)

type DBTX interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
	PrepareContext(context.Context, string) (*sql.Stmt, error)
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
	QueryRowContext(context.Context, string, ...any) *sql.Row
}

type User struct{ ID int64 }

var New func(DBTX) interface {
	UsersByID(context.Context, []int64) ([]*User, error)
}
