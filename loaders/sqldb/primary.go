package sqldb

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"reflect"
	"sync"
)

func wantPrimary(ctx context.Context, conn Conn) error {
	var standby bool
	if err := conn.QueryRowContext(ctx, "select pg_catalog.pg_is_in_recovery()").Scan(&standby); err != nil || !standby {
		return err
	}
	return errors.New("sqldb: the loader is shared, but its database is a standby, whose rows may already have been invalidated; give it the primary")
}

// primaries has the connections of a database that lead to a primary. One becomes a
// standby only by a restart, which ends its connections, so each is asked once.
type primaries struct {
	db *sql.DB

	mu    sync.Mutex // guards known
	known map[driver.Conn]bool
}

// read runs a shared loader's query on conn, which is the database or a transaction.
func (p *primaries) read(ctx context.Context, conn Conn, query func(Conn) error) (err error) {
	if conn != Conn(p.db) {
		if err := wantPrimary(ctx, conn); err != nil {
			return err
		}
		return query(conn)
	}
	c := &primaryConn{Conn: conn, primaries: p}
	defer func() { err = cmp.Or(c.end(), err) }()
	return query(c)
}

func (p *primaries) admit(ctx context.Context, conn *sql.Conn) error {
	var id driver.Conn
	if err := conn.Raw(func(raw any) error {
		if reflect.TypeOf(raw).Kind() == reflect.Pointer {
			id = raw.(driver.Conn)
		}
		return nil
	}); err != nil {
		return err
	}
	p.mu.Lock()
	known := id != nil && p.known[id]
	p.mu.Unlock()
	if known {
		return nil
	}
	if err := wantPrimary(ctx, conn); err != nil {
		_ = conn.Raw(func(any) error { return driver.ErrBadConn }) // a new one may find the primary
		return err
	}
	open := p.db.Stats().OpenConnections
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.known == nil || len(p.known) > 2*open { // most have been closed
		p.known = map[driver.Conn]bool{}
	}
	p.known[id] = true
	return nil
}

// use runs a statement on a connection to a primary, and like the database itself
// passes over those that have died while idle. The caller closes the connection.
func (p *primaries) use(ctx context.Context, run func(*sql.Conn) error) (*sql.Conn, error) {
	for spare := p.db.Stats().Idle; ; spare-- {
		conn, err := p.db.Conn(ctx)
		if err != nil {
			return nil, err
		}
		if err = p.admit(ctx, conn); err == nil {
			err = run(conn)
		}
		if err == nil {
			return conn, nil
		}
		if _ = conn.Close(); spare < 0 || !errors.Is(err, driver.ErrBadConn) {
			return nil, err
		}
	}
}

// primaryConn is the database of one query function. It keeps a connection only while
// rows are open, so that a load inside the function does not need a second one.
type primaryConn struct {
	Conn
	primaries *primaries

	mu       sync.Mutex // guards the fields below
	prepared []*sql.Conn
	failure  error // what a sql.Row could not carry
}

func (c *primaryConn) QueryContext(ctx context.Context, query string, args ...any) (rows *sql.Rows, err error) {
	conn, err := c.primaries.use(ctx, func(conn *sql.Conn) (err error) {
		rows, err = conn.QueryContext(ctx, query, args...)
		return err
	})
	if err == nil {
		go conn.Close() // it waits for the rows
	}
	return rows, err
}

func (c *primaryConn) QueryRowContext(ctx context.Context, query string, args ...any) (row *sql.Row) {
	conn, err := c.primaries.use(ctx, func(conn *sql.Conn) error {
		row = conn.QueryRowContext(ctx, query, args...)
		return row.Err()
	})
	if err == nil {
		go conn.Close()
	}
	if row != nil {
		return row
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failure = err
	ended, cancel := context.WithCancel(ctx)
	cancel()
	return c.Conn.QueryRowContext(ended, query, args...)
}

func (c *primaryConn) PrepareContext(ctx context.Context, query string) (stmt *sql.Stmt, err error) {
	conn, err := c.primaries.use(ctx, func(conn *sql.Conn) (err error) {
		stmt, err = conn.PrepareContext(ctx, query)
		return err
	})
	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.prepared = append(c.prepared, conn)
	}
	return stmt, err
}

func (c *primaryConn) end() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.prepared {
		go conn.Close()
	}
	return c.failure
}
