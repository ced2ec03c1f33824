package pg

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/loaders"
)

var errStandby = errors.New("the connection is to a standby, whose rows may be older than an invalidation, and a shared loader may cache them; " +
	"give the source a pool on the primary (with several hosts, set target_session_attrs=primary), or make the loader private")

// server is what is known of the other end of a connection.
//
// A primary becomes a standby only by a restart, which ends its connections, so a
// direct connection is asked once. A pooler may choose another server for each
// transaction, and repeats the in_hot_standby of its first, so it is always asked.
type server struct {
	pid              uint32
	met              atomic.Bool
	passed           atomic.Bool // the latest probe found a primary
	primary, standby atomic.Bool // set only if the connection is direct
}

// serverOf needs the connection to itself.
func serverOf(conn *pgx.Conn) *server {
	const key = "github.com/fanin-go/fanin/loaders/pg.server"
	data := conn.PgConn().CustomData()
	s, ok := data[key].(*server)
	if !ok {
		s = &server{pid: conn.PgConn().PID()}
		data[key] = s
	}
	return s
}

// probeSQL goes before the statement, in its transaction: a standby may be
// promoted between the two.
const probeSQL = "select pg_catalog.pg_is_in_recovery(), pg_catalog.pg_backend_pid() /* fanin */"

// lateProbeSQL follows a function's statement, because pgx closes the connection
// if it cannot encode the arguments of any but a batch's first. A transaction that
// began on a standby stays read-only after a promotion.
const lateProbeSQL = `select pg_catalog.pg_is_in_recovery() or pg_catalog.current_setting('transaction_read_only') = 'on'
	and pg_catalog.current_setting('default_transaction_read_only') = 'off', pg_catalog.pg_backend_pid() /* fanin */`

// meet asks a new connection in a round trip of its own, so that on a direct one
// no statement has to go in a batch, where a pgx.QueryTracer would miss it.
func (s *server) meet(ctx context.Context, conn Conn) error {
	if s.met.Swap(true) {
		return nil
	}
	return s.probe(ctx, conn)
}

func (s *server) probe(ctx context.Context, conn Conn) error {
	var batch pgx.Batch
	batch.Queue(probeSQL).QueryRow(s.probed)
	return conn.SendBatch(ctx, &batch).Close()
}

// probed takes the answer to a probe.
func (s *server) probed(row pgx.Row) error {
	var (
		recovering bool
		pid        int64
	)
	if err := row.Scan(&recovering, &pid); err != nil {
		return err
	}
	s.passed.Store(!recovering)
	if pid == int64(s.pid) { // a pooler makes up the id that it greets with
		s.primary.Store(!recovering)
		s.standby.Store(recovering)
	}
	if recovering {
		return errStandby
	}
	return nil
}

// release closes a connection that was refused as a standby's, so that the pool
// dials again, and can find the primary.
func release(ctx context.Context, conn *pgxpool.Conn) {
	if serverOf(conn.Conn()).standby.Load() {
		_ = conn.Conn().Close(ctx) // the pool discards it in any case
	}
	conn.Release()
}

// mayCache reports that the rows read under ctx may outlive their request. It asks
// the context, since a source that wraps this one may make a Batch of its own.
func (*reader[K, Row]) mayCache(ctx context.Context) bool { return loaders.Shared(ctx) }
