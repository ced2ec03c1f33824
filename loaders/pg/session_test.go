package pg_test

import (
	"bytes"
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
)

// blockedUsers returns a source whose statement waits for a lock until the test
// ends, and a function that returns once it is waiting.
func blockedUsers(t *testing.T, d *database) (source loaders.Source[int64, *user], blocked func()) {
	gate := must(d.owner.Begin(t.Context()))
	t.Cleanup(func() { _ = gate.Rollback(context.Background()) })
	exec(t, gate, "select pg_advisory_xact_lock(1)")
	source = pg.One(d.pool, "select id, name from users, pg_advisory_xact_lock(1) where id = any($1)", userID)
	return source, func() {
		servertest.Eventually(t, "the load to block", func() bool {
			return must(d.owner.Exec(t.Context(), "select from pg_locks where not granted")).RowsAffected() > 0
		})
	}
}

func TestAnAbandonedLoadKeepsItsDeadline(t *testing.T) {
	d := newDatabase(t)
	source, blocked := blockedUsers(t, d)
	ctx, tx := pg.Attach(request(t), d.pool, must(d.pool.Begin(t.Context())))
	defer func() { _ = tx.Rollback(ctx) }()

	fetch, abandon := context.WithTimeout(ctx, time.Second)
	var load sync.WaitGroup
	load.Go(func() { _, _ = source.Fetch(fetch, batchOf[int64](1)) })
	blocked()
	abandon()
	if _, err := tx.Exec(ctx, "select 1"); ctx.Err() != nil {
		t.Fatalf("the load still has the connection: %v", err)
	}
	load.Wait()
}

func TestARollbackInterruptsALoadInsideAFunction(t *testing.T) {
	d := newDatabase(t)
	source, blocked := blockedUsers(t, d)
	inner := declare(t, source, loaders.Options{})
	outer := declare(t, pg.OneFunc(d.pool, func(ctx context.Context, _ pg.Conn, ids []int64) ([]user, error) {
		_, err := inner.Load(ctx, ids[0])
		return nil, err
	}, userID), loaders.Options{SourceTimeout: loaders.NoTimeout})

	ctx, ended := request(t), make(chan error, 1)
	go func() {
		ended <- pg.InTx(ctx, d.pool, func(ctx context.Context, _ pgx.Tx) error {
			outer.LoadThunk(ctx, 1)
			blocked()
			return errAbandon
		})
	}()
	select {
	case err := <-ended:
		wantErr(t, err, errAbandon)
	case <-ctx.Done():
		t.Fatal("the rollback is still waiting for the load")
	}
}

func TestASavepointsRollbackStopsOnlyTheLoadsAheadOfIt(t *testing.T) {
	d := newDatabase(t)
	var hung atomic.Int32
	source := pg.OneFunc(d.pool, func(ctx context.Context, conn pg.Conn, ids []int64) ([]user, error) {
		if ids[0] == 2 { // hangs outside any statement, so the connection survives
			hung.Add(1)
			<-ctx.Done()
			return nil, ctx.Err()
		}
		return queryUsers(ctx, conn, ids)
	}, userID)

	var loads sync.WaitGroup
	wantErr(t, pg.InTx(request(t), d.pool, func(ctx context.Context, _ pgx.Tx) error {
		wantErr(t, pg.InTx(ctx, d.pool, func(ctx context.Context, _ pgx.Tx) error {
			for range 3 {
				loads.Go(func() { _, _ = source.Fetch(ctx, batchOf[int64](2)) })
			}
			servertest.Eventually(t, "one load to hang and two to wait", func() bool {
				stacks := make([]byte, 1<<20)
				return hung.Load() == 1 && bytes.Count(stacks[:runtime.Stack(stacks, true)], []byte("(*session).acquire(")) == 2
			})
			return errAbandon
		}), errAbandon)
		_, err := source.Fetch(ctx, batchOf[int64](1))
		return err
	}), nil)
	loads.Wait()
	equal(t, hung.Load(), 1)
}
