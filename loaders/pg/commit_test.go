package pg_test

import (
	"context"
	"errors"
	"net/url"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/internal/servers"
	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
)

// gateCommits makes the commit of an update wait, deaf to cancel requests.
func gateCommits(t *testing.T, d *database) (open func()) {
	exec(t, d.owner, `
		create function wait() returns trigger language plpgsql as $$ begin
			loop begin
				perform pg_advisory_xact_lock(1);
				return null;
			exception when query_canceled then end; end loop;
		end $$;
		create constraint trigger wait after update on users initially deferred for each row execute function wait()`)
	gate := must(d.owner.Begin(t.Context()))
	exec(t, gate, "select pg_advisory_xact_lock(1)")
	open = func() { _ = gate.Rollback(context.Background()) }
	t.Cleanup(open)
	return open
}

func (d *database) eventually(t *testing.T, query string) {
	t.Helper()
	servertest.Eventually(t, query, func() bool { return must(d.owner.Exec(t.Context(), query)).RowsAffected() > 0 })
}

// startRenaming returns once the commit is waiting for event on the server.
func (d *database) startRenaming(ctx context.Context, t *testing.T, pool *pgxpool.Pool, users *loaders.Loader[int64, *user], event string) <-chan error {
	ended := make(chan error, 1)
	go func() {
		ended <- pg.InTx(ctx, pool, func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, "set local synchronous_commit = on; update users set name = 'renamed' where id = 1")
			return errors.Join(err, users.Invalidate(ctx, 1))
		})
	}()
	d.eventually(t, "select from pg_stat_activity where datname = current_database() and wait_event = '"+event+"'")
	return ended
}

// proxied returns a pool whose connections can be broken.
func (d *database) proxied(t *testing.T) (*pgxpool.Pool, *servers.Proxy) {
	address := must(url.Parse(d.url))
	proxy := servertest.Proxy(t, address.Host)
	address.Host = proxy.Addr
	return (&database{url: address.String(), mode: "exec"}).connect(t, 1), proxy
}

func eventuallyRenamed(t *testing.T, users *loaders.Loader[int64, *user]) {
	t.Helper()
	servertest.Eventually(t, "the new row", func() bool { return must(users.Load(request(t), 1)).Name == "renamed" })
}

func TestACancellationDoesNotInterruptACommit(t *testing.T) {
	d := newDatabase(t)
	users, open := cachedUsers(t, d.pool), gateCommits(t, d)
	ctx, cancel := context.WithCancel(request(t))
	ended := d.startRenaming(ctx, t, d.pool, users, "advisory")
	cancel()
	wantName(request(t), t, users, 1, "user 1")
	open()
	wantErr(t, <-ended, nil)
	wantName(request(t), t, users, 1, "renamed")
}

func TestAnAnsweredCommitCostsNoStatement(t *testing.T) {
	d := newDatabase(t)
	users := cachedUsers(t, d.pool)
	equal(t, d.counting(func() {
		wantErr(t, pg.InTx(request(t), d.pool, func(ctx context.Context, tx pgx.Tx) error {
			rename(ctx, t, tx, users, 1, "renamed")
			return nil
		}), nil)
	}), 3)
}

func TestACommitThatLandsLateIsInvalidated(t *testing.T) {
	for _, fault := range []string{"cancelled", "lost", "lost behind PgBouncer", "unreachable"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			d := newDatabase(t)
			if fault == "lost behind PgBouncer" {
				d.url = servertest.PgBouncer(t, d.url)
			}
			pool, proxy := d.proxied(t)
			users, open := cachedUsers(t, d.pool), gateCommits(t, d)
			// A writer that never ends must not hold the invalidation back.
			bystander := must(d.pool.Begin(t.Context()))
			defer func() { _ = bystander.Rollback(t.Context()) }()
			exec(t, bystander, "delete from posts")

			ctx, cancel := context.WithCancel(request(t))
			defer cancel()
			ended := d.startRenaming(ctx, t, pool, users, "advisory")
			if fault == "cancelled" {
				cancel()
			} else if proxy.Cut(); fault != "unreachable" {
				proxy.Restore()
			}
			if err := <-ended; err == nil || errors.Is(err, pg.ErrNotInvalidated) {
				t.Fatalf("the error is %v", err)
			}
			wantName(request(t), t, users, 1, "user 1")
			open()
			eventuallyRenamed(t, users)
		})
	}
}

func TestACommitThatWaitsForAStandbyIsInvalidated(t *testing.T) {
	t.Parallel()
	d := &database{url: servertest.OwnPostgres(t).URL + "&synchronous_commit=local", mode: "exec"}
	d.owner = d.connect(t, 2)
	exec(t, d.owner, fixture)
	standbys := func(names string) {
		exec(t, d.owner, "alter system set synchronous_standby_names = '"+names+"'")
		exec(t, d.owner, "select pg_reload_conf()")
		d.eventually(t, "select where current_setting('synchronous_standby_names') = '"+names+"'")
	}
	standbys("absent")
	exec(t, d.owner, "checkpoint") // the checkpointer puts the setting into effect
	pool, proxy := d.proxied(t)
	users := cachedUsers(t, d.owner)

	ended := d.startRenaming(request(t), t, pool, users, "SyncRep")
	proxy.Cut()
	equal(t, <-ended != nil, true)
	proxy.Restore() // any sooner, and pgx's cancel request would end the wait
	wantName(request(t), t, users, 1, "user 1")
	standbys("")
	eventuallyRenamed(t, users)
}
