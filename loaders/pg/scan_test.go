package pg_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
)

type grade string

func (g *grade) Scan(src any) error {
	if *g = grade(fmt.Sprint(src)); *g == "lost" {
		return fmt.Errorf("no such grade: %w", loaders.ErrNotFound)
	}
	return nil
}

// pupil has its key last, so that it is read after a column has failed.
type pupil struct {
	Name  string
	Age   int8
	Grade grade
	ID    int64
}

func pupilID(p *pupil) int64 { return p.ID }

const (
	pupilsFrom = `(values ('a', 1, 'good', 0::int8), (null, 1, 'good', 1), ('c', 300, 'good', 2),
		('d', 1, 'lost', 3), ('e', 1, 'good', 4), ('b', 1, 'good', 1)) p(name, age, grade, id)`
	pupilsSQL = "select p.* from " + pupilsFrom + " where id = any($1)"
)

func queryOf[Row any](sql string) func(context.Context, pg.Conn, []int64) ([]Row, error) {
	return func(ctx context.Context, conn pg.Conn, ids []int64) ([]Row, error) {
		rows, _ := conn.Query(ctx, sql, ids)
		return pgx.CollectRows(rows, pgx.RowToStructByName[Row])
	}
}

func wantBadRow(t *testing.T, err error, texts ...string) {
	t.Helper()
	mentions(t, err, texts...)
	if errors.Is(err, loaders.ErrNotFound) || errors.Is(err, loaders.ErrBadKey) || errors.Is(err, loaders.ErrUnavailable) {
		t.Errorf("%v passes for another kind of error", err)
	}
}

// loadPupils returns how many statements it took.
func loadPupils[V any](t *testing.T, d *database, source loaders.Source[int64, V], wrap func(*pupil) V) int64 {
	t.Helper()
	pupils := declare(t, source, loaders.Options{})
	load := func(ctx context.Context) {
		got, errs := pupils.LoadMany(ctx, []int64{0, 1, 2, 3, 4})
		var none V
		equal(t, got, []V{wrap(&pupil{"a", 1, "good", 0}), none, none, none, wrap(&pupil{"e", 1, "good", 4})})
		wantErr(t, errors.Join(errs[0], errs[4]), nil)
		wantBadRow(t, errs[1], "col: name", "NULL")
		wantBadRow(t, errs[2], "col: age", "300")
		wantBadRow(t, errs[3], "col: grade", "no such grade")
	}
	load(request(t)) // The statement is judged once.
	return d.counting(func() { load(request(t)) })
}

func aBadRowFailsAlone(t *testing.T, d *database) {
	one, list := func(p *pupil) *pupil { return p }, func(p *pupil) []*pupil { return []*pupil{p} }
	positional := "select k.ordinality, p.* from unnest($1::int8[]) with ordinality k(id) join " + pupilsFrom + " using (id)"
	equal(t, loadPupils(t, d, pg.One(d.pool, pupilsSQL, pupilID), one), 1)
	equal(t, loadPupils(t, d, pg.Many(d.pool, pupilsSQL, pupilID), list), 1)
	equal(t, loadPupils(t, d, pg.ManyWithArgs[int64, pupil](d.pool, positional), list), 1)
	loadPupils(t, d, pg.OneFunc(d.pool, queryOf[pupil](pupilsSQL), pupilID), one)
	loadPupils(t, d, pg.ManyFunc(d.pool, queryOf[pupil](pupilsSQL), pupilID), list)
}

// The unread key must not pass for the key 0, which has a row of its own.
func aRowWithoutAReadableKeyIsSearchedFor(t *testing.T, d *database) {
	type narrow struct{ ID int8 }
	type nullable struct{ ID *int8 }
	const sql = "select id from unnest($1::int8[]) id where id <> 7"
	keys := []int64{0, 300, 5, 7}
	_, errs := declare(t, pg.One(d.pool, sql, func(r *narrow) int64 { return int64(r.ID) }), cached).LoadMany(request(t), keys)
	_, more := declare(t, pg.One(d.pool, sql, func(r *nullable) int64 { return int64(*r.ID) }), cached).LoadMany(request(t), keys)
	for _, errs := range [][]error{errs, more} {
		wantErr(t, errors.Join(errs[0], errs[2]), nil)
		wantBadRow(t, errs[1], "col: id", "300")
		wantErr(t, errs[3], loaders.ErrNotFound)
	}
}

func badRowsAreNotSearchedForLong(t *testing.T, d *database) {
	const (
		noName = "select id, null::text as name from unnest($1::int8[]) id where id % 2 = 0"
		noID   = "select null::int8 as id, 'a' as name from unnest($1::int8[]) id where id % 2 = 0"
	)
	keys := make([]int64, 100)
	for i := range keys {
		keys[i] = int64(i)
	}
	for _, c := range []struct {
		source loaders.Source[int64, *user]
		column string
		most   int64
	}{
		{pg.One(d.pool, noName, userID), "name", 1},
		{pg.One(d.pool, noID, userID), "id", 45},
		{pg.OneFunc(d.pool, queryOf[user](noName), userID), "name", 45},
	} {
		users := declare(t, c.source, loaders.Options{})
		_, err := users.Load(request(t), 1)
		wantErr(t, err, loaders.ErrNotFound)
		var errs []error
		if n := d.counting(func() { _, errs = users.LoadMany(request(t), keys) }); n > c.most {
			t.Errorf("%d statements for %d keys", n, len(keys))
		}
		for i := 0; i < len(keys); i += 2 {
			wantBadRow(t, errs[i], c.column, "NULL")
		}
	}
}

func aBadRowFailsItsKeyInAnySpelling(t *testing.T, d *database) {
	type tag struct{ Code, Name string }
	// The folded keys find nothing, so a second statement has them as they were given.
	const sql = "select * from (values ('Éa', 'x'), ('Éa', null), ('Ñb', 'y')) t(code, name) where code = any($1)"
	tags := declare(t, pg.Many(d.pool, sql, func(r *tag) string { return r.Code }), loaders.Options{Spelling: loaders.FoldCase})
	load := func() {
		got, errs := tags.LoadMany(request(t), []string{"Éa", "Ñb"})
		equal(t, got, [][]*tag{nil, {{"Ñb", "y"}}})
		wantBadRow(t, errs[0], "col: name", "NULL")
	}
	load()
	equal(t, d.counting(load), 2)
}
