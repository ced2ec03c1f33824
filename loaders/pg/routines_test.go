package pg_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
)

func TestAFunctionInFromMustRunUnderThePolicies(t *testing.T) {
	d := newDatabase(t)
	exec(t, d.owner, securityFixture+`
		create function of_plain() returns setof plain language plpgsql as 'begin return query select * from plain; end';
		create function of_view() returns setof definers language sql as 'select * from public.definers';
		create function definer() returns setof notes language sql security definer as 'select * from notes';
		create function wrapper() returns setof notes language plpgsql as 'begin return query select * from definer(); end';
		create function dynamic() returns setof notes language plpgsql as $$ begin return query execute 'table plain'; end $$;
		create function careful() returns setof notes language sql security definer as 'select * from notes where tenant = tenant()';
		create function joined() returns setof notes language sql as 'select n.* from users u, called n where u.id = n.id';
		create function one() returns setof int language plpgsql security definer as 'begin return next 1; end';
		create function mine() returns setof text stable language sql security definer as 'select tenant from members where who = tenant()';
		alter policy own on member using (tenant in (select * from mine()))`)
	for from, refusal := range map[string]string{
		"of_plain() n": "public.plain", "of_view() n": "public.notes", "definer() n": "security definer",
		"wrapper() n": "public.definer", "dynamic() n": "public.dynamic", "(select (definer()).*) n": "public.definer",
		"of_plain() n join notes using (id)": "public.plain",
		"careful() n":                        "", "joined() n": "", "notes n, one()": "", "member n": "",
	} {
		t.Run(from, func(t *testing.T) {
			source := pg.Many(d.pool, "select n.id, n.body as name from "+from+" where n.id = any($1)", userID, pg.SetPartition("app.tenant"), pg.SameForAll("careful"))
			got, err := declare(t, source, loaders.Options{Share: byTenant}).Load(as(request(t), "a"), 1)
			if refusal != "" {
				mentions(t, err, refusal, "SameForAll")
				return
			}
			wantErr(t, err, nil)
			equal(t, got, []*user{{1, "a1"}})
		})
	}
}

func TestARedefinedFunctionIsNoticed(t *testing.T) {
	d := newDatabase(t)
	exec(t, d.owner, securityFixture+"create function inlined() returns setof notes stable language sql as 'table notes'")
	for from, change := range map[string]string{
		"called":       `tenant() returns text stable language plpgsql as $$ begin return 'b'; end $$`,
		"notes_of($1)": `notes_of(ids int8[]) returns setof notes language sql as 'table plain'`,
		"inlined()":    `inlined() returns setof notes stable language sql as 'table plain'`,
	} {
		source := pg.One(d.pool, "select id, body as name from "+from+" where id = any($1)", userID, pg.SetPartition("app.tenant"))
		notes := declare(t, source, loaders.Options{Share: byTenant})
		wantName(as(request(t), "a"), t, notes, 1, "a1")
		exec(t, d.owner, "create or replace function "+change)
		_, err := notes.Load(as(request(t), "a"), 2)
		mentions(t, err, "row-level security is not in force")
	}
}

func TestAPartitionedFunctionMustReadItsPartition(t *testing.T) {
	d := newDatabase(t)
	group, options := newGroup(t, loaders.Config{}), loaders.Options{Share: byTenant}
	_, err := declare(t, pg.OneFunc(d.owner, querying[user](notesSQL), userID), options).Load(as(request(t), "a"), 2)
	mentions(t, err, "loaders.Partition", "SameForAll")

	reading := func(ctx context.Context, conn pg.Conn, ids []int64) ([]user, error) {
		rows, _ := conn.Query(ctx, notesSQL+" and tenant = $2", ids, loaders.Partition(ctx))
		return pgx.CollectRows(rows, pgx.RowToStructByName[user])
	}
	through := func(inner *loaders.Loader[int64, *user]) loaders.Source[int64, *user] {
		return pg.OneFunc(d.owner, func(ctx context.Context, _ pg.Conn, ids []int64) ([]user, error) {
			u, err := inner.Load(ctx, ids[0])
			if err != nil {
				return nil, err
			}
			return []user{*u}, nil
		}, userID)
	}
	bound := loaders.New(group, "bound", pg.One(d.owner, notesSQL+" and tenant = $2", userID, pg.BindPartition()), options)
	private := loaders.New(group, "private", pg.OneFunc(d.owner, reading, userID), loaders.Options{})
	for name, source := range map[string]loaders.Source[int64, *user]{"a": pg.OneFunc(d.owner, reading, userID), "b": through(bound), "c": through(private)} {
		wantName(as(request(t), "b"), t, loaders.New(group, name, source, options), 1, "b1")
	}
	wantName(as(request(t), "a"), t, declare(t, pg.OneFunc(d.pool, queryUsers, userID, pg.SameForAll()), options), 1, "user 1")
}

func TestASharedLoaderNeedsTheSettingThatAPolicyReads(t *testing.T) {
	d := newDatabase(t)
	exec(t, d.owner, securityFixture+`
		create or replace function tenant() returns text stable language plpgsql as $$ begin return current_setting('app.tenant', true); end $$;
		alter policy own on blind using (body = 'a1' or tenant = current_setting('app.tenant', true))`)
	const called = "select id, body as name from called where id = any($1)"
	for _, sql := range []string{notesSQL, called} {
		for _, source := range []loaders.Source[int64, *user]{pg.One(d.pool, sql, userID), pg.OneFunc(d.pool, querying[user](sql), userID)} {
			_, err := declare(t, source, loaders.Options{}).Load(request(t), 1)
			wantErr(t, err, loaders.ErrNotFound)
			_, err = declare(t, source, cached).Load(request(t), 1)
			mentions(t, err, "app.tenant", "SetPartition")
		}
	}
	wantName(request(t), t, declare(t, pg.One(d.pool, "select id, body as name from blind where id = any($1)", userID), cached), 1, "a1")
	pool := d.connect(t, 1)
	exec(t, pool, "set app.tenant = 'b'")
	wantName(request(t), t, declare(t, pg.One(pool, called, userID), cached), 1, "b1")
}
