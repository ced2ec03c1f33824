package pg_test

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
)

const (
	awkwardSchema = `A", public; --'\é`
	longSchema    = "0123456789012345678901234567890123456789012345678901234567890" // and "t_" make 63
)

// addSchemas gives tenants tables of different shapes. Only they have a table of
// tickets, and public has users too.
func addSchemas(t *testing.T, d *database) {
	for tenant, columns := range map[string]string{
		"a": "id int4, name varchar(9)", "b": "born date, name text, id int8", awkwardSchema: "id int2, name text", longSchema: "id int4, name text",
	} {
		schema := pgx.Identifier{"t_" + tenant}.Sanitize()
		exec(t, d.owner, strings.ReplaceAll(`create schema @; create table @.users (`+columns+`); insert into @.users (id, name) values (1, '`+tenant[:1]+`');
			create table @.tickets as table @.users; grant usage on schema @ to app; grant all on all tables in schema @ to app`, "@", schema))
	}
	exec(t, d.owner, "create schema t_empty; grant usage on schema t_empty to app; create schema t_locked; create table t_locked.users as table users")
}

// inSchemas returns loaders over SQL and over a function, private to a request and shared.
func inSchemas(t *testing.T, pool *pgxpool.Pool, sql string, options ...pg.Option) []*loaders.Loader[int64, *user] {
	options = append(options, pg.SetSchema("t_"))
	return []*loaders.Loader[int64, *user]{
		declare(t, pg.One(pool, sql, userID, options...), loaders.Options{Share: byTenant}),
		declare(t, pg.OneFunc(pool, usersFrom(sql), userID, options...), loaders.Options{Share: byTenant}),
	}
}

func searchPath(t *testing.T, conn pg.Conn) (path string) {
	t.Helper()
	wantErr(t, conn.QueryRow(t.Context(), "show search_path").Scan(&path), nil)
	return path
}

func eachTenantHasItsSchema(t *testing.T, d *database) {
	addSchemas(t, d)
	pool := d.connect(t, 1)
	usual := searchPath(t, pool)
	check := func(ctx context.Context, conn pg.Conn, users *loaders.Loader[int64, *user], path string) {
		for _, tenant := range []string{"a", "b", awkwardSchema, longSchema, "a"} {
			wantName(as(ctx, tenant), t, users, 1, tenant[:1])
			equal(t, searchPath(t, conn), path)
		}
		_, err := users.Load(as(ctx, "b"), 1<<40)
		wantErr(t, err, loaders.ErrNotFound)
		_, err = users.Load(as(ctx, "a"), 1<<40)
		wantErr(t, err, loaders.ErrBadKey)
		for tenant, cause := range map[string]string{
			"gone": `schema "t_gone" does not exist`, "A": `schema "t_A" does not exist`, "a, public": `schema "t_a, public" does not exist`,
			"locked": "permission denied for schema t_locked", "empty": "does not exist", longSchema + "x": "63 bytes", "a\x00": "NUL",
		} {
			_, err := users.Load(as(ctx, tenant), 1)
			mentions(t, err, cause)
			equal(t, searchPath(t, conn), path)
		}
	}
	for _, sql := range []string{usersSQL, "select id, name from tickets where id = any($1)"} {
		for _, users := range inSchemas(t, pool, sql) {
			check(request(t), pool, users, usual)
			wantErr(t, pg.InTx(request(t), pool, func(ctx context.Context, tx pgx.Tx) error {
				check(ctx, tx, users, usual)
				exec(t, tx, "set local search_path = t_b, public")
				check(ctx, tx, users, "t_b, public")
				return nil
			}), nil)
			equal(t, searchPath(t, pool), usual)
		}
	}
	equal(t, pool.Stat().NewConnsCount(), 1)

	exec(t, d.owner, "alter table t_a.tickets alter name type varchar(50)")
	all := append(inSchemas(t, d.pool, "select id, name from tickets where id = any($1)"),
		declare(t, pg.One(d.pool, "select * from users where id = any($1)", userID, pg.SetSchema("t_")), loaders.Options{Share: byTenant}))
	var tenants sync.WaitGroup
	for _, users := range all {
		for _, tenant := range []string{"a", "b", awkwardSchema} {
			tenants.Go(func() {
				for range 5 {
					wantName(as(request(t), tenant), t, users, 1, tenant[:1])
				}
			})
		}
	}
	tenants.Wait()
}

func TestTenantsOfDifferentShapesNeedNoRetries(t *testing.T) {
	d := newDatabase(t)
	addSchemas(t, d)
	group := newGroup(t, loaders.Config{})
	users := loaders.New(group, "user", pg.One(d.connect(t, 1), usersSQL, userID, pg.SetSchema("t_")), loaders.Options{Share: byTenant})
	for _, tenant := range []string{"a", "b", "a", "b"} {
		wantName(as(request(t), tenant), t, users, 1, tenant)
	}
	equal(t, group.Stats().Loaders[0].Statements, 4)
}

func TestATenantNeverReadsAnotherSchemasTable(t *testing.T) {
	d := newDatabase(t)
	addSchemas(t, d)
	for _, from := range []string{
		"posts", `"posts"`, "only posts", "users u, posts", "users u join posts on true", "(posts join users u on true)",
		"users u join users v using (id, name), posts", "(select 1 as id from users where true) u, lateral (table posts) p", "public.users as u, posts",
	} {
		sql := "select 1 as id, 'x' as name where 1 = any($1) and exists(select from " + from + ")"
		for _, users := range inSchemas(t, d.pool, sql) {
			_, err := users.Load(as(request(t), "a"), 1)
			mentions(t, err, `"t_a.posts" does not exist`, "pg.SameForAll")
		}
		for _, users := range inSchemas(t, d.pool, sql, pg.SameForAll("public.posts")) {
			wantName(as(request(t), "a"), t, users, 1, "x")
		}
	}
	// Extensions still work, and a column may have the name of a shared table.
	const sql = `select id, name from (select id, name, 1 as posts from users) u where id = any($1) and name::citext = 'A'
		and coalesce(null, posts) is distinct from (select -id from public.posts p limit 1) order by id, posts`
	for _, users := range inSchemas(t, d.pool, sql) {
		wantName(as(request(t), "a"), t, users, 1, "a")
		_, err := users.Load(as(request(t), "empty"), 1)
		mentions(t, err, `"t_empty.users" does not exist`)
	}

	exec(t, d.owner, `create schema "$user"; grant usage on schema "$user" to app`)
	bare := declare(t, pg.One(d.pool, usersSQL, userID, pg.SetSchema("")), loaders.Options{Share: byTenant})
	wantName(as(request(t), "t_a"), t, bare, 1, "a")
	for _, tenant := range []string{"$user", "pg_temp", "pg_catalog"} {
		_, err := bare.Load(as(request(t), tenant), 1)
		mentions(t, err, "reserves")
	}
}

func TestATenantsFunctionMustUseItsConn(t *testing.T) {
	d := newDatabase(t)
	addSchemas(t, d)
	users := declare(t, pg.OneFunc(d.pool, func(ctx context.Context, _ pg.Conn, ids []int64) ([]user, error) {
		return usersFrom(usersSQL)(ctx, d.pool, ids)
	}, userID, pg.SetSchema("t_")), loaders.Options{Share: byTenant})
	_, err := users.Load(as(request(t), "a"), 1)
	mentions(t, err, "without using its Conn")
}

func TestPlanChecksSeeEachTenantsTables(t *testing.T) {
	d := newDatabase(t)
	addSchemas(t, d)
	exec(t, d.owner, `alter table t_a.tickets enable row level security; create policy own on t_a.tickets using (name = current_setting('app.tenant', true))`)
	for _, tickets := range inSchemas(t, d.pool, "select id, name from tickets where id = any($1)", pg.SetPartition("app.tenant")) {
		wantName(as(request(t), "a"), t, tickets, 1, "a")
		_, err := tickets.Load(as(request(t), "b"), 1)
		mentions(t, err, "t_b.tickets", "no row-level security")
	}
	for _, tickets := range inSchemas(t, d.pool, "select min(id) as id, min(name) as name from tickets where id = any($1)") {
		_, err := tickets.Load(as(request(t), "b"), 1)
		mentions(t, err, "GROUP BY")
	}
}

func TestATenantsFunctionCanLoadFromOtherSchemas(t *testing.T) {
	d := newDatabase(t)
	addSchemas(t, d)
	public, others := cachedUsers(t, d.pool), inSchemas(t, d.pool, usersSQL)[0]
	users := declare(t, pg.OneFunc(d.pool, func(ctx context.Context, conn pg.Conn, ids []int64) ([]user, error) {
		wantName(ctx, t, public, 1, "user 1")
		wantName(loaders.WithPartition(ctx, byTenant, "b"), t, others, 1, "b")
		return usersFrom(usersSQL)(ctx, conn, ids)
	}, userID, pg.SetSchema("t_")), loaders.Options{Share: byTenant})
	wantName(as(request(t), "a"), t, users, 1, "a")
}

func TestCheckSeesATenantsTables(t *testing.T) {
	d := newDatabase(t)
	exec(t, d.owner, "create schema t_0; grant usage on schema t_0 to app")
	check := func(source loaders.Source[int64, *user]) error {
		group := newGroup(t, loaders.Config{})
		loaders.New(group, "user", source, loaders.Options{Share: byTenant})
		return group.Check(t.Context())
	}
	addSchemas(t, d)
	schema := pg.SetSchema("t_")
	wantErr(t, check(pg.One(d.pool, "select * from tickets where id = any($1)", userID, schema)), nil)
	wantErr(t, check(pg.OneFunc(d.pool, usersFrom("select id, name from tickets where id = any($1)"), userID, schema)), nil)
	wantErr(t, check(pg.One(d.pool, "select * from tickets where id = any($1)", userID, pg.SetSchema(""))), nil)
	mentions(t, check(pg.One(d.pool, "select id, nick from tickets where id = any($1)", userID, schema)), "nick")
	mentions(t, check(pg.OneFunc(d.pool, usersFrom("select id, nick from tickets where id = any($1)"), userID, schema)), "nick")
	mentions(t, check(pg.One(d.pool, "select id, '' as name from posts where id = any($1)", userID, schema)), `.posts" does not exist`)

	exec(t, d.owner, "alter table users add born date")
	wantErr(t, check(pg.One(d.pool, "select * from users where id = any($1)", userID, pg.SameForAll())), nil)
}

func TestOnlyARuleForEverySchemaCoversTenants(t *testing.T) {
	d := newDatabase(t)
	addSchemas(t, d)
	options, schema := cached, pg.SetSchema("t_")
	options.Share = byTenant
	for table, covers := range map[string]bool{"*.users": true, "users": false, "t_a.users": false} {
		for _, source := range []loaders.Source[int64, *user]{pg.One(d.pool, usersSQL, userID, schema), pg.OneFunc(d.pool, usersFrom(usersSQL), userID, schema)} {
			group := newGroup(t, loaders.Config{})
			users := loaders.New(group, "user", source, options, loaders.Watch(table, "id"))
			attach(group)
			if err := group.Check(t.Context()); covers {
				wantErr(t, err, nil)
			} else {
				mentions(t, err, `Watch("*.users", "id")`)
			}
			_, err := users.Load(as(request(t), "gone"), 1)
			mentions(t, err, "t_gone")
			wantName(as(request(t), "a"), t, users, 1, "a")
			equal(t, d.counting(func() { wantName(as(request(t), "a"), t, users, 1, "a") }) == 0, covers)
		}
	}
}
