package pg

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

// commitGrace is how long a commit goes on after its context has ended.
const commitGrace = 5 * time.Second

// outlast runs commit on a context that ends commitGrace after ctx. An
// interrupted commit costs its connection, and nobody learns its outcome.
func outlast(ctx context.Context, commit func(context.Context) error) error {
	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		select {
		case <-time.After(commitGrace):
			cancel()
		case <-running.Done():
		}
	})()
	err := commit(running)
	if err != nil && running.Err() != nil && !errors.Is(err, ctx.Err()) {
		return errors.Join(err, ctx.Err())
	}
	return err
}

// A backend shows its transaction's id, to any role, until the writes are
// visible: through deferred triggers and the wait for a synchronous standby.
// Autovacuum has no user.
const writersSQL = `select pg_catalog.pg_is_in_recovery(), array(
	select backend_xid::text from pg_catalog.pg_stat_activity
	where datname = pg_catalog.current_database() and backend_xid is not null and usesysid is not null)`

// writers lists the transactions among which a commit in doubt must be, if it
// is still running. To know its own id would cost every commit a round trip, and
// behind a pooler its backend's pid is unknown.
func writers(db *pgxpool.Pool) func(context.Context) ([]string, error) {
	return func(ctx context.Context) (ids []string, err error) {
		var standby bool
		if err := db.QueryRow(ctx, writersSQL).Scan(&standby, &ids); err != nil {
			return nil, err
		}
		if standby {
			return nil, errors.New("pg: the server is a standby, which may yet replay the commit")
		}
		return ids, nil
	}
}
