// Package commit is what the transactions of pgx and of database/sql have in common.
package commit

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

// Grace is how long a commit goes on after its context has ended. An interrupted
// commit costs its connection, and nobody learns its outcome.
const Grace = 5 * time.Second

// Outlast returns a context that ends [Grace] after ctx.
func Outlast(ctx context.Context) (context.Context, context.CancelFunc) {
	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-time.After(Grace):
			cancel()
		case <-running.Done():
		}
	})
	return running, func() { stop(); cancel() }
}

// ErrNotInvalidated is each adapter's error of that name.
var ErrNotInvalidated = errors.New("fanin: the transaction committed, but its invalidations failed")

// Outcome returns the error of a commit, from its own and its invalidations'.
func Outcome(err, failure error) error {
	switch {
	case failure == nil:
		return err
	case err == nil:
		return fmt.Errorf("%w: %w", ErrNotInvalidated, failure)
	}
	return errors.Join(err, failure)
}

// A backend shows its transaction's id, to any role, until the writes are
// visible: through deferred triggers and the wait for a synchronous standby.
// Autovacuum has no user.
const writersSQL = `select pg_catalog.pg_is_in_recovery(), pg_catalog.array_to_string(array(
	select backend_xid::text from pg_catalog.pg_stat_activity
	where datname = pg_catalog.current_database() and backend_xid is not null and usesysid is not null), ' ')`

// Writers lists the transactions among which a commit in doubt must be, if it
// is still running. To know its own id would cost every commit a round trip, and
// behind a pooler its backend's pid is unknown.
func Writers[Row interface{ Scan(...any) error }](queryRow func(context.Context, string, ...any) Row) func(context.Context) ([]string, error) {
	return func(ctx context.Context) ([]string, error) {
		var (
			standby bool
			ids     string
		)
		if err := queryRow(ctx, writersSQL).Scan(&standby, &ids); err != nil {
			return nil, err
		}
		if standby {
			return nil, errors.New("fanin: the server is a standby, which may yet replay the commit")
		}
		return strings.Fields(ids), nil
	}
}
