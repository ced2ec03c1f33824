package pg_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
)

var errAbandon = errors.New("abandon")

func rename(ctx context.Context, t *testing.T, tx pgx.Tx, users *loaders.Loader[int64, *user], id int64, name string) {
	t.Helper()
	exec(t, tx, "update users set name = $2 where id = $1", id, name)
	wantErr(t, users.Invalidate(ctx, id), nil)
}

// reloads reports whether a new request for the user reaches the database.
func (d *database) reloads(t *testing.T, users *loaders.Loader[int64, *user], id int64) bool {
	return d.counting(func() { must(users.Load(request(t), id)) }) > 0
}

func siblingsShareATransaction(t *testing.T, d *database) {
	pool := d.connect(t, 1)
	users := cachedUsers(t, pool)
	generated := declare(t, pg.OneFunc(pool, queryUsers, userID), cached)
	posts := declare(t, pg.Many(pool, postsSQL, postAuthor), loaders.Options{})

	outer := request(t)
	for _, outcome := range []error{errAbandon, nil} {
		wantName(outer, t, users, 1, "user 1")
		wantErr(t, pg.InTx(outer, pool, func(ctx context.Context, tx pgx.Tx) error {
			rename(ctx, t, tx, users, 1, "renamed")
			var siblings sync.WaitGroup
			for range 5 {
				siblings.Go(func() { wantName(ctx, t, users, 1, "renamed") })
				siblings.Go(func() { wantName(ctx, t, generated, 1, "renamed") })
				siblings.Go(func() { must(posts.Load(ctx, 1)) })
				siblings.Go(func() { must(queryUsers(ctx, tx, sequence(3))) })
			}
			siblings.Wait()
			// The pool's one connection is taken, so this is from the process.
			wantName(request(t), t, users, 1, "user 1")
			return outcome
		}), outcome)
		if outcome != nil {
			equal(t, d.reloads(t, users, 1), false)
			wantName(request(t), t, generated, 1, "user 1")
		}
	}
	wantName(outer, t, users, 1, "renamed")
	wantName(request(t), t, users, 1, "renamed")
}

func savepointsNest(t *testing.T, d *database) {
	pool := d.connect(t, 1)
	users := cachedUsers(t, pool)
	users.LoadMany(request(t), sequence(3))
	wantErr(t, pg.InTx(request(t), pool, func(ctx context.Context, tx pgx.Tx) error {
		for id, outcome := range map[int64]error{1: nil, 2: errAbandon} {
			cancellable, cancel := context.WithCancel(ctx)
			wantErr(t, pg.InTx(cancellable, pool, func(ctx context.Context, tx pgx.Tx) error {
				rename(ctx, t, tx, users, id, "inner")
				wantName(ctx, t, users, id, "inner")
				if outcome != nil {
					cancel()
				}
				return outcome
			}), outcome)
			cancel()
		}
		inner, savepoint := pg.Attach(ctx, pool, must(tx.Begin(ctx)))
		rename(inner, t, savepoint, users, 3, "inner")
		wantErr(t, savepoint.Rollback(ctx), nil)

		wantName(ctx, t, users, 1, "inner")
		wantName(ctx, t, users, 2, "user 2")
		wantName(inner, t, users, 3, "user 3")
		wantName(request(t), t, users, 1, "user 1")
		mentions(t, pg.InTxWith(ctx, pool, pgx.TxOptions{IsoLevel: pgx.Serializable}, nil), "savepoint")
		return nil
	}), nil)
	wantName(request(t), t, users, 1, "inner")
	equal(t, d.reloads(t, users, 2) || d.reloads(t, users, 3), false)
}

func aBadKeySparesTheTransaction(t *testing.T, d *database) {
	users := cachedUsers(t, d.pool)
	wantErr(t, pg.InTx(request(t), d.pool, func(ctx context.Context, tx pgx.Tx) error {
		rename(ctx, t, tx, users, 1, "kept")
		got, errs := users.LoadMany(ctx, []int64{1, 1 << 40})
		equal(t, got[0], &user{1, "kept"})
		wantErr(t, errs[1], loaders.ErrBadKey)
		return nil
	}), nil)
	wantName(request(t), t, users, 1, "kept")
}

func loadsRunWhileResultsAreOpen(t *testing.T, d *database) {
	users := cachedUsers(t, d.pool)
	wantErr(t, pg.InTx(request(t), d.pool, func(ctx context.Context, tx pgx.Tx) error {
		var seen [][]any
		rows := must(tx.Query(ctx, "select id, nullif(name, 'user 2'), '' from users order by id"))
		for rows.Next() {
			wantName(ctx, t, users, 1, "user 1")
			seen = append(seen, must(rows.Values()))
		}
		equal(t, seen, [][]any{{int32(1), "user 1", ""}, {int32(2), nil, ""}, {int32(3), "user 3", ""}})
		equal(t, rows.CommandTag().RowsAffected(), 3)

		var (
			batch pgx.Batch
			last  int
		)
		batch.Queue("update users set name = 'batched' where id > $1", 1)
		batch.Queue("select 1")
		batch.Queue("select 7").QueryRow(func(row pgx.Row) error { return row.Scan(&last) })
		results := tx.SendBatch(ctx, &batch)
		row := tx.QueryRow(ctx, "select 1 where false")
		wantName(ctx, t, users, 2, "batched")
		wantErr(t, row.Scan(&last), pgx.ErrNoRows)
		equal(t, must(results.Exec()).RowsAffected(), 2)
		wantErr(t, errors.Join(results.Close(), results.Close(), rows.Err()), nil)
		equal(t, last, 7)

		equal(t, must(tx.CopyFrom(ctx, pgx.Identifier{"users"}, []string{"id", "name"}, pgx.CopyFromRows([][]any{{9, "copied"}}))), 1)
		wantName(ctx, t, users, 9, "copied")
		return errAbandon
	}), errAbandon)
}

func aFunctionCanLoadInsideATransaction(t *testing.T, d *database) {
	pool := d.connect(t, 1)
	group := newGroup(t, loaders.Config{})
	users := loaders.New(group, "user", pg.One(pool, usersSQL, userID), cached)
	copies := loaders.New(group, "copy", pg.OneFunc(pool, func(ctx context.Context, conn pg.Conn, ids []int64) ([]user, error) {
		if _, err := users.Load(ctx, ids[0]); err != nil {
			return nil, err
		}
		return queryUsers(ctx, conn, ids)
	}, userID, pg.SetPartition("app.tenant")), loaders.Options{Share: byTenant})

	wantName(as(request(t), "a"), t, copies, 1, "user 1")
	wantErr(t, pg.InTx(as(request(t), "a"), pool, func(ctx context.Context, tx pgx.Tx) error {
		exec(t, tx, "insert into users values (9, 'uncommitted')")
		wantName(ctx, t, copies, 9, "uncommitted")
		return errAbandon
	}), errAbandon)
}

func TestFailuresOfTheUsersStatementsAreReported(t *testing.T) {
	d := newDatabase(t)
	users := cachedUsers(t, d.pool)
	const failing = "select 1 / (3 - n) from generate_series(1, 5) n"
	for _, use := range []func(context.Context, pgx.Tx) error{
		func(ctx context.Context, tx pgx.Tx) error {
			rows := must(tx.Query(ctx, failing))
			_, err := users.Load(ctx, 1)
			mentions(t, err, "25P02")
			_, err = pgx.CollectRows(rows, pgx.RowTo[int])
			return err
		},
		func(ctx context.Context, tx pgx.Tx) error { return tx.QueryRow(ctx, failing).Scan(new(int)) },
		func(ctx context.Context, tx pgx.Tx) error {
			var batch pgx.Batch
			batch.Queue(failing)
			batch.Queue("select 1")
			return tx.SendBatch(ctx, &batch).Close()
		},
	} {
		mentions(t, pg.InTx(request(t), d.pool, use), "division by zero")
	}
}

func TestALoaderOnAnotherPoolReadsItsOwnDatabase(t *testing.T) {
	here, there := newDatabase(t), newDatabase(t)
	local, remote := cachedUsers(t, here.pool), cachedUsers(t, there.pool)
	wantErr(t, pg.InTx(request(t), here.pool, func(ctx context.Context, tx pgx.Tx) error {
		wantName(request(t), t, remote, 1, "user 1")
		rename(ctx, t, tx, local, 1, "here")
		wantName(ctx, t, remote, 1, "user 1")
		wantErr(t, pg.InTx(ctx, there.pool, func(ctx context.Context, tx pgx.Tx) error {
			rename(ctx, t, tx, remote, 1, "there")
			wantName(ctx, t, local, 1, "here")
			wantName(ctx, t, remote, 1, "there")
			return nil
		}), nil)
		return errAbandon
	}), errAbandon)
	wantName(request(t), t, remote, 1, "there")
	wantName(request(t), t, local, 1, "user 1")
}

func TestAnInvalidationUnderAnotherPoolsTransactionFollowsTheOuterCommit(t *testing.T) {
	here, there := newDatabase(t), newDatabase(t)
	users := cachedUsers(t, here.pool)
	wantErr(t, pg.InTx(request(t), here.pool, func(ctx context.Context, tx pgx.Tx) error {
		err := pg.InTx(ctx, there.pool, func(ctx context.Context, _ pgx.Tx) error {
			rename(ctx, t, tx, users, 1, "renamed")
			return nil
		})
		wantName(request(t), t, users, 1, "user 1")
		return err
	}), nil)
	wantName(request(t), t, users, 1, "renamed")
}

func TestAPanicRollsBack(t *testing.T) {
	d := newDatabase(t)
	pool := d.connect(t, 1)
	users := cachedUsers(t, pool)
	func() {
		defer func() { equal[any](t, recover(), errAbandon) }()
		_ = pg.InTx(request(t), pool, func(ctx context.Context, tx pgx.Tx) error {
			rename(ctx, t, tx, users, 1, "lost")
			must(tx.Query(ctx, "select * from users"))
			panic(errAbandon)
		})
	}()
	wantName(request(t), t, users, 1, "user 1")
}

// lostReply commits, and then reports a broken connection.
type lostReply struct{ pgx.Tx }

func (tx lostReply) Commit(ctx context.Context) error {
	return errors.Join(tx.Tx.Commit(ctx), pgconn.ErrConnClosed)
}

func TestInvalidationsFollowTheOutcome(t *testing.T) {
	d := newDatabase(t)
	exec(t, d.owner, "alter table users add unique (name) deferrable initially deferred")
	users := cachedUsers(t, d.pool)
	commit := func(ctx context.Context, _, tx pgx.Tx) error { return tx.Commit(ctx) }
	for name, c := range map[string]struct {
		lose         bool
		end          func(ctx context.Context, raw, tx pgx.Tx) error
		fails, sends bool
	}{
		"committed":  {end: commit, sends: true},
		"reply lost": {lose: true, end: commit, fails: true, sends: true},
		"killed": {fails: true, sends: true, end: func(ctx context.Context, _, tx pgx.Tx) error {
			servertest.Eventually(t, "the backend to end", func() bool {
				const kill = "select pg_terminate_backend(pid) from pg_stat_activity where pid = $1"
				return must(d.owner.Exec(ctx, kill, tx.Conn().PgConn().PID())).RowsAffected() == 0
			})
			return tx.Commit(ctx)
		}},
		"committed directly": {fails: true, sends: true, end: func(ctx context.Context, raw, tx pgx.Tx) error {
			wantErr(t, raw.Commit(ctx), nil)
			return tx.Rollback(ctx)
		}},
		"rolled back": {end: func(ctx context.Context, _, tx pgx.Tx) error { return tx.Rollback(ctx) }},
		"refused": {fails: true, end: func(ctx context.Context, _, tx pgx.Tx) error {
			exec(t, tx, "update users set name = 'same'")
			return tx.Commit(ctx)
		}},
		"aborted": {fails: true, end: func(ctx context.Context, _, tx pgx.Tx) error {
			_, _ = tx.Exec(ctx, "select 1/0")
			return tx.Commit(ctx)
		}},
		"cancelled": {fails: true, end: func(ctx context.Context, _, tx pgx.Tx) error {
			ctx, cancel := context.WithCancel(ctx)
			cancel()
			return tx.Commit(ctx)
		}},
	} {
		d.reloads(t, users, 1)
		raw := must(d.pool.Begin(t.Context()))
		if c.lose {
			raw = lostReply{raw}
		}
		ctx, tx := pg.Attach(request(t), d.pool, raw)
		ctx, tx = pg.Attach(ctx, d.pool, tx) // twice is harmless
		rename(ctx, t, tx, users, 1, name)
		err := c.end(ctx, raw, tx)
		if sent := d.reloads(t, users, 1); (err != nil) != c.fails || sent != c.sends || errors.Is(err, pg.ErrNotInvalidated) {
			t.Errorf("%s: the error is %v, and sent is %t", name, err, sent)
		}
		wantErr(t, tx.Rollback(ctx), pgx.ErrTxClosed)
		wantName(ctx, t, users, 2, "user 2") // from the pool
		servertest.Eventually(t, "the connection to be released", func() bool { return d.pool.Stat().AcquiredConns() == 0 })
	}
}

func TestAFailedInvalidationIsNoFailedCommit(t *testing.T) {
	d := newDatabase(t)
	config, breakStore := withRedis(t)
	users := loaders.New(newGroup(t, config), "user", pg.One(d.pool, usersSQL, userID), cached)
	breakStore()
	wantErr(t, pg.InTx(request(t), d.pool, func(ctx context.Context, tx pgx.Tx) error {
		rename(ctx, t, tx, users, 1, "committed")
		return nil
	}), pg.ErrNotInvalidated)
	wantName(request(t), t, users, 1, "committed")
}

func TestAnAbandonedLoadSparesTheTransaction(t *testing.T) {
	d := newDatabase(t)
	source := pg.One(d.pool, "select id, name from users, pg_advisory_xact_lock(1) where id = any($1)", userID)
	gate := must(d.owner.Begin(t.Context()))
	exec(t, gate, "select pg_advisory_xact_lock(1)")
	wantErr(t, pg.InTx(request(t), d.pool, func(ctx context.Context, tx pgx.Tx) error {
		ctx, cancel := context.WithCancel(ctx)
		var load sync.WaitGroup
		load.Go(func() { _, _ = source.Fetch(ctx, batchOf[int64](1)) })
		servertest.Eventually(t, "the load to block", func() bool {
			return must(d.owner.Exec(t.Context(), "select from pg_locks where not granted")).RowsAffected() > 0
		})
		cancel()
		wantErr(t, gate.Rollback(t.Context()), nil)
		load.Wait()
		exec(t, tx, "select 1")
		return nil
	}), nil)
}

func TestTheSharedTransactionBehavesLikePgxs(t *testing.T) {
	d := newDatabase(t)
	var unread pgx.Rows
	wantErr(t, pg.InTx(request(t), d.pool, func(ctx context.Context, tx pgx.Tx) error {
		for id, outcome := range map[int]error{1: nil, 2: errAbandon} {
			wantErr(t, pgx.BeginFunc(ctx, tx, func(savepoint pgx.Tx) error {
				exec(t, savepoint, "delete from users where id = $1", id)
				return outcome
			}), outcome)
		}
		must(tx.Prepare(ctx, "everyone", "select id from users order by id"))
		rows := must(tx.Query(ctx, "everyone"))
		equal(t, must(pgx.CollectRows(rows, pgx.RowToMap)), []map[string]any{{"id": int32(2)}, {"id": int32(3)}})
		unread = must(tx.Query(ctx, "everyone"))
		return nil
	}), nil)
	_, err := pgx.CollectRows(unread, pgx.RowTo[int])
	wantErr(t, err, pgx.ErrTxClosed)
}

func TestADeadlineEndsALoadInATransaction(t *testing.T) {
	d := newDatabase(t)
	slow := declare(t, pg.One(d.pool, "select id, name from users, pg_sleep(60) where id = any($1)", userID),
		loaders.Options{SourceTimeout: 100 * time.Millisecond})
	wantErr(t, pg.InTx(request(t), d.pool, func(ctx context.Context, _ pgx.Tx) error {
		_, err := slow.Load(ctx, 1)
		return err
	}), context.DeadlineExceeded)
	servertest.Eventually(t, "the connection to be released", func() bool { return d.pool.Stat().AcquiredConns() == 0 })
}

func TestASavepointThatIsLeftOpenEndsWithItsTransaction(t *testing.T) {
	d := newDatabase(t)
	users := cachedUsers(t, d.pool)
	wantName(request(t), t, users, 1, "user 1")
	for _, outcome := range []error{errAbandon, nil} {
		wantErr(t, pg.InTx(request(t), d.pool, func(ctx context.Context, tx pgx.Tx) error {
			for range 2 {
				ctx, tx = pg.Attach(ctx, d.pool, must(tx.Begin(ctx)))
			}
			rename(ctx, t, tx, users, 1, "renamed")
			return outcome
		}), outcome)
		equal(t, d.reloads(t, users, 1), outcome == nil)
	}
}
