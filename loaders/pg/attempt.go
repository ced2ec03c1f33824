package pg

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/fanin-go/fanin/internal/replica"
)

// attempt is the context of one read: a run of a source's statement, or a call
// of its function.
type attempt struct {
	context.Context
	// label is a comment to follow each statement. pgx, PgBouncer and Postgres
	// remember a statement's types by its text, so a new label starts afresh.
	label string
	// statements is the loader's count.
	statements *atomic.Uint64
	// crossing is the *crossing[K] of the keys, which may be nil.
	crossing any
	// server is that of the latest statement.
	server atomic.Pointer[server]
	// lease is nil unless the read is from a replica.
	lease *replica.Lease
	// nested is set once a query function has loaded from another source.
	nested atomic.Bool

	inSchema bool
	mu       sync.Mutex // guards tables
	tables   []string   // that the statements look for in the schema
}

type attemptKey struct{}

func (a *attempt) Value(key any) any {
	if key == (attemptKey{}) {
		return a
	}
	return a.Context.Value(key)
}

func attemptOf(ctx context.Context) *attempt {
	if a, ok := ctx.Value(attemptKey{}).(*attempt); ok {
		return a
	}
	return &attempt{Context: ctx, statements: new(atomic.Uint64)} // a check, and no fetch
}

// text returns a statement as it is sent.
func (a *attempt) text(sql string) string {
	if a.label == "" || !strings.ContainsAny(sql, " \t\n") { // the name of a prepared statement
		return sql
	}
	if a.inSchema {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.tables = append(a.tables, lex(sql).bareTables()...)
	}
	return sql + a.label
}

func (a *attempt) tableNames() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.tables
}

// sends counts n statements.
func (a *attempt) sends(n int, to *server) {
	a.statements.Add(uint64(n))
	a.server.Store(to)
}

// edition counts the times that a migration has outdated a source's statements.
// Moving to the next mends all connections at once.
type edition struct {
	current atomic.Uint64
	// seed keeps its labels apart from those of other sources and processes,
	// which may be outdated already.
	seed uint64
	once sync.Once
}

func (e *edition) label(n uint64) string {
	if n == 0 {
		return ""
	}
	e.once.Do(func() { e.seed = rand.Uint64() })
	return fmt.Sprintf("\n/* edition %x */", e.seed+n)
}

// reach moves on to edition n, unless another fetch has.
func (e *edition) reach(n uint64) {
	for old := e.current.Load(); old < n && !e.current.CompareAndSwap(old, n); {
		old = e.current.Load()
	}
}

// maxAttempts lets a read outlast a few migrations in a row.
const maxAttempts = 5

// readSettled reads again if the schema has changed since the statement was
// judged or prepared.
func (s *search[K, Row]) readSettled(ctx context.Context, keys []K, crossing *crossing[K]) (found result[K, Row], err error) {
	edition, doubted := s.reader.edition.current.Load(), false
	for range maxAttempts {
		a := &attempt{Context: ctx, label: s.schemaLabel + s.reader.edition.label(edition), statements: s.statements, crossing: crossing, lease: s.lease, inSchema: s.reader.tenancy.schema}
		found, err = s.reader.read(a, keys, s.batch.Partition)
		switch {
		case err == nil:
			s.reader.edition.reach(edition)
			return found, nil
		case s.lease != nil: // the primary settles it
			return found, err
		case errors.Is(err, errChanged):
			s.reader.verdicts.forget()
		case outdated(err):
			edition = max(edition+1, s.reader.edition.current.Load())
			s.reader.edition.reach(edition)
		case s.doubts(err, len(keys), a.server.Load()) && !doubted:
			// The next edition becomes current only if it helps, so that bad
			// keys cannot fill pgx's cache with statements.
			edition, doubted = edition+1, true
		default:
			return found, err
		}
	}
	return found, err
}

// doubts reports an error that may come from the type which a parameter had before
// a migration. A refused value matters once its key is alone, and only on a
// connection that has not failed yet, since pgx forgets a statement that fails.
func (s *search[K, Row]) doubts(err error, keys int, from *server) bool {
	if !blamesValue(err) || errors.Is(err, errValuer) {
		return mismatchesType(err)
	}
	if s.refusedBy == nil {
		s.refusedBy = map[*server]bool{}
	}
	first := !s.refusedBy[from]
	s.refusedBy[from] = true
	return first && keys == 1
}
