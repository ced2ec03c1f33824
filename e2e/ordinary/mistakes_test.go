package ordinary_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/outbox"
	"github.com/fanin-go/fanin/loaders/pg"
)

type issue struct {
	ID, Project int64
	Status      string
}

func issueID(i *issue) int64 { return i.ID }

func tracker(t *testing.T) (*pgxpool.Pool, *loaders.Group) {
	pool := database(t, `create table issues (id int8 primary key, project int8, status text);
		insert into issues values (1, 1, 'open'), (2, 1, 'closed')`)
	return pool, group(t, loaders.Config{Logger: slog.New(slog.DiscardHandler)})
}

func start(t *testing.T, pool *pgxpool.Pool, g *loaders.Group) {
	equal(t, outbox.Start(t.Context(), pool, g, outbox.Config{Schema: "outbox", SingleProcess: true}), nil)
}

func mentions(t *testing.T, got any, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(got), want) {
		t.Fatalf("got %q, want %q in it", got, want)
	}
}

var inProcess = loaders.Options{Share: cached.Share, ProcessTTL: cached.ProcessTTL}

// warm loads issue 1 until it is a hit, since the outbox's start invalidates the kind.
func warm(t *testing.T, g *loaders.Group, l *loaders.Loader[int64, *issue]) {
	t.Helper()
	hits := func() (n uint64) {
		for _, loader := range g.Stats().Loaders {
			n += loader.ProcessHits
		}
		return n
	}
	for before := hits(); hits() == before; {
		must(l.Load(request(t), 1))
		for _, loader := range g.Stats().Loaders {
			equal(t, loader.Uncached, "")
		}
	}
}

func TestAQueryFunctionThatReadsThePoolIsNotCached(t *testing.T) {
	pool, g := tracker(t)
	source := pg.OneFunc(pool, func(ctx context.Context, _ pg.Conn, ids []int64) ([]issue, error) {
		rows, _ := pool.Query(ctx, `select * from issues where id = any($1)`, ids)
		return pgx.CollectRows(rows, pgx.RowToStructByName[issue])
	}, issueID)
	wrong := loaders.New(g, "wrong", source, inProcess, loaders.Watch("issues", "project"))
	loaders.New(g, "forgotten", source, inProcess)
	start(t, pool, g)
	mentions(t, g.Check(t.Context()), `loader "forgotten": no rule watches a table`)

	must(wrong.Load(request(t), 2))
	equal(t, g.Stats().Memory.Entries, 0)
	mentions(t, g.Stats().Loaders, "without using its Conn")
	mentions(t, g.Check(t.Context()), `loader "wrong": its query function returned rows without using its Conn`)
}

func TestAQueryFunctionMayReadOnlyLoaders(t *testing.T) {
	pool, g := tracker(t)
	part := loaders.New(g, "part", pg.One(pool, `select * from issues where id = any($1)`, issueID), inProcess, loaders.Watch("issues", "id"))
	whole := loaders.New(g, "whole", pg.OneFunc(pool, func(ctx context.Context, _ pg.Conn, ids []int64) ([]issue, error) {
		found, err := part.Load(ctx, ids[0])
		if err != nil {
			return nil, err
		}
		return []issue{*found}, nil
	}, issueID), inProcess)
	start(t, pool, g)
	warm(t, g, whole)
}

func TestARedefinitionRevokesWhatWasCached(t *testing.T) {
	pool, g := tracker(t)
	const (
		function = `create or replace function label(s text) returns text language sql immutable as $$ select %s $$;`
		view     = `create or replace view shown as select id, project, %s as status from issues;`
	)
	must(pool.Exec(t.Context(), fmt.Sprintf(function+view, "s", "label(status)")))
	l := loaders.New(g, "issue", pg.One(pool, `select * from shown where id = any($1)`, issueID), inProcess, loaders.Watch("issues", "id"))
	start(t, pool, g)
	for _, step := range []struct{ migration, want string }{
		{fmt.Sprintf(function, "upper(s)"), "OPEN"},
		{fmt.Sprintf(view, "label(status) || '!'"), "OPEN!"},
	} {
		warm(t, g, l)
		must(pool.Exec(t.Context(), step.migration))
		equal(t, g.Check(t.Context()), nil)
		equal(t, must(l.Load(request(t), 1)).Status, step.want)
	}
}

func TestARowCannotNameAnOptionalFilter(t *testing.T) {
	type issuesOf struct {
		Project int64 `fanin:"id"`
		Status  *string
	}
	pool, g := tracker(t)
	declare := func(name, condition string) *loaders.Loader[issuesOf, []*issue] {
		return loaders.New(g, name, pg.Many(pool, `select * from issues where project = any($1) and `+condition,
			func(i *issue) issuesOf { return issuesOf{i.Project, &i.Status} }), loaders.Options{})
	}
	keys := []issuesOf{{1, new("open")}, {1, nil}, {1, new("closed")}}
	open, closed := []*issue{{1, 1, "open"}}, []*issue{{2, 1, "closed"}}

	lists, errs := declare("optional", `(status = any($2) or array_position($2::text[], null) is not null)`).LoadMany(request(t), keys)
	equal(t, lists, [][]*issue{open, nil, closed})
	mentions(t, errs[1], "use List or ManyByArgs")

	lists, errs = declare("exact", `status = any($2)`).LoadMany(request(t), keys)
	equal(t, lists, [][]*issue{open, {}, closed})
	equal(t, len(errs), 0)
}

func TestASortsColumnNeedsNoField(t *testing.T) {
	pool, _ := tracker(t)
	source := pg.Pages[int64, issue](pool, `select id, project, status, lower(status) as folded from issues where project = $1`, pg.Paging{OrderBy: "folded, id"})
	key := pg.PageKey[int64]{Of: 1, Size: 1}
	pages := must(source.Fetch(t.Context(), loaders.Batch[pg.PageKey[int64]]{Keys: []pg.PageKey[int64]{key}}))
	equal(t, pages[key].Edges[0].Node, &issue{2, 1, "closed"})
}

func TestAScalarHasOneColumn(t *testing.T) {
	pool, _ := tracker(t)
	source := pg.Scalar[int64, int](pool, `select count(*), max(id) from issues where project = $1`)
	_, err := source.Fetch(t.Context(), loaders.Batch[int64]{Keys: []int64{1}})
	mentions(t, err, "must select one column")
}
