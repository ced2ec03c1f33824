package pg_test

import (
	"context"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
)

// querying returns a query function that passes its keys to sql.
func querying[Row any](sql string) func(context.Context, pg.Conn, []int64) ([]Row, error) {
	return func(ctx context.Context, conn pg.Conn, ids []int64) ([]Row, error) {
		rows, _ := conn.Query(ctx, sql, ids)
		return pgx.CollectRows(rows, pgx.RowToStructByName[Row])
	}
}

const limitedPosts = "select * from (select id, author_id from posts where author_id = any($1) order by id limit 2) p"

func TestAKeysRowsDoNotDependOnItsBatch(t *testing.T) {
	d := newDatabase(t)
	exec(t, d.owner, `alter table posts add topic int default 1;
		create table parts (id int8, author_id int4, topic int) partition by list (author_id);
		create table parts1 partition of parts for values in (1);
		create table parts2 partition of parts default;
		insert into parts select * from posts;
		create function latest(ids int8[]) returns setof posts stable language sql as 'select * from posts where author_id = any(ids) limit 2';
		create index on posts (topic);
		create function top_sql(int8[], n int) returns setof posts language sql as 'select * from posts where author_id = any($1) limit n';
		create function top_pl(k int8[]) returns setof posts language plpgsql as 'begin return query select * from top_sql(k, 2); end';
		create function top_var(k int8[]) returns setof posts language plpgsql as
			'declare n int := 2; begin return query select * from posts where author_id = any(k) limit n; end';
		create function each_lateral(k int8[]) returns setof posts language plpgsql as
			'begin return query select p.* from unnest(k) a, lateral (select * from posts where author_id = a order by id limit 2) p; end';
		create function each_loop(k int8[]) returns setof posts language plpgsql as
			'declare a int8; begin foreach a in array k loop return query select * from posts where author_id = a order by id limit 2; end loop; end';
		grant select on all tables in schema public to app`)
	const mine = " from posts where author_id = any($1)"
	for sql, refusal := range map[string]string{
		limitedPosts: "LIMIT",
		"with p as materialized (select id, author_id" + mine + " offset 1) select * from p":                                                                          "LIMIT",
		"with p as materialized (select id, author_id" + mine + ") (select * from p fetch first 2 rows only)":                                                         "LIMIT",
		"select id, author_id from posts where id in (select id" + mine + " limit 2)":                                                                                 "LIMIT",
		"select id, author_id from posts where id = any(array(select id" + mine + " limit 2))":                                                                        "LIMIT",
		"(select id, author_id from parts where author_id = any($1) order by id limit 2)":                                                                             "LIMIT",
		"(select p.id, author_id from unnest($1::int8[]) k join parts p on author_id = k order by id limit 2)":                                                        "LIMIT",
		"select id, author_id from latest($1)":                                                                                                                        "LIMIT",
		"select id, author_id" + mine + " and id > (select avg(id)" + mine + ")":                                                                                      "aggregate",
		"select distinct on (topic) id, author_id" + mine + " order by topic, id":                                                                                     "DISTINCT ON",
		"select distinct on (topic) id, author_id from parts where author_id = any($1) order by topic, id":                                                            "DISTINCT ON",
		"select count(*) over () as id, author_id" + mine:                                                                                                             "window",
		"select row_number() over (order by id) as id, author_id" + mine:                                                                                              "window",
		"select rank() over w as id, author_id" + mine + " window w as (partition by topic order by id)":                                                              "window",
		"select id, author_id" + mine + " order by id limit all offset 0":                                                                                             "",
		"select id, author_id" + mine + " and 'limit 1' <> $x$ limit 1 $x$ /* /* */ limit 1 */ order by abs(id);":                                                     "",
		"select id, author_id" + mine + " and id in (select id from posts where id in (1, 2, 3) order by id limit 2)":                                                 "",
		"select (select max(id) from users) + (select id from posts where id > (select 1) order by id limit 1) as id, author_id" + mine:                               "",
		"select (select count(*) from posts o where o.author_id = posts.author_id) as id, author_id" + mine:                                                           "",
		"select p.* from unnest($1::int8[]) k, lateral (select id, author_id from parts where author_id = k order by id limit 2) p":                                   "",
		"select p.* from users u, lateral (select id, author_id" + mine + " and author_id = u.id order by id limit 2) p":                                              "",
		"select id, author_id from posts where author_id in (select unnest($1::int8[])) order by id":                                                                  "",
		"select p.* from (select unnest($1::int8[]) k) k, lateral (select id, author_id from posts where author_id = k order by id limit 2) p":                        "",
		"select p.* from (select distinct author_id a" + mine + ") k, lateral (select id, author_id from posts where author_id = a order by id limit 2) p":            "",
		"with k as materialized (select unnest($1::int8[]) k) select p.* from k, lateral (select id, author_id from posts where author_id = k order by id limit 2) p": "",
		"select count(*) as id, author_id" + mine + " group by author_id":                                                                                             "",
		"select distinct on (author_id) id, author_id" + mine + " order by author_id, id desc":                                                                        "",
		"select distinct on (2) id, author_id" + mine + " order by 2, id desc":                                                                                        "",
		"select distinct on (p.id) p.id, author_id from posts p, users where author_id = any($1) order by p.id":                                                       "",
		"select distinct on (u.id) p.id, author_id from parts p join users u on u.id = author_id where author_id = any($1) order by u.id, p.id":                       "",
		"select rank() over (partition by topic, author_id order by id) as id, author_id from parts where author_id = any($1) order by 1":                             "",
		"select rank() over (partition by k order by id) as id, author_id from unnest($1::int8[]) k join posts on author_id = k order by 1":                           "",
		"select * from (select rank() over (order by id) as id, author_id from posts) p where author_id = any($1) order by id":                                        "",

		"select id, author_id from top_sql($1, 2)":                                                                                     "LIMIT",
		"select id, author_id from top_pl($1)":                                                                                         "LIMIT",
		"select id, author_id from top_var($1)":                                                                                        "LIMIT",
		"select id, author_id from each_lateral($1)":                                                                                   "",
		"select id, author_id from each_loop($1)":                                                                                      "",
		"select count(*) as id, min(author_id) as author_id" + mine + " group by topic":                                                "GROUP BY",
		"select count(*) as id, min(author_id) as author_id from parts where author_id = any($1) group by topic":                       "GROUP BY",
		"select distinct on (1) topic as id, author_id" + mine:                                                                         "DISTINCT ON",
		"select distinct on (c) id, author_id from (select id, author_id, topic c" + mine + ") x order by c, author_id":                "DISTINCT ON",
		"select count(*) as id, author_id from parts where author_id = any($1) group by topic, 2":                                      "",
		"select count(*) as id, u.id as author_id from users u left join posts on author_id = u.id where u.id = any($1) group by u.id": "",
		"select count(o.id) as id, p.author_id from posts p, posts o where p.author_id = any($1) group by p.id":                        "",
		"select count(*) as id, k as author_id from unnest($1::int8[]) k join posts on author_id = k group by k":                       "",
		"select count(*) as id, k as author_id from (select unnest($1::int8[]) k) k join posts on author_id = k group by k, topic":     "",
		"select n as id, author_id from posts join (select topic, count(*) n from posts where topic in (select topic" + mine + ") group by topic) t using (topic) where author_id = any($1)": "",
	} {
		t.Run("", func(t *testing.T) {
			t.Log(sql)
			for _, source := range []loaders.Source[int64, []*post]{pg.Many(d.pool, sql, postAuthor), pg.ManyFunc(d.pool, querying[post](sql), postAuthor)} {
				posts := declare(t, source, loaders.Options{})
				alone, err := posts.Load(request(t), 2)
				together, errs := posts.LoadMany(request(t), []int64{1, 2})
				if refusal != "" {
					mentions(t, err, refusal, "other keys of its batch")
					mentions(t, errs[1], refusal)
					continue
				}
				wantErr(t, err, nil)
				equal(t, errs, nil)
				equal(t, len(alone) > 0, true)
				equal(t, together[1], alone)
			}
		})
	}
}

func TestAWindowMustTellAParentsArgumentsApart(t *testing.T) {
	d := newDatabase(t)
	load := func(position, by string) ([][]*post, []error) {
		return declare(t, pg.ManyWithArgs[page, post](d.pool, `select `+position+` as ordinality, id, author_id from (
			select k.*, p.*, row_number() over (partition by `+by+` order by id) as n
			from unnest($1::int8[], $2::int8[]) with ordinality k(author, max, `+position+`) join posts p on author_id = author
		) ranked where n <= max order by id`), cached).LoadMany(request(t), []page{{1, 1}, {1, 2}})
	}
	for _, by := range [][2]string{{"ordinality", "k.ordinality"}, {"i", "i"}, {"i", "author_id, max"}} {
		got, errs := load(by[0], by[1])
		wantErr(t, errors.Join(errs...), nil)
		equal(t, got, [][]*post{{{1, 1}}, {{1, 1}, {3, 1}}})
	}
	_, errs := load("ordinality", "author_id")
	equal(t, len(errs), 2)
	mentions(t, errs[0], "ordinality")
}

func TestOnlyTheKeysOfAFunctionAreFollowed(t *testing.T) {
	d := newDatabase(t)
	converted := func(ctx context.Context, conn pg.Conn, ids []int64) ([]post, error) {
		rows, _ := conn.Query(ctx, "select id, author_id from posts where author_id = any(@ids) limit @n", pgx.NamedArgs{"n": 2, "ids": []int32{int32(ids[0]), int32(ids[1])}})
		found, _ := pgx.CollectRows(rows, pgx.RowToStructByName[post])
		return found, nil
	}
	_, errs := declare(t, pg.ManyFunc(d.pool, converted, postAuthor), cached).LoadMany(request(t), []int64{1, 2})
	equal(t, len(errs), 2)
	mentions(t, errs[0], "LIMIT")

	oneByOne := func(ctx context.Context, conn pg.Conn, ids []int64) (all []post, _ error) {
		for _, id := range ids {
			rows, _ := conn.Query(ctx, "select id, author_id from posts where author_id = $1 and id = any($2) order by id limit 1", id, []int64{3, 5})
			all = append(all, must(pgx.CollectRows(rows, pgx.RowToStructByName[post]))...)
		}
		return all, nil
	}
	got, _ := declare(t, pg.ManyFunc(d.pool, oneByOne, postAuthor), cached).LoadMany(request(t), []int64{1, 2})
	equal(t, got, [][]*post{{{3, 1}}, {{5, 2}}})
}

func aStatementIsJudgedOnOneConnection(t *testing.T, d *database) {
	pool := d.connect(t, 1)
	refused := func(ctx context.Context) {
		for sql, want := range map[string]string{limitedPosts: "LIMIT", "select abs(missing) from posts where id = any($1)": "missing"} {
			for _, source := range []loaders.Source[int64, []*post]{pg.Many(pool, sql, postAuthor), pg.ManyFunc(pool, querying[post](sql), postAuthor)} {
				_, err := declare(t, source, cached).Load(ctx, 1)
				mentions(t, err, want)
			}
		}
	}
	refused(request(t))
	wantErr(t, pg.InTx(request(t), pool, func(ctx context.Context, tx pgx.Tx) error {
		refused(ctx)
		equal(t, len(must(declare(t, pg.ManyWithArgs[page, post](pool, pagesSQL), cached).Load(ctx, page{1, 2}))), 2)
		var left int
		err := tx.QueryRow(ctx, `select count(*) + (current_setting('plan_cache_mode') <> 'auto')::int from pg_prepared_statements where from_sql`).Scan(&left)
		equal(t, left, 0)
		return err
	}), nil)
	equal(t, pool.Stat().NewConnsCount(), 1)
}
