// Package sqldb makes loader sources from queries over database/sql on Postgres,
// such as an ORM's or sqlc's, and runs loads and invalidations inside its transactions.
//
// A source reads the database that it is given, which for a shared loader must be
// the primary. Under the context of [InTx] it reads that database's transaction.
package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/fanin-go/fanin/internal/scope"
	"github.com/fanin-go/fanin/internal/swap"
	"github.com/fanin-go/fanin/loaders"
)

// Conn is the database or the transaction that a query must use. It satisfies sqlc's DBTX
// and GORM's ConnPool.
type Conn interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	PrepareContext(ctx context.Context, query string) (*sql.Stmt, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// One is [loaders.One] for a query on db. Not-found also matches [sql.ErrNoRows].
//
// To find a bad key or row, the source calls query again with fewer keys. A loader
// that keeps its values in Redis needs Options.Version.
func One[K comparable, Row any](db *sql.DB, query func(ctx context.Context, conn Conn, keys []K) ([]Row, error), key func(Row) K) loaders.Source[K, Row] {
	source := on(db, loaders.One(fetcher(db, query), key))
	source.NotFound = sql.ErrNoRows
	return source
}

// Many is [One] for any number of rows per key, as [loaders.Many] is.
func Many[K comparable, Row any](db *sql.DB, query func(ctx context.Context, conn Conn, keys []K) ([]Row, error), key func(Row) K) loaders.Source[K, []Row] {
	return on(db, loaders.Many(fetcher(db, query), key))
}

func on[K comparable, V any](db *sql.DB, source loaders.Source[K, V]) loaders.Source[K, V] {
	if db == nil && source.Check == nil {
		source.Check = func(loaders.Options) error {
			return fmt.Errorf("sqldb: the database is nil; %w", swap.ErrNoDatabase)
		}
	}
	return source
}

var errPartitionIgnored = errors.New("sqldb: the loader is partitioned, but its query never read the partition, so each partition would get the rows of all; " +
	"pass loaders.Partition(ctx) to the query")

func fetcher[K comparable, Row any](db *sql.DB, query func(context.Context, Conn, []K) ([]Row, error)) func(context.Context, []K) ([]Row, error) {
	if query == nil {
		return nil
	}
	primaries := &primaries{db: db}
	return func(ctx context.Context, keys []K) ([]Row, error) {
		s := search[K, Row]{failed: loaders.KeyErrors[K]{}, read: func(keys []K) (rows []Row, err error) {
			err = read(ctx, db, func(ctx context.Context, conn Conn) error {
				run := func(conn Conn) (err error) {
					rows, err = query(ctx, conn, slices.Clone(keys)) // it may sort them
					return err
				}
				if loaders.Shared(ctx) {
					return primaries.read(ctx, conn, run)
				}
				return run(conn)
			})
			return rows, err
		}}
		switch err := s.run(keys); {
		case err != nil && ctx.Err() == nil && unavailable(err):
			return nil, fmt.Errorf("sqldb: %w: %w", loaders.ErrUnavailable, err)
		case err != nil:
			return nil, err
		case len(s.rows) > 0 && ctx.Value(scope.PartitionIgnored{}) == true:
			return nil, errPartitionIgnored
		case len(s.failed) > 0:
			return s.rows, s.failed
		}
		return s.rows, nil
	}
}

// maxRefusals bounds a search in which nothing succeeds, after which the fault is
// put down to the query.
const maxRefusals = 64

// search halves a batch that failed on a value or a row until each bad key is alone.
// An error is kept only from a query with one key, since it may quote the keys.
type search[K comparable, Row any] struct {
	read     func([]K) ([]Row, error)
	rows     []Row
	failed   loaders.KeyErrors[K]
	refusals int
	accepted bool // some keys were good
}

func (s *search[K, Row]) run(keys []K) error {
	rows, err := s.read(keys)
	switch {
	case err == nil:
		s.rows, s.accepted = append(s.rows, rows...), true
	case !blamesRow(err) && !blamesValue(err):
		return err
	case len(keys) == 1 && blamesRow(err):
		s.failed[keys[0]] = fmt.Errorf("sqldb: the key's row does not scan: %s", err.Error()) // never a Scanner's not-found
	case len(keys) == 1:
		s.failed[keys[0]] = fmt.Errorf("sqldb: %w: %w", loaders.ErrBadKey, err)
	case !s.accepted && s.refusals >= maxRefusals:
		return errors.New("sqldb: the query failed for every set of keys that was tried; load one key to see the error")
	default:
		s.refusals++
		if err := s.run(keys[:len(keys)/2]); err != nil {
			return err
		}
		return s.run(keys[len(keys)/2:])
	}
	return nil
}
