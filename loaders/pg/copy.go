package pg

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
)

// copyPatience is how long a copy's source may stand still while somebody waits
// for the connection, before it is taken to be waiting for that somebody.
const copyPatience = 100 * time.Millisecond

// CopyFrom calls source outside the turn, since it may load or query. Nothing
// can run during a COPY, so the statement then ends, and another takes the rest.
func (t *sharedTx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, source pgx.CopyFromSource) (count int64, err error) {
	c := &copier{session: t.session, run: func(rows pgx.CopyFromSource) (int64, error) {
		return t.Tx.CopyFrom(ctx, table, columns, rows)
	}}
	if err := t.session.acquire(ctx); err != nil {
		return 0, err
	}
	c.start()
	t.session.unlock()

	failure := errors.New("the source of rows panicked")
	defer func() { count, err = c.finish(ctx, failure) }()
	failure = c.feed(ctx, source)
	return 0, nil
}

// copier is one call of CopyFrom. The session's turn guards it.
type copier struct {
	session *session
	run     func(pgx.CopyFromSource) (int64, error)

	statement *copyStatement // the latest; it is running if session.copying is this copier
	split     bool
	fed       int64
	count     int64
	err       error
}

// start needs the turn, and a free connection.
func (c *copier) start() {
	st := &copyStatement{rows: make(chan []any, 1), hungry: make(chan struct{}, 1), done: make(chan struct{})}
	c.statement, c.session.copying = st, c
	go func() {
		defer close(st.done)
		st.count, st.err = c.run(st)
	}()
	c.await()
}

// await waits until pgx has finished with the last row and the type map.
func (c *copier) await() {
	select {
	case <-c.statement.hungry:
	case <-c.statement.done:
		c.stop(nil)
	}
}

// stop ends the running statement, or with a failure aborts it. It needs the turn.
func (c *copier) stop(failure error) {
	st := c.statement
	st.failure = failure
	close(st.rows)
	<-st.done
	c.count, c.err, c.session.copying = c.count+st.count, st.err, nil
}

func (c *copier) feed(ctx context.Context, source pgx.CopyFromSource) error {
	for source.Next() {
		row, err := source.Values()
		if err := cmp.Or(err, source.Err()); err != nil {
			return err
		}
		if err := c.send(ctx, row); err != nil {
			return err
		}
	}
	return source.Err()
}

func (c *copier) send(ctx context.Context, row []any) error {
	s := c.session
	s.lock()
	if s.copying != c && c.err == nil {
		s.unlock()
		if err := s.acquire(ctx); err != nil {
			return err
		}
		c.start()
	}
	defer s.unlock()
	if s.copying == c {
		c.fed++
		c.statement.rows <- row
		c.await()
	}
	return c.err
}

func (c *copier) finish(ctx context.Context, failure error) (int64, error) {
	s := c.session
	s.lock()
	if s.copying == c {
		c.stop(failure)
	}
	count, split, err := c.count, c.split, cmp.Or(c.err, failure)
	s.unlock()
	if err == nil {
		return count, nil
	}
	if split || ctx.Err() != nil {
		// A failed COPY aborts its transaction, so that no part can be committed. pgx
		// asks for rows before it sends the statement, so a cancelled one may not have.
		_ = s.do(context.WithoutCancel(ctx), func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, rollbackTimeout)
			defer cancel()
			_, err := s.tx.Exec(ctx, "do $$ begin raise 'CopyFrom failed after some of its rows'; end $$")
			return err
		})
	}
	return 0, err
}

// outwait frees the connection of a copy. One that moves is waited for, so that
// it stays one statement. It needs the turn, and keeps it unless it fails.
func (s *session) outwait(ctx context.Context) error {
	for s.copying != nil {
		c := s.copying
		fed, done := c.fed, c.statement.done
		if !c.split {
			s.unlock()
			select {
			case <-done:
			case <-time.After(copyPatience):
			case <-ctx.Done():
			}
			if err := s.lockWithin(ctx); err != nil {
				return err
			}
		}
		if s.copying == c && c.fed == fed {
			c.split = true
			c.stop(nil)
		}
	}
	return nil
}

// copyStatement is the source of one COPY, which pgx reads on its own goroutine.
type copyStatement struct {
	rows    chan []any
	failure error         // set before rows is closed
	hungry  chan struct{} // pgx is waiting for a row

	row   []any
	ended bool

	done  chan struct{} // closed once count and err are set
	count int64
	err   error
}

func (st *copyStatement) Next() (more bool) {
	st.hungry <- struct{}{}
	st.row, more = <-st.rows
	st.ended = !more
	return more
}

func (st *copyStatement) Values() ([]any, error) { return st.row, nil }

func (st *copyStatement) Err() error {
	if !st.ended {
		return nil
	}
	return st.failure
}
