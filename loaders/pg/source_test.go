package pg_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"
	"weak"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/redis/go-redis/v9"

	"github.com/fanin-go/fanin/cache/redisstore"
	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
)

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func rowsAreMatchedByKey(t *testing.T, d *database) {
	equal(t, d.counting(func() {
		got, errs := cachedUsers(t, d.pool).LoadMany(request(t), []int64{3, 1, 99, 2})
		equal(t, got, []*user{{3, "user 3"}, {1, "user 1"}, nil, {2, "user 2"}})
		wantErr(t, errors.Join(errs[0], errs[1], errs[3]), nil)
		wantErr(t, errs[2], loaders.ErrNotFound)
		wantErr(t, errs[2], pgx.ErrNoRows)
	}), 1)
}

func twoRowsFailTheirKey(t *testing.T, d *database) {
	first := declare(t, pg.One(d.pool, strings.Replace(postsSQL, "order", "and id < 5 order", 1), postAuthor), cached)
	got, errs := first.LoadMany(request(t), []int64{1, 2})
	equal(t, got, []*post{nil, {2, 2}})
	mentions(t, errs[0], "several rows", "use Many")
}

func listsKeepTheirOrder(t *testing.T, d *database) {
	got, errs := declare(t, pg.Many(d.pool, postsSQL, postAuthor), cached).LoadMany(request(t), []int64{2, 3, 1})
	equal(t, errs, nil)
	equal(t, got, [][]*post{{{2, 2}, {5, 2}}, {}, {{1, 1}, {3, 1}, {4, 1}}})
}

type page struct {
	Author int64 `fanin:"id"`
	Limit  int
}

const pagesSQL = `select p.id, k.ordinality, p.author_id
	from unnest($1::int8[], $2::int8[]) with ordinality k(author, max)
	cross join lateral (select * from posts where author_id = k.author order by id limit k.max) p
	order by p.id`

func eachParentHasItsOwnLimit(t *testing.T, d *database) {
	pages := declare(t, pg.ManyWithArgs[page, post](d.pool, pagesSQL), cached)
	equal(t, d.counting(func() {
		got, errs := pages.LoadMany(request(t), []page{{1, 1}, {1, 2}, {2, 9}, {3, 1}, {1, 0}})
		equal(t, errs, nil)
		equal(t, got, [][]*post{{{1, 1}}, {{1, 1}, {3, 1}}, {{2, 2}, {5, 2}}, {}, {}})
	}), 1)

	got, errs := pages.LoadMany(request(t), []page{{2, 1}, {1, -1}, {1, 3}})
	equal(t, got, [][]*post{{{2, 2}}, nil, {{1, 1}, {3, 1}, {4, 1}}})
	wantErr(t, errs[1], loaders.ErrBadKey)
}

type (
	namedInt    int32
	namedString string
	namedUUID   [16]byte
	level       int      // stored as text
	rawID       [16]byte // stored as bytes
)

func (namedInt) String() string    { return "not a number" }
func (namedString) String() string { return "not the text" }

func (l level) Value() (driver.Value, error) {
	if l < 0 {
		return nil, errors.New("no such level")
	}
	return fmt.Sprint("level-", int(l)), nil
}

func (l *level) Scan(src any) error {
	_, err := fmt.Sscanf(src.(string), "level-%d", (*int)(l))
	return err
}

func (id rawID) Value() (driver.Value, error) { return id[:], nil }

func (id *rawID) Scan(src any) error {
	copy(id[:], src.([]byte))
	return nil
}

var firstUUID = uuid.MustParse("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")

type thing[K any] struct {
	ID  int64
	Key K
}

func things[K comparable](t testing.TB, d *database, column string, spelling loaders.Spelling) *loaders.Loader[K, *thing[K]] {
	options := cached
	options.Spelling = spelling
	query := fmt.Sprintf("select id, %s as key from things where id = 1 and %[1]s = any($1)", column)
	return declare(t, pg.One(d.pool, query, func(row *thing[K]) K { return row.Key }), options)
}

func findsThing[K comparable](t *testing.T, d *database, column string, key, absent K) {
	t.Helper()
	got, errs := things[K](t, d, column, 0).LoadMany(request(t), []K{key, absent})
	if len(errs) != 2 || errs[0] != nil || got[0].ID != 1 || !errors.Is(errs[1], loaders.ErrNotFound) {
		t.Errorf("a %T on column %s gave %v, %v", key, column, got, errs)
	}
}

func everyKeyTypeFindsItsRow(t *testing.T, d *database) {
	findsThing[namedInt](t, d, "id", 1, -7)
	findsThing[uint64](t, d, "id", 1, 7)
	findsThing[int64](t, d, "serial", 11, 7)
	findsThing(t, d, "flag", true, false)
	findsThing[namedString](t, d, "label", "level-1", "x")
	findsThing[namedString](t, d, "mood", "calm", "keen")
	findsThing[namedString](t, d, "email", "One@Example.com", "x")
	findsThing(t, d, "uid", firstUUID, uuid.Nil)
	findsThing(t, d, "uid", namedUUID(firstUUID), namedUUID{})
	findsThing(t, d, "uid", pgtype.UUID{Bytes: firstUUID, Valid: true}, pgtype.UUID{})
	findsThing(t, d, "id", pgtype.Int8{Int64: 1, Valid: true}, pgtype.Int8{})
	findsThing(t, d, "label", sql.NullString{String: "level-1", Valid: true}, sql.NullString{})
	findsThing[level](t, d, "label", 1, 7)
	findsThing(t, d, "raw", rawID{1: 0xff, 15: 0x22}, rawID{})
}

func anyTextIsAKey(t *testing.T, d *database) {
	keys := []string{"", " ", "NULL", `"`, `\`, `\"`, "a,b", "{a}", "'); --", "$1", "é\n", " padded "}
	echo := declare(t, pg.One(d.pool, "select 1 as id, key from unnest($1::text[]) key -- not key = $1", func(row *thing[string]) string { return row.Key }), cached)
	_, errs := echo.LoadMany(request(t), keys)
	equal(t, errs, nil)
}

func everySpellingFindsTheRow(t *testing.T, d *database) {
	for _, c := range []struct {
		column    string
		spelling  loaders.Spelling
		spellings []string
	}{
		{"uid", loaders.UUIDText, []string{firstUUID.String(), strings.ToUpper(firstUUID.String())}},
		{"email", loaders.FoldCase, []string{"one@example.com", "ONE@EXAMPLE.COM"}},
		{"code", loaders.TrimPadding, []string{"ab", "ab   "}},
	} {
		loader := things[string](t, d, c.column, c.spelling)
		load := func(key string) int64 { return d.counting(func() { must(loader.Load(request(t), key)) }) }
		equal(t, []int64{load(c.spellings[0]), load(c.spellings[1])}, []int64{1, 0})
		wantErr(t, loader.Invalidate(t.Context(), c.spellings[1]), nil)
		equal(t, load(c.spellings[0]), 1)
	}

	byEmail := pg.Many(d.pool, "select id, email as key from things where email = any($1) order by id", func(row *thing[string]) string { return row.Key })
	got := must(declare(t, byEmail, loaders.Options{Spelling: loaders.FoldCase}).Load(request(t), "oNe@example.com"))
	equal(t, got, []*thing[string]{{1, "One@Example.com"}, {2, "ONE@example.com"}})
}

func aMisspelledKeyFailsAlone(t *testing.T, d *database) {
	byText := pg.One(d.pool, "select id, id::text as key from users where id = any($1)", func(row *thing[string]) string { return row.Key })
	got, errs := declare(t, byText, cached).LoadMany(request(t), []string{"1", "02", "3", "99999"})
	equal(t, []int64{got[0].ID, got[2].ID}, []int64{1, 3})
	mentions(t, errs[1], "use integer keys")
	wantErr(t, errs[3], loaders.ErrNotFound)
}

type stamps struct{ Created time.Time }

type record struct {
	stamps
	ID      int64
	Big     int64 `db:"large"`
	Missing *string
	Tags    []string
	Secret  string `json:"-"`
	Price   pgtype.Numeric
	Seen    pgtype.Timestamptz
	Skipped int `db:"-"`
}

func aValueIsTheSameFromEveryLayer(t *testing.T, d *database) {
	const query = `select id, '2024-02-29 23:59:59.123456+02'::timestamptz as created, 9007199254740993 as large,
		case id when 1 then 'set' end as missing, (case id when 1 then '{x}' else '{}' end)::text[] as tags,
		'hidden' as secret, 12.50 as price, null::timestamptz as seen
		from users where id = any($1) order by id`
	config, _ := withRedis(t)
	options := cached
	options.RedisTTL = time.Hour
	source := pg.One(d.pool, query, func(r *record) int64 { return r.ID })
	firstGroup, secondGroup := newGroup(t, config), newGroup(t, config)
	first, second := loaders.New(firstGroup, "record", source, options), loaders.New(secondGroup, "record", source, options)

	rows, _ := d.pool.Query(t.Context(), query, []int64{1, 2})
	want := must(pgx.CollectRows(rows, pgx.RowToAddrOfStructByName[record]))
	equal(t, want[1].Tags, []string{})
	for i, loader := range []*loaders.Loader[int64, *record]{first, second, second} {
		got, errs := loader.LoadMany(request(t), []int64{1, 2})
		equal(t, errs, nil)
		equal(t, got, want)
		if i == 0 {
			wantErr(t, firstGroup.Close(t.Context()), nil) // waits for the fill
		}
	}
	stats := secondGroup.Stats().Loaders[0]
	equal(t, []uint64{stats.SourceKeys, stats.RedisHits, stats.ProcessHits}, []uint64{0, 2, 2})
}

// withRedis returns the configuration of groups that share a new store, and a
// function that takes the store away.
func withRedis(t *testing.T) (loaders.Config, func()) {
	server := servertest.Redis(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	t.Cleanup(func() { client.Close() })
	return loaders.Config{Namespace: "test", Store: redisstore.New(client), WriteTimeout: 10 * time.Second}, func() { client.Close() }
}

func aLateFailureCachesNothing(t *testing.T, d *database) {
	const query = `select id, name from (select * from users order by id offset 0) u
		where id = any($1) and 1 / (case name when 'broken' then 0 else 1 end) = 1`
	users := declare(t, pg.One(d.pool, query, userID), cached)
	exec(t, d.owner, "update users set name = 'broken' where id = 3")
	_, errs := users.LoadMany(request(t), []int64{1, 2, 3})
	equal(t, len(errs), 3)
	for _, err := range errs {
		mentions(t, err, "division by zero")
	}
	exec(t, d.owner, "update users set name = 'mended' where id = 3")
	wantName(request(t), t, users, 3, "mended")
}

func TestWrongDeclarationsNameTheFix(t *testing.T) {
	pool := newDatabase(t).pool
	private, partitioned := loaders.Options{}, loaders.Options{Share: byTenant}
	for _, c := range []struct {
		check   func(loaders.Options) error
		options loaders.Options
		want    string
	}{
		{pg.One(nil, usersSQL, userID).Check, private, "pool is nil"},
		{pg.One(pool, " \n", userID).Check, private, "SQL is empty"},
		{pg.One(pool, "select id, name from users where name=$1", userID).Check, private, "write = any($1)"},
		{pg.One(pool, "select id, name from users where id IN ( $1 )", userID).Check, private, "write = any($1)"},
		{pg.One[int64, user](pool, usersSQL, nil).Check, private, "key is nil"},
		{pg.Many[int64, user](pool, usersSQL, nil).Check, private, "key is nil"},
		{pg.ManyWithArgs[int64, int64](pool, usersSQL).Check, private, "int64 is none"},
		{pg.ManyWithArgs[complex128, user](pool, usersSQL).Check, private, "cannot be a key"},
		{pg.OneFunc(pool, nil, userID).Check, private, "query function is nil"},
		{pg.One(pool, usersSQL+", $2", userID, pg.BindPartition()).Check, cached, "need a partition"},
		{pg.One(pool, usersSQL+" -- $2", userID, pg.BindPartition()).Check, partitioned, "never uses"},
		{pg.One(pool, usersSQL, userID).Check, partitioned, "never gets the partition"},
		{pg.One(pool, usersSQL, userID, pg.SameForAll("users")).Check, partitioned, "never gets the partition"},
		{pg.One(pool, usersSQL+" limit 1", userID).Check, private, "lateral join"},
		{pg.Many(pool, usersSQL+" OFFSET 1;", userID).Check, private, "lateral join"},
		{pg.ManyWithArgs[page, post](pool, pagesSQL+" fetch first row only").Check, private, "lateral join"},
		{pg.One(pool, usersSQL, userID, pg.SetPartition("app.tenant")).Check, private, "PartitionBy"},
		{pg.One(pool, usersSQL, userID, pg.SetPartition("role")).Check, partitioned, "custom setting"},
		{pg.OneFunc(pool, queryUsers, userID, pg.BindPartition()).Check, partitioned, "loaders.Partition"},
	} {
		mentions(t, c.check(c.options), c.want)
	}
}

func queryUsers(ctx context.Context, conn pg.Conn, ids []int64) ([]user, error) {
	rows, _ := conn.Query(ctx, usersSQL, ids)
	return pgx.CollectRows(rows, pgx.RowToStructByName[user])
}

func TestTheFingerprintCoversSQLAndOptions(t *testing.T) {
	pool := newDatabase(t).pool
	seen := map[string]bool{}
	for _, source := range []loaders.Source[int64, []*user]{
		pg.Many(pool, usersSQL, userID), pg.Many(pool, usersSQL+" desc", userID), pg.ManyWithArgs[int64, user](pool, usersSQL),
		pg.Many(pool, usersSQL+", $2", userID), pg.Many(pool, usersSQL+", $2", userID, pg.BindPartition()),
		pg.Many(pool, usersSQL, userID, pg.SetPartition("app.a")), pg.Many(pool, usersSQL, userID, pg.SetPartition("app.b")),
	} {
		seen[source.Fingerprint] = true
	}
	equal(t, len(seen), 7)
}

func TestWrongColumnsAreErrors(t *testing.T) {
	pool := newDatabase(t).pool
	for want, source := range map[string]loaders.Source[int64, []*user]{
		"cannot find field Name":     pg.Many(pool, "select id from users where id = any($1)", userID),
		"corresponding row field":    pg.Many(pool, "select *, 1 as extra from users where id = any($1)", userID),
		"no column named ordinality": pg.ManyWithArgs[int64, user](pool, usersSQL),
		"no position":                pg.ManyWithArgs[int64, user](pool, "select *, 2 as ordinality from users where id = any($1)"),
	} {
		_, err := declare(t, source, loaders.Options{}).Load(request(t), 1)
		mentions(t, err, want)
	}
}

func batchOf[K comparable](keys ...K) loaders.Batch[K] {
	return loaders.Batch[K]{Keys: keys, Canonical: func(key K) K { return key }}
}

func TestAKeptRowDoesNotKeepItsBatch(t *testing.T) {
	pool := newDatabase(t).pool
	for _, source := range []loaders.Source[int64, *user]{pg.One(pool, usersSQL, userID), pg.OneFunc(pool, queryUsers, userID)} {
		rows := must(source.Fetch(t.Context(), batchOf[int64](1, 2)))
		kept, dropped := rows[1], weak.Make(rows[2])
		clear(rows)
		runtime.GC()
		equal(t, dropped.Value(), nil)
		runtime.KeepAlive(kept)
	}
}

func BenchmarkFetchThousandRows(b *testing.B) {
	d := newDatabase(b)
	exec(b, d.owner, "insert into users select n, 'user ' || n from generate_series(4, 100000) n; analyze users")
	ids := sequence(1000)
	b.Run("source", func(b *testing.B) {
		source := pg.One(d.pool, usersSQL, userID)
		b.ReportAllocs()
		for b.Loop() {
			must(source.Fetch(b.Context(), batchOf(ids...)))
		}
	})
	b.Run("pgx.CollectRows", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			must(queryUsers(b.Context(), d.pool, ids))
		}
	})
}

func sequence(n int) []int64 {
	ids := make([]int64, n)
	for i := range ids {
		ids[i] = int64(i + 1)
	}
	return ids
}
