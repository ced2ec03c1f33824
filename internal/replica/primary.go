package replica

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/internal/work"
)

// position is a place in a primary's WAL. All that had committed when it was
// asked for lies before it.
type position struct {
	lsn, flushed int64
	timeline     int64
	identity     string
}

// identitySQL is equal on two connections if a statement means the same on both. The
// two times show the time zone, whatever its name.
const identitySQL = `pg_catalog.format('%s %I %I %s %s %s', (pg_catalog.pg_control_system()).system_identifier,
	pg_catalog.current_database(), current_user, pg_catalog.current_setting('search_path'),
	'2025-01-01 00:00Z'::timestamptz, '2025-07-01 00:00Z'::timestamptz)`

// positionSQL takes the insert position: under synchronous_commit = off, a commit
// is visible before it is written or flushed. It fails on a standby.
const positionSQL = `select (pg_catalog.pg_current_wal_insert_lsn() - '0/0')::int8,
	(pg_catalog.pg_current_wal_flush_lsn() - '0/0')::int8, pg_catalog.current_setting('wal_block_size')::int8,
	('x' || pg_catalog.left(pg_catalog.pg_walfile_name('0/1'), 8))::bit(32)::int8, ` + identitySQL + ` /* fanin */`

// recordEnd returns a position that replay reaches just when it has applied all
// before insert. After a record that fills its page, insert lies past the next
// page's header, where replay never stops. No whole record fits that early in a
// page, so one that ends there also covers the page's start.
func recordEnd(insert, pageSize int64) int64 {
	const longestHeader = 40
	if offset := insert % pageSize; offset <= longestHeader {
		return insert - offset
	}
	return insert
}

// primary is what the sources on one pool share.
type primary struct {
	pool      *pgxpool.Pool
	questions work.Rounds[*position]
	flushes   work.Rounds[struct{}]
	latest    atomic.Pointer[position]
	// mayNotEmit belongs to the flushes, which run one at a time.
	mayNotEmit bool
}

func newPrimary(pool *pgxpool.Pool) *primary {
	p := &primary{pool: pool}
	p.questions.Run, p.flushes.Run = p.ask, p.flush
	return p
}

// position shares only a question that is sent after the call.
func (p *primary) position(ctx context.Context) (*position, error) {
	at, err := p.questions.Next(ctx)
	if err != nil {
		return nil, noPosition
	}
	return at, nil
}

func (p *primary) ask() (*position, error) {
	ctx, cancel := context.WithTimeout(context.Background(), minPatience)
	defer cancel()
	var (
		at       position
		pageSize int64
	)
	if err := p.pool.QueryRow(ctx, positionSQL).Scan(&at.lsn, &at.flushed, &pageSize, &at.timeline, &at.identity); err != nil {
		return nil, err
	}
	at.lsn = recordEnd(at.lsn, pageSize)
	p.latest.Store(&at)
	if at.flushed < at.lsn {
		cancel()
		_, _ = p.flushes.Next(ctx) // it starts a round, and does not wait
	}
	return &at, nil
}

// flushAfter is how long the application's own commits get to flush a position.
const flushAfter = 2 * time.Millisecond

// A commit flushes at once only if its transaction wrote WAL, and an empty message
// is the least that it can write. Where logical decoding could deliver that to
// someone, a bare commit leaves the flush to the WAL writer's next turn.
const (
	flushSQL = `select pg_catalog.set_config('synchronous_commit', 'local', true), pg_catalog.txid_current()%s
	where pg_catalog.pg_current_wal_flush_lsn() - '0/0' < $1::int8 /* fanin */`
	emitSQL = `, case when pg_catalog.current_setting('wal_level') <> 'logical' then pg_catalog.pg_logical_emit_message(true, 'fanin', ''::text) end`
)

// flush makes the primary stream up to the latest position. It streams only what it
// has flushed, and would sit for seconds on the records of an open transaction.
func (p *primary) flush() (none struct{}, err error) {
	wanted := p.latest.Load().lsn
	time.Sleep(flushAfter)
	if p.latest.Load().flushed >= wanted {
		return none, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), minPatience)
	defer cancel()
	emit := emitSQL
	if p.mayNotEmit {
		emit = ""
	}
	_, err = p.pool.Exec(ctx, fmt.Sprintf(flushSQL, emit), wanted)
	const denied = "42501"
	if server, ok := errors.AsType[*pgconn.PgError](err); ok && server.Code == denied {
		p.mayNotEmit = true
	}
	return none, err
}
