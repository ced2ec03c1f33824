package sqldb

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"sync/atomic"
	"time"

	"github.com/fanin-go/fanin/internal/commit"
)

// begun is a transaction of the database's own.
type begun struct {
	tx    *sql.Tx
	alive context.Context
	abort func() // ends alive, and so the loads and the transaction
}

// session makes the users of a transaction take turns. A fetch keeps the turn, and
// shares it out in a session of its own.
type session struct {
	*begun
	outer *session // serves the loads that come after this one has ended

	// turn is a lock that a context can give up on. It guards tx, open and the
	// state of the session's rows.
	turn  chan struct{}
	open  *rows       // those that are still being read from the connection
	ended atomic.Bool // set during a turn
}

// sessionKey has the database, so that a source finds only its own transaction.
type sessionKey struct{ db *sql.DB }

func newSession(ctx context.Context, db *sql.DB, tx *begun) (context.Context, *session) {
	s := &session{begun: tx, outer: sessionOf(ctx, db), turn: make(chan struct{}, 1)}
	return context.WithValue(ctx, sessionKey{db}, s), s
}

// sessionOf returns the innermost session that has not ended, or nil.
func sessionOf(ctx context.Context, db *sql.DB) *session {
	s, _ := ctx.Value(sessionKey{db}).(*session)
	for s != nil && s.ended.Load() {
		s = s.outer
	}
	return s
}

func (s *session) lock()   { s.turn <- struct{}{} }
func (s *session) unlock() { <-s.turn }

// do runs use during a turn. It does not wait for open rows to be closed, because
// their reader may be the one who is asking.
func (s *session) do(ctx context.Context, use func() error) error {
	select {
	case s.turn <- struct{}{}:
		defer s.unlock()
	case <-ctx.Done():
		return ctx.Err()
	}
	if s.ended.Load() {
		return sql.ErrTxDone
	}
	if s.open != nil {
		s.open.buffer()
	}
	return use()
}

// end waits for the running load, and refuses later ones. One that takes too long
// costs the transaction.
func (s *session) end() {
	defer time.AfterFunc(commit.Grace, s.abort).Stop()
	_ = s.do(s.alive, func() error {
		s.ended.Store(true)
		return nil
	})
	s.ended.Store(true) // an aborted transaction has no turn to wait for
}

// exec runs a statement that only the transaction's end may cancel.
func (s *session) exec(ctx context.Context, statement string) error {
	return s.do(ctx, func() error {
		_, err := s.tx.ExecContext(s.alive, statement)
		return err
	})
}

// savepoint runs fn, and undoes it unless it returns nil.
func (s *session) savepoint(ctx context.Context, fn func() error) (err error) {
	if err := s.exec(ctx, "savepoint fanin"); err != nil {
		return err
	}
	released := false
	defer func() {
		if released {
			return
		}
		defer time.AfterFunc(commit.Grace, s.abort).Stop()
		if s.exec(s.alive, "rollback to savepoint fanin") != nil || s.exec(s.alive, "release savepoint fanin") != nil {
			s.abort() // or the transaction would commit what has failed
		}
	}()
	if err = cmp.Or(fn(), ctx.Err()); err == nil {
		err = s.exec(s.alive, "release savepoint fanin")
	}
	released = err == nil
	return err
}

// read runs query on db, or in ctx's transaction on db.
func read(ctx context.Context, db *sql.DB, query func(context.Context, Conn) error) error {
	for s := sessionOf(ctx, db); s != nil; s = sessionOf(ctx, db) {
		ran := false
		err := s.do(ctx, func() error {
			ran = true
			return s.load(ctx, db, query)
		})
		if ran || !errors.Is(err, sql.ErrTxDone) {
			return err
		}
	}
	return query(ctx, db)
}

// load runs query in a savepoint, so that its failure does not abort the transaction.
// It needs the turn.
func (s *session) load(ctx context.Context, db *sql.DB, query func(context.Context, Conn) error) error {
	// Cancelling a statement destroys its connection. A caller that merely lost
	// interest must not take the transaction with it; its deadline may.
	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(s.alive, cancel)()
	if deadline, ok := ctx.Deadline(); ok {
		var stop context.CancelFunc
		running, stop = context.WithDeadline(running, deadline)
		defer stop()
	}
	running, inner := newSession(running, db, s.begun)
	defer inner.end()
	return inner.savepoint(running, func() error {
		return inner.lend(running, func(ctx context.Context, tx *sql.Tx) error { return query(ctx, tx) })
	})
}
