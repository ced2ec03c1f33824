package pg_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
)

func loadAll[K comparable, V any](t *testing.T, d *database, source loaders.Source[K, V], keys ...K) (values []V) {
	t.Helper()
	loader := declare(t, source, loaders.Options{})
	load := func() {
		var errs []error
		values, errs = loader.LoadMany(request(t), keys)
		equal(t, errs, nil)
	}
	load() // The statement is judged once.
	equal(t, d.counting(load), 1)
	return values
}

func aQueryForOneKeyServesABatch(t *testing.T, d *database) {
	equal(t, loadAll(t, d, pg.Scalar[int64, int](d.pool, "select count(*) from posts where author_id = $1"), 2, 3, 1, 1<<40), []int{2, 0, 3, 0})
	equal(t, loadAll(t, d, pg.Scalar[int64, int64](d.pool, "select max(id) from posts where author_id = $1"), 2, 3), []int64{5, 0})
	equal(t, loadAll(t, d, pg.Scalar[int64, *string](d.pool, "select name from users where id = $1"), 9, 1), []*string{nil, new("user 1")})
	equal(t, loadAll(t, d, pg.Scalar[int64, []int64](d.pool, "select array_agg(id order by id) from posts where author_id = $1"), 2, 3), [][]int64{{2, 5}, nil})

	type key = loaders.Key[string, string]
	const exists = "select exists (select from things where email = $1::citext and mood = $2::mood)"
	equal(t, loadAll(t, d, pg.Scalar[key, bool](d.pool, exists), key{ID: "one@example.com", Args: "keen"}, key{ID: "x", Args: "keen"}), []bool{true, false})

	// posts links its authors to users of its ids, of which 4 and 5 are gone.
	const linked = "select u.id, u.name from posts l join users u on u.id = l.id where l.author_id = $1 order by u.name desc"
	equal(t, loadAll(t, d, pg.List[int64, user](d.pool, linked), 1, 3, 2), [][]*user{{{3, "user 3"}, {1, "user 1"}}, {}, {{2, "user 2"}}})
}

func TestOptionalAndListArgumentsReachAQueryForOneKey(t *testing.T) {
	d := newDatabase(t)
	type filter struct {
		Above *int
		Among *[]int64
	}
	type key = loaders.Key[int64, filter]
	const sql = "select count(*) from posts where author_id = $1 and id > coalesce($2, 0) and coalesce(id = any($3::int8[]), true)"
	equal(t, loadAll(t, d, pg.Scalar[key, int](d.pool, sql), key{ID: 1}, key{ID: 1, Args: filter{Above: new(1)}}, key{ID: 1, Args: filter{Among: &[]int64{4, 5}}}), []int{3, 2, 1})

	calls := 0
	_, errs := declare(t, loaders.ByArgs(func(context.Context, []int64, filter) (map[int64]int, error) { calls++; return nil, nil }), loaders.Options{Window: 100 * time.Millisecond}).
		LoadMany(request(t), []key{{ID: 1, Args: filter{Above: new(1)}}, {ID: 2, Args: filter{Above: new(1)}}})
	equal(t, []any{calls, len(errs)}, []any{1, 0})
}

func TestAScalarFailsItsOwnKey(t *testing.T) {
	d := newDatabase(t)
	values, errs := declare(t, pg.Scalar[string, int](d.pool, "select id from posts where author_id = $1::int and id > 2"), cached).LoadMany(request(t), []string{"1", "2", "x"})
	mentions(t, errs[0], "several rows")
	equal(t, []any{values[1], errs[1]}, []any{5, nil})
	wantErr(t, errs[2], loaders.ErrBadKey)
}

func TestAWrongQueryForOneKeyIsRefusedAtDeclaration(t *testing.T) {
	d := newDatabase(t)
	for sql, want := range map[string]string{
		"":                              "must be one query",
		"select $1, $2::text; select 1": "must be one query",
		"select $1 -- $2":               "never uses $2",
		"select $1, $2::text, $3":       "$3, which is no field",
		"select $1, $2::text, $2":       "$2 needs a cast",
		"select 1 = any($1), $2::text":  "in place of = any($1)",
	} {
		mentions(t, pg.Scalar[loaders.Key[int, string], int](d.pool, sql).Check(loaders.Options{}), want)
	}
}

func TestManyByArgsRunsAQueryForEachSetOfArguments(t *testing.T) {
	d := newDatabase(t)
	type key = loaders.Key[int64, bool]
	var calls [][]int64
	posts := declare(t, pg.ManyByArgs(d.pool, func(ctx context.Context, conn pg.Conn, ids []int64, desc bool) ([]post, error) {
		sql := postsSQL
		if calls = append(calls, ids); desc {
			sql += " desc"
		}
		rows, _ := conn.Query(ctx, sql, ids)
		return pgx.CollectRows(rows, pgx.RowToStructByName[post])
	}, postAuthor), loaders.Options{})
	got, errs := posts.LoadMany(request(t), []key{{ID: 2}, {ID: 2, Args: true}, {ID: 3}})
	equal(t, errs, nil)
	equal(t, got, [][]*post{{{2, 2}, {5, 2}}, {{5, 2}, {2, 2}}, {}})
	equal(t, calls, [][]int64{{2, 3}, {2}})

	wantErr(t, pg.InTx(request(t), d.pool, func(ctx context.Context, tx pgx.Tx) error {
		exec(t, tx, "insert into posts values (6, 3)")
		got, errs := posts.LoadMany(ctx, []key{{ID: 1 << 40}, {ID: 3}})
		wantErr(t, errs[0], loaders.ErrBadKey)
		equal(t, got[1], []*post{{6, 3}})
		return nil
	}), nil)
}
