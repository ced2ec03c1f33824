package sqldb

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"reflect"
	"slices"
)

// lend gives fn a *sql.Tx whose statements take the session's turns. ORMs want that
// very type, and only a driver can make one or learn when its rows are closed.
func (s *session) lend(ctx context.Context, fn func(context.Context, *sql.Tx) error) error {
	h := &handle{session: s}
	db := sql.OpenDB(h)
	defer db.Close()
	tx, err := db.BeginTx(context.Background(), nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := fn(ctx, tx); err != nil {
		return err
	}
	if errors.Is(tx.Rollback(), sql.ErrTxDone) {
		return errNotYours
	}
	return nil
}

var errNotYours = errors.New("sqldb: InTx ends its own transaction; return nil to commit or an error to roll back, and call neither Commit nor Rollback")

// handle is a driver of one connection, which passes statements to a session.
type handle struct{ session *session }

func (h *handle) Connect(context.Context) (driver.Conn, error) { return h, nil }
func (h *handle) Driver() driver.Driver                        { return h }
func (h *handle) Open(string) (driver.Conn, error)             { return h, nil }
func (h *handle) Close() error                                 { return nil }
func (h *handle) Begin() (driver.Tx, error)                    { return h, nil }
func (h *handle) Commit() error                                { return errNotYours }
func (h *handle) Rollback() error                              { return nil }
func (h *handle) Prepare(query string) (driver.Stmt, error)    { return statement{h.session, query}, nil }

// CheckNamedValue leaves arguments to the real driver.
func (h *handle) CheckNamedValue(*driver.NamedValue) error { return nil }

type statement struct {
	session *session
	query   string
}

func (statement) Close() error                               { return nil }
func (statement) NumInput() int                              { return -1 }
func (statement) Exec([]driver.Value) (driver.Result, error) { return nil, errors.ErrUnsupported }
func (statement) Query([]driver.Value) (driver.Rows, error)  { return nil, errors.ErrUnsupported }

func (q statement) ExecContext(ctx context.Context, args []driver.NamedValue) (result driver.Result, err error) {
	err = q.session.do(ctx, func() (err error) {
		result, err = q.session.tx.ExecContext(ctx, q.query, arguments(args)...)
		return err
	})
	return result, err
}

func (q statement) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	r := &rows{session: q.session}
	err := q.session.do(ctx, func() (err error) {
		if r.live, err = q.session.tx.QueryContext(ctx, q.query, arguments(args)...); err != nil {
			return err
		}
		q.session.open = r
		r.columns, err = r.live.ColumnTypes()
		return err
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

func arguments(named []driver.NamedValue) []any {
	args := make([]any, len(named))
	for i, arg := range named {
		args[i] = sql.Named(arg.Name, arg.Value)
	}
	return args
}

// rows streams from the connection until somebody else needs it, and from memory
// after that.
type rows struct {
	session *session
	columns []*sql.ColumnType
	live    *sql.Rows // nil once closed or buffered
	row     []driver.Value
	rest    [][]driver.Value
	err     error
}

// advance moves a row to memory, or frees the connection. It needs the turn.
func (r *rows) advance() {
	if r.live.Next() {
		row, dest := make([]driver.Value, len(r.columns)), make([]any, len(r.columns))
		for i := range row {
			dest[i] = (*any)(&row[i])
		}
		if r.err = r.live.Scan(dest...); r.err == nil {
			r.rest = append(r.rest, row)
			return
		}
	}
	r.release()
}

func (r *rows) buffer() {
	for r.live != nil {
		r.advance()
	}
}

func (r *rows) release() {
	r.err = cmp.Or(r.err, r.live.Close(), r.live.Err())
	r.live, r.session.open = nil, nil
}

// Next is never called, since there is NextRow.
func (*rows) Next([]driver.Value) error { return errors.ErrUnsupported }

func (r *rows) NextRow() error {
	r.session.lock()
	defer r.session.unlock()
	if r.live != nil {
		r.advance()
	}
	switch {
	case len(r.rest) > 0:
		r.row, r.rest = r.rest[0], r.rest[1:]
		return nil
	case r.err != nil:
		return r.err
	}
	return io.EOF
}

// ScanColumn leaves to the real driver what only that can scan, such as an array
// into a slice, for as long as the row is its current one.
func (r *rows) ScanColumn(scan driver.ScanContext, index int, dest any) error {
	err := sql.ConvertAssign(scan, dest, r.row[index])
	if err == nil {
		return nil
	}
	r.session.lock()
	defer r.session.unlock()
	if r.live == nil {
		return err
	}
	all := slices.Repeat([]any{new(any)}, len(r.columns))
	all[index] = dest
	err = r.live.Scan(all...)
	return cmp.Or(errors.Unwrap(err), err) // the caller names the column
}

func (r *rows) Close() error {
	r.session.lock()
	defer r.session.unlock()
	if r.live != nil {
		r.release()
	}
	return r.err
}

func (r *rows) Columns() []string {
	names := make([]string, len(r.columns))
	for i, column := range r.columns {
		names[i] = column.Name()
	}
	return names
}

func (r *rows) ColumnTypeScanType(i int) reflect.Type   { return r.columns[i].ScanType() }
func (r *rows) ColumnTypeDatabaseTypeName(i int) string { return r.columns[i].DatabaseTypeName() }
func (r *rows) ColumnTypeLength(i int) (int64, bool)    { return r.columns[i].Length() }
func (r *rows) ColumnTypeNullable(i int) (bool, bool)   { return r.columns[i].Nullable() }

func (r *rows) ColumnTypePrecisionScale(i int) (int64, int64, bool) {
	return r.columns[i].DecimalSize()
}
