package pg

import (
	"bytes"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// sharedRows streams from the connection until somebody else needs it, and from
// memory after that. Each method takes the session's turn.
type sharedRows struct {
	pgx.Rows
	session *session
	conn    *pgx.Conn
	types   *pgtype.Map
	fields  []pgconn.FieldDescription

	live    pgx.Rows // nil once closed or buffered
	current [][]byte
	rest    [][][]byte
	tag     pgconn.CommandTag
	err     error
}

// stream needs the turn.
func (s *session) stream(live pgx.Rows, err error) (*sharedRows, error) {
	if err != nil {
		live.Close()
		return nil, err
	}
	s.open = &sharedRows{Rows: live, session: s, live: live, conn: live.Conn(), types: live.TypeMap(), fields: slices.Clone(live.FieldDescriptions())}
	return s.open, nil
}

func failedRows(err error) *sharedRows {
	// They have a session of their own, because a failure to get the turn must
	// not need the turn to be read.
	return &sharedRows{session: &session{turn: make(chan struct{}, 1)}, err: err}
}

// buffer moves the rest of the rows to memory. It needs the turn.
func (r *sharedRows) buffer() {
	r.current = cloneRow(r.current)
	for r.live.Next() {
		r.rest = append(r.rest, cloneRow(r.live.RawValues()))
	}
	r.release()
}

func (r *sharedRows) release() {
	if r.live == nil {
		return
	}
	r.live.Close()
	if r.tag = r.live.CommandTag(); r.err == nil {
		r.err = r.live.Err()
	}
	r.live, r.session.open = nil, nil
}

func cloneRow(values [][]byte) [][]byte {
	values = slices.Clone(values)
	for i := range values {
		values[i] = bytes.Clone(values[i])
	}
	return values
}

func (r *sharedRows) Next() bool {
	r.session.lock()
	defer r.session.unlock()
	switch {
	case r.live != nil && r.live.Next():
		r.current = r.live.RawValues()
	case len(r.rest) > 0:
		r.current, r.rest = r.rest[0], r.rest[1:]
	default:
		r.close(nil)
		return false
	}
	return true
}

func (r *sharedRows) Scan(dest ...any) error {
	if len(dest) == 1 {
		if scanner, ok := dest[0].(pgx.RowScanner); ok {
			err := scanner.ScanRow(r)
			if err != nil {
				r.closeWith(err)
			}
			return err
		}
	}
	r.session.lock()
	defer r.session.unlock()
	var err error
	switch {
	case r.live != nil:
		err = r.live.Scan(dest...)
	case r.current == nil && r.err != nil:
		err = r.err
	case r.session.ended.Load():
		err = pgx.ErrTxClosed // the type map is back in the pool
	default:
		err = pgx.ScanRow(r.types, r.fields, r.current, dest...)
	}
	if err != nil {
		r.close(err)
	}
	return err
}

func (r *sharedRows) Values() ([]any, error) {
	values, dest := make([]any, len(r.fields)), make([]any, len(r.fields))
	for i := range values {
		dest[i] = &values[i]
	}
	if err := r.Scan(dest...); err != nil {
		return nil, err
	}
	return values, nil
}

func (r *sharedRows) RawValues() [][]byte {
	r.session.lock()
	defer r.session.unlock()
	return cloneRow(r.current)
}

func (r *sharedRows) Close() { r.closeWith(nil) }

func (r *sharedRows) closeWith(err error) {
	r.session.lock()
	defer r.session.unlock()
	r.close(err)
}

func (r *sharedRows) close(err error) {
	if r.err == nil {
		r.err = err
	}
	r.release()
	r.current, r.rest = nil, nil
}

func (r *sharedRows) Err() error {
	r.session.lock()
	defer r.session.unlock()
	return r.err
}

func (r *sharedRows) CommandTag() pgconn.CommandTag {
	r.session.lock()
	defer r.session.unlock()
	return r.tag
}

func (r *sharedRows) FieldDescriptions() []pgconn.FieldDescription { return r.fields }
func (r *sharedRows) Conn() *pgx.Conn                              { return r.conn }
func (r *sharedRows) TypeMap() *pgtype.Map                         { return r.types }

// firstRow is the result of QueryRow.
type firstRow struct{ rows pgx.Rows }

func (r firstRow) Scan(dest ...any) error {
	_, err := pgx.CollectOneRow(r.rows, func(row pgx.CollectableRow) (struct{}, error) { return struct{}{}, row.Scan(dest...) })
	return err
}
