package pg_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
)

type cellKey struct {
	Sheet string
	Line  int64
}

type cell struct {
	Sheet string
	Line  int64
	Body  string
}

func cellKeyOf(c *cell) cellKey { return cellKey{c.Sheet, c.Line} }

const cellsSQL = "select sheet, line, body from cells where sheet = any($1) and line = any($2)"

func cellsByKey(ctx context.Context, conn pg.Conn, keys []cellKey) ([]cell, error) {
	var sheets []string
	var lines []int64
	for _, key := range keys {
		sheets, lines = append(sheets, key.Sheet), append(lines, key.Line)
	}
	rows, _ := conn.Query(ctx, "select sheet, line, body from cells where sheet = any($1::text[]::sheet_name[]) and line = any($2)", sheets, lines)
	return pgx.CollectRows(rows, pgx.RowToStructByName[cell])
}

// withCells has a row for each of the sheets with each of 60 lines.
func withCells(t *testing.T, sheetType string, sheets ...string) *database {
	d := newDatabase(t)
	exec(t, d.owner, "create domain sheet_name as "+sheetType+"; create table cells (sheet sheet_name, line int4, body text); grant all on cells to app")
	exec(t, d.owner, "insert into cells select s, n, s || n from unnest($1::text[]) s, generate_series(0, 59) n", sheets)
	return d
}

// eachCellSource loads keys as rows and as lists, from SQL and from a function.
func eachCellSource(t *testing.T, d *database, options loaders.Options, keys []cellKey, check func(bodies []string, errs []error, statements int64)) {
	for _, source := range []loaders.Source[cellKey, *cell]{pg.One(d.pool, cellsSQL, cellKeyOf), pg.OneFunc(d.pool, cellsByKey, cellKeyOf)} {
		before := d.statements.Load()
		rows, errs := declare(t, source, options).LoadMany(request(t), keys)
		bodies := make([]string, len(keys))
		for i, row := range rows {
			if row != nil {
				bodies[i] = row.Body
			}
		}
		check(bodies, errs, d.statements.Load()-before)
	}
	for _, source := range []loaders.Source[cellKey, []*cell]{pg.Many(d.pool, cellsSQL, cellKeyOf), pg.ManyFunc(d.pool, cellsByKey, cellKeyOf)} {
		before := d.statements.Load()
		lists, errs := declare(t, source, options).LoadMany(request(t), keys)
		bodies := make([]string, len(keys))
		for i, list := range lists {
			for _, row := range list {
				bodies[i] += row.Body
			}
		}
		check(bodies, errs, d.statements.Load()-before)
	}
}

func TestCrossedArraysTakeOneStatement(t *testing.T) {
	for name, c := range map[string]struct {
		sheet      func(int) string
		statements int64
	}{
		"all differ":       {func(i int) string { return fmt.Sprint("s", i) }, 1},
		"symbols":          {func(i int) string { return []string{"👍", "🎉"}[i%2] }, 1},
		"only case counts": {func(i int) string { return []string{"go", "Go"}[i%2] }, 3},
	} {
		t.Run(name, func(t *testing.T) {
			var keys []cellKey
			var sheets, want []string
			for i := range 60 {
				keys, want = append(keys, cellKey{c.sheet(i), int64(i)}), append(want, fmt.Sprint(c.sheet(i), i))
				if i < 2 || c.sheet(i) != c.sheet(i-2) {
					sheets = append(sheets, c.sheet(i))
				}
			}
			eachCellSource(t, withCells(t, "text", sheets...), loaders.Options{}, keys, func(bodies []string, errs []error, statements int64) {
				equal(t, errs, nil)
				equal(t, bodies, want)
				equal(t, statements, c.statements)
			})
		})
	}
}

func TestACrossedRowDoesNotHideAMisspelledKey(t *testing.T) {
	d := withCells(t, "citext", "abc", "xyz")
	// The first key's row looks like a cross of the first two.
	keys := []cellKey{{"ABC", 1}, {"abc", 2}, {"xyz", 3}, {"ABC", 2}}
	eachCellSource(t, d, loaders.Options{}, keys, func(bodies []string, errs []error, _ int64) {
		equal(t, bodies, []string{"", "abc2", "xyz3", ""})
		mentions(t, errs[0], "Options.Spelling")
		mentions(t, errs[3], "Options.Spelling")
	})
	eachCellSource(t, d, loaders.Options{Spelling: loaders.FoldCase}, keys, func(bodies []string, errs []error, statements int64) {
		equal(t, errs, nil)
		equal(t, bodies, []string{"abc1", "abc2", "xyz3", "abc2"})
		equal(t, statements, 1)
	})
}

func TestABadCrossedRowFailsNoKey(t *testing.T) {
	d := withCells(t, "text", "a", "b")
	exec(t, d.owner, "update cells set body = null where sheet = 'a' and line = 2")
	eachCellSource(t, d, loaders.Options{}, []cellKey{{"a", 1}, {"b", 2}}, func(bodies []string, errs []error, _ int64) {
		equal(t, errs, nil)
		equal(t, bodies, []string{"a1", "b2"})
	})
}
