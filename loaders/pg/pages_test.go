package pg_test

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/outbox"
	"github.com/fanin-go/fanin/loaders/pg"
)

type ticket struct {
	ID    int64
	Rank  *int32
	Due   *time.Time
	Title *string
}

type ticketsOf struct {
	Project int64 `fanin:"id"`
	Skip    string
}

type ticketPages = loaders.Loader[pg.PageKey[ticketsOf], *pg.Page[ticket]]

const ticketsSQL = `select id, rank, due, title from tickets where project = $1 and title is distinct from $2::text -- a filter`

var ticketSorts = map[string]string{
	"id":    "id",
	"rank":  "rank desc, id",
	"due":   "due nulls first, id desc",
	"mixed": `rank asc, "title" desc nulls last, due desc, id`,
}

// nullable compares as Postgres does in ascending order, if nulls is 1.
func nullable[T any](a, b *T, nulls int, compare func(a, b T) int) int {
	switch {
	case a == nil && b == nil:
		return 0
	case a == nil:
		return nulls
	case b == nil:
		return -nulls
	}
	return compare(*a, *b)
}

var ticketOrders = map[string]func(a, b *ticket) int{
	"id": func(a, b *ticket) int { return cmp.Compare(a.ID, b.ID) },
	"rank": func(a, b *ticket) int {
		return cmp.Or(nullable(b.Rank, a.Rank, 1, cmp.Compare), cmp.Compare(a.ID, b.ID))
	},
	"due": func(a, b *ticket) int {
		return cmp.Or(nullable(a.Due, b.Due, -1, time.Time.Compare), cmp.Compare(b.ID, a.ID))
	},
	"mixed": func(a, b *ticket) int {
		return cmp.Or(nullable(a.Rank, b.Rank, 1, cmp.Compare), nullable(b.Title, a.Title, -1, strings.Compare),
			nullable(b.Due, a.Due, 1, time.Time.Compare), cmp.Compare(a.ID, b.ID))
	},
}

// withTickets returns the tickets of projects 0 to 3, of which 0 has none. Their
// values are few, so that they tie.
func withTickets(t *testing.T, d *database, random *rand.Rand) map[int64][]*ticket {
	exec(t, d.owner, `drop table if exists tickets;
		create table tickets (id int8 primary key, project int4 not null, rank int4, due timestamptz, title varchar(20) collate "C");
		grant all on tickets to app`)
	due := time.Date(2024, 2, 29, 23, 59, 59, 999_998_000, time.UTC)
	ranks, titles := []*int32{nil, new(int32(-1)), new(int32(9)), new(int32(10))}, []*string{nil, new(""), new("NULL"), new(`a"\,{'é`), new("=")}
	dues := []*time.Time{nil, &due, new(due.Add(time.Microsecond)), new(due.Add(2 * time.Microsecond))}
	all := map[int64][]*ticket{}
	var rows [][]any
	for _, id := range random.Perm(90) {
		project, row := 1+random.Int64N(3), &ticket{int64(id), ranks[random.IntN(4)], dues[random.IntN(4)], titles[random.IntN(5)]}
		all[project], rows = append(all[project], row), append(rows, []any{row.ID, project, row.Rank, row.Due, row.Title})
	}
	must(d.owner.CopyFrom(t.Context(), pgx.Identifier{"tickets"}, []string{"id", "project", "rank", "due", "title"}, pgx.CopyFromRows(rows)))
	return all
}

func ticketSource(d *database) loaders.Source[pg.PageKey[ticketsOf], *pg.Page[ticket]] {
	return pg.Pages[ticketsOf, ticket](d.pool, ticketsSQL, pg.Paging{OrderBy: "id", Sorts: ticketSorts})
}

func firstTickets(ctx context.Context, pages *ticketPages, project int64, sort string, first int, after *string) (*pg.Connection[ticket], error) {
	return pg.LoadPage(ctx, pages, ticketsOf{project, "none"}, sort, &first, after, nil, nil)
}

func ticketIDs(tickets []*ticket) (ids []int64) {
	for _, row := range tickets {
		ids = append(ids, row.ID)
	}
	return ids
}

func TestPagesAgreeWithASortedSlice(t *testing.T) {
	d := newDatabase(t)
	for seed := range uint64(3) {
		checkPaging(t, d, seed, 250)
	}
}

func pagesAgreeWithASortedSlice(t *testing.T, d *database) { checkPaging(t, d, 7, 15) }

// checkPaging takes its cursors from the rows of any project, so that most name no
// row of the list, as after a delete.
func checkPaging(t *testing.T, d *database, seed uint64, rounds int) {
	random := rand.New(rand.NewPCG(seed, 0))
	all, pages := withTickets(t, d, random), declare(t, ticketSource(d), loaders.Options{})
	sorts, edges := []string{"id", "rank", "due", "mixed"}, map[string][]pg.Edge[ticket]{}
	for _, sort := range sorts {
		for project := range int64(4) {
			edges[sort] = append(edges[sort], must(firstTickets(request(t), pages, project, sort, 100, nil)).Edges...)
		}
		equal(t, len(edges[sort]), 90)
	}
	for round := range rounds {
		sort, size, backward, skip := sorts[random.IntN(4)], random.IntN(12), random.IntN(2) == 0, []string{"none", "NULL"}[random.IntN(2)]
		compare, hasAfter, hasBefore := ticketOrders[sort], random.IntN(3) > 0, random.IntN(3) > 0
		var keys []pg.PageKey[ticketsOf]
		var bounds [][2]pg.Edge[ticket]
		for project := range int64(4) {
			var after, before pg.Edge[ticket]
			if hasAfter {
				after = edges[sort][random.IntN(90)]
			}
			if hasBefore {
				before = edges[sort][random.IntN(90)]
			}
			bounds = append(bounds, [2]pg.Edge[ticket]{after, before})
			keys = append(keys, pg.PageKey[ticketsOf]{Of: ticketsOf{project, skip}, Sort: sort, Size: size, Backward: backward, After: after.Cursor, Before: before.Cursor})
		}
		got, errs := pages.LoadMany(request(t), keys)
		equal(t, errs, nil)
		for project, page := range got {
			list := slices.DeleteFunc(slices.Clone(all[int64(project)]), func(row *ticket) bool { return row.Title != nil && *row.Title == skip })
			slices.SortFunc(list, compare)
			from, to := 0, len(list)
			for hasAfter && from < len(list) && compare(list[from], bounds[project][0].Node) <= 0 {
				from++
			}
			for hasBefore && to > 0 && compare(list[to-1], bounds[project][1].Node) >= 0 {
				to--
			}
			if backward {
				from = min(to, max(from, to-size))
			} else {
				to = max(from, min(to, from+size))
			}
			have := fmt.Sprint(ticketIDs((&pg.Connection[ticket]{Edges: page.Edges}).Nodes()), page.PageInfo.HasPreviousPage, page.PageInfo.HasNextPage)
			if want := fmt.Sprint(ticketIDs(list[from:to]), from > 0, to < len(list)); have != want {
				t.Fatalf("seed %d, round %d, %+v: got %s, want %s", seed, round, keys[project], have, want)
			}
			if from < to {
				equal(t, []string{*page.PageInfo.StartCursor, *page.PageInfo.EndCursor}, []string{page.Edges[0].Cursor, page.Edges[to-from-1].Cursor})
			}
		}
	}
}

// forged returns a cursor with other values and a good checksum.
func forged(cursor, values string) *string {
	raw := append(must(base64.RawURLEncoding.DecodeString(cursor))[:8], values...)
	binary.BigEndian.PutUint32(raw, crc32.ChecksumIEEE(raw[4:]))
	return new(base64.RawURLEncoding.EncodeToString(raw))
}

func TestBadPageArgumentsFailAlone(t *testing.T) {
	d := newDatabase(t)
	withTickets(t, d, rand.New(rand.NewPCG(1, 0)))
	pages := declare(t, ticketSource(d), loaders.Options{Share: loaders.Public, Window: 20 * time.Millisecond})
	cursor := *must(firstTickets(request(t), pages, 1, "due", 1, nil)).PageInfo.EndCursor
	for _, c := range []struct {
		sort          string
		first, last   *int
		after, before *string
		want          string
	}{
		{first: new(-1), want: "first is -1; it cannot be negative"},
		{last: new(-2), want: "last is -2"},
		{last: new(101), want: "last is 101; use 0 to 100"},
		{first: new(1), last: new(1), want: "first and last cannot"},
		{sort: "id; drop table tickets", want: `there is no sort "id; drop table tickets"`},
		{sort: "due", after: new("!"), want: "after is not a valid cursor"},
		{sort: "due", after: new("\x00\xff"), want: "after is not a valid cursor"},
		{sort: "due", before: new(cursor[:len(cursor)-1]), want: "before is not a valid cursor"},
		{sort: "rank", after: &cursor, want: "after is a cursor of another sort"},
		{sort: "due", after: new(strings.Repeat("A", 1<<20)), want: "the cursor is longer than"},
		{sort: "due", after: forged(cursor, "=1"), want: "not a valid cursor"},
		{sort: "due", after: forged(cursor, "\x00=\xff"), want: "not a valid cursor"},
		{sort: "due", after: forged(cursor, "=soon'}\"\x00=1"), want: "after or before is not a valid cursor"},
	} {
		for _, withOthers := range []bool{false, true} {
			var loads sync.WaitGroup
			errs := make([]error, 3)
			for project := range errs {
				loads.Go(func() {
					_, errs[project] = pg.LoadPage(request(t), pages, ticketsOf{int64(project), ""}, c.sort, c.first, c.after, c.last, c.before)
				})
			}
			if withOthers {
				equal(t, len(must(firstTickets(request(t), pages, 1, "due", 3, &cursor)).Edges), 3)
			}
			loads.Wait()
			for _, err := range errs {
				wantErr(t, err, loaders.ErrBadKey, c.want)
			}
		}
	}
}

func TestAForgedCursorOnAWholeLevelIsFoundOnce(t *testing.T) {
	d := newDatabase(t)
	withTickets(t, d, rand.New(rand.NewPCG(1, 0)))
	pages := declare(t, ticketSource(d), loaders.Options{})
	cursor := *must(firstTickets(request(t), pages, 1, "id", 1, nil)).PageInfo.EndCursor
	must(firstTickets(request(t), pages, 1, "id", 1, &cursor)) // The statement is judged once.
	keys := make([]pg.PageKey[ticketsOf], 500)
	for i := range keys {
		keys[i] = pg.PageKey[ticketsOf]{Of: ticketsOf{Project: int64(i)}, Sort: "id", Size: 2, After: *forged(cursor, "=x")}
	}
	keys[1].After = cursor
	load := func(ctx context.Context) {
		got, errs := pages.LoadMany(ctx, keys)
		wantErr(t, errs[1], nil)
		equal(t, len(got[1].Edges), 2)
		for _, err := range slices.Delete(errs, 1, 2) {
			wantErr(t, err, loaders.ErrBadKey, "not a valid cursor")
		}
	}
	equal(t, d.counting(func() { load(request(t)) }), 5)
	wantErr(t, pg.InTx(request(t), d.pool, func(ctx context.Context, _ pgx.Tx) error { load(ctx); return nil }), nil)
}

func TestPagesAndTheTotalAreCachedUntilTheParentIsInvalidated(t *testing.T) {
	d := newDatabase(t)
	all := withTickets(t, d, rand.New(rand.NewPCG(1, 0)))
	config, _ := withRedis(t)
	options := cached
	options.RedisTTL = time.Hour
	firstGroup, secondGroup := newGroup(t, config), newGroup(t, config)
	first, second := loaders.New(firstGroup, "tickets", ticketSource(d), options), loaders.New(secondGroup, "tickets", ticketSource(d), options)
	read := func(pages *ticketPages) (edges []pg.Edge[ticket], total int) {
		ctx := request(t)
		var after *string
		for {
			page := must(pg.LoadPage[ticketsOf, ticket, string, int](ctx, pages, ticketsOf{1, "none"}, "mixed", nil, after, nil, nil))
			if edges, after = append(edges, page.Edges...), page.PageInfo.EndCursor; !page.PageInfo.HasNextPage {
				return edges, must(page.TotalCount(ctx))
			}
			equal(t, len(page.Edges), 20)
		}
	}
	want, total := read(first)
	equal(t, []int{len(want), total}, []int{len(all[1]), len(all[1])})
	wantErr(t, firstGroup.Close(t.Context()), nil) // waits for the fill
	for range 2 {
		got, again := read(second)
		equal(t, got, want)
		equal(t, again, total)
	}
	stats := secondGroup.Stats().Loaders[0]
	equal(t, []uint64{stats.SourceKeys, stats.RedisHits, stats.ProcessHits}, []uint64{0, 3, 3})

	exec(t, d.owner, "delete from tickets where id = any($1)", []int64{want[0].Node.ID, want[total-1].Node.ID})
	wantErr(t, second.Invalidate(request(t), pg.PageKey[ticketsOf]{Of: ticketsOf{Project: 1}}), nil)
	got, fewer := read(second)
	equal(t, got, want[1:total-1])
	equal(t, fewer, total-2)
}

func TestALevelOfPagesIsOneStatementThatReadsLittle(t *testing.T) {
	d := newDatabase(t)
	// Most lists are short, which tempts the planner to sort.
	exec(t, d.owner, `create table tickets (id int8 primary key, project int4 not null, rank int4, due timestamptz, title text);
		insert into tickets select n, case when n % 2 = 0 then 1 + n / 2 % 2 else n / 6 + 3 end, nullif(n % 5, 0) from generate_series(1, 40000) n;
		create index on tickets (project, rank desc, id);
		analyze tickets; grant all on tickets to app`)
	pages := declare(t, ticketSource(d), loaders.Options{})
	for _, rank := range []string{"", "=3"} {
		cursor := *forged(*must(firstTickets(request(t), pages, 1, "rank", 1, nil)).PageInfo.EndCursor, rank+"\x00=20000")
		for _, key := range []pg.PageKey[ticketsOf]{{}, {Backward: true}, {After: cursor}, {Before: cursor, Backward: true}, {After: cursor, Before: cursor}} {
			var keys []pg.PageKey[ticketsOf]
			for project := range int64(3) {
				key.Of.Project, key.Sort, key.Size = 1+project, "rank", 10
				keys = append(keys, key)
			}
			load := func(ctx context.Context) {
				_, errs := pages.LoadMany(ctx, keys)
				equal(t, errs, nil)
			}
			load(request(t))
			equal(t, d.counting(func() { load(request(t)) }), 1)
			wantErr(t, pg.InTx(request(t), d.pool, func(ctx context.Context, tx pgx.Tx) error {
				rowsRead := func() (n int) {
					wantErr(t, tx.QueryRow(ctx, "select seq_tup_read + idx_tup_fetch from pg_stat_xact_user_tables where relname = 'tickets'").Scan(&n), nil)
					return n
				}
				before := rowsRead()
				load(ctx)
				if n := rowsRead() - before; n == 0 || n > 150 {
					t.Errorf("%+v read %d rows", key, n)
				}
				return nil
			}), nil)
		}
	}
}

func TestAnOrderWithTiesIsRefused(t *testing.T) {
	d := newDatabase(t)
	pages := declare(t, pg.Pages[int64, post](d.pool, "select id, author_id from posts where author_id = $1;", pg.Paging{OrderBy: "author_id"}), cached)
	_, err := pg.LoadPage(request(t), pages, 1, "", new(int32(1)), nil, nil, nil)
	mentions(t, err, "end the order with a unique column")
}

func TestPagesKeepTenantsApart(t *testing.T) {
	d := newDatabase(t)
	const query = "select id, body as name from notes where id >= $1"
	options := cached
	options.Share = byTenant
	for _, source := range []loaders.Source[pg.PageKey[int64], *pg.Page[user]]{
		pg.Pages[int64, user](d.pool, query, pg.Paging{OrderBy: "name"}, pg.SetPartition("app.tenant")),
		pg.Pages[int64, user](d.owner, query+" and tenant = $2", pg.Paging{OrderBy: "name"}, pg.BindPartition()),
	} {
		pages := declare(t, source, options)
		a := must(pg.LoadPage(as(request(t), "a"), pages, 1, "", new(5), nil, nil, nil))
		equal(t, a.Nodes(), []*user{{1, "a1"}})
		ctx := as(request(t), "b")
		b := must(pg.LoadPage(ctx, pages, 1, "", new(5), a.PageInfo.EndCursor, nil, nil))
		equal(t, b.Nodes(), []*user{{1, "b1"}, {2, "b2"}})
		equal(t, must(b.TotalCount(ctx)), 2)
	}
}

func TestWrongPagingIsRefusedAtDeclaration(t *testing.T) {
	d := newDatabase(t)
	const query = "select id from posts where author_id = $1"
	for want, source := range map[string]loaders.Source[pg.PageKey[int64], *pg.Page[post]]{
		"needs an order":         pg.Pages[int64, post](d.pool, query, pg.Paging{}),
		"select it under a name": pg.Pages[int64, post](d.pool, query, pg.Paging{OrderBy: "lower(title), id"}),
		`"p.id"`:                 pg.Pages[int64, post](d.pool, query, pg.Paging{Sorts: map[string]string{"ID": "p.id"}}),
		"no ORDER BY or LIMIT":   pg.Pages[int64, post](d.pool, query+" order by id", pg.Paging{OrderBy: "id"}),
		"at most MaxSize":        pg.Pages[int64, post](d.pool, query, pg.Paging{OrderBy: "id", DefaultSize: 9, MaxSize: 8}),
		"the pool is nil":        pg.Pages[int64, post](nil, query, pg.Paging{OrderBy: "id"}),
	} {
		mentions(t, source.Check(loaders.Options{}), want)
	}
}

func TestCheckSeesAConnectionsSortsAndTables(t *testing.T) {
	d := newDatabase(t)
	const query = "select id, author_id from posts where author_id = $1"
	check := func(sql, order string) error {
		group := newGroup(t, loaders.Config{})
		loaders.New(group, "posts", pg.Pages[int64, post](d.pool, sql, pg.Paging{OrderBy: "id", Sorts: map[string]string{"OTHER": order}}), cached, loaders.Watch("posts", "author_id"))
		wantErr(t, outbox.Start(t.Context(), d.owner, group, outbox.Config{Schema: "box", SingleProcess: true}), nil)
		return group.Check(t.Context())
	}
	wantErr(t, check(query, "id desc"), nil)
	mentions(t, check(query, "title, id"), "title")
	mentions(t, check(query+" and id in (select id from users)", "id desc"), "users")
}
