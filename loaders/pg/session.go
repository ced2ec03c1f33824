package pg

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// session makes the users of one transaction's connection take turns.
type session struct {
	tx pgx.Tx
	// outer serves the loads that come after this session has ended.
	outer *session
	// lender ends when the session's loads must give up the connection for good.
	lender context.Context
	// cancelLoad belongs to the latest load to have had the turn.
	cancelLoad atomic.Pointer[context.CancelFunc]
	// hurried counts the rollbacks that have waited too long for the turn.
	hurried atomic.Int32

	// turn is a lock that a context can give up on. It guards the connection,
	// its type map, open, copying, and the state of the session's rows and copies.
	turn    chan struct{}
	open    *sharedRows // the rows that are still being read from the connection
	copying *copier     // the copy whose statement is running
	ended   atomic.Bool // set during a turn
}

// sessionKey includes the pool, so that a source finds only a transaction on
// its own database.
type sessionKey struct{ db *pgxpool.Pool }

func newSession(ctx context.Context, db *pgxpool.Pool, tx pgx.Tx) (context.Context, *session) {
	s := &session{tx: tx, outer: sessionOf(ctx, db), lender: context.Background(), turn: make(chan struct{}, 1)}
	return context.WithValue(ctx, sessionKey{db}, s), s
}

// sessionOf returns the innermost session that has not ended, or nil.
func sessionOf(ctx context.Context, db *pgxpool.Pool) *session {
	s, _ := ctx.Value(sessionKey{db}).(*session)
	for s != nil && s.ended.Load() {
		s = s.outer
	}
	return s
}

func (s *session) lock()   { s.turn <- struct{}{} }
func (s *session) unlock() { <-s.turn }

// lockWithin is lock, unless ctx ends first.
func (s *session) lockWithin(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case s.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// acquire takes the turn and frees the connection. It does not wait for open
// rows to be closed, because their reader may be the one who is asking.
func (s *session) acquire(ctx context.Context) error {
	if err := s.lockWithin(ctx); err != nil {
		return err
	}
	if err := s.outwait(ctx); err != nil {
		return err
	}
	if s.ended.Load() {
		s.unlock()
		return pgx.ErrTxClosed
	}
	if s.open != nil {
		s.open.buffer()
	}
	return nil
}

// end waits for the running statement, and refuses later ones.
func (s *session) end() {
	if s.acquire(context.Background()) == nil {
		s.ended.Store(true)
		s.unlock()
	}
}

// do runs use during a turn.
func (s *session) do(ctx context.Context, use func(context.Context) error) error {
	if err := s.acquire(ctx); err != nil {
		return err
	}
	defer s.unlock()
	return use(ctx)
}

// hurry waits for patience, and then cancels the running load and refuses others
// until stop is called. Later loads run: a savepoint's transaction goes on.
func (s *session) hurry(patience time.Duration) (stop func()) {
	fired := make(chan struct{})
	timer := time.AfterFunc(patience, func() {
		defer close(fired)
		s.hurried.Add(1)
		if cancel := s.cancelLoad.Load(); cancel != nil {
			(*cancel)()
		}
	})
	return sync.OnceFunc(func() {
		if !timer.Stop() {
			<-fired
			s.hurried.Add(-1)
		}
	})
}

// take is [session.do] for a function with a result.
func take[T any](ctx context.Context, s *session, use func() (T, error)) (value T, err error) {
	err = s.do(ctx, func(context.Context) error {
		value, err = use()
		return err
	})
	return value, err
}

// inTransaction runs read in ctx's transaction on db, and reports whether there
// is one.
func inTransaction(ctx context.Context, db *pgxpool.Pool, t tenancy, partition string, read func(context.Context, pgx.Tx) error) (bool, error) {
	for s := sessionOf(ctx, db); s != nil; s = sessionOf(ctx, db) {
		err := s.acquire(ctx)
		if errors.Is(err, pgx.ErrTxClosed) {
			continue
		}
		if err == nil {
			err = s.load(ctx, t, partition, read)
		}
		return true, err
	}
	return false, nil
}

// load runs read in a savepoint, so that its failure does not abort the
// transaction, and then gives up the turn.
func (s *session) load(ctx context.Context, t tenancy, partition string, read func(context.Context, pgx.Tx) error) (err error) {
	defer s.unlock()

	// Cancelling a statement destroys its connection. A caller that merely lost
	// interest must not take the transaction with it; its deadline may, even
	// after it has gone.
	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	s.cancelLoad.Store(&cancel) // before the check, so that hurry misses no load
	if s.hurried.Load() > 0 {
		return errors.New("a rollback is waiting for the transaction's connection")
	}
	defer context.AfterFunc(s.lender, cancel)()
	defer context.AfterFunc(ctx, func() {
		if deadline, ok := ctx.Deadline(); ok {
			select {
			case <-time.After(time.Until(deadline)):
				cancel()
			case <-running.Done():
			}
		}
	})()

	if _, err := s.tx.Exec(running, "savepoint fanin_load"); err != nil {
		return err
	}
	finish := "rollback to savepoint fanin_load; release savepoint fanin_load"
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), rollbackTimeout)
		defer cancel()
		if _, failure := s.tx.Exec(ctx, finish); err == nil {
			err = failure
		}
	}()
	if err := t.around(running, s.tx, partition, read); err != nil {
		return err
	}
	finish = "release savepoint fanin_load"
	return nil
}
