package replica

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// Lease is a connection to a replica, which may be read only between the check and
// the end of a transaction: a pooler may give the next one to another server.
type Lease struct {
	Conn *pgx.Conn
	at   *position
	// replayed is told how far the check found replay.
	replayed *atomic.Int64
	// refusal is why a check failed.
	refusal error
}

// Under repeatable read, the read would have the check's snapshot, which is older than
// its answer. A statement runs even after a refusal, and must not write to a promoted server.
const beginSQL = "begin isolation level read committed, read only"

// Replay reports a record once it has applied it, so a later snapshot has its commit.
const replayedSQL = `coalesce(pg_catalog.pg_last_wal_replay_lsn() - '0/0', 0)::int8`

// Only the WAL receiver knows the timeline at once. It is asked last, as timelines only grow.
const checkSQL = `select ` + replayedSQL + `, pg_catalog.pg_is_in_recovery(),
	(select coalesce(received_tli, -1)::int8 from pg_catalog.pg_stat_wal_receiver), ` + identitySQL + ` /* fanin */`

func (l *Lease) check(row pgx.Row) error {
	var (
		replayed int64
		standby  bool
		timeline pgtype.Int8
		identity string
	)
	if err := row.Scan(&replayed, &standby, &timeline, &identity); err != nil {
		return err
	}
	l.replayed.Store(replayed)
	reached := replayed >= l.at.lsn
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
	batch.Queue(checkSQL).QueryRow(l.check)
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
