// Package gen stands for what sqlc generates for pgx/v5.
package gen

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

type DBTX interface {
	Exec(context.Context, string, ...any) (pgconn.CommandTag, error)
	Query(context.Context, string, ...any) (pgx.Rows, error)
	QueryRow(context.Context, string, ...any) pgx.Row
}

type User struct{ ID pgtype.UUID }

var New func(DBTX) interface {
	UsersByID(context.Context, []pgtype.UUID) ([]User, error)
}
