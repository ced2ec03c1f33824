package stacks

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/lib/pq"

	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/loadertest"
	"github.com/fanin-go/fanin/loaders/sqldb"
)

type User struct {
	ID   int64
	Name string
}

func userID(u *User) int64 { return u.ID }

func usersByID(ctx context.Context, conn sqldb.Conn, ids []int64) (users []*User, err error) {
	rows, err := conn.QueryContext(ctx, "select id, name from users where id = any($1)", pq.Array(ids))
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var u User
		if err := rows.Scan(&u.ID, &u.Name); err != nil {
			return nil, err
		}
		users = append(users, &u)
	}
	return users, rows.Err()
}

type userLoader = loaders.Loader[int64, *User]

func (f *fixture) users() *userLoader {
	return loaders.New(f.group, "user", sqldb.One(f.db, usersByID, userID), cached)
}

func wantName(ctx context.Context, t *testing.T, users *userLoader, id int64, name string) {
	t.Helper()
	if u, err := users.Load(ctx, id); err != nil || u.Name != name {
		t.Errorf("user %d is %v, %v; want %s", id, u, err, name)
	}
}

func rename(ctx context.Context, tx *sql.Tx, users *userLoader, id int64, name string) error {
	_, err := tx.ExecContext(ctx, "update users set name = $2 where id = $1", id, name)
	return errors.Join(err, users.Invalidate(ctx, id))
}

// wantCached fails if the user has been invalidated since it was last loaded.
func (f *fixture) wantCached(t *testing.T, users *userLoader, id int64, name string) {
	t.Helper()
	loadertest.ExactBatches(t, f.group, 0, func() { wantName(request(t), t, users, id, name) })
}

func TestABadKeyOrRowFailsAlone(t *testing.T) {
	eachDriver(t, func(t *testing.T, f *fixture) {
		exec(t, f.db, "alter table users alter name drop not null; insert into users values (4, null)")
		users := f.users()
		load := func(ctx context.Context, _ *sql.Tx) error {
			found, errs := users.LoadMany(ctx, []int64{1, 1 << 40, 4, 9, 2})
			equal(t, found, []*User{{1, "Ada"}, nil, nil, nil, {2, "Bob"}})
			wantErr(t, errs[1], loaders.ErrBadKey)
			equal(t, strings.Contains(fmt.Sprint(errs[2]), "does not scan"), true)
			wantErr(t, errs[3], sql.ErrNoRows)
			return nil
		}
		wantErr(t, load(request(t), nil), nil)
		wantErr(t, sqldb.InTx(request(t), f.db, load), nil)
	})
}

func TestAPartitionedQueryMustReadItsPartition(t *testing.T) {
	f := newFixture(t, "pgx")
	tenant := loaders.Options{Share: loaders.PartitionBy(func(context.Context) (string, error) { return "acme", nil })}
	_, err := loaders.New(f.group, "careless", sqldb.One(f.db, usersByID, userID), tenant).Load(request(t), 1)
	equal(t, strings.Contains(fmt.Sprint(err), "loaders.Partition"), true)

	careful := loaders.New(f.group, "careful", sqldb.One(f.db, func(ctx context.Context, conn sqldb.Conn, ids []int64) ([]*User, error) {
		equal(t, loaders.Partition(ctx), "acme")
		return usersByID(ctx, conn, ids)
	}, userID), tenant)
	wantErr(t, sqldb.InTx(request(t), f.db, func(ctx context.Context, _ *sql.Tx) error {
		wantName(ctx, t, careful, 1, "Ada")
		return nil
	}), nil)
}

func TestInvalidationsWaitForTheCommit(t *testing.T) {
	eachDriver(t, func(t *testing.T, f *fixture) {
		f.db.SetMaxOpenConns(1) // a load in the transaction needs no second connection
		users, outer := f.users(), request(t)
		wantName(outer, t, users, 1, "Ada")
		var ended context.Context
		wantErr(t, sqldb.InTx(outer, f.db, func(ctx context.Context, tx *sql.Tx) error {
			wantErr(t, rename(ctx, tx, users, 1, "Eve"), nil)
			wantName(ctx, t, users, 1, "Eve")
			f.wantCached(t, users, 1, "Ada")
			ended = ctx
			return nil
		}), nil)
		for _, ctx := range []context.Context{outer, request(t), ended} {
			wantName(ctx, t, users, 1, "Eve")
		}
	})
}

func TestARollbackDropsInvalidations(t *testing.T) {
	eachDriver(t, func(t *testing.T, f *fixture) {
		users := f.users()
		wantName(request(t), t, users, 1, "Ada")
		for cause, end := range map[string]func(tx *sql.Tx, cancel func()) error{
			"failed":       func(*sql.Tx, func()) error { return errFailed },
			"panicked":     func(*sql.Tx, func()) error { panic("panicked") },
			"canceled":     func(_ *sql.Tx, cancel func()) error { cancel(); return nil },
			"one_name":     func(tx *sql.Tx, _ func()) error { exec(t, tx, "insert into users values (9, 'Bob')"); return nil },
			"call neither": func(tx *sql.Tx, _ func()) error { return tx.Rollback() },
			"return nil":   func(tx *sql.Tx, _ func()) error { return tx.Commit() },
		} {
			err := func() (err any) {
				defer func() {
					if err == nil {
						err = recover()
					}
				}()
				ctx, cancel := context.WithCancel(request(t))
				defer cancel()
				return sqldb.InTx(ctx, f.db, func(ctx context.Context, tx *sql.Tx) error {
					wantErr(t, rename(ctx, tx, users, 1, "Eve"), nil)
					wantName(ctx, t, users, 1, "Eve")
					return end(tx, cancel)
				})
			}()
			if !strings.Contains(fmt.Sprint(err), cause) {
				t.Errorf("%s: the error is %v", cause, err)
			}
			f.wantCached(t, users, 1, "Ada")
			equal(t, must(usersByID(t.Context(), f.db, []int64{1}))[0].Name, "Ada")
			equal(t, f.db.Stats().InUse, 0)
		}
	})
}

func TestInvalidationsGoWithTheirSavepoint(t *testing.T) {
	eachDriver(t, func(t *testing.T, f *fixture) {
		users := f.users()
		users.LoadMany(request(t), []int64{1, 2, 3})
		wantErr(t, sqldb.InTx(request(t), f.db, func(ctx context.Context, _ *sql.Tx) error {
			wantErr(t, sqldb.InTx(ctx, f.db, func(ctx context.Context, tx *sql.Tx) error { return rename(ctx, tx, users, 1, "Eve") }), nil)
			wantErr(t, sqldb.InTx(ctx, f.db, func(ctx context.Context, _ *sql.Tx) error {
				wantErr(t, sqldb.InTx(ctx, f.db, func(ctx context.Context, tx *sql.Tx) error { return rename(ctx, tx, users, 2, "Fay") }), nil)
				return errFailed
			}), errFailed)
			swallowed := sqldb.InTx(ctx, f.db, func(ctx context.Context, tx *sql.Tx) error {
				wantErr(t, rename(ctx, tx, users, 3, "Gus"), nil)
				_, _ = tx.ExecContext(ctx, "select 1/0")
				return nil
			})
			equal(t, swallowed != nil, true)
			equal(t, sqldb.InTxWith(ctx, f.db, sql.TxOptions{ReadOnly: true}, nil) != nil, true)
			wantName(ctx, t, users, 2, "Bob")
			f.wantCached(t, users, 1, "Ada")
			return nil
		}), nil)
		wantName(request(t), t, users, 1, "Eve")
		f.wantCached(t, users, 2, "Bob")
		f.wantCached(t, users, 3, "Cy")
	})
}

func TestLoadsAndStatementsTakeTurns(t *testing.T) {
	eachDriver(t, func(t *testing.T, f *fixture) {
		users := f.users()
		nested := loaders.New(f.group, "nested", sqldb.One(f.db, func(ctx context.Context, _ sqldb.Conn, ids []int64) ([]*User, error) {
			found, errs := users.LoadMany(ctx, ids)
			return found, errors.Join(errs...)
		}, userID), cached)
		wantErr(t, sqldb.InTx(request(t), f.db, func(ctx context.Context, tx *sql.Tx) error {
			rows := must(tx.QueryContext(ctx, "select generate_series(10, 29)"))
			defer rows.Close()
			var all sync.WaitGroup
			for rows.Next() {
				var id int64
				wantErr(t, rows.Scan(&id), nil)
				wantName(ctx, t, users, 1, "Ada")
				all.Go(func() {
					_, err := tx.ExecContext(ctx, "insert into users values ($1, $2)", id, fmt.Sprint(id))
					wantErr(t, err, nil)
					_, err = users.Load(ctx, 1<<40) // its savepoint must undo nobody's insert
					wantErr(t, err, loaders.ErrBadKey)
					wantName(ctx, t, nested, id, fmt.Sprint(id))
				})
			}
			all.Wait()
			return rows.Err()
		}), nil)
		var count int
		wantErr(t, f.db.QueryRow("select count(*) from users").Scan(&count), nil)
		equal(t, count, 23)
	})
}

func TestACommitThatLandsLateIsInvalidated(t *testing.T) {
	for _, fault := range []string{"cancelled", "lost"} {
		t.Run(fault, func(t *testing.T) {
			f := newFixture(t, "pgx")
			exec(t, f.db, `
				create function wait() returns trigger language plpgsql as $$ begin
					loop begin
						perform pg_advisory_xact_lock(1);
						return null;
					exception when query_canceled then end; end loop;
				end $$;
				create constraint trigger wait after update on users initially deferred for each row execute function wait()`)
			gate := must(f.db.BeginTx(t.Context(), nil))
			exec(t, gate, "select pg_advisory_xact_lock(1)")
			address := must(url.Parse(f.url))
			proxy := servertest.Proxy(t, address.Host)
			address.Host = proxy.Addr
			db, users, ended := open(t, "pgx", address.String()), f.users(), make(chan error, 1)

			ctx, cancel := context.WithCancel(request(t))
			defer cancel()
			go func() {
				ended <- sqldb.InTx(ctx, db, func(ctx context.Context, tx *sql.Tx) error { return rename(ctx, tx, users, 1, "Eve") })
			}()
			servertest.Eventually(t, "the commit", func() bool {
				return must(must(f.db.Exec("select from pg_stat_activity where datname = current_database() and wait_event = 'advisory'")).RowsAffected()) > 0
			})
			if fault == "cancelled" {
				cancel()
			} else {
				proxy.Cut()
				proxy.Restore()
				equal(t, <-ended != nil, true)
			}
			wantName(request(t), t, users, 1, "Ada")
			wantErr(t, gate.Rollback(), nil)
			if fault == "cancelled" {
				wantErr(t, <-ended, nil)
			}
			servertest.Eventually(t, "the new row", func() bool { return must(users.Load(request(t), 1)).Name == "Eve" })
		})
	}
}

func TestASwappedSourceNeedsNoDatabase(t *testing.T) {
	users := (&fixture{group: loadertest.NewGroup(t, loaders.Config{})}).users()
	wantName(loadertest.Swap(request(t), t, users, map[int64]*User{1: {1, "Zed"}}), t, users, 1, "Zed")
}

func TestATransactionScansWhatOnlyTheDriverCan(t *testing.T) {
	f := newFixture(t, "pgx")
	wantErr(t, sqldb.InTx(t.Context(), f.db, func(ctx context.Context, tx *sql.Tx) error {
		var (
			title string
			tags  []string
		)
		err := tx.QueryRowContext(ctx, "select title, tags from posts where id = 1").Scan(&title, &tags)
		equal(t, append(tags, title), []string{"a", "b", "first"})
		return err
	}), nil)
}

func TestASharedLoaderRefusesAPrimaryThatBecameAStandby(t *testing.T) {
	server := servertest.OwnPostgres(t)
	f := &fixture{db: open(t, "postgres", server.URL), group: loadertest.NewGroup(t, loaders.Config{})}
	f.db.SetMaxOpenConns(1) // so none may leak
	exec(t, f.db, "create table users as select 1 id, 'Ada' as name")
	exec(t, f.db, "checkpoint")
	var data string
	wantErr(t, f.db.QueryRow("show data_directory").Scan(&data), nil)

	const byID = "select id, name from users where id = $1"
	shared := map[string]*loaders.Loader[int64, *User]{}
	for name, query := range map[string]func(context.Context, sqldb.Conn, []int64) ([]*User, error){
		"rows": usersByID,
		"row": func(ctx context.Context, conn sqldb.Conn, ids []int64) ([]*User, error) {
			u := &User{}
			return []*User{u}, conn.QueryRowContext(ctx, byID, ids[0]).Scan(&u.ID, &u.Name)
		},
		"prepared": func(ctx context.Context, conn sqldb.Conn, ids []int64) ([]*User, error) {
			stmt, err := conn.PrepareContext(ctx, byID)
			if err != nil {
				return nil, err
			}
			defer stmt.Close()
			u := &User{}
			return []*User{u}, stmt.QueryRowContext(ctx, ids[0]).Scan(&u.ID, &u.Name)
		},
	} {
		shared[name] = loaders.New(f.group, name, sqldb.One(f.db, query, userID), loaders.Options{Share: loaders.Public})
		wantName(request(t), t, shared[name], 1, "Ada")
	}

	f.db.SetMaxIdleConns(0) // none would survive the restart
	signal := filepath.Join(data, "standby.signal")
	wantErr(t, errors.Join(os.WriteFile(signal, nil, 0o666), os.Chmod(signal, 0o666), server.Restart()), nil)
	for name, loader := range shared {
		if _, err := loader.Load(request(t), 1); !strings.Contains(fmt.Sprint(err), "standby") {
			t.Errorf("%s: the error is %v", name, err)
		}
	}
	wantName(request(t), t, loaders.New(f.group, "private", sqldb.One(f.db, usersByID, userID), loaders.Options{}), 1, "Ada")
}
