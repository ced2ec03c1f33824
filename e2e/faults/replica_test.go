package faults

import (
	"context"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

var replicaFaults = []fault{
	{"replica paused", func(f *fleet, _ int) {
		f.awaitReplica(10)
		f.hold(behindBatches, func() { f.check(f.standby.PauseReplay()) })
		f.check(f.standby.ResumeReplay())
		f.awaitReplica(10)
	}},
	{"replica delayed, with a crowd on a few rows", func(f *fleet, _ int) {
		f.delayReplay("10ms") // which a batch waits out
		f.crowd(0, func() { f.awaitReplica(100) })
		f.delayReplay("60ms") // so that replay reaches a position that comes late, but little more
		f.crowd(150*time.Millisecond, func() { f.awaitReplica(100) })
		f.delayReplay("0")
	}},
	{"replica behind commits that are not flushed", func(f *fleet, _ int) {
		f.ledger.lazyCommits.Store(true)
		f.crowd(0, func() { f.awaitReplica(50) })
		f.ledger.lazyCommits.Store(false)
		// A crash of Postgres would lose such commits, until each writer has made a normal one.
		f.awaitMore([]int{0, 1, 2}, 2, writesBegun)
	}},
	{"replica restarted", func(f *fleet, _ int) {
		f.awaitReplica(10)
		f.hold(unreachableBatches, f.standby.Kill)
		f.check(f.standby.Restart())
		f.awaitReplica(10)
	}},
}

// awaitReplica waits until the replica has served n more batches.
func (f *fleet) awaitReplica(n int64) {
	enough := f.ledger.total(replicaBatches) + n
	f.until("the replica serves batches", func() bool { return f.ledger.total(replicaBatches) >= enough })
}

func (f *fleet) delayReplay(delay string) {
	f.withPostgres(f.standby, func(conn *pgx.Conn) error {
		_, err := conn.Exec(f.ctx, "alter system set recovery_min_apply_delay = '"+delay+"'")
		if err == nil {
			_, err = conn.Exec(f.ctx, "select pg_reload_conf()")
		}
		return err
	})
}

// slowPositions holds the primary's answers about its WAL position, like its rows.
// Writers are not slowed, so they overtake those answers.
type slowPositions struct{ *ledger }

type positionKey struct{}

func (slowPositions) TraceQueryStart(ctx context.Context, _ *pgx.Conn, query pgx.TraceQueryStartData) context.Context {
	if strings.Contains(query.SQL, "pg_current_wal_insert_lsn") {
		return context.WithValue(ctx, positionKey{}, true)
	}
	return ctx
}

func (s slowPositions) TraceQueryEnd(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryEndData) {
	if ctx.Value(positionKey{}) != nil {
		s.delayReply()
	}
}
