// Package pg makes loader sources from SQL or from sqlc's queries, and runs
// loads and invalidations inside pgx transactions.
//
// A source reads the pool that it is given, which for a shared loader must reach
// the primary, or else its [Replicas]. Under the context of [InTx] or [Attach] it
// reads that pool's transaction instead.
package pg

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/internal/keys"
	"github.com/fanin-go/fanin/internal/match"
	"github.com/fanin-go/fanin/internal/replica"
	"github.com/fanin-go/fanin/internal/swap"
	"github.com/fanin-go/fanin/loaders"
)

// One returns a source of one row per key. The statement takes the batch's keys
// as an array in $1, or for a struct key one array per field, in order. Columns
// go to Row's fields by the rules of [pgx.RowToStructByName], and key says which
// key a row answers.
//
// A key without a row is not found, which also matches [pgx.ErrNoRows]. A key
// with two rows, or with a row that cannot be scanned, fails alone.
func One[K comparable, Row any](db *pgxpool.Pool, sql string, key func(*Row) K, options ...Option) loaders.Source[K, *Row] {
	return one(newStatement[K, Row](db, sql, false, options), key)
}

// Many is [One] for any number of rows per key. They keep the statement's order,
// and a key without rows has an empty list.
func Many[K comparable, Row any](db *pgxpool.Pool, sql string, key func(*Row) K, options ...Option) loaders.Source[K, []*Row] {
	return many(newStatement[K, Row](db, sql, false, options), key)
}

// ManyWithArgs is [Many] for keys that a row cannot tell, such as a parent with
// a limit. The statement returns a column named ordinality, which is the
// position of the row's key in the arrays, from 1, and is no field of Row:
//
//	select k.ordinality, p.id, p.title
//	from unnest($1::int8[], $2::int8[]) with ordinality k(author, max)
//	cross join lateral (
//		select * from posts where author_id = k.author order by id limit k.max
//	) p
//	order by p.id
func ManyWithArgs[K comparable, Row any](db *pgxpool.Pool, sql string, options ...Option) loaders.Source[K, []*Row] {
	q := newStatement[K, Row](db, sql, true, options)
	return lists(q, func(_ loaders.Batch[K], found result[K, Row], i int) K { return found.keys[i] })
}

// Conn is what a query function must use to reach the pool or the transaction.
// It satisfies the DBTX that sqlc generates for pgx/v5.
type Conn interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
	SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults
	CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource) (int64, error)
}

// OneFunc is [One] over a function, such as a query that sqlc generated. To find
// a bad key or row, the source calls it again with fewer keys, or with none. A
// loader that keeps its values in Redis needs Options.Version.
func OneFunc[K comparable, Row any](db *pgxpool.Pool, query func(ctx context.Context, conn Conn, keys []K) ([]Row, error), key func(*Row) K, options ...Option) loaders.Source[K, *Row] {
	return one(newFunction(db, query, options), key)
}

// ManyFunc is [Many] over a function, as [OneFunc] is.
func ManyFunc[K comparable, Row any](db *pgxpool.Pool, query func(ctx context.Context, conn Conn, keys []K) ([]Row, error), key func(*Row) K, options ...Option) loaders.Source[K, []*Row] {
	return many(newFunction(db, query, options), key)
}

// reader is what all sources have in common: a way from keys to rows.
type reader[K comparable, Row any] struct {
	db          *pgxpool.Pool
	router      *replica.Router // nil without replicas
	plan        *keys.Plan[K]
	tenancy     tenancy
	fingerprint string
	// scans is set if the source makes its rows itself.
	scans bool
	// invalid says what is wrong with the declaration.
	invalid    error
	verdicts   verdicts
	edition    edition
	inspection inspection
	// spare is nil if every column needs a field.
	spare func(pgconn.FieldDescription) bool
	// keyOf is nil if rows name their key by its position.
	keyOf func(*Row) K
	// read runs the statement once.
	read func(ctx context.Context, keys []K, partition string) (result[K, Row], error)
}

// result is the rows of one or more statements.
type result[K comparable, Row any] struct {
	rows []*Row
	// keys has each row's key, if the statement gave its position.
	keys   []K
	broken []brokenRow[K]
}

// brokenRow is a row that could not be scanned.
type brokenRow[K comparable] struct {
	key   K
	known bool // the key could still be read
	cause error
}

func newReader[K comparable, Row any](db *pgxpool.Pool, options []Option) *reader[K, Row] {
	r := &reader[K, Row]{db: db}
	r.plan, r.invalid = keys.NewPlan[K](keys.Exact)
	for _, option := range options {
		option(&r.tenancy)
	}
	r.useReplicas()
	return r
}

func (r *reader[K, Row]) require(ok bool, problem string) {
	if !ok && r.invalid == nil {
		r.invalid = errors.New("pg: " + problem)
	}
}

func (r *reader[K, Row]) check(options loaders.Options) error {
	if r.invalid != nil {
		return r.invalid
	}
	if r.scans && options.Share.Partitioned() && !r.tenancy.used() && !r.tenancy.allCommon {
		return errors.New("pg: the loader is partitioned, but its SQL never gets the partition, so each partition would read the rows of all; " +
			"add pg.BindPartition, pg.SetPartition or pg.SetSchema, or pg.SameForAll() if the rows are the same for all")
	}
	if err := r.tenancy.check(options.Share); err != nil || r.db != nil {
		return err
	}
	return fmt.Errorf("pg: the pool is nil; %w", swap.ErrNoDatabase)
}

const needsKey = "the function that gives a row's key is nil"

func one[K comparable, Row any](r *reader[K, Row], key func(*Row) K) loaders.Source[K, *Row] {
	r.require(key != nil, needsKey)
	r.keyOf = key
	source := sourceOf(r, func(ctx context.Context, batch loaders.Batch[K]) (map[K]*Row, error) {
		found, failed, err := r.fetch(ctx, batch)
		if err != nil {
			return nil, err
		}
		values := match.One(found.rows, func(i int) K { return batch.Canonical(key(found.rows[i])) }, failed.add)
		return without(values, failed)
	})
	source.NotFound = pgx.ErrNoRows
	return source
}

func many[K comparable, Row any](r *reader[K, Row], key func(*Row) K) loaders.Source[K, []*Row] {
	r.require(key != nil, needsKey)
	r.keyOf = key
	return lists(r, func(batch loaders.Batch[K], found result[K, Row], i int) K {
		return batch.Canonical(key(found.rows[i]))
	})
}

func lists[K comparable, Row any](r *reader[K, Row], key func(loaders.Batch[K], result[K, Row], int) K) loaders.Source[K, []*Row] {
	source := sourceOf(r, func(ctx context.Context, batch loaders.Batch[K]) (map[K][]*Row, error) {
		found, failed, err := r.fetch(ctx, batch)
		if err != nil {
			return nil, err
		}
		values := match.Many(found.rows, func(i int) K { return key(batch, found, i) }, len(batch.Keys))
		return without(values, failed)
	})
	source.Empty = func() []*Row { return []*Row{} }
	return source
}

// failures holds the keys that failed alone. The zero value is empty.
type failures[K comparable] loaders.KeyErrors[K]

func (f *failures[K]) add(key K, err error) {
	if *f == nil {
		*f = failures[K]{}
	}
	(*f)[key] = err
}

// without returns a fetch's results, in which a failed key has no value.
func without[K comparable, V any](values map[K]V, failed failures[K]) (map[K]V, error) {
	if len(failed) == 0 {
		return values, nil
	}
	for key := range failed {
		delete(values, key)
	}
	return values, loaders.KeyErrors[K](failed)
}
