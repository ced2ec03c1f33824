package outbox_test

import (
	"context"
	"log/slog"
	"net/url"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/cache/redisstore"
	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/outbox"
	"github.com/fanin-go/fanin/loaders/pg"
	"github.com/fanin-go/fanin/reqscope"
)

func TestMain(m *testing.M) {
	if address := os.Getenv(doomedRelayEnv); address != "" {
		runDoomedRelay(address)
	}
	servertest.Main(m)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func succeed(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var userRule = outbox.Rule{Table: "users", Columns: []string{"id"}, Kind: "user"}

const usersTable = `create table users (id int8 primary key, name text not null default 'old');
	insert into users select generate_series(1, 100)`

// site is a database with an outbox.
type site struct {
	t      testing.TB
	url    string
	pool   *pgxpool.Pool
	outbox *outbox.Outbox
}

// newSite creates tables and applies config, and leaves the outbox empty.
func newSite(t testing.TB, tables string, config outbox.Config) *site {
	s := &site{t: t, url: servertest.Postgres(t)}
	s.pool = connect(t, s.url)
	s.exec(tables)
	config.Schema = "box"
	s.outbox = must(outbox.New(config))
	succeed(t, s.outbox.Apply(t.Context(), s.pool))
	s.exec("delete from box.fanin_outbox")
	return s
}

func newUsersSite(t testing.TB) *site {
	return newSite(t, usersTable, outbox.Config{Rules: []outbox.Rule{userRule}})
}

// connect takes pairs of parameters and values.
func connect(t testing.TB, address string, parameters ...string) *pgxpool.Pool {
	parsed := must(url.Parse(address))
	query := parsed.Query()
	for pair := range slices.Chunk(parameters, 2) {
		query.Set(pair[0], pair[1])
	}
	parsed.RawQuery = query.Encode()
	pool := must(pgxpool.New(context.Background(), parsed.String()))
	t.Cleanup(pool.Close)
	return pool
}

func (s *site) exec(sql string, args ...any) int64 {
	s.t.Helper()
	tag, err := s.pool.Exec(s.t.Context(), sql, args...)
	succeed(s.t, err)
	return tag.RowsAffected()
}

// as returns the site's URL for a role that has only the given grants.
func (s *site) as(role, grants string) string {
	s.exec("do $$ begin create role " + role + " login password 'secret'; exception when duplicate_object then end $$;" + grants)
	address := must(url.Parse(s.url))
	address.User = url.UserPassword(role, "secret")
	return address.String()
}

func (s *site) pending() int64 { return s.exec("select from box.fanin_outbox") }

func (s *site) waitUntilEmpty() {
	s.t.Helper()
	servertest.Eventually(s.t, "an empty outbox", func() bool { return s.pending() == 0 })
}

// relay runs a relay until the test ends, or the result is called.
func (s *site) relay(pool *pgxpool.Pool, group *loaders.Group) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := s.outbox.Relay(ctx, pool, group); err != nil {
			s.t.Error(err)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	s.t.Cleanup(stop)
	return stop
}

type user struct {
	ID   int64
	Name string
}

// instance is one process of a service.
type instance struct {
	group *loaders.Group
	users *loaders.Loader[int64, *user]
}

func newGroup(store cache.Store) *loaders.Group {
	return must(loaders.NewGroup(loaders.Config{
		Namespace: "test", Store: store, Logger: slog.New(slog.DiscardHandler),
		ReadTimeout: 5 * time.Second, WriteTimeout: time.Minute,
	}))
}

func (s *site) instance(store cache.Store) *instance {
	group := newGroup(store)
	s.t.Cleanup(func() { _ = group.Close(context.Background()) }) // some stores are left broken
	options := loaders.Options{Share: loaders.Public, ProcessTTL: time.Hour}
	if store != nil {
		options.RedisTTL = time.Hour
	}
	source := pg.One(s.pool, "select id, name from users where id = any($1)", func(u *user) int64 { return u.ID })
	return &instance{group, loaders.New(group, "user", source, options)}
}

// name loads a user in a new scope.
func (i *instance) name(id int64) string {
	ctx, done := reqscope.OpenNew(context.Background())
	defer done()
	return must(i.users.Load(ctx, id)).Name
}

func (i *instance) waitFor(t testing.TB, id int64, name string) {
	t.Helper()
	servertest.Eventually(t, "the name "+name, func() bool { return i.name(id) == name })
}

func (i *instance) waitForStats(t testing.TB, what string, condition func(loaders.OutboxStats) bool) {
	t.Helper()
	servertest.Eventually(t, what, func() bool {
		stats := i.group.Stats().Outbox
		return stats != nil && condition(*stats)
	})
}

func newStore(t testing.TB, addr string) cache.Store {
	client := redis.NewClient(&redis.Options{Addr: addr, MaxRetries: -1, DialerRetries: 1})
	t.Cleanup(func() { client.Close() })
	return redisstore.New(client)
}

// spy is a store that only hears invalidations.
type spy struct {
	cache.Store
	before func() // runs first in each call, if set

	mu      sync.Mutex // guards targets
	targets []cache.Target
}

func (s *spy) Invalidate(_ context.Context, _ string, targets []cache.Target) error {
	if s.before != nil {
		s.before()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.targets = append(s.targets, targets...)
	return nil
}

// take returns what has been invalidated since the last call, in order.
func (s *spy) take() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var texts []string
	for _, t := range s.targets {
		texts = append(texts, map[cache.Level]string{
			cache.Entity: t.Name + " " + t.ID, cache.Kind: "every " + t.Name, cache.Partition: "partition " + t.Name,
		}[t.Level])
	}
	s.targets = nil
	slices.Sort(texts)
	return texts
}

// watch starts a relay, and returns a function that runs SQL and checks what it
// invalidates.
func (s *site) watch(declare func(*loaders.Group)) func(sql string, want ...string) {
	store := &spy{}
	i := s.instance(store)
	if declare != nil {
		declare(i.group)
	}
	s.relay(s.pool, i.group)
	i.waitForStats(s.t, "the relay to start", func(loaders.OutboxStats) bool { return true })
	store.take()
	return func(sql string, want ...string) {
		s.t.Helper()
		s.exec(sql)
		s.waitUntilEmpty()
		if got := slices.Compact(store.take()); !slices.Equal(got, want) {
			s.t.Errorf("%s\ninvalidated %q, want %q", sql, got, want)
		}
	}
}

func declareKind[K comparable](group *loaders.Group, kind string, options loaders.Options) {
	loaders.New(group, kind, loaders.NoSource[K, int](), options)
}
