package pg

import (
	"cmp"
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/internal/scope"
)

var errPartitionIgnored = errors.New("the loader is partitioned, but its query function never read the partition, so each partition would get the rows of all; " +
	"pass loaders.Partition(ctx) to the query, or add pg.SetPartition, or pg.SameForAll() if the rows are the same for all")

var errSchemaIgnored = errors.New("the query function returned rows without using its Conn, and only that leads to the partition's schema; run the query on the Conn, and not on the pool")

// newFunction returns a reader over a query function.
func newFunction[K comparable, Row any](db *pgxpool.Pool, query func(context.Context, Conn, []K) ([]Row, error), options []Option) *reader[K, Row] {
	r := newReader[K, Row](db, options)
	r.require(query != nil, "the query function is nil")
	r.require(!r.tenancy.bind, "BindPartition needs SQL; in a function, pass loaders.Partition(ctx) to the query")
	r.read = func(ctx context.Context, keys []K, partition string) (result[K, Row], error) {
		var rows []Row
		checked := &lentConn[K, Row]{Conn: db, source: r, attempt: attemptOf(ctx), keys: keys, partition: partition, mayCache: r.mayCache(ctx), witness: witnessOf(ctx)}
		call := func(ctx context.Context) (err error) {
			defer func() { err = cmp.Or(checked.end(err == nil, len(rows) > 0), err) }()
			rows, err = query(ctx, checked, keys)
			if !checked.borrowed.Load() {
				if checked.attempt.lease != nil {
					return errNeedsPrimary
				}
				checked.attempt.sends(1, nil) // it may have used the pool itself
				if len(rows) > 0 {
					if r.tenancy.schema {
						return errSchemaIgnored
					}
					checked.bypassed(ctx)
				}
			}
			if err == nil {
				err = checked.checkPool(ctx)
			}
			return err
		}
		// The function may load from other loaders while it holds a
		// transaction, so it gets a session in which those take turns.
		lend := func(ctx context.Context, tx pgx.Tx) error {
			return r.tenancy.inSchema(ctx, tx.Conn(), partition, func(ctx context.Context) error {
				ctx, lent := newSession(ctx, db, tx)
				lent.lender = ctx // those loads outlast a cancellation, but not this fetch
				defer lent.end()
				checked.tx, checked.server = share(lent, tx), serverOf(tx.Conn())
				checked.Conn = checked.tx
				return call(ctx)
			})
		}

		inTx, err := inTransaction(ctx, db, r.tenancy, partition, lend)
		switch {
		case inTx:
		case checked.attempt.lease != nil:
			err = checked.callOnReplica(ctx, call)
		case len(r.tenancy.settings) == 0 && !r.tenancy.schema:
			err = call(ctx)
		default:
			var conn *pgxpool.Conn
			if conn, err = db.Acquire(ctx); err != nil {
				break
			}
			defer release(ctx, conn)
			begin := pgx.TxOptions{BeginQuery: "begin" + r.tenancy.setSettings(partition)}
			err = pgx.BeginTxFunc(ctx, conn, begin, func(tx pgx.Tx) error { return lend(ctx, tx) })
		}
		if err != nil {
			return result[K, Row]{}, err
		}
		if len(rows) > 0 && !r.tenancy.used() && !r.tenancy.allCommon && ctx.Value(scope.PartitionIgnored{}) == true {
			return result[K, Row]{}, errPartitionIgnored
		}
		// Pointers into rows would let one cached row keep them all alive.
		found := result[K, Row]{rows: make([]*Row, 0, len(rows))}
		crossing := crossingOf[K](ctx)
		for i := range rows {
			if crossing == nil || !crossing.drops(r.keyOf(&rows[i])) {
				found.rows = append(found.rows, new(rows[i]))
			}
		}
		return found, nil
	}
	return r
}
