package replica

import (
	"cmp"
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// Lease is a connection to a replica, which may be read only between the check and
// the end of a transaction: a pooler may give the next one to another server.
type Lease struct {
	Conn *pgx.Conn
	at   *position
	// refusal is why a check failed.
	refusal error
}

// Under repeatable read, the check would fix the snapshot before its wait.
const beginSQL = "begin isolation level read committed"

// checkSQL waits for replay, in up to 20 sleeps of a millisecond. Replay reports a
// record once it has applied it, so a later snapshot has its commit. Only the WAL
// receiver knows the timeline at once; it is asked last, as timelines only grow.
const checkSQL = `with recursive poll(n, reached) as (
	select 0, pg_catalog.pg_last_wal_replay_lsn() - '0/0' >= $1::int8
	union all
	select n + 1, case when pg_catalog.pg_sleep(0.0005) is not null then pg_catalog.pg_last_wal_replay_lsn() - '0/0' >= $1::int8 end
	from poll where not reached and n < 20
)
select coalesce(pg_catalog.bool_or(reached), false), pg_catalog.pg_is_in_recovery(),
	(select coalesce(received_tli, -1)::int8 from pg_catalog.pg_stat_wal_receiver), ` + identitySQL + `
from poll /* fanin */`

func (l *Lease) check(row pgx.Row) error {
	var (
		reached, standby bool
		timeline         pgtype.Int8
		identity         string
	)
	if err := row.Scan(&reached, &standby, &timeline, &identity); err != nil {
		return err
	}
	switch {
	case !standby:
		l.refusal = promoted
	case identity != l.at.identity:
		l.refusal = foreign
	case !timeline.Valid:
		l.refusal = detached
	case timeline.Int64 < 0:
		l.refusal = unprivileged
	case timeline.Int64 != l.at.timeline:
		l.refusal = foreign
	case !reached:
		l.refusal = behind
	}
	return nil // an error would make pgx forget the batch's prepared statements
}

// Send runs queries behind the check, in one round trip. If it fails, what their
// callbacks have read must be dropped.
func (l *Lease) Send(ctx context.Context, queries ...*pgx.QueuedQuery) error {
	err := l.begin(ctx, append(queries, &pgx.QueuedQuery{SQL: "commit"}))
	return l.end(ctx, err)
}

// Within runs first as [Lease.Send] does, and then read, if the check has passed.
func (l *Lease) Within(ctx context.Context, read func() error, first ...*pgx.QueuedQuery) error {
	err := l.begin(ctx, first)
	if err == nil {
		err = read()
	}
	if err == nil && l.Conn.PgConn().TxStatus() != 'T' {
		err = errLeft
	}
	return l.end(ctx, err)
}

func (l *Lease) begin(ctx context.Context, queries []*pgx.QueuedQuery) error {
	var batch pgx.Batch
	batch.Queue(beginSQL)
	batch.Queue(checkSQL, l.at.lsn).QueryRow(l.check)
	batch.QueuedQueries = append(batch.QueuedQueries, queries...)
	err := l.Conn.SendBatch(ctx, &batch).Close()
	return cmp.Or(l.refusal, err)
}

var errLeft = errors.New("the reader has ended its transaction, or ignored an error in it")

// end leaves the transaction, which has written nothing.
func (l *Lease) end(ctx context.Context, err error) error {
	conn := l.Conn.PgConn()
	if conn.TxStatus() == 'I' {
		return err
	}
	return cmp.Or(err, conn.Exec(ctx, "rollback").Close())
}
