package pg_test

import (
	"context"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
)

// usersFrom is a query function as sqlc would write it.
func usersFrom(sql string) func(context.Context, pg.Conn, []int64) ([]user, error) {
	return func(ctx context.Context, conn pg.Conn, ids []int64) ([]user, error) {
		rows, _ := conn.Query(ctx, sql, ids)
		return pgx.CollectRows(rows, pgx.RowToStructByPos[user])
	}
}

// onEachConnection calls use once for each of a pool's connections, with the others taken.
func onEachConnection(t *testing.T, pool *pgxpool.Pool, use func()) {
	conns := make([]*pgxpool.Conn, pool.Config().MaxConns)
	for i := range conns {
		conns[i] = must(pool.Acquire(t.Context()))
	}
	defer func() {
		for _, conn := range conns {
			conn.Release()
		}
	}()
	for i := range conns {
		conns[i].Release()
		use()
		conns[i] = must(pool.Acquire(t.Context()))
	}
}

func aMigrationFailsNoLoad(t *testing.T, d *database) {
	exec(t, d.owner, `create table members (id int4, name varchar(10), tenant text default 'a'); insert into members values (1, 'one');
		alter table members enable row level security; grant all on members to app;
		create policy own on members using (tenant = coalesce(nullif(current_setting('app.tenant', true), ''), 'a'))`)
	const named, star = "select id, name from members where id = any($1)", "select m.* from members m where id = any($1)"
	pool, tenants, setting := d.connect(t, 2), loaders.Options{Share: byTenant}, pg.SetPartition("app.tenant")
	type member struct {
		ID           int64
		Name, Tenant string
	}
	// No two have the same text, or one would mend the other's statement.
	all := []*loaders.Loader[int64, *user]{
		declare(t, pg.One(pool, named, userID), loaders.Options{}),
		declare(t, pg.One(pool, named+" -- shared", userID), loaders.Options{Share: loaders.Public}),
		declare(t, pg.One(pool, named+" and tenant = $2;", userID, pg.BindPartition()), tenants),
		declare(t, pg.One(pool, named+" -- secured", userID, setting), tenants),
		declare(t, pg.OneFunc(pool, usersFrom(named+" -- function"), userID), loaders.Options{}),
		declare(t, pg.OneFunc(pool, usersFrom(named+" -- secured function"), userID, setting), tenants),
	}
	starred := declare(t, pg.One(pool, star, func(m *member) int64 { return m.ID }), loaders.Options{})
	id := int64(1)
	load := func(ctx context.Context) {
		for _, members := range all {
			wantName(as(ctx, "a"), t, members, id, "one")
		}
		got, err := starred.Load(ctx, id)
		wantErr(t, err, nil)
		equal(t, got.Name, "one")
	}
	onEachConnection(t, pool, func() { load(request(t)) })
	for _, migration := range []string{"alter name type varchar(20)", "add born date", "alter name type text", "drop born", "alter id type int8 using 1::int8 << 40"} {
		if exec(t, d.owner, "alter table members "+migration); migration[:8] == "alter id" {
			id = 1 << 40
		}
		onEachConnection(t, pool, func() { load(request(t)) })
	}

	exec(t, d.owner, "alter table members alter name type varchar(30), add age int4")
	wantErr(t, pg.InTx(request(t), pool, func(ctx context.Context, tx pgx.Tx) error {
		load(ctx)
		_, err := tx.Exec(ctx, "select 1")
		return err
	}), nil)
}

func TestAKeysColumnCanChangeItsType(t *testing.T) {
	for _, mode := range []string{"cache_statement", "cache_describe"} {
		d := newDatabase(t)
		d.mode = mode
		byID := pg.One(d.connect(t, 1), "select id::text as name, 0 as id from posts where id = any($1)", func(u *user) string { return u.Name })
		posts := declare(t, byID, loaders.Options{})
		equal(t, must(posts.Load(request(t), "1")).Name, "1")
		exec(t, d.owner, "alter table posts alter id type text")
		equal(t, must(posts.Load(request(t), "1")).Name, "1")
	}
}

func TestMigrationsUnderLoadFailNothing(t *testing.T) {
	d := newDatabase(t)
	running, stop := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	defer readers.Wait()
	defer stop()
	loaded := make(chan struct{})
	for _, source := range []loaders.Source[int64, *user]{pg.One(d.pool, "select * from users where id = any($1)", userID), pg.OneFunc(d.pool, usersFrom(usersSQL), userID)} {
		users := declare(t, source, loaders.Options{})
		for range 4 {
			readers.Go(func() {
				for running.Err() == nil {
					wantName(request(t), t, users, 1, "user 1")
					select {
					case loaded <- struct{}{}:
					default:
					}
				}
			})
		}
	}
	for range 5 {
		for _, migration := range []string{"alter name type varchar(20)", "add born date", "alter name type text", "drop born"} {
			for range 30 {
				<-loaded
			}
			exec(t, d.owner, "alter table users "+migration)
		}
	}
}

func TestAStarHidesNoMistake(t *testing.T) {
	d := newDatabase(t)
	exec(t, d.owner, "alter table users add born date")
	const star = "select * from users where id = any($1)"
	type misspelled struct {
		ID   int64
		Nick string
	}
	_, err := declare(t, pg.One(d.pool, star, func(m *misspelled) int64 { return m.ID }), loaders.Options{}).Load(request(t), 1)
	mentions(t, err, "do not match", "Nick")

	type unexported struct {
		ID   int64
		name string
	}
	_, err = declare(t, pg.One(d.pool, star, func(u *unexported) int64 { return u.ID + int64(len(u.name)) }), loaders.Options{}).Load(request(t), 1)
	mentions(t, err, "do not match", "row field name")

	for sql, column := range map[string]string{
		"select id, name, born from (select * from users) u where id = any($1)":      "born",
		"select u.*, 1 as extra from users u where id = any($1)":                     "extra",
		"select * from users join (select 'x' as name) n on true where id = any($1)": "name",
	} {
		_, err = declare(t, pg.One(d.pool, sql, userID), loaders.Options{}).Load(request(t), 1)
		mentions(t, err, "do not match", "row field "+column)
	}
}
