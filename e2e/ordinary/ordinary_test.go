// Package ordinary_test takes the keys and values that sqlc, gqlgen and pgx make
// through every layer. Each loader type costs seconds to compile, so there are few.
package ordinary_test

import (
	"bytes"
	"context"
	"crypto/md5"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"testing"
	"time"
	"uuid"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/fanin-go/fanin/cache/redisstore"
	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/internal/values"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
	"github.com/fanin-go/fanin/reqscope"
)

func TestMain(m *testing.M) {
	time.Local = time.FixedZone("east", 5*3600+1800)
	servertest.Main(m)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %#v, want %#v", got, want)
	}
}

func database(t *testing.T, schema string) *pgxpool.Pool {
	pool := must(pgxpool.New(t.Context(), servertest.Postgres(t)))
	t.Cleanup(pool.Close)
	must(pool.Exec(t.Context(), schema))
	return pool
}

func store(t *testing.T) loaders.Config {
	client := redis.NewClient(&redis.Options{Addr: servertest.Redis(t).Addr})
	t.Cleanup(func() { client.Close() })
	return loaders.Config{Namespace: "test", Store: redisstore.New(client), ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second}
}

func group(t *testing.T, config loaders.Config) *loaders.Group {
	g := must(loaders.NewGroup(config))
	t.Cleanup(func() { _ = g.Close(context.Background()) })
	return g
}

func request(t *testing.T) context.Context {
	ctx, done := reqscope.OpenNew(t.Context())
	t.Cleanup(done)
	return ctx
}

var cached = loaders.Options{Share: loaders.Public, ProcessTTL: time.Hour, RedisTTL: time.Hour, Version: "1"}

// inEveryLayer has n distinct keys served by a private loader, and then by the
// source, Redis and the process layer. It returns the loader of the last two.
func inEveryLayer[K comparable, V any](t *testing.T, source loaders.Source[K, V], n uint64, load func(*loaders.Loader[K, V])) (*loaders.Group, *loaders.Loader[K, V]) {
	t.Helper()
	load(loaders.New(group(t, loaders.Config{}), "loader", source, loaders.Options{}))
	config := store(t)
	first, second := group(t, config), group(t, config)
	load(loaders.New(first, "loader", source, cached))
	equal(t, first.Close(t.Context()), nil) // waits for the fill
	loader := loaders.New(second, "loader", source, cached)
	load(loader)
	load(loader)
	stats := second.Stats().Loaders[0]
	equal(t, []uint64{first.Stats().Loaders[0].SourceKeys, stats.SourceKeys, stats.RedisHits, stats.ProcessHits}, []uint64{n, 0, n, n})
	return second, loader
}

type stamp struct {
	At       time.Time
	Day      pgtype.Date
	Hash     [32]byte
	Raw      *[]byte
	Sum      [16]byte
	Midnight time.Time
	Token    uuid.UUID
}

type stamped struct {
	stamp
	Version int
	Doc     any
	Parent  *[32]byte
}

func TestTimesAndBytesAreIDs(t *testing.T) {
	pool := database(t, `create table stamps as select '2027-01-05 18:00:00.123456+00'::timestamptz as at, '2027-01-05'::date as day,
		sha256('a') as hash, '\x005cff'::bytea as raw, decode(md5('a'), 'hex') as sum, '2027-01-05'::date as midnight,
		md5('b')::uuid as token, 1 as version, '{"a": [1]}'::jsonb as doc, null::bytea as parent`)
	const query = `select * from stamps where (at, day, hash, raw, sum, midnight, token) in
		(select * from unnest($1::timestamptz[], $2::date[], $3::bytea[], $4::bytea[], $5::bytea[], $6::date[], $7::uuid[]))`
	key := func(zone *time.Location, extra int) stamp {
		at := time.Date(2027, 1, 5, 18, 0, 0, 123456000+extra, time.UTC).In(zone)
		return stamp{at, pgtype.Date{Time: at, Valid: true}, sha256.Sum256([]byte("a")), new([]byte("\x00\\\xff")), md5.Sum([]byte("a")), at.Truncate(24 * time.Hour), md5.Sum([]byte("b"))}
	}
	version := 1
	load := func(loader *loaders.Loader[stamp, *stamped]) {
		t.Helper()
		rows, errs := loader.LoadMany(request(t), []stamp{key(time.UTC, 0), key(time.Local, 999)})
		equal(t, errs, []error(nil))
		equal(t, []int{rows[0].Version, rows[1].Version}, []int{version, version})
		equal(t, rows[0].Doc, map[string]any{"a": []any{1.0}})
	}
	g, loader := inEveryLayer(t, pg.One(pool, query, func(row *stamped) stamp { return row.stamp }), 1, load)

	must(pool.Exec(t.Context(), "update stamps set version = 2"))
	equal(t, loader.Invalidate(t.Context(), key(time.Local, 1)), nil)
	version = 2
	load(loader)

	id := make([]string, 7)
	equal(t, pool.QueryRow(t.Context(), "update stamps set version = 3 returning at::text, day::text, hash::text, raw::text, sum::text, midnight::text, token::text").
		Scan(&id[0], &id[1], &id[2], &id[3], &id[4], &id[5], &id[6]), nil)
	equal(t, g.Invalidate(t.Context(), must(g.Entity("loader", id...))), nil)
	version = 3
	load(loader)

	noon := key(time.UTC, 0)
	noon.Midnight = noon.Midnight.Add(12 * time.Hour)
	_, err := loader.Load(request(t), noon)
	equal(t, errors.Is(err, loaders.ErrBadKey), true)
}

type filter struct {
	After  *int
	Labels []*string
}

type posts struct {
	Author int64 `fanin:"id"`
	Filter *filter
}

type post struct {
	ID       int
	AuthorID int64
}

const postsTable = `create table posts as select id, 1::int8 as author_id, label from unnest(array['a', 'NULL', '"\{,} ']) with ordinality p(label, id)`

func TestOptionalAndListArguments(t *testing.T) {
	const query = `select k.ordinality, p.* from unnest($1::int8[], $2::int8[], $3::text[]) with ordinality k(author, after, labels)
		cross join lateral (select id, author_id from posts where author_id = k.author
			and (k.after is null or id > k.after) and (k.labels is null or label = any(k.labels::text[]))) p order by p.id`
	pool := database(t, postsTable)
	want := []int{3, 3, 2, 2, 0, 0, 2}
	load := func(loader *loaders.Loader[posts, []*post]) {
		t.Helper()
		after, label := 1, "NULL"
		keys := []posts{{1, nil}, {1, &filter{}}, {1, &filter{After: &after}}, {1, &filter{After: new(1)}},
			{1, &filter{Labels: []*string{}}}, {1, &filter{Labels: []*string{nil}}}, {1, &filter{Labels: []*string{&label, new(`"\{,} `)}}}}
		ctx := request(t)
		wait := loader.LoadManyThunk(ctx, keys)
		after, label = 3, "other"
		lists, errs := wait()
		equal(t, errs, []error(nil))
		for i, list := range lists {
			equal(t, len(list), want[i])
		}
		after, label = 1, "NULL"
		again, _ := loader.LoadMany(ctx, keys)
		equal(t, again, lists)
	}
	_, loader := inEveryLayer(t, pg.ManyWithArgs[posts, post](pool, query), 6, load)
	must(pool.Exec(t.Context(), "insert into posts values (9, 1, 'b')"))
	equal(t, loader.Invalidate(t.Context(), posts{Author: 1}), nil)
	want = []int{4, 4, 3, 3, 0, 0, 2}
	load(loader)

	ctx, edited := request(t), posts{1, &filter{After: new(0)}}
	wait := loader.LoadManyThunk(ctx, []posts{edited})
	*edited.Filter.After = 9
	lists, _ := wait()
	equal(t, []int{len(lists[0]), len(must(loader.Load(ctx, edited)))}, []int{4, 0})

	_, errs := loader.LoadMany(request(t), []posts{{1, &filter{Labels: []*string{new("\x00")}}}, {1, &filter{After: new(2)}}})
	equal(t, []bool{errors.Is(errs[0], loaders.ErrBadKey), errs[1] == nil}, []bool{true, true})
}

func TestAFetchHasPointersOfItsOwn(t *testing.T) {
	var kept []*int
	loader := loaders.New(group(t, loaders.Config{}), "loader", loaders.Func(func(_ context.Context, keys []posts) (map[posts][]*post, error) {
		kept = append(kept, keys[0].Filter.After)
		return map[posts][]*post{keys[0]: {{ID: *keys[0].Filter.After}}}, nil
	}), loaders.Options{})
	for range 2 {
		equal(t, must(loader.Load(request(t), posts{1, &filter{After: new(1)}}))[0].ID, 1)
		*kept[len(kept)-1]++
	}
}

type record struct {
	ID      int64
	Doc     any
	Columns map[string]any
	Message *timestamppb.Timestamp
}

const everyType = `select 1::int2 a, 1::int4 b, 9007199254740993 c, 1.5::float4 d, 'NaN'::float8 e, 12.50 f, 'NaN'::numeric g, 'x' h, true i, null j,
	'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid k, '2027-01-05 18:00+00'::timestamptz l, '2027-01-05 18:00'::timestamp m, '2027-01-05'::date n,
	'infinity'::date o, '18:00'::time p, '18:00+02'::timetz q, '1 mon 2 days 3 sec'::interval r, '10.0.0.1'::inet s, '::/0'::cidr t,
	'08:00:2b:01:02:03'::macaddr u, '\x00ff'::bytea v, '{1,NULL}'::int4[] w, '{}'::text[] x, '{{1.5},{2}}'::numeric[] y, '{"a":[1,null]}'::jsonb z,
	b'101' aa, '[1,5)'::int4range ab, '{[2027-01-01,)}'::datemultirange ac, 'empty'::numrange ad, point(1,2) ae, '((0,0),(1,1))'::box af,
	'<(0,0),1>'::circle ag, '{1,2,3}'::line ah, '((0,0),(1,1))'::lseg ai, '((0,0),(1,1))'::path aj, '((0,0),(1,1),(1,0))'::polygon ak,
	'(1,2)'::tid al, 1::oid am, '1'::xid8 an, 'a'::"char" ao, 'a:1A b'::tsvector ap, '<a/>'::xml aq, row(1,'a') ar, 1::money "as", ''::bytea at`

func TestDynamicValuesAreTheSameFromEveryLayer(t *testing.T) {
	pool := database(t, "select")
	read := func(ctx context.Context, conn pg.Conn, _ []int64) ([]record, error) {
		rows, _ := conn.Query(ctx, everyType)
		columns, err := pgx.CollectOneRow(rows, pgx.RowToMap)
		return []record{{1, columns["z"], columns, &timestamppb.Timestamp{Seconds: 1}}}, err
	}
	want := must(read(t.Context(), pool, nil))[0]
	inEveryLayer(t, pg.OneFunc(pool, read, func(r *record) int64 { return r.ID }), 1, func(loader *loaders.Loader[int64, *record]) {
		got := must(loader.Load(request(t), 1))
		for name, value := range want.Columns {
			if !values.Equal(got.Columns[name], value) || fmt.Sprint(got.Columns[name]) != fmt.Sprint(value) {
				t.Errorf("column %s is %#v, want %#v", name, got.Columns[name], value)
			}
		}
		equal(t, []any{got.Doc, got.Message.GetSeconds()}, []any{want.Doc, int64(1)})
		got.Doc.(map[string]any)["a"], got.Columns["w"].([]any)[0], got.Message.Seconds = nil, nil, 2
		got.Columns["f"].(pgtype.Numeric).Int.SetInt64(7)
	})
}

func TestAValueThatCannotBeEncodedIsServedAndNamed(t *testing.T) {
	type opaque struct{ text string }
	var log bytes.Buffer
	config := store(t)
	config.Logger = slog.New(slog.NewTextHandler(&log, nil))
	g := group(t, config)
	loader := loaders.New(g, "loader", loaders.Func(func(context.Context, []int64) (map[int64]*record, error) {
		return map[int64]*record{1: {Doc: opaque{"secret"}}}, nil
	}), cached)
	equal(t, must(loader.Load(request(t), 1)).Doc, opaque{"secret"})
	equal(t, g.Close(t.Context()), nil)
	if got := log.String(); !strings.Contains(got, "record.Doc.(ordinary_test.opaque).text is private") || strings.Contains(got, "secret") {
		t.Errorf("the log has %q", got)
	}
}
