package pg

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// newFunction returns a reader over a query function.
func newFunction[K comparable, Row any](db *pgxpool.Pool, query func(context.Context, Conn, []K) ([]Row, error), options []Option) *reader[K, Row] {
	r := newReader[K, Row](db, options)
	r.require(query != nil, "the query function is nil")
	r.require(!r.tenancy.bind, "BindPartition needs SQL; in a function, pass loaders.Partition(ctx) to the query")
	r.read = func(ctx context.Context, keys []K, partition string) (result[K, Row], error) {
		var rows []Row
		call := func(ctx context.Context, conn Conn) (err error) {
			rows, err = query(ctx, conn, keys)
			return err
		}
		// The function may load from other loaders while it holds a
		// transaction, so it gets a session in which those take turns.
		lend := func(ctx context.Context, tx pgx.Tx) error {
			ctx, lent := newSession(ctx, db, tx)
			lent.lender = ctx // those loads outlast a cancellation, but not this fetch
			defer lent.end()
			return call(ctx, share(lent, tx))
		}

		inTx, err := inTransaction(ctx, db, r.tenancy, partition, lend)
		switch {
		case inTx:
		case len(r.tenancy.settings) == 0:
			err = call(ctx, db)
		default:
			begin := pgx.TxOptions{BeginQuery: r.tenancy.begin(partition)}
			err = pgx.BeginTxFunc(ctx, db, begin, func(tx pgx.Tx) error { return lend(ctx, tx) })
		}
		if err != nil {
			return result[K, Row]{}, err
		}
		// Pointers into rows would let one cached row keep them all alive.
		found := result[K, Row]{rows: make([]*Row, len(rows))}
		for i := range rows {
			found.rows[i] = new(rows[i])
		}
		return found, nil
	}
	return r
}
