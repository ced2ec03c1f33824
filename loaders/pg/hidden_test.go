package pg_test

import (
	"strings"
	"testing"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
)

// wantRule checks that a statement passes with the rules that it has and the one that
// it needs, and that without the latter the report names it. It may need none.
func wantRule(t *testing.T, d *database, sql string, has tables, needs string) {
	t.Helper()
	check := func(watched tables) error {
		g := newGroup(t, loaders.Config{})
		loaders.New(g, "it", pg.Many(d.pool, sql, userID), cached, watched...)
		attach(g)
		return g.Check(t.Context())
	}
	if needs != "" {
		if err := check(has); err == nil || !strings.Contains(err.Error(), `loaders.Watch("`+needs+`")`) {
			t.Errorf("%s\nwithout a rule for %s gives %v", sql, needs, err)
		}
		has = append(tables{loaders.Watch(needs)}, has...)
	}
	if err := check(has); err != nil {
		t.Errorf("%s\nis refused: %v", sql, err)
	}
}

func TestOperatorsCastsAndAggregatesHideNoTable(t *testing.T) {
	d := newWatchedDatabase(t)
	exec(t, d.owner, `
		create function with_org(text, int8) returns text stable language sql as $$ select $1 || name from orgs where id = $2 $$;
		create operator ### (function = with_org, leftarg = text, rightarg = int8);
		create operator archive.@@@@ (function = with_org, leftarg = text, rightarg = int8);
		create aggregate org_names(int8) (sfunc = with_org, stype = text, initcond = '');
		create aggregate last_org(int8) (sfunc = int8larger, stype = int8, finalfunc = org_name);
		create function wrapped(int8) returns text stable language plpgsql as $$ begin return ''::text ### $1; end $$;
		create type ref as (id int8);
		create function ref_name(ref) returns text stable language sql as $$ select name from orgs where id = $1.id $$;
		create cast (ref as text) with function ref_name;
		create type tier as enum ('free');
		create function tier_name(tier) returns text stable language sql as $$ select min(name) from orgs $$;
		create cast (tier as text) with function tier_name as implicit;
		create function loud(tier) returns text stable language plpgsql as $$ begin return upper($1); end $$;
		create type grade as enum ('a');
		create function grade_is(grade, int8) returns bool stable language sql as $$ select exists(select from orgs where id = $2) $$;
		create operator = (function = grade_is, leftarg = grade, rightarg = int8);
		create table refs (id int8, org ref);
		create table tiers (id int8, tier tier);
		create table grades (id int8, grade grade);
		grant select on refs, tiers, grades to app`)
	w := loaders.Watch
	has := tables{w("people", "id"), w("refs", "id"), w("tiers", "id"), w("grades", "id")}
	for sql, needs := range map[string]string{
		`select id, name ### org_id as name from people where id = any($1)`:                    "orgs",
		`select id, name operator(archive.@@@@) org_id as name from people where id = any($1)`: "orgs",
		`select id, wrapped(org_id) as name from people where id = any($1)`:                    "orgs",
		`select id, org_names(org_id) as name from people where id = any($1) group by id`:      "orgs",
		`select id, last_org(org_id) as name from people where id = any($1) group by id`:       "orgs",
		`select id, org::text as name from refs where id = any($1)`:                            "orgs",
		`select id, upper(tier) as name from tiers where id = any($1)`:                         "orgs",
		`select id, loud(tier) as name from tiers where id = any($1)`:                          "orgs",
		`select id, '' as name from grades where id = any($1) and grade is distinct from id`:   "orgs",
		`select id, name || org_id::text as name from people where id = any($1)`:               "",
		`select id, (org).id::varchar as name from refs where id = any($1)`:                    "",
	} {
		wantRule(t, d, sql, has, needs)
	}
}

func TestAnAliasIsNotTakenForTheColumnOfItsName(t *testing.T) {
	d := newWatchedDatabase(t)
	exec(t, d.owner, `
		create view flipped (boss_id, id, name) as select id, boss_id, name from people offset 0;
		create view relisted as select id, name from people p(boss_id, name, email, id);
		create function flip() returns table (boss_id int8, id int8, name text) stable language sql as $$ select id, boss_id, name from people offset 0 $$;
		grant select on flipped, relisted to app`)
	const outer = `select id, name || boss_id as name from `
	for from, needs := range map[string]string{
		`(select id as boss_id, boss_id as id, name from people offset 0) s`:                                           "people",
		`(select id boss_id, boss_id id, name from people offset 0) s`:                                                 "people",
		`(select id, boss_id, name from people offset 0) s(boss_id, id)`:                                               "people",
		`(with c(boss_id, id) as (select id, boss_id, name from people offset 0) table c) s`:                           "people",
		`(select id as boss_id, (select id from unnest(array[boss_id]) k(id)), name from people offset 0) s`:           "people",
		`(select id, boss_id, name from people where false union all select boss_id, id, name from people offset 0) s`: "people",
		`people p(boss_id, name, email, id)`:                                                                           "people",
		`(select *, 0 as boss_id from relisted) s`:                                                                     "people",
		`flipped`: "people",
		`flip()`:  "people",
		`(select boss_id, id, name from people offset 0) s`:                          "",
		`(select boss_id, p.id as id, upper(name) as name from people p offset 0) s`: "",
	} {
		wantRule(t, d, outer+from+` where id = any($1)`, tables{loaders.Watch("people", "id")}, needs)
	}
}
