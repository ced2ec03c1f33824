package stacks

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"reflect"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"

	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/loadertest"
	"github.com/fanin-go/fanin/loaders/sqldb"
	"github.com/fanin-go/fanin/reqscope"
)

func TestMain(m *testing.M) { servertest.Main(m) }

var (
	cached    = loaders.Options{Share: loaders.Public, ProcessTTL: time.Hour, NotFoundTTL: time.Hour}
	errFailed = errors.New("failed")
)

// fixture is a database with the users Ada, Bob and Cy, and two posts by Ada.
type fixture struct {
	url   string
	db    *sql.DB
	group *loaders.Group
}

func newFixture(t *testing.T, driver string) *fixture {
	f := &fixture{url: servertest.Postgres(t)}
	f.db = open(t, driver, f.url)
	f.group = loadertest.NewGroup(t, loaders.Config{})
	exec(t, f.db, string(must(os.ReadFile("schema.sql")))+`
		insert into users values (1, 'Ada'), (2, 'Bob'), (3, 'Cy');
		insert into posts (id, user_id, title, tags) values (1, 1, 'first', '{a,b}'), (2, 1, 'second', '{}')`)
	return f
}

func open(t *testing.T, driver, url string) *sql.DB {
	db := must(sql.Open(driver, url))
	t.Cleanup(func() { db.Close() })
	return db
}

// eachDriver runs a test on pgx's driver and on lib/pq.
func eachDriver(t *testing.T, test func(*testing.T, *fixture)) {
	for _, driver := range []string{"pgx", "postgres"} {
		t.Run(driver, func(t *testing.T) { test(t, newFixture(t, driver)) })
	}
}

func request(t *testing.T) context.Context {
	ctx, done := reqscope.Open(t.Context())
	t.Cleanup(done)
	return ctx
}

func exec(t *testing.T, conn sqldb.Conn, statement string, args ...any) {
	t.Helper()
	if _, err := conn.ExecContext(t.Context(), statement, args...); err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func wantErr(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("the error is %v, want %v", err, want)
	}
}
