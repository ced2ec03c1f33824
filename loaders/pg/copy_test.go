package pg_test

import (
	"context"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/fanin-go/fanin/loaders/pg"
)

// copyUsers copies n users, from id 10 up, through one reused row.
func copyUsers(ctx context.Context, tx pgx.Tx, n int, name func(id int64) (string, error)) (int64, error) {
	var next user
	row := []any{&next.ID, &next.Name}
	return tx.CopyFrom(ctx, pgx.Identifier{"users"}, []string{"id", "name"}, pgx.CopyFromSlice(n, func(i int) (_ []any, err error) {
		next.ID = int64(10 + i)
		next.Name, err = name(next.ID)
		return row, err
	}))
}

func TestTheSourceOfACopyCanLoad(t *testing.T) {
	d := newDatabase(t)
	users := cachedUsers(t, d.pool)
	wantErr(t, pg.InTx(request(t), d.pool, func(ctx context.Context, tx pgx.Tx) error {
		exec(t, tx, "insert into users values (9, 'x')")
		count, err := copyUsers(ctx, tx, 4, func(id int64) (string, error) {
			previous, err := users.Load(ctx, id-1)
			if err != nil {
				return "", err
			}
			return previous.Name + "x", nil
		})
		wantErr(t, err, nil)
		equal(t, count, 4)
		return nil
	}), nil)
	wantName(request(t), t, users, 13, "xxxxx")
}

func TestTheSourceOfACopyCanBeTheTransactionsRows(t *testing.T) {
	d := newDatabase(t)
	wantErr(t, pg.InTx(request(t), d.pool, func(ctx context.Context, tx pgx.Tx) error {
		rows := must(tx.Query(ctx, "select id + 10, name from users"))
		equal(t, must(tx.CopyFrom(ctx, pgx.Identifier{"users"}, []string{"id", "name"}, rows)), 3)
		return nil
	}), nil)
	wantName(request(t), t, cachedUsers(t, d.pool), 13, "user 3")
}

func TestAFailedCopyCommitsNoPart(t *testing.T) {
	d := newDatabase(t)
	users := cachedUsers(t, d.pool)
	for _, split := range []bool{false, true} {
		for name, fail := range map[string]func(cancel func()) (string, error){
			"error":     func(func()) (string, error) { return "", errAbandon },
			"panic":     func(func()) (string, error) { panic(errAbandon) },
			"bad row":   func(func()) (string, error) { return "\x00", nil },
			"cancelled": func(cancel func()) (string, error) { cancel(); return "", context.Canceled },
		} {
			err := pg.InTx(request(t), d.pool, func(ctx context.Context, tx pgx.Tx) error {
				defer func() { equal(t, recover() != nil, name == "panic") }()
				ctx, cancel := context.WithCancel(ctx)
				defer cancel()
				count, err := copyUsers(ctx, tx, 3, func(id int64) (string, error) {
					if id != 11 {
						return "copied", nil
					}
					if split {
						wantName(ctx, t, users, 10, "copied")
					}
					return fail(cancel)
				})
				equal(t, count == 0 && err != nil, true)
				return nil
			})
			if n := must(d.owner.Exec(t.Context(), "select from users")).RowsAffected(); err == nil || n != 3 {
				t.Fatalf("%s, split %t: the commit gave %v, and there are %d users", name, split, err, n)
			}
		}
	}
}

func TestALoadBesideAMovingCopyWaitsForIt(t *testing.T) {
	d := newDatabase(t)
	users := cachedUsers(t, d.pool)
	const n = 5000
	wantErr(t, pg.InTx(request(t), d.pool, func(ctx context.Context, tx pgx.Tx) error {
		var sibling sync.WaitGroup
		defer sibling.Wait()
		_, err := copyUsers(ctx, tx, n, func(id int64) (string, error) {
			if id == 10 {
				sibling.Go(func() { wantName(ctx, t, users, 9+n, "copied") })
			}
			return "copied", nil
		})
		return err
	}), nil)
}

func BenchmarkCopyFrom(b *testing.B) {
	d := newDatabase(b)
	for _, name := range []string{"pgx", "attached"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				ctx, tx := b.Context(), must(d.pool.Begin(b.Context()))
				if name == "attached" {
					ctx, tx = pg.Attach(ctx, d.pool, tx)
				}
				must(copyUsers(ctx, tx, 100_000, func(int64) (string, error) { return "copied", nil }))
				wantErr(b, tx.Rollback(ctx), nil)
				exec(b, d.owner, "truncate users")
			}
		})
	}
}
