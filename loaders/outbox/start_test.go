package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/outbox"
	"github.com/fanin-go/fanin/loaders/pg"
	"github.com/fanin-go/fanin/reqscope"
)

// watching returns an instance whose loader watches its table.
func (s *site) watching(store cache.Store) *instance { return s.watchingIn(newGroup(store)) }

func (s *site) watchingIn(group *loaders.Group) *instance {
	s.t.Cleanup(func() { _ = group.Close(context.Background()) })
	source := pg.One(s.pool, "select id, name from users where id = any($1)", func(u *user) int64 { return u.ID })
	options := loaders.Options{Share: loaders.Public, ProcessTTL: time.Hour, RedisTTL: time.Hour}
	return &instance{group, loaders.New(group, "user", source, options, loaders.Watch("users", "id"))}
}

// start gives the relay one round, so that only Sync can make a later write visible.
func (i *instance) start(t testing.TB, pool *pgxpool.Pool) *instance {
	succeed(t, outbox.Start(t.Context(), pool, i.group, outbox.Config{Schema: "box", Interval: time.Hour}))
	i.waitForStats(t, "the relay's round", func(loaders.OutboxStats) bool { return true })
	return i
}

func newPair(t *testing.T) (s *site, writer, reader *instance) {
	s, addr := newSite(t, usersTable, outbox.Config{}), servertest.Redis(t).Addr
	return s, s.watching(newStore(t, addr)).start(t, s.pool), s.watching(newStore(t, addr)).start(t, s.pool)
}

func (i *instance) wantName(t *testing.T, id int64, want string) {
	t.Helper()
	if got := i.name(id); got != want {
		t.Errorf("user %d is %q, want %q", id, got, want)
	}
}

func TestStartRelaysWhatTheLoadersWatch(t *testing.T) {
	s := newSite(t, usersTable, outbox.Config{})
	i := s.watching(newStore(t, servertest.Redis(t).Addr))
	ctx, cancel := context.WithCancel(t.Context())
	succeed(t, outbox.Start(ctx, s.pool, i.group, outbox.Config{Schema: "box"}))
	cancel()
	servertest.Eventually(t, "a hit", func() bool { return i.name(1) == "old" && i.group.Stats().Loaders[0].ProcessHits > 0 })
	s.exec("update users set name = 'new' where id = 1")
	i.waitFor(t, 1, "new")

	succeed(t, i.group.Close(t.Context()))
	if err := i.group.Sync(t.Context()); !errors.Is(err, loaders.ErrClosed) {
		t.Errorf("Sync after Close: %v", err)
	}
}

func TestStartTakesAPoolFromNew2(t *testing.T) {
	s := newSite(t, usersTable, outbox.Config{})
	s.pool = must(pgxpool.New2(t.Context(), s.url, pgxpool.Options{MinConns: new(int32(2))}))
	t.Cleanup(s.pool.Close)
	i := s.watching(newStore(t, servertest.Redis(t).Addr)).start(t, s.pool)
	servertest.Eventually(t, "a hit", func() bool { return i.name(1) == "old" && i.group.Stats().Loaders[0].ProcessHits > 0 })
	s.exec("update users set name = 'new' where id = 1")
	succeed(t, i.group.Sync(t.Context()))
	i.wantName(t, 1, "new")
}

func TestAWriteIsReadEverywhereAfterSync(t *testing.T) {
	s, writer, reader := newPair(t)
	var clients sync.WaitGroup
	for id := range int64(4) {
		clients.Go(func() {
			for round := range 20 {
				name := fmt.Sprint("name ", round)
				s.exec("update users set name = $1 where id = $2", name, id+1)
				if err := writer.group.Sync(t.Context()); err != nil {
					t.Error(err)
				}
				reader.wantName(t, id+1, name)
				writer.wantName(t, id+1, name)
			}
		})
	}
	clients.Wait()
}

func TestSyncSeesRowsThatARelayHasClaimed(t *testing.T) {
	s, writer, reader := newPair(t)
	reader.wantName(t, 1, "old")
	s.exec("update users set name = 'new' where id = 1")
	claim := must(s.pool.Begin(t.Context()))
	defer func() { succeed(t, claim.Rollback(t.Context())) }()
	must(claim.Exec(t.Context(), "delete from box.fanin_outbox"))
	succeed(t, writer.group.Sync(t.Context()))
	reader.wantName(t, 1, "new")
}

func TestSyncRenewsTheCallersScopeWhenAnotherRelayTookTheRows(t *testing.T) {
	for _, staleness := range []time.Duration{0, time.Minute} {
		s, addr := newSite(t, usersTable, outbox.Config{}), servertest.Redis(t).Addr
		other := s.watching(newStore(t, addr)).start(t, s.pool)
		writer := s.watchingIn(must(loaders.NewGroup(loaders.Config{
			Namespace: "test", Store: newStore(t, addr), MaxStaleness: staleness, ReadTimeout: 5 * time.Second, WriteTimeout: time.Minute,
		}))).start(t, s.pool)
		s.exec("delete from box.fanin_outbox")
		servertest.Eventually(t, "a hit", func() bool { return writer.name(1) == "old" && writer.group.Stats().Loaders[0].ProcessHits > 0 })
		ctx, done := reqscope.Open(t.Context())
		t.Cleanup(done)
		must(writer.users.Load(ctx, 1))
		s.exec("update users set name = 'new' where id = 1")
		succeed(t, other.group.Sync(t.Context()))
		s.exec("delete from box.fanin_outbox")
		succeed(t, writer.group.Sync(ctx))
		if got := must(writer.users.Load(ctx, 1)).Name; got != "new" {
			t.Errorf("with a MaxStaleness of %v, the scope reads %q", staleness, got)
		}
	}
}

func TestSyncInATransactionWaitsForTheCommit(t *testing.T) {
	s, writer, reader := newPair(t)
	reader.wantName(t, 1, "old")
	succeed(t, pg.InTx(t.Context(), s.pool, func(ctx context.Context, tx pgx.Tx) error {
		must(tx.Exec(ctx, "update users set name = 'new' where id = 1"))
		return writer.group.Sync(ctx)
	}))
	reader.wantName(t, 1, "new")
}

func TestSyncSendsARowOnceAndWidensALongBacklog(t *testing.T) {
	s, store := newSite(t, usersTable, outbox.Config{}), &silentLog{}
	i := s.watching(store).start(t, s.pool)
	s.exec("delete from box.fanin_outbox")
	store.take()
	for _, step := range [][]string{
		{"update users set name = 'a' where id = 1", "user 1"},
		{"update users set name = 'a' where id = 2", "user 2"},
		{"update users set name = 'b' where id = 1", "user 1"},
		{"select"},
		{"insert into box.fanin_outbox (version, kind, old_id) select 1, 'user', array[n::text] from generate_series(1, 10001) n", "every user"},
	} {
		s.exec(step[0])
		succeed(t, i.group.Sync(t.Context()))
		if got := store.take(); !slices.Equal(got, step[1:]) {
			t.Errorf("%s invalidated %q", step[0], got)
		}
	}
}

// silentLog is a spy whose log is empty.
type silentLog struct{ spy }

func (*silentLog) Changes(context.Context, string, string) (cache.Changes, error) {
	return cache.Changes{}, nil
}

func TestStartAcceptsTriggersThatAMigrationInstalled(t *testing.T) {
	s := newSite(t, usersTable, outbox.Config{})
	limited := connect(t, s.as("starter", `grant select on users to starter; grant usage on schema box to starter;
		grant select, insert, update, delete on all tables in schema box to starter`))
	i := s.watching(&silentLog{})
	refused(t, outbox.Start(t.Context(), limited, i.group, outbox.Config{Schema: "box"}), `a trigger is missing or disabled on ["users"]`)
	s.exec(must(outbox.New(withRules(outbox.Rules(i.group)...))).SQL())
	i.start(t, limited)
}

func TestStartAndSyncNameWhatIsMissing(t *testing.T) {
	s := newSite(t, usersTable, outbox.Config{})
	refused(t, outbox.Start(t.Context(), s.pool, newGroup(nil), outbox.Config{Schema: "box"}), "declare the loaders first")
	refused(t, s.watching(&silentLog{}).group.Sync(t.Context()), "call outbox.Start")
}
