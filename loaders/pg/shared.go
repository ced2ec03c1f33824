package pg

import (
	"cmp"
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// sharedTx is a transaction or a savepoint whose statements take turns. It and
// its results embed pgx's interfaces, which gain methods in minor releases.
type sharedTx struct {
	pgx.Tx
	session *session
}

func share(s *session, tx pgx.Tx) *sharedTx { return &sharedTx{tx, s} }

func (t *sharedTx) Begin(ctx context.Context) (pgx.Tx, error) {
	savepoint, err := take(ctx, t.session, func() (pgx.Tx, error) { return t.Tx.Begin(ctx) })
	if err != nil {
		return nil, err
	}
	return share(t.session, savepoint), nil
}

func (t *sharedTx) Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error) {
	return take(ctx, t.session, func() (*pgconn.StatementDescription, error) { return t.Tx.Prepare(ctx, name, sql) })
}

func (t *sharedTx) Commit(ctx context.Context) error   { return t.session.do(ctx, t.Tx.Commit) }
func (t *sharedTx) Rollback(ctx context.Context) error { return t.session.do(ctx, t.Tx.Rollback) }

func (t *sharedTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	return take(ctx, t.session, func() (pgconn.CommandTag, error) { return t.Tx.Exec(ctx, sql, args...) })
}

func (t *sharedTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	rows, err := take(ctx, t.session, func() (*sharedRows, error) { return t.session.stream(t.Tx.Query(ctx, sql, args...)) })
	if err != nil {
		return failedRows(err), err
	}
	return rows, nil
}

func (t *sharedTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	rows, _ := t.Query(ctx, sql, args...)
	return firstRow{rows}
}

// SendBatch reads all the results at once, so that none holds the connection.
func (t *sharedTx) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	results := &bufferedBatch{unread: batch.QueuedQueries}
	results.err = t.session.do(ctx, func(ctx context.Context) error {
		live := t.Tx.SendBatch(ctx, batch)
		results.BatchResults = live
		for range batch.QueuedQueries {
			rows, err := t.session.stream(live.Query())
			if err != nil {
				break
			}
			rows.buffer()
			results.rows = append(results.rows, rows)
			if rows.err != nil {
				break
			}
		}
		return live.Close()
	})
	return results
}

// bufferedBatch is the results of a batch that has been read to its end.
type bufferedBatch struct {
	pgx.BatchResults
	unread []*pgx.QueuedQuery
	rows   []*sharedRows // of the unread queries, up to the first that failed
	err    error
}

func (b *bufferedBatch) Query() (pgx.Rows, error) {
	if len(b.rows) == 0 {
		err := cmp.Or(b.err, errors.New("no more results in batch"))
		return failedRows(err), err
	}
	rows := b.rows[0]
	b.rows, b.unread = b.rows[1:], b.unread[1:]
	return rows, nil
}

func (b *bufferedBatch) Exec() (pgconn.CommandTag, error) {
	rows, _ := b.Query()
	return rows.CommandTag(), rows.Err()
}

func (b *bufferedBatch) QueryRow() pgx.Row {
	rows, _ := b.Query()
	return firstRow{rows}
}

// Tx is nil, since a batch cannot begin a transaction inside another.
func (b *bufferedBatch) Tx() pgx.Tx { return nil }

// Close calls the callbacks of the unread queries, as pgx does.
func (b *bufferedBatch) Close() error {
	for len(b.rows) > 0 {
		left := len(b.rows)
		if callback := b.unread[0].Fn; callback != nil {
			if err := callback(b); err != nil {
				b.rows, b.err = nil, err
			}
		}
		if len(b.rows) == left {
			b.rows, b.unread = b.rows[1:], b.unread[1:]
		}
	}
	return b.err
}
