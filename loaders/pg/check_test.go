package pg_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/internal/watch"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/outbox"
	"github.com/fanin-go/fanin/loaders/pg"
)

const watchedFixture = `
create table people (id int8 primary key, name text, email varchar(80), boss_id int8, org_id int8, seen_at timestamptz, page int8);
insert into people select n, 'person ' || n, 'p' || n || '@example.com', n / 2, n % 3, now(), 1 from generate_series(1, 2000) n;
create index on people (boss_id);
create table orgs (id int8 primary key, name text);
create table profiles (person_id int8 primary key, bio text);
insert into profiles select id, name from people;
create table articles (id int8 primary key, author_id int8, editor_id int8, title text);
create table tags (id int8 primary key, name text, fans int8[]);
create table taggings (article_id int8, tag_id int8, primary key (article_id, tag_id));
create table events (person_id int8, day int, what text) partition by range (day);
create table events_a partition of events for values from (0) to (10);
create table events_b partition of events for values from (10) to (20);
create table animals (id int8, name text);
create table cats () inherits (animals);
create view cards as select p.id, p.name || o.name as name from people p join orgs o on o.id = p.org_id;
create view bios as select p.id, f.bio as name from people p left join profiles f on f.person_id = p.id;
create materialized view ranks as select id, name from people;
create schema archive;
create table archive.people (id int8, name text);
create extension file_fdw;
create extension unaccent;
create server files foreign data wrapper file_fdw;
create foreign table remote (id int8, name text) server files options (filename 'PG_VERSION');
create function org_name(int8) returns text stable language plpgsql as $$ begin return (select name from orgs where id = $1); end $$;
create function outer_name(int8) returns text stable language plpgsql as $$ begin return org_name($1); end $$;
create function card_name(int8) returns text stable language sql as $$ select name from cards where id = $1 $$;
create function dynamic(text) returns text stable language plpgsql as $$ declare r text; begin execute $1 into r; return r; end $$;
create function shout(text) returns text immutable language plpgsql as $$ begin return upper($1); end $$;
create function people_of(int8[]) returns setof people stable language sql as $$ select * from people where id = any($1) $$;
create table members (viewer int8, org_id int8);
create table documents (id int8, org_id int8, name text);
alter table documents enable row level security;
create policy member on documents using (org_id in (select org_id from members where viewer = current_setting('app.viewer')::int8));
create function viewer() returns int8 stable language plpgsql as $$ begin return substr(current_setting('app.viewer'), 6)::int8; end $$;
create table drafts (id int8, owner int8, name text);
alter table drafts enable row level security;
create policy own on drafts using (owner = (select viewer()));
create table moods (id int8, owner mood, name text);
insert into moods values (1, 'calm', 'one');
alter table moods enable row level security;
create policy own on moods using (owner = current_setting('app.viewer')::mood);
grant usage on schema archive to app;
grant all on all tables in schema public, archive to app;
analyze;`

func newWatchedDatabase(t *testing.T) *database {
	d := newDatabase(t)
	exec(t, d.owner, watchedFixture)
	return d
}

// attach turns on an outbox that relays nothing, with the loaders' rules and more.
func attach(g *loaders.Group, rules ...watch.Rule) {
	for _, loader := range g.Loaders() {
		rules = append(rules, loader.Rules...)
	}
	g.AttachOutbox(&watch.Outbox{Rules: rules})
}

// wantFaults checks that err has a line for each text, and no others.
func wantFaults(t *testing.T, err error, texts ...string) {
	t.Helper()
	if err != nil && strings.Count(err.Error(), "\n")+1 != len(texts) {
		t.Fatalf("the report is %v\nwant %q", err, texts)
	}
	mentions(t, err, texts...)
}

type tables = []loaders.Watched

func TestEverythingThatIsReadNeedsARule(t *testing.T) {
	d := newWatchedDatabase(t)
	w := loaders.Watch
	people := w("people", "id")
	// Each statement passes with its rules, and without any one of them it does not.
	for sql, needs := range map[string]tables{
		`select id, name from people where id = any($1)`:                                                                                                    {people},
		`select boss_id as id, name from people where boss_id = any($1)`:                                                                                    {w("people", "boss_id")},
		`select id, name from archive.people where id = any($1)`:                                                                                            {w("archive.people", "id")},
		`select id, name from archive.people p where id = any($1)`:                                                                                          {w("*.people", "id")},
		`select p.id, o.name from people p join orgs o on o.id = p.org_id where p.id = any($1)`:                                                             {people, w("orgs")},
		`select p.id, f.bio as name from people p join profiles f on f.person_id = p.id where p.id = any($1)`:                                               {people, w("profiles", "person_id")},
		`select p.id, f.bio as name from people p join profiles f on f.person_id = p.id where f.person_id = any($1)`:                                        {people, w("profiles", "person_id")},
		`select p.id, s.name from people p join people s on s.boss_id = p.id where p.id = any($1)`:                                                          {people, w("people", "boss_id")},
		`select org_id as id, exists(select from profiles where person_id = p.org_id)::text as name from people p where org_id = any($1)`:                   {w("people", "org_id"), w("profiles", "person_id")},
		`select id, name from cards where id = any($1)`:                                                                                                     {people, w("orgs")},
		`select id, name from bios where id = any($1)`:                                                                                                      {people, w("profiles", "person_id")},
		`select id, name from people_of($1)`:                                                                                                                {people},
		`select id, name from animals where id = any($1)`:                                                                                                   {w("animals", "id")},
		`select person_id as id, what as name from events where person_id = any($1)`:                                                                        {w("events", "person_id")},
		`select person_id as id, what as name from events_a where person_id = any($1)`:                                                                      {w("events", "person_id")},
		`select p.id, e.what as name from people p left join events e on e.person_id = p.id where p.id = any($1)`:                                           {people, w("events", "person_id")},
		`select p.id, p.name from people p join events on person_id = p.id where person_id = any($1)`:                                                       {people, w("events", "person_id")},
		`select l.article_id as id, t.name from taggings l join tags t on t.id = l.tag_id where l.article_id = any($1)`:                                     {w("taggings", "article_id"), w("tags")},
		`select id, (select count(*) from articles where author_id = p.id)::text as name from people p where id = any($1)`:                                  {people, w("articles", "author_id")},
		`select id, exists(select from articles where author_id = p.id)::text as name from people p where id = any($1)`:                                     {people, w("articles", "author_id")},
		`select id, name from people p where id = any($1) and not exists(select from articles where author_id = p.id)`:                                      {people, w("articles", "author_id")},
		`select id, name from people p where id = any($1) and org_id in (select id from orgs)`:                                                              {people, w("orgs")},
		`select id, name from people where id in (select unnest($1::int8[]))`:                                                                               {people},
		`select id, name from people join unnest($1::int8[]) as wanted on id = wanted`:                                                                      {people},
		`with k as materialized (select unnest($1::int8[]) as id) select id, name from people join k using (id)`:                                            {people},
		`select k.id, a.title as name from unnest($1::int8[]) k(id), lateral (select * from articles where author_id = k.id order by id limit 3) a`:         {w("articles", "author_id")},
		`select k.id, count(a.id)::text as name from unnest($1::int8[]) k(id) left join articles a on a.author_id = k.id group by k.id`:                     {w("articles", "author_id")},
		`select k.id, a.title as name from unnest($1::int8[]) k(id) join articles a on true where a.author_id = k.id and a.id > 0`:                          {w("articles", "author_id")},
		`select author_id as id, title as name from articles where author_id = any($1) or editor_id = any($1)`:                                              {w("articles", "author_id"), w("articles", "editor_id")},
		`select * from (select id, name from people union all select id, name from orgs) u where id = any($1)`:                                              {people, w("orgs", "id")},
		`select id, name from (select id, name from people union all select id, name from orgs) u join unnest($1::int8[]) k(id) using (id)`:                 {people, w("orgs", "id")},
		`select id, n::text as name from people p left join (select author_id, count(*) n from articles group by 1) c on author_id = id where id = any($1)`: {people, w("articles", "author_id")},
		`select id, org_name(org_id) as name from people where id = any($1)`:                                                                                {people, w("orgs")},
		`select id, outer_name(org_id) as name from people where id = any($1)`:                                                                              {people, w("orgs")},
		`select id, card_name(id) as name from tags where id = any($1)`:                                                                                     {w("tags", "id"), w("people"), w("orgs")},
		`select id, shout(unaccent(name)) || now() as name from people where id = any($1)`:                                                                  {people},
	} {
		t.Run("", func(t *testing.T) {
			check := func(watched tables) error {
				g := newGroup(t, loaders.Config{})
				loaders.New(g, "it", pg.Many(d.pool, sql, userID), cached, watched...)
				attach(g)
				return g.Check(t.Context())
			}
			if err := check(needs); err != nil {
				t.Errorf("%s\nis refused: %v", sql, err)
			}
			for i := range needs {
				if err := check(append(needs[:i:i], needs[i+1:]...)); err == nil || !strings.Contains(err.Error(), "add loaders.Watch(") {
					t.Errorf("%s\nwithout rule %d gives %v", sql, i, err)
				}
			}
		})
	}
}

func TestRulesThatDoNotReachAreReported(t *testing.T) {
	d := newWatchedDatabase(t)
	w := loaders.Watch
	people := w("people", "id")
	const byID = `select id, name from people where id = any($1)`
	for _, test := range []struct {
		sql     string
		watched tables
		want    []string
	}{
		{byID, tables{w("people", "boss_id")}, []string{`loader "it": it reads rows of table people that its rule on "boss_id" does not reach; add loaders.Watch("people", "id")`}},
		{byID, tables{w("archive.people", "id")}, []string{`Watch("people", "id")`}},
		{`select id, name from archive.people where id = any($1)`, tables{people}, []string{`Watch("archive.people", "id")`}},
		{`select id, name from animals where id = any($1)`, tables{w("cats", "id")}, []string{`Watch("animals", "id")`}},
		{`select id, name from cards where id = any($1)`, tables{people, w("orgs", "id")}, []string{`Watch("orgs"), by which`}},
		{`select p.id, b.name from people p join people b on b.id = p.boss_id where p.id = any($1)`, tables{people}, []string{`Watch("people"), by which`}},
		{`select p.id, f.bio as name from people p left join profiles f on f.person_id = p.id and f.person_id = any($1)`, tables{people, w("profiles", "person_id")}, []string{`Watch("people"), by`}},
		{`select p.id, f.bio as name from people p full join profiles f on f.person_id = p.id where p.id = any($1) or f.bio = ''`, tables{people, w("profiles", "person_id")}, []string{`Watch("people"), by`, `Watch("profiles"), by`}},
		{`select id, name from (select * from people order by name limit 5) top where id = any($1)`, tables{people}, []string{`Watch("people"), by`}},
		{`select id, n::text as name from (select id, rank() over (order by name) n from people) r join unnest($1::int8[]) k(id) using (id)`, tables{people}, []string{`Watch("people"), by`}},
		{`select id, name from (select distinct on (org_id) id, name from people) r join unnest($1::int8[]) k(id) using (id)`, tables{people}, []string{`Watch("people"), by`}},
		{`select id, name from people where id = any($1) or name = ''`, tables{people}, []string{`Watch("people"), by`}},
		{`select k.id, name from people p join unnest($1::int8[]) k(id) on p.id >= k.id`, tables{people}, []string{`Watch("people"), by`}},
		{`select k.id, name from people p join unnest($1::int8[]) k(id) on p.id::int4 + 1 = k.id`, tables{people}, []string{`Watch("people"), by`}},
		{`select k.id, name from people p join unnest($1::int8[]) with ordinality k(id, n) on p.id = n`, tables{people}, []string{`Watch("people"), by`}},
		{`with recursive up as (select id, boss_id, name from people where id = any($1) union select up.id, p.boss_id, p.name from people p join up on p.id = up.boss_id) select id, name from up`,
			tables{people}, []string{`Watch("people"), by`}},
		{`with c as (select * from people) select a.id, b.name from c a join c b on b.id = a.boss_id where a.id = any($1)`, tables{people}, []string{`Watch("people"), by`}},
		{`select a.person_id as id, b.what as name from events a join events b on a.day = b.day where a.person_id = any($1)`, tables{w("events", "person_id")}, []string{`Watch("events"), by`}},
		{`select k.id, name from tags join unnest($1::int8[]) k(id) on k.id = any(fans)`, nil, []string{`Watch("tags"), by`}},
		{`select id, org_name(id) as name from people where id = any($1)`, tables{people, w("orgs", "id")}, []string{"function public.org_name, which reads table orgs"}},
		{`select id, dynamic(name) as name from people where id = any($1)`, tables{people}, []string{"function public.dynamic, whose text does not show"}},
		{`select id, name from ranks where id = any($1)`, tables{w("ranks", "id")}, []string{"materialised view ranks"}},
		{`select id, name from remote where id = any($1)`, tables{w("remote", "id")}, []string{"foreign table remote"}},

		{byID, tables{people.When("name")}, nil},
		{byID, tables{people.When("email")}, []string{`add "name" to When`}},
		{byID + " and org_id > 0 order by seen_at", tables{people.When("name")}, []string{`add "org_id", "seen_at" to When`}},
		{byID + " and org_id > 0", tables{people.When("name"), w("people").When("org_id")}, nil},
		{`select id, to_json(p)::text as name from people p where id = any($1)`, tables{people.When("name", "email", "boss_id", "org_id", "seen_at")}, []string{`add "page" to When`}},
		{`select id, name from cards where id = any($1)`, tables{people.When("name", "org_id"), w("orgs").When("id", "name")}, nil},
		{`select id, name from cards where id = any($1)`, tables{people.When("name"), w("orgs").When("name")}, []string{`add "org_id" to When`, `add "id" to When`}},
		{`select author_id as id, max(title) as name from articles where author_id = any($1) group by 1`, tables{w("articles", "author_id").When("title")}, nil},
		{`select person_id as id, what as name from events where person_id = any($1)`, tables{w("events", "person_id").When("day")}, []string{`add "what" to When`}},
		{`select p.id, title as name from people p, lateral (select title from articles where author_id = p.id limit p.page) a where p.id = any($1)`,
			tables{people.When("name"), w("articles", "author_id").When("title")}, []string{`add "page" to When`}},
	} {
		t.Run("", func(t *testing.T) {
			t.Log(test.sql)
			g := newGroup(t, loaders.Config{})
			loaders.New(g, "it", pg.Many(d.pool, test.sql, userID), cached, test.watched...)
			// Another kind's rules are no help.
			loaders.New(g, "org", pg.One(d.pool, "select id, name from orgs where id = any($1)", userID), cached, w("orgs"))
			attach(g)
			wantFaults(t, g.Check(t.Context()), test.want...)
		})
	}
}

func TestLowerCaseIsAnIDOnlyIfTheLoaderFolds(t *testing.T) {
	d := newWatchedDatabase(t)
	for spelling, want := range map[loaders.Spelling][]string{loaders.FoldCase: nil, 0: {"does not reach"}} {
		g, options := newGroup(t, loaders.Config{}), cached
		options.Spelling = spelling
		source := pg.One(d.pool, "select id, email as name from people where lower(email) = any($1)", func(u *user) string { return u.Name })
		loaders.New(g, "it", source, options, loaders.Watch("people", "email"))
		attach(g)
		wantFaults(t, g.Check(t.Context()), want...)
	}
}

func viewerOptions(name string) loaders.Options {
	options := cached
	options.Share = loaders.PartitionBy(func(context.Context) (string, error) { return name, nil })
	return options
}

func TestPartitionRulesMustNameThePartition(t *testing.T) {
	d := newWatchedDatabase(t)
	w, bind, set := loaders.Watch, pg.BindPartition(), pg.SetPartition("app.viewer")
	const (
		documents = `select id, name from documents where id = any($1)`
		joined    = `select o.id, o.name from orgs o join members m on m.org_id = o.id where o.id = any($1) and `
	)
	orgs, viewer := w("orgs", "id"), w("members", "viewer")
	for _, test := range []struct {
		sql     string
		option  pg.Option
		watched tables
		want    []string
	}{
		{documents, set, tables{w("documents", "id"), viewer.Partition("")}, nil},
		{documents, set, tables{w("documents", "id")}, []string{`Watch("members", "viewer").Partition("")`}},
		{documents, set, tables{w("documents", "id"), w("members", "org_id").Partition("")}, []string{"does not reach"}},
		{documents, set, tables{w("documents", "id"), viewer.Partition("user:")}, []string{"does not reach"}},
		{`select id, name from drafts where id = any($1)`, set, tables{w("drafts", "owner").Partition("user:")}, nil},
		{joined + "m.viewer = $2", bind, tables{orgs, viewer.Partition("")}, nil},
		{joined + "m.viewer = $2", bind, tables{orgs, viewer.Partition("user:")}, []string{"does not reach"}},
		{joined + "m.viewer <> $2", bind, tables{orgs, viewer.Partition("")}, []string{"does not reach"}},
		{joined + "m.viewer = substr($2, 6)::int8", bind, tables{orgs, viewer.Partition("user:")}, nil},
		{joined + "'user:' || m.viewer = $2", bind, tables{orgs, viewer.Partition("user:")}, nil},
		{joined + "'user:' || m.viewer = $2", bind, tables{orgs, viewer.Partition("")}, []string{"does not reach"}},
		{`select id, name from orgs where id = any($1)`, set, tables{orgs}, []string{"row-level security is not in force"}},
	} {
		t.Run("", func(t *testing.T) {
			t.Log(test.sql)
			g := newGroup(t, loaders.Config{})
			loaders.New(g, "it", pg.One(d.pool, test.sql, userID, test.option), viewerOptions("1"), test.watched...)
			attach(g)
			wantFaults(t, g.Check(t.Context()), test.want...)
		})
	}
	t.Run("a policy that accepts no made-up partition", func(t *testing.T) {
		g := newGroup(t, loaders.Config{})
		l := loaders.New(g, "it", pg.One(d.pool, `select id, name from moods where id = any($1)`, userID, set), viewerOptions("calm"), w("moods", "id"))
		attach(g)
		wantFaults(t, g.Check(t.Context()))
		wantCached(t, d, l, true)
	})
}

// wantCached loads a key in two scopes, and sees whether the second reads the database.
func wantCached(t *testing.T, d *database, l *loaders.Loader[int64, *user], want bool) {
	t.Helper()
	must(l.Load(request(t), 1))
	if n := d.counting(func() { must(l.Load(request(t), 1)) }); (n == 0) != want {
		t.Fatalf("a second load took %d statements, and should be cached: %t", n, want)
	}
}

func TestOneCheckReportsEveryMistake(t *testing.T) {
	d := newWatchedDatabase(t)
	type (
		pair struct{ Article, Tag int64 }
		page struct{ Author, Max int64 }
	)
	const pageSQL = `select k.ordinality, a.* from unnest($1::int8[], $2::int8[]) with ordinality k(author, max),
		lateral (select id, title as name from articles where author_id = k.author limit k.max) a`
	g := newGroup(t, loaders.Config{})
	one := func(name, sql string) { loaders.New(g, name, pg.One(d.pool, sql, userID), loaders.Options{}) }
	one("good", "select id, name from people where id = any($1)")
	one("table", "select id, name from peeple where id = any($1)")
	one("column", "select id, nam from people where id = any($1)")
	one("count", "select id, name from people where id = any($1) and org_id = $2")
	one("scalar", "select id, name from people where id > $1")
	one("type", "select id, label as name from things where uid = any($1)")
	one("missing", "select id from people where id = any($1)")
	one("field", "select seen_at as id, name from people where id = any($1)")
	one("mixes", "select max(id) as id, max(name) as name from people where id = any($1)")
	loaders.New(g, "swapped", pg.One(d.pool, `select article_id as article, tag_id as tag from taggings
		where (article_id, tag_id) in (select * from unnest($1::int8[], $2::int8[]))`, func(p *pair) pair { return *p }),
		loaders.Options{}, loaders.Watch("taggings", "tag_id", "article_id"))
	loaders.New(g, "untagged", pg.ManyWithArgs[page, user](d.pool, pageSQL), loaders.Options{Share: loaders.Public})
	want := []string{
		`"table": the database refuses its statement: ERROR: relation "peeple" does not exist`,
		`"column": the database refuses its statement: ERROR: column "nam" does not exist`,
		`"count": its statement has 2 parameters, and gets 1`,
		`"scalar": parameter $1 has type bigint`,
		`"type": parameter $1 has type uuid[], and the key has type int64`,
		`"missing": the columns do not match`,
		`"field": column id has type timestamptz`,
		`"mixes": an aggregate without GROUP BY`,
		`"swapped": the rule for table taggings has its columns swapped: the statement compares the key's fields Article, Tag with "article_id", "tag_id"`,
		`"untagged": the key's field Max is a limit`,
	}
	wantFaults(t, g.Check(t.Context()), append(want, `"swapped": it watches tables, but no outbox is attached`)...)

	attach(g, watch.Rule{Table: "people", Columns: []string{"id"}, Kind: "persn"}, watch.Rule{Table: "articles", Columns: []string{"author_id"}, Kind: "untagged"})
	g.AttachOutbox(&watch.Outbox{Check: func(context.Context) error { return errors.New("the outbox's own") }})
	one("private", "select id, name from ranks where id = any($1)")
	loaders.New(g, "late", pg.One(d.pool, usersSQL, userID), cached, loaders.Watch("users", "id"))
	wantFaults(t, g.Check(t.Context()), append(want, `the kind "persn", which no loader has`, "the outbox's own",
		`"untagged": the rule for table articles names 1 columns`, `"late": the outbox lacks its rule for table users`)...)
}

func TestAnUncoveredLoaderRunsUncachedUntilItIsMended(t *testing.T) {
	d := newWatchedDatabase(t)
	exec(t, d.owner, "insert into orgs values (1, ' of one')")
	g := newGroup(t, loaders.Config{})
	l := loaders.New(g, "card", pg.One(d.pool, "select id, name from cards where id = any($1)", userID), cached)
	wantCached(t, d, l, true)

	attach(g, watch.Rule{Table: "people", Columns: []string{"id"}, Kind: "card"})
	exec(t, d.owner, "update orgs set name = ' of two'")
	wantName(request(t), t, l, 1, "person 1 of two")
	wantCached(t, d, l, false)
	mentions(t, errors.New(g.Stats().Loaders[0].Uncached), `Watch("orgs")`)

	exec(t, d.owner, "create or replace view cards as select id, name from people")
	wantFaults(t, g.Check(t.Context()))
	wantName(request(t), t, l, 1, "person 1")
	wantCached(t, d, l, true)
}

func changingQuery(sql *string) func(context.Context, pg.Conn, []int64) ([]user, error) {
	return func(_ context.Context, conn pg.Conn, ids []int64) ([]user, error) {
		rows, _ := conn.Query(context.Background(), *sql, ids, 0)
		return pgx.CollectRows(rows, pgx.RowToStructByName[user])
	}
}

func TestAQueryFunctionIsJudgedByWhatItRuns(t *testing.T) {
	d := newWatchedDatabase(t)
	exec(t, d.owner, "insert into orgs values (1, ' of one'), (2, ' of two')")
	for _, mode := range []string{"cache_statement", "simple_protocol"} {
		if d.mode = mode; mode == "simple_protocol" {
			d.url = servertest.PgBouncer(t, d.url)
		}
		g, sql := newGroup(t, loaders.Config{}), "select id, name from people where id = any($1) and id > $2"
		l := loaders.New(g, "it", pg.OneFunc(d.connect(t, 1), changingQuery(&sql), userID), cached, loaders.Watch("people", "id"))
		attach(g)
		wantFaults(t, g.Check(t.Context()))
		wantCached(t, d, l, true)

		sql = "select id, name from peeple where id = any($1) and id > $2"
		wantFaults(t, g.Check(t.Context()), `"peeple" does not exist`)
		sql = "select id, name from cards where id = any($1) and id > $2"
		wantFaults(t, g.Check(t.Context()), `Watch("orgs")`)

		// Not even the first rows of the new statement are kept.
		before := g.Stats().Memory.Entries
		must(l.Load(request(t), 2))
		if stats := g.Stats(); stats.Memory.Entries > before || !strings.Contains(stats.Loaders[0].Uncached, `Watch("orgs")`) {
			t.Fatalf("%d entries became %d, and the reason is %q", before, stats.Memory.Entries, stats.Loaders[0].Uncached)
		}
		wantCached(t, d, l, false)
	}
}

func TestAFunctionsEarlierStatementsAreJudgedWhenAnOutboxIsAttached(t *testing.T) {
	d := newWatchedDatabase(t)
	g, sql := newGroup(t, loaders.Config{}), "select id, name from people where id = any($1) and id > $2"
	l := loaders.New(g, "it", pg.OneFunc(d.pool, changingQuery(&sql), userID), cached)
	wantCached(t, d, l, true)
	attach(g)
	wantCached(t, d, l, false)
	attach(g, watch.Rule{Table: "people", Columns: []string{"id"}, Kind: "it"})
	wantCached(t, d, l, true)
}

func TestListSourcesAreChecked(t *testing.T) {
	d := newWatchedDatabase(t)
	declare := func(g *loaders.Group, watched ...loaders.Watched) {
		loaders.New(g, "list", pg.List[int64, user](d.pool, `select id, title as name from articles where author_id = $1 order by title`), cached, watched...)
		loaders.New(g, "exists", pg.Scalar[int64, bool](d.pool, `select exists(select from articles where author_id = $1)`), cached, watched...)
		loaders.New(g, "pages", pg.Pages[int64, user](d.pool, `select id, title as name from articles where author_id = $1`, pg.Paging{OrderBy: "id"}), cached, watched...)
		attach(g)
	}
	g := newGroup(t, loaders.Config{})
	declare(g, loaders.Watch("articles", "author_id").When("id", "title"))
	wantFaults(t, g.Check(t.Context()))
	g = newGroup(t, loaders.Config{})
	declare(g, loaders.Watch("articles", "id"))
	const want = `: it reads rows of table articles that its rule on "id" does not reach; add loaders.Watch("articles", "author_id")`
	wantFaults(t, g.Check(t.Context()), `"list"`+want, `"exists"`+want, `"pages"`+want)
}

func TestNoWriteIsMissedUnderARealOutbox(t *testing.T) {
	d := newWatchedDatabase(t)
	exec(t, d.owner, "insert into orgs values (1, ' of one')")
	g, source := newGroup(t, loaders.Config{}), pg.One(d.pool, "select id, name from cards where id = any($1)", userID)
	covered := loaders.New(g, "covered", source, cached, loaders.Watch("people", "id").When("name", "org_id"), loaders.Watch("orgs"))
	uncovered := loaders.New(g, "uncovered", source, cached, loaders.Watch("people", "id"))
	wantErr(t, outbox.Start(t.Context(), d.owner, g, outbox.Config{Schema: "box", SingleProcess: true}), nil)
	wantFaults(t, g.Check(t.Context()), `"uncovered": it reads table orgs`)
	for _, name := range []string{" of two", " of three"} {
		exec(t, d.owner, "update orgs set name = $1", name)
		wantErr(t, g.Sync(t.Context()), nil)
		wantName(request(t), t, covered, 1, "person 1"+name)
		wantName(request(t), t, uncovered, 1, "person 1"+name)
	}
	if stats := g.Stats().Loaders; stats[0].Uncached != "" || stats[1].Uncached == "" {
		t.Errorf("the reasons are %q and %q", stats[0].Uncached, stats[1].Uncached)
	}
}
