package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/loaders"
)

const (
	// roundRows is the most rows that one round claims.
	roundRows = 1000
	// roundTimeout bounds a round, and how long a frozen relay keeps its claim.
	roundTimeout = 10 * time.Second
	// surveyEvery is how often the backlog is measured, and the longest pause
	// after a failure.
	surveyEvery = time.Second
)

var (
	errNoPool  = errors.New("outbox: the pool is nil")
	errNoGroup = errors.New("outbox: the group is nil")
	errStandby = errors.New("outbox: the relay's pool is on a standby, where it can take no rows; give it a pool on the primary, with target_session_attrs=primary if there are several hosts")
)

// Relay turns the outbox's rows into invalidations of group until ctx ends, and
// then returns nil. [Start] calls it for you. Run it in every instance, after
// declaring the loaders. Relays share the work. Each also watches the tables of
// its own rules, and invalidates their kinds after a change that fires no trigger.
//
// It opens a connection of its own with db's settings, so that it neither takes
// one from the pool nor waits for one. Failures are logged, shown in the group's
// stats and retried. It returns an error only if it cannot start, as when the
// first server that it reaches is a standby.
func (o *Outbox) Relay(ctx context.Context, db *pgxpool.Pool, group *loaders.Group) error {
	r, err := o.connect(db, group)
	if err != nil {
		return err
	}
	defer r.db.Close()
	return r.run(ctx)
}

func (o *Outbox) connect(db *pgxpool.Pool, group *loaders.Group) (*relay, error) {
	switch {
	case db == nil:
		return nil, errNoPool
	case group == nil:
		return nil, errNoGroup
	case !group.HasStore() && !o.config.SingleProcess:
		return nil, errors.New("outbox: the group has no store, so this relay would take rows that other instances never hear of; set loaders.Config.Store, or outbox.Config.SingleProcess")
	}
	own, err := ownConnection(db)
	if err != nil {
		return nil, err
	}
	return newRelay(o, own, group), nil
}

// ownConnection returns a pool of one, which connects when it is first used.
func ownConnection(db *pgxpool.Pool) (own *pgxpool.Pool, err error) {
	// It has no tracer, since polls would drown the application's statements.
	if config := db.Config(); config.New2Options != nil {
		options := *config.New2Options
		options.MaxConns, options.MinConns, options.MinIdleConns = 1, new(int32), new(int32)
		options.Connection.Tracer = nil
		own, err = pgxpool.New2(context.Background(), config.ConnString(), options)
	} else {
		config.MaxConns, config.MinConns, config.MinIdleConns = 1, 0, 0
		config.ConnConfig.Tracer = nil
		own, err = pgxpool.NewWithConfig(context.Background(), config)
	}
	if err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}
	return own, nil
}

// relay is the state of one call of Relay, which is one goroutine.
type relay struct {
	reader

	probeSQL, claimSQL string
	stats              loaders.OutboxStats
	surveyed, looked   time.Time
	registered         []string
	attached           bool // to the group, once it has seen the primary
	watcher            *watcher
}

func newRelay(o *Outbox, db *pgxpool.Pool, group *loaders.Group) *relay {
	return &relay{
		reader: reader{o, db, group}, watcher: newWatcher(o, db, group.Logger()),
		probeSQL: fmt.Sprintf("select min(written) is not null from %s where version = %d", o.changes, format),
		claimSQL: o.deleteOldest(roundRows) + " returning kind, old_id, new_id",
	}
}

// deleteOldest keeps no position in the outbox, so the order of commits cannot
// make it miss a row.
func (o *Outbox) deleteOldest(limit int) string {
	return fmt.Sprintf(`delete from %[1]s where ctid = any(array(
		select ctid from %[1]s where version = %d order by written limit %d for update skip locked))`, o.changes, format, limit)
}

func (r *relay) run(ctx context.Context) error {
	var (
		relayed int
		pause   time.Duration
	)
	for sleep(ctx, pause) {
		var err error
		relayed, err = r.step(ctx, relayed > 0)
		if err != nil && ctx.Err() != nil {
			break
		}
		if errors.Is(err, errStandby) && !r.attached {
			return err
		}
		r.stats.Relayed += uint64(relayed)
		r.stats.Failing = err != nil
		r.group.ReportOutbox(r.stats)
		switch {
		case err != nil:
			r.group.Logger().Error("fanin: the outbox relay failed, and will try again", "schema", r.config.Schema, "error", err)
			pause = min(2*max(pause, r.config.Interval), surveyEvery)
		case relayed == roundRows:
			pause = 0
		case relayed > 0:
			pause = r.config.Interval / 4
		default:
			pause = r.config.Interval
		}
	}
	return nil
}

// step relays one round of rows, and says how many.
func (r *relay) step(ctx context.Context, busy bool) (relayed int, err error) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	look := time.Since(r.looked) >= lookEvery
	if look {
		if err := checkPrimary(ctx, r.db); err != nil {
			return 0, err
		}
		if !r.attached {
			if err := r.attach(func() {}); err != nil {
				return 0, err
			}
		}
	}
	if !busy {
		err = r.db.QueryRow(ctx, r.probeSQL).Scan(&busy)
	}
	if busy {
		relayed, err = r.round(ctx)
	}
	if look {
		r.looked = time.Now()
		err = cmp.Or(err, r.watcher.look(ctx))
	}
	// The backlog matters most while rounds fail.
	if time.Since(r.surveyed) >= surveyEvery {
		r.surveyed = time.Now()
		err = cmp.Or(err, r.survey(ctx))
	}
	return relayed, err
}

func checkPrimary(ctx context.Context, db *pgxpool.Pool) error {
	var standby bool
	if err := db.QueryRow(ctx, "select pg_is_in_recovery()").Scan(&standby); err != nil {
		return err
	}
	if standby {
		db.Reset() // after a failover, a new connection may find the primary
		return errStandby
	}
	return nil
}

// transact runs fn in a transaction whose commit need not be durable: if it is
// lost, its rows are relayed again.
func transact(ctx context.Context, db *pgxpool.Pool, fn func(pgx.Tx) error) error {
	// Statistics always describe an empty outbox, whatever it holds now.
	begin := fmt.Sprintf(`begin isolation level read committed; set local synchronous_commit = off; set local jit = off;
		set local enable_seqscan = off; set local idle_in_transaction_session_timeout = %d`, roundTimeout.Milliseconds())
	return pgx.BeginTxFunc(ctx, db, pgx.TxOptions{BeginQuery: begin}, fn)
}

// round deletes some rows, and commits that only once they are invalidated.
func (r *relay) round(ctx context.Context) (int, error) {
	var changes []change
	err := transact(ctx, r.db, func(tx pgx.Tx) (err error) {
		rows, _ := tx.Query(ctx, r.claimSQL)
		if changes, err = pgx.CollectRows(rows, pgx.RowToStructByPos[change]); err != nil {
			return err
		}
		targets, err := r.targets(ctx, tx, changes)
		if err != nil || len(targets) == 0 {
			return err
		}
		return r.group.Invalidate(ctx, targets...)
	})
	if err != nil {
		return 0, err
	}
	return len(changes), nil
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
