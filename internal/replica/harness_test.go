package replica_test

import (
	"context"
	"fmt"
	"net/url"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/internal/servers"
	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
	"github.com/fanin-go/fanin/reqscope"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type item struct {
	ID, Version int64
	// Standby is what the server that gave the row says of itself.
	Standby bool
}

func itemID(i *item) int64 { return i.ID }

const itemsSQL = "select id, version, pg_is_in_recovery() as standby from items where id = any($1)"

func queryItems(ctx context.Context, conn pg.Conn, ids []int64) ([]item, error) {
	rows, _ := conn.Query(ctx, itemsSQL, ids)
	return pgx.CollectRows(rows, pgx.RowToStructByName[item])
}

const fixture = `
create role app login password 'app' in role pg_read_all_stats;
alter default privileges grant all on tables to app;
create table items (id int8 primary key, version int8 not null default 0);
insert into items select generate_series(1, 10000)`

// cluster is a primary and a standby, with pools on both for an ordinary role.
type cluster struct {
	testing.TB
	primary, standby   *servers.Postgres
	admin, db, replica *pgxpool.Pool
}

func newCluster(t testing.TB, setup string, standbySettings ...string) *cluster {
	c := &cluster{TB: t, primary: servertest.OwnPostgres(t)}
	c.admin = connect(t, c.primary.URL)
	c.exec(fixture + ";" + setup)
	c.standby = servertest.Standby(t, c.primary, standbySettings...)
	c.db, c.replica = connect(t, asApp(c.primary.URL)), connect(t, asApp(c.standby.URL))
	return c
}

func asApp(address string) string {
	u := must(url.Parse(address))
	u.User = url.UserPassword("app", "app")
	return u.String()
}

func connect(t testing.TB, url string) *pgxpool.Pool {
	pool := must(pgxpool.New(context.Background(), url))
	t.Cleanup(pool.Close)
	return pool
}

func (c *cluster) exec(sql string) {
	c.Helper()
	_, err := c.admin.Exec(c.Context(), sql)
	ok(c, err)
}

// write returns the new version of item 1.
func (c *cluster) write() (version int64) {
	c.Helper()
	ok(c, c.db.QueryRow(c.Context(), "update items set version = version + 1 where id = 1 returning version").Scan(&version))
	return version
}

// await waits until a query on a pool says true.
func (c *cluster) await(pool *pgxpool.Pool, sql string, args ...any) {
	c.Helper()
	servertest.Eventually(c, sql, func() (yes bool) {
		return pool.QueryRow(c.Context(), sql, args...).Scan(&yes) == nil && yes
	})
}

// reader is a loader in a group of its own.
type reader struct {
	testing.TB
	loader *loaders.Loader[int64, *item]
	group  *loaders.Group
}

func newReader(t testing.TB, source loaders.Source[int64, *item], options loaders.Options) *reader {
	group := must(loaders.NewGroup(loaders.Config{}))
	t.Cleanup(func() { _ = group.Close(context.Background()) })
	return &reader{t, loaders.New(group, "item", source, options), group}
}

// items returns a private loader over SQL.
func (c *cluster) items(replicas ...*pgxpool.Pool) *reader {
	return newReader(c.TB, pg.One(c.db, itemsSQL, itemID, pg.Replicas(replicas...)), loaders.Options{})
}

// all returns a private and a shared loader, over SQL and over a function.
func (c *cluster) all(replicas ...*pgxpool.Pool) (all []*reader) {
	for _, options := range []loaders.Options{{}, {Share: loaders.Public}} {
		all = append(all, newReader(c.TB, pg.One(c.db, itemsSQL, itemID, pg.Replicas(replicas...)), options),
			newReader(c.TB, pg.OneFunc(c.db, queryItems, itemID, pg.Replicas(replicas...)), options))
	}
	return all
}

func request(t testing.TB) context.Context {
	ctx, done := reqscope.Open(t.Context())
	t.Cleanup(done)
	return ctx
}

func (r *reader) reads() loaders.ReadStats { return *r.group.Stats().Loaders[0].Reads }

// sees loads item 1, which must have a version, and reports whether a standby gave it.
func (r *reader) sees(version int64) bool {
	r.Helper()
	got, err := r.loader.Load(request(r), 1)
	ok(r, err)
	if got.Version != version {
		r.Fatalf("read %+v, want version %d; %+v", got, version, r.reads())
	}
	return got.Standby
}

func (r *reader) usesReplica(version int64) {
	r.Helper()
	servertest.Eventually(r, "a replica is read", func() bool { return r.sees(version) })
	if r.reads().Replica == 0 {
		r.Fatal("no read of a replica was counted")
	}
}

// fallsBack reads only the primary, until that is put down to a cause.
func (r *reader) fallsBack(version int64, cause string) {
	r.Helper()
	before := r.reads()
	servertest.Eventually(r, fmt.Sprintf("a read counts as %q", cause), func() bool {
		if r.sees(version) || r.reads().Replica != before.Replica {
			r.Fatalf("a replica was read; %+v", r.reads())
		}
		return r.reads().Primary[cause] > before.Primary[cause]
	})
}
