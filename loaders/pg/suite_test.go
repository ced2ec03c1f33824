package pg_test

import (
	"context"
	"errors"
	"log/slog"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
	"github.com/fanin-go/fanin/reqscope"
)

func TestMain(m *testing.M) {
	time.Local = time.FixedZone("east", 5*3600+1800)
	servertest.Main(m)
}

// TestEveryMode runs one suite in each exec mode, and through PgBouncer in the
// modes that need no prepared statements.
func TestEveryMode(t *testing.T) {
	suite := []struct {
		name string
		run  func(*testing.T, *database)
	}{
		{"rows are matched by key", rowsAreMatchedByKey},
		{"two rows fail their key", twoRowsFailTheirKey},
		{"lists keep their order", listsKeepTheirOrder},
		{"each parent has its own limit", eachParentHasItsOwnLimit},
		{"pages agree with a sorted slice", pagesAgreeWithASortedSlice},
		{"a query for one key serves a batch", aQueryForOneKeyServesABatch},
		{"every key type finds its row", everyKeyTypeFindsItsRow},
		{"any text is a key", anyTextIsAKey},
		{"every spelling finds the row", everySpellingFindsTheRow},
		{"a value is the same from every layer", aValueIsTheSameFromEveryLayer},
		{"a late failure caches nothing", aLateFailureCachesNothing},
		{"a bad key fails alone", aBadKeyFailsAlone},
		{"a misspelled key fails alone", aMisspelledKeyFailsAlone},
		{"a bad key spares other requests", aBadKeySparesOtherRequests},
		{"a broken statement is not searched for long", aBrokenStatementIsNotSearchedForLong},
		{"a bad row fails alone", aBadRowFailsAlone},
		{"a row without a readable key is searched for", aRowWithoutAReadableKeyIsSearchedFor},
		{"a bad row fails its key in any spelling", aBadRowFailsItsKeyInAnySpelling},
		{"bad rows are not searched for long", badRowsAreNotSearchedForLong},
		{"generated queries plug in", generatedQueriesPlugIn},
		{"a partition can be bound", aPartitionCanBeBound},
		{"row security keeps tenants apart", rowSecurityKeepsTenantsApart},
		{"row security leaves a transaction as it was", rowSecurityLeavesATransactionAsItWas},
		{"siblings share a transaction", siblingsShareATransaction},
		{"savepoints nest", savepointsNest},
		{"a bad key spares the transaction", aBadKeySparesTheTransaction},
		{"loads run while results are open", loadsRunWhileResultsAreOpen},
		{"a function can load inside a transaction", withPolicyOnUsers(aFunctionCanLoadInsideATransaction)},
		{"a statement is judged on one connection", aStatementIsJudgedOnOneConnection},
		{"row security that is switched off is noticed", rowSecurityThatIsSwitchedOffIsNoticed},
		{"every way to query is checked", everyWayToQueryIsChecked},
		{"a migration fails no load", aMigrationFailsNoLoad},
		{"each tenant has its schema", eachTenantHasItsSchema},
	}
	for _, route := range []struct {
		mode    string
		bounced bool
	}{
		{"cache_statement", false}, {"cache_describe", false}, {"describe_exec", false}, {"exec", false}, {"simple_protocol", false},
		{"cache_describe", true}, {"exec", true}, {"simple_protocol", true},
	} {
		name := route.mode
		if route.bounced {
			name += " through PgBouncer"
		}
		t.Run(name, func(t *testing.T) {
			d := newDatabase(t)
			d.mode = route.mode
			if route.bounced {
				d.url = servertest.PgBouncer(t, d.url)
			}
			d.pool = d.connect(t, 4)
			for _, test := range suite {
				t.Run(test.name, func(t *testing.T) {
					exec(t, d.owner, "update users set name = 'user ' || id")
					test.run(t, d)
				})
			}
		})
	}
}

const fixture = `
create extension citext;
create type mood as enum ('calm', 'keen');
create domain serial_number as int8 check (value > 0);
create table users (id int4 primary key, name text not null);
insert into users select n, 'user ' || n from generate_series(1, 3) n;
create table posts (id int8 primary key, author_id int4 not null);
insert into posts values (1, 1), (2, 2), (3, 1), (4, 1), (5, 2);
create table things (id int8, uid uuid, mood mood, email citext, code char(5), serial serial_number, raw bytea, label text, flag bool);
insert into things values
	(1, 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 'calm', 'One@Example.com', 'ab', 11, '\x00ff0000000000000000000000000022', 'level-1', true),
	(2, 'b0eebc99-9c0b-4ef8-bb6d-6bb9bd380a22', 'keen', 'ONE@example.com', 'cd', 12, '\x01ff0000000000000000000000000022', 'level-2', false);
create table notes (tenant text, id int8, body text);
insert into notes values ('a', 1, 'a1'), ('b', 1, 'b1'), ('b', 2, 'b2'), (e'c''\\; --é', 1, 'c1');
alter table notes enable row level security;
create policy own on notes using (tenant = current_setting('app.tenant', true));
do $$ begin create role app login password 'app'; exception when duplicate_object then end $$;
grant all on all tables in schema public to app;`

// database is a fresh fixture. Its url and pool are those of a role that owns
// no table.
type database struct {
	owner, pool *pgxpool.Pool
	url, mode   string
	statements  counter
}

func newDatabase(t testing.TB) *database {
	address := servertest.Postgres(t)
	d := &database{url: address, mode: "cache_statement"}
	d.owner = d.connect(t, 2)
	exec(t, d.owner, fixture)
	asApp := must(url.Parse(address))
	asApp.User = url.UserPassword("app", "app")
	d.url = asApp.String()
	d.pool = d.connect(t, 4)
	return d
}

func (d *database) connect(t testing.TB, size int32) *pgxpool.Pool {
	address := must(url.Parse(d.url))
	query := address.Query()
	query.Set("default_query_exec_mode", d.mode)
	address.RawQuery = query.Encode()
	config := must(pgxpool.ParseConfig(address.String()))
	config.MaxConns, config.ConnConfig.Tracer = size, &d.statements
	pool := must(pgxpool.NewWithConfig(context.Background(), config))
	t.Cleanup(pool.Close)
	return pool
}

// counting returns how many statements fn ran.
func (d *database) counting(fn func()) int64 {
	before := d.statements.Load()
	fn()
	return d.statements.Load() - before
}

// counter counts statements, and apart from them the checks that travel with one.
type counter struct {
	atomic.Int64
	checks atomic.Int64
}

func (*counter) TraceBatchStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceBatchStartData) context.Context {
	return ctx
}

func (c *counter) TraceBatchQuery(_ context.Context, _ *pgx.Conn, data pgx.TraceBatchQueryData) {
	if strings.HasSuffix(data.SQL, "/* fanin */") {
		c.checks.Add(1)
	} else {
		c.Add(1)
	}
}

func (*counter) TraceBatchEnd(context.Context, *pgx.Conn, pgx.TraceBatchEndData) {}

func (c *counter) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	c.Add(1)
	return ctx
}

func (*counter) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

type user struct {
	ID   int64
	Name string
}

func userID(u *user) int64 { return u.ID }

type post struct {
	ID       int64
	AuthorID int64
}

func postAuthor(p *post) int64 { return p.AuthorID }

const (
	usersSQL = "select id, name from users where id = any($1) order by id"
	postsSQL = "select id, author_id from posts where author_id = any($1) order by id"
)

var cached = loaders.Options{Share: loaders.Public, ProcessTTL: time.Hour}

func newGroup(t testing.TB, config loaders.Config) *loaders.Group {
	config.Logger, config.ReadTimeout = slog.New(slog.DiscardHandler), 10*time.Second
	g := must(loaders.NewGroup(config))
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = g.Close(ctx) // some tests leave the store down
	})
	return g
}

// declare returns a loader in a group of its own.
func declare[K comparable, V any](t testing.TB, source loaders.Source[K, V], options loaders.Options) *loaders.Loader[K, V] {
	return loaders.New(newGroup(t, loaders.Config{}), "loader", source, options)
}

func cachedUsers(t testing.TB, pool *pgxpool.Pool) *loaders.Loader[int64, *user] {
	return declare(t, pg.One(pool, usersSQL, userID), cached)
}

// request returns a new scope, whose deadline turns a hang into a failure.
func request(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	t.Cleanup(cancel)
	ctx, done := reqscope.OpenNew(ctx)
	t.Cleanup(done)
	return ctx
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func exec(t testing.TB, conn pg.Conn, sql string, args ...any) {
	t.Helper()
	_, err := conn.Exec(t.Context(), sql, args...)
	wantErr(t, err, nil)
}

// wantErr checks that err matches want, which may be nil, and mentions texts.
func wantErr(t testing.TB, err, want error, texts ...string) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("the error is %v, want %v", err, want)
	}
	mentions(t, err, texts...)
}

func mentions(t testing.TB, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Fatalf("the error is %v, want one with %q", err, text)
		}
	}
}

func wantName(ctx context.Context, t testing.TB, users *loaders.Loader[int64, *user], id int64, want string) {
	t.Helper()
	if got, err := users.Load(ctx, id); err != nil || got.Name != want {
		t.Errorf("user %d is %v, %v; want %q", id, got, err, want)
	}
}
