package pg

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/internal/commit"
	"github.com/fanin-go/fanin/loaders"
)

// ErrNotInvalidated means that a transaction committed, but its invalidations
// did not reach the store. The group keeps retrying them. Do not repeat the write.
var ErrNotInvalidated = commit.ErrNotInvalidated

// rollbackTimeout bounds a rollback's wait for a load, and then its statement.
const rollbackTimeout = 5 * time.Second

// InTx runs fn in a transaction. It commits if fn returns nil, and rolls back if
// fn fails or panics. Under another transaction on db, it makes a savepoint.
// [Attach] describes fn's context and its pgx.Tx.
//
// An error that matches [ErrNotInvalidated] means that the commit succeeded.
func InTx(ctx context.Context, db *pgxpool.Pool, fn func(ctx context.Context, tx pgx.Tx) error) error {
	return InTxWith(ctx, db, pgx.TxOptions{}, fn)
}

// InTxWith is [InTx] with an isolation level or an access mode. A savepoint
// cannot have those, so under another transaction on db they are an error.
func InTxWith(ctx context.Context, db *pgxpool.Pool, options pgx.TxOptions, fn func(ctx context.Context, tx pgx.Tx) error) error {
	begun, err := begin(ctx, db, options)
	if err != nil {
		return err
	}
	inside, tx := Attach(ctx, db, begun)
	defer func() { _ = tx.Rollback(ctx) }() // fn's error or panic says more
	if err := fn(inside, tx); err != nil {
		return err
	}
	return tx.Commit(ctx)
}

func begin(ctx context.Context, db *pgxpool.Pool, options pgx.TxOptions) (pgx.Tx, error) {
	if db == nil {
		return nil, errors.New("pg: the pool is nil")
	}
	s := sessionOf(ctx, db)
	if s == nil {
		return db.BeginTx(ctx, options)
	}
	if options != (pgx.TxOptions{}) {
		return nil, errors.New("pg: a transaction inside another is a savepoint, and takes no options; give them to the outer one")
	}
	return share(s, s.tx).Begin(ctx)
}

// Attach ties loaders to tx, which was begun on db. For a savepoint, attach its
// transaction first, and pass that one's context.
//
// Under the returned context, sources on db read through tx, and no load uses a
// memo, flight or layer. Invalidations wait for the commit, and are dropped by a
// rollback. A commit that has been sent goes on for five seconds after its
// context ends. If its outcome is unknown, the invalidations are sent, and again
// once the transaction has ended on the server.
//
// Use the returned pgx.Tx in place of tx, above all to commit and roll back. It
// takes turns with the loads, so it is safe for concurrent use, except for its
// Conn and LargeObjects.
func Attach(ctx context.Context, db *pgxpool.Pool, tx pgx.Tx) (context.Context, pgx.Tx) {
	s := sessionOf(ctx, db)
	switch ours := tx.(type) {
	case *sharedTx:
		s, tx = ours.session, ours.Tx
	case *attachedTx:
		if ours.session == s {
			return ctx, tx
		}
	}
	t := &attachedTx{db: db, savepoint: s != nil && s.tx.Conn() == tx.Conn()}
	if t.savepoint {
		ctx, t.held = loaders.Begin(context.WithValue(ctx, sessionKey{db}, s))
	} else {
		ctx, t.held = loaders.BeginIndependent(ctx)
		ctx, s = newSession(ctx, db, tx)
	}
	t.sharedTx = share(s, tx)
	return ctx, t
}

// attachedTx is a sharedTx that holds invalidations.
type attachedTx struct {
	*sharedTx
	db        *pgxpool.Pool
	held      *loaders.Transaction
	savepoint bool
	done      atomic.Bool
}

func (t *attachedTx) Commit(ctx context.Context) error {
	if t.done.Swap(true) {
		return pgx.ErrTxClosed
	}
	sent := false
	err := t.session.do(ctx, func(ctx context.Context) error {
		sent = true
		t.session.ended.Store(!t.savepoint)
		running, cancel := commit.Outlast(ctx)
		defer cancel()
		err := t.Tx.Commit(running)
		if err != nil && running.Err() != nil && !errors.Is(err, ctx.Err()) {
			return errors.Join(err, ctx.Err())
		}
		return err
	})
	switch {
	case !sent:
		_ = t.rollback(ctx) // err is the cause
		return err
	case refused(err):
		t.held.Rollback()
		return err
	}
	// The write may be in, so the caller's cancellation must not stop this.
	return commit.Outcome(err, t.invalidate(context.WithoutCancel(ctx), err))
}

// invalidate follows a commit, or a failure that leaves the outcome unknown.
func (t *attachedTx) invalidate(ctx context.Context, failure error) error {
	if failure == nil || t.savepoint {
		return t.held.Commit(ctx)
	}
	return t.held.CommitInDoubt(ctx, commit.Writers(t.db.QueryRow))
}

func (t *attachedTx) Rollback(ctx context.Context) error {
	if t.done.Swap(true) {
		return pgx.ErrTxClosed
	}
	return t.rollback(ctx)
}

// rollback outlasts ctx: a savepoint left in place would be committed by the
// transaction around it.
func (t *attachedTx) rollback(ctx context.Context) error {
	ctx = context.WithoutCancel(ctx)
	stopHurrying := t.session.hurry(rollbackTimeout)
	err := t.session.do(ctx, func(ctx context.Context) error {
		stopHurrying()
		t.session.ended.Store(!t.savepoint)
		ctx, cancel := context.WithTimeout(ctx, rollbackTimeout)
		defer cancel()
		return t.Tx.Rollback(ctx)
	})
	stopHurrying()
	// A transaction that was ended behind our back may have been committed, and
	// a savepoint that was not undone may yet be.
	if errors.Is(err, pgx.ErrTxClosed) || err != nil && t.savepoint {
		return errors.Join(err, t.invalidate(ctx, err))
	}
	t.held.Rollback()
	return err
}
