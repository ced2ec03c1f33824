package pg

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/internal/replica"
)

// Replicas lets a source read streaming standbys of its pool's server. A batch goes
// to one that has provably replayed all that had committed when its fetch began,
// and otherwise to the primary. The pools must have the primary pool's database and
// role, and that role needs pg_read_all_stats.
func Replicas(pools ...*pgxpool.Pool) Option {
	pools = slices.Clone(pools)
	return func(t *tenancy) { t.replicas = append(t.replicas, pools...) }
}

func (r *reader[K, Row]) useReplicas() {
	if r.db == nil || len(r.tenancy.replicas) == 0 {
		return
	}
	r.require(!slices.Contains(r.tenancy.replicas, nil), "a pool given to Replicas is nil")
	r.require(!slices.Contains(r.tenancy.replicas, r.db), "a pool given to Replicas is the source's own, which must reach the primary")
	r.router = replica.NewRouter(r.db, r.tenancy.replicas)
}

// tryRouted is a batch's first try. A search for bad keys goes on at the primary.
func (s *search[K, Row]) tryRouted(ctx context.Context, keys []K) error {
	var caller replica.Caller
	for outer, ok := ctx.Value(attemptKey{}).(*attempt); ok; outer, ok = outer.Context.Value(attemptKey{}).(*attempt) {
		outer.nested.Store(true)
		if caller.HoldsLease = outer.lease != nil; caller.HoldsLease || s.reader.router == nil {
			break
		}
	}
	if s.reader.router == nil {
		return s.try(ctx, keys)
	}
	caller.InTransaction = sessionOf(ctx, s.reader.db) != nil
	return s.reader.router.Fetch(ctx, caller, func(ctx context.Context, lease *replica.Lease) error {
		s.lease = lease
		defer func() { s.lease = nil }()
		return s.try(ctx, keys)
	})
}

// onPrimary lends a connection for judging a statement: the verdict outlasts the
// fetch, so it must not come from a replica.
func onPrimary(db *pgxpool.Pool) lender {
	return func(ctx context.Context, use func(context.Context, *pgx.Conn) error) error {
		return db.AcquireFunc(ctx, func(conn *pgxpool.Conn) error { return use(ctx, conn.Conn()) })
	}
}

// queueSettings starts a batch that puts the partition in settings.
func queueSettings(batch *pgx.Batch, settings []string, partition string) {
	for _, setting := range settings {
		batch.Queue(setLocal, setting, partition)
	}
}

// sendToReplica is one round trip, unless the statement needs a schema.
func (s *statement[K, Row]) sendToReplica(ctx context.Context, lease *replica.Lease, sql, partition string, args []any, scan func(pgx.Rows) error) error {
	v, err := s.admit(ctx, onPrimary(s.reader.db), sql, partition, s.reader.mayCache(ctx))
	if err != nil {
		return err
	}
	attemptOf(ctx).sends(1, nil)
	var batch pgx.Batch
	queueRead(&batch, v, sql, s.reader.tenancy.settings, partition, args, scan)
	if !s.reader.tenancy.schema {
		return lease.Send(ctx, batch.QueuedQueries...)
	}
	return lease.Within(ctx, func() error {
		return s.reader.tenancy.inSchema(ctx, lease.Conn, partition, func(ctx context.Context) error {
			return lease.Conn.SendBatch(ctx, &batch).Close()
		})
	})
}

var errNeedsPrimary = errors.New("the query function needs the primary")

// callOnReplica lends a query function the lease's transaction. The loads that it
// makes stay out of that: they take their holds later, and so need a later position.
func (c *lentConn[K, Row]) callOnReplica(ctx context.Context, call func(context.Context) error) error {
	lease, t := c.attempt.lease, c.source.tenancy
	var settings pgx.Batch
	queueSettings(&settings, t.settings, c.partition)
	return lease.Within(ctx, func() error {
		return t.inSchema(ctx, lease.Conn, c.partition, func(ctx context.Context) error {
			tx := leasedTx{conn: lease.Conn}
			_, lent := newSession(ctx, nil, tx)
			defer lent.end()
			c.tx = share(lent, tx)
			c.Conn = c.tx
			err := call(ctx)
			// On the primary, those loads would have had the partition's settings.
			if err == nil && len(t.settings) > 0 && c.attempt.nested.Load() {
				return errNeedsPrimary
			}
			return err
		})
	}, settings.QueuedQueries...)
}

// leasedTx is as much of a transaction as a [lentConn] uses. pgx makes one only in a
// round trip of its own.
type leasedTx struct {
	pgx.Tx
	conn *pgx.Conn
}

func (t leasedTx) Conn() *pgx.Conn { return t.conn }

func (t leasedTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	return t.conn.Exec(ctx, sql, args...)
}

func (t leasedTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	return t.conn.Query(ctx, sql, args...)
}

func (t leasedTx) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	return t.conn.SendBatch(ctx, batch)
}
