package pg_test

import (
	"context"
	"fmt"
	"net/url"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
)

// withPolicyOnUsers runs a test with a policy that gives tenant a all the users.
func withPolicyOnUsers(test func(*testing.T, *database)) func(*testing.T, *database) {
	return func(t *testing.T, d *database) {
		exec(t, d.owner, `alter table users enable row level security;
			create policy own on users using ((id > 0) = (current_setting('app.tenant', true) = 'a')) with check (true)`)
		defer exec(t, d.owner, "alter table users disable row level security; drop policy own on users")
		test(t, d)
	}
}

const securityFixture = `
create function tenant() returns text stable language plpgsql as $$ begin return current_setting('app.tenant'); end $$;
create function "Outer"() returns text stable language plpgsql as $$ begin return tenant(); end $$;
create function notes_of(ids int8[]) returns setof notes language plpgsql as $$ begin return query select * from notes where id = any(ids); end $$;
create table members as select 'a' as who, 'a' as tenant;
create table parted (like notes) partition by list (tenant);
create table parted_a partition of parted for values in ('a');
create table parted_rest partition of parted default;
insert into parted table notes;
alter table parted enable row level security;
create policy own on parted using (tenant = current_setting('app.tenant'));
create table plain as table notes;
create table flags as select 1 as id;
alter table flags enable row level security;
create policy everyone on flags using (true);
do $$ declare name text; rule text; begin
	for name, rule in values ('owned', 'tenant = tenant()'), ('forced', 'tenant = tenant()'), ('called', 'tenant = "Outer"()'),
		('initplan', 'tenant = (select current_setting(''App.Tenant''))'), ('blind', 'tenant <> '''''), ('widened', 'tenant = tenant()'),
		('member', 'tenant in (select tenant from members where who = tenant())'),
		('child', 'exists (select from notes n where n.tenant = child.tenant)')
	loop
		execute format('create table %1$s as table notes; alter table %1$s enable row level security; create policy own on %1$s using (%2$s)', name, rule);
	end loop;
end $$;
create policy everyone on widened using (true);
alter table owned owner to app;
alter table forced owner to app, force row level security;
create view definers as table notes;
create view invokers with (security_barrier) as table notes;
alter view invokers owner to app;
do $$ begin create role bypasser login bypassrls password 'app'; exception when duplicate_object then end $$;
grant select on all tables in schema public to app, bypasser;`

func TestSetPartitionNeedsAPolicyThatApplies(t *testing.T) {
	d := newDatabase(t)
	exec(t, d.owner, securityFixture)
	address := must(url.Parse(d.url))
	address.User = url.UserPassword("bypasser", "app")
	d.url = address.String()
	bypasser := d.connect(t, 1)
	tenant := []pg.Option{pg.SetPartition("app.tenant")}
	for _, c := range []struct {
		from    string
		pool    *pgxpool.Pool
		options []pg.Option
		refusal string
	}{
		{"notes n", d.owner, tenant, "superuser"},
		{"notes n", bypasser, tenant, "bypassrls"},
		{"notes_of($1) n", bypasser, tenant, "bypassrls"},
		{"owned n", d.pool, tenant, "force row level security"},
		{"plain n", d.pool, tenant, "public.plain to the partition: it has no row-level security"},
		{"notes n", d.pool, []pg.Option{pg.SetPartition("app.tennant")}, "spelling"},
		{"blind n", d.pool, tenant, "no policy that reads the setting"},
		{"widened n", d.pool, tenant, "other policies"},
		{"definers n", d.pool, tenant, "security_invoker"},
		{"parted_rest n", d.pool, tenant, "through its parent"},
		{"plain n join notes using (id)", d.pool, tenant, "public.plain"},
		{"notes n join owned using (id)", d.pool, tenant, "public.owned"},
		{"(table notes union all table plain) n", d.pool, tenant, "public.plain"},

		{"notes n", d.pool, tenant, ""},
		{"notes n join users using (id) join flags using (id)", d.pool, tenant, ""},
		{"notes n join plain using (id, tenant)", d.pool, tenant, ""},
		{"notes_of($1) n", d.pool, tenant, ""},
		{"(select * from notes where tenant = 'a') n", d.pool, tenant, ""},
		{"(select * from parted where tenant = 'a') n", d.pool, tenant, ""},
		{"notes o, lateral (select * from forced where tenant = o.tenant limit 1) n", d.pool, tenant, ""},
		{"forced n", d.pool, tenant, ""},
		{"called n", d.pool, tenant, ""},
		{"initplan n", d.pool, tenant, ""},
		{"member n", d.pool, tenant, ""},
		{"child n", d.pool, tenant, ""},
		{"invokers n", d.pool, tenant, ""},
		{"parted n", d.pool, tenant, ""},
		{"notes n cross join members", d.pool, append(tenant, pg.SameForAll("public.members")), ""},
		{"(select * from plain where body = 'a1') n", d.pool, append(tenant, pg.SameForAll()), ""},
		{"(select * from plain where body = 'a1') n", d.pool, []pg.Option{pg.SameForAll()}, ""},
	} {
		t.Run(c.from, func(t *testing.T) {
			sql := fmt.Sprintf("select n.id, n.body as name from %s where n.id = any($1)", c.from)
			for _, source := range []loaders.Source[int64, []*user]{
				pg.Many(c.pool, sql, userID, c.options...), pg.ManyFunc(c.pool, querying[user](sql), userID, c.options...),
			} {
				got, err := declare(t, source, loaders.Options{Share: byTenant}).Load(as(request(t), "a"), 1)
				if c.refusal != "" {
					mentions(t, err, c.refusal)
					continue
				}
				wantErr(t, err, nil)
				equal(t, got, []*user{{1, "a1"}})
			}
		})
	}
}

func TestAPartitionCanBeBothBoundAndSet(t *testing.T) {
	source := pg.One(newDatabase(t).pool, notesSQL+" and tenant = $2", userID, pg.BindPartition(), pg.SetPartition("app.tenant"))
	wantName(as(request(t), "b"), t, declare(t, source, loaders.Options{Share: byTenant}), 1, "b1")
}

func rowSecurityThatIsSwitchedOffIsNoticed(t *testing.T, d *database) {
	pool := d.connect(t, 1)
	for _, notes := range securedNotes(t, pool) {
		for _, change := range [][2]string{
			{"alter table notes disable row level security", "alter table notes enable row level security"},
			{"create policy everyone on notes using (true)", "drop policy everyone on notes"},
			{"alter role app bypassrls", "alter role app nobypassrls"},
		} {
			wantName(as(request(t), "a"), t, notes, 1, "a1")
			exec(t, d.owner, change[0])
			_, err := notes.Load(as(request(t), "a"), 2)
			inTx := pg.InTx(as(request(t), "a"), pool, func(ctx context.Context, _ pgx.Tx) error {
				_, err := notes.Load(ctx, 2)
				return err
			})
			exec(t, d.owner, change[1])
			mentions(t, err, "row-level security is not in force")
			mentions(t, inTx, "row-level security is not in force")
		}
		wantName(as(request(t), "a"), t, notes, 1, "a1")
		exec(t, d.owner, "alter table notes force row level security") // a harmless change
		wantName(as(request(t), "a"), t, notes, 1, "a1")
	}
}

func TestAFetchThatWaitsForAMigrationSeesItsEffect(t *testing.T) {
	d := newDatabase(t)
	for _, notes := range securedNotes(t, d.connect(t, 1)) {
		exec(t, d.owner, "alter table notes enable row level security")
		wantName(as(request(t), "a"), t, notes, 1, "a1")
		migration := must(d.owner.Begin(t.Context()))
		exec(t, migration, "alter table notes disable row level security")
		loaded, ctx := make(chan error, 1), as(request(t), "a")
		go func() {
			_, err := notes.Load(ctx, 2)
			loaded <- err
		}()
		servertest.Eventually(t, "the fetch waits for the table", func() (waiting bool) {
			return d.owner.QueryRow(ctx, "select true from pg_locks where relation = 'notes'::regclass and not granted").Scan(&waiting) == nil
		})
		wantErr(t, migration.Commit(ctx), nil)
		mentions(t, <-loaded, "it has no row-level security")
	}
}

// waysToQuery are query functions for the name of id 1, which drop their errors.
func waysToQuery(sql string) []func(context.Context, pg.Conn, []int64) ([]user, error) {
	var ways []func(context.Context, pg.Conn, []int64) ([]user, error)
	for _, row := range []func(context.Context, pg.Conn, []int64) pgx.Row{
		func(ctx context.Context, conn pg.Conn, ids []int64) pgx.Row { return conn.QueryRow(ctx, sql, ids) },
		func(ctx context.Context, conn pg.Conn, ids []int64) pgx.Row {
			return conn.QueryRow(ctx, sql, pgx.QueryExecModeSimpleProtocol, ids)
		},
		func(ctx context.Context, conn pg.Conn, ids []int64) pgx.Row {
			rows, _ := conn.Query(ctx, sql, ids) // left open
			rows.Next()
			return rows
		},
		func(ctx context.Context, conn pg.Conn, ids []int64) pgx.Row {
			var batch pgx.Batch
			batch.Queue(sql, ids)
			return conn.SendBatch(ctx, &batch).QueryRow() // left open
		},
	} {
		ways = append(ways, func(ctx context.Context, conn pg.Conn, ids []int64) ([]user, error) {
			found := make([]user, 1)
			_ = row(ctx, conn, ids).Scan(&found[0].ID, &found[0].Name)
			return found, nil
		})
	}
	return ways
}

func everyWayToQueryIsChecked(t *testing.T, d *database) {
	pool := d.connect(t, 1)
	for _, query := range waysToQuery(usersSQL) {
		wantName(request(t), t, declare(t, pg.OneFunc(pool, query, userID), cached), 1, "user 1")
	}
	for _, query := range waysToQuery(notesSQL) {
		notes := declare(t, pg.OneFunc(pool, query, userID, pg.SetPartition("app.tenant")), loaders.Options{Share: byTenant})
		wantName(as(request(t), "b"), t, notes, 1, "b1")
		exec(t, d.owner, "alter table notes disable row level security")
		_, err := notes.Load(as(request(t), "b"), 1)
		exec(t, d.owner, "alter table notes enable row level security")
		mentions(t, err, "it has no row-level security")
	}
	equal(t, pool.Stat().NewConnsCount(), 1)
}

func TestAFunctionMayReadALookUpTableApart(t *testing.T) {
	d := newDatabase(t)
	exec(t, d.owner, securityFixture)
	for table, refusal := range map[string][]string{"users": nil, "plain": {"public.plain"}} {
		query := func(ctx context.Context, conn pg.Conn, ids []int64) ([]user, error) {
			if err := conn.QueryRow(ctx, "select id from "+table).Scan(nil); err != nil {
				return nil, err
			}
			return querying[user](notesSQL)(ctx, conn, ids)
		}
		_, err := declare(t, pg.OneFunc(d.pool, query, userID, pg.SetPartition("app.tenant")), loaders.Options{Share: byTenant}).Load(as(request(t), "a"), 1)
		equal(t, err != nil, refusal != nil)
		mentions(t, err, refusal...)
	}
}

func BenchmarkFetchUnderRowSecurity(b *testing.B) {
	source, batch := pg.One(newDatabase(b).pool, notesSQL, userID, pg.SetPartition("app.tenant")), batchOf[int64](1)
	batch.Partition = "a"
	for b.Loop() {
		must(source.Fetch(b.Context(), batch))
	}
}
