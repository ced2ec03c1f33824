package sqldb

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/fanin-go/fanin/internal/commit"
	"github.com/fanin-go/fanin/loaders"
)

// ErrNotInvalidated means that a transaction committed, but its invalidations
// did not reach the store. The group keeps retrying them. Do not repeat the write.
var ErrNotInvalidated = commit.ErrNotInvalidated

// InTx runs fn in a transaction. It commits if fn returns nil, and rolls back if
// fn fails or panics. Under another transaction on db, it makes a savepoint.
//
// Under fn's context, sources on db read through the transaction, and no load uses a
// memo, flight or layer. Invalidations wait for the commit, and are dropped by a
// rollback. If the commit's outcome is unknown they are sent, and again once the
// transaction has ended on the server.
//
// The statements of fn's *sql.Tx take turns with the loads, from any goroutine. It is
// not for fn to commit or roll back, and its Stmt method refuses db's statements.
func InTx(ctx context.Context, db *sql.DB, fn func(ctx context.Context, tx *sql.Tx) error) error {
	return InTxWith(ctx, db, sql.TxOptions{}, fn)
}

// InTxWith is [InTx] with an isolation level or an access mode. A savepoint
// cannot have those, so under another transaction on db they are an error.
func InTxWith(ctx context.Context, db *sql.DB, options sql.TxOptions, fn func(ctx context.Context, tx *sql.Tx) error) error {
	s := sessionOf(ctx, db)
	switch {
	case db == nil:
		return errors.New("sqldb: the database is nil")
	case s == nil:
		return transaction(ctx, db, options, fn)
	case options != sql.TxOptions{}:
		return errors.New("sqldb: a transaction inside another is a savepoint, and takes no options; give them to the outer one")
	}
	inside, held := loaders.Begin(ctx)
	defer held.Rollback()
	if err := s.savepoint(ctx, func() error { return s.lend(inside, fn) }); err != nil {
		return err
	}
	return commit.Outcome(nil, held.Commit(context.WithoutCancel(ctx)))
}

func transaction(ctx context.Context, db *sql.DB, options sql.TxOptions, fn func(context.Context, *sql.Tx) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// The context of BeginTx is also the commit's, and its end is a rollback.
	alive, abort := commit.Outlast(ctx)
	defer abort()
	stop := context.AfterFunc(ctx, abort)
	tx, err := db.BeginTx(alive, &options)
	if stop(); err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	inside, held := loaders.BeginIndependent(ctx)
	defer held.Rollback()
	inside, s := newSession(inside, db, &begun{tx, alive, abort})
	defer func() {
		s.end()
		_ = tx.Rollback() // fn's error or panic says more
	}()
	if err := s.lend(inside, fn); err != nil {
		return err
	}
	s.end()
	if err := cmp.Or(ctx.Err(), alive.Err()); err != nil {
		return fmt.Errorf("sqldb: the transaction was rolled back: %w", err)
	}
	// The write may be in, so the caller's cancellation must not stop what follows.
	switch err, ctx := tx.Commit(), context.WithoutCancel(ctx); {
	case err == nil:
		return commit.Outcome(nil, held.Commit(ctx))
	case refused(err):
		return err
	default:
		return commit.Outcome(err, held.CommitInDoubt(ctx, commit.Writers(db.QueryRowContext)))
	}
}
