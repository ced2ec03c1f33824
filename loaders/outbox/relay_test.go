package outbox_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/outbox"
)

// cachedElsewhere returns an instance without a relay that has cached user 1,
// and then renames that user.
func (s *site) cachedElsewhere(redisAddr string) *instance {
	reader := s.instance(newStore(s.t, redisAddr))
	reader.name(1)
	s.exec("update users set name = 'new' where id = 1")
	if name := reader.name(1); name != "old" {
		s.t.Fatalf("the name is already %q, so nothing was cached", name)
	}
	return reader
}

func TestAnOutsideWriteReachesOtherInstances(t *testing.T) {
	redis := servertest.Redis(t)
	for _, mode := range []string{"", "cache_describe", "exec", "simple_protocol"} {
		s := newUsersSite(t)
		pool := s.pool
		if mode != "" {
			pool = connect(t, servertest.PgBouncer(t, s.url), "default_query_exec_mode", mode)
			succeed(t, s.outbox.Apply(t.Context(), pool))
		}
		relayer := s.instance(newStore(t, redis.Addr))
		declareKind[int64](relayer.group, "note", loaders.Options{Share: loaders.PartitionBy(func(context.Context) (string, error) { return "a", nil })})
		succeed(t, relayer.users.InvalidateKind(t.Context()))
		reader := s.cachedElsewhere(redis.Addr)
		stop := s.relay(pool, relayer.group)
		reader.waitFor(t, 1, "new")
		relayer.waitForStats(t, "a healthy report", func(stats loaders.OutboxStats) bool { return stats == loaders.OutboxStats{Relayed: 1} })
		stop()
	}
}

const doomedRelayEnv = "FANIN_TEST_DOOMED_RELAY"

// runDoomedRelay claims rows, says so, and waits to be killed.
func runDoomedRelay(address string) {
	ctx := context.Background()
	group := newGroup(&spy{before: func() {
		fmt.Println("claimed")
		_, _ = io.Copy(io.Discard, os.Stdin) // ends if the parent does
		os.Exit(1)
	}})
	panic(must(outbox.New(withRules())).Relay(ctx, must(pgxpool.New(ctx, address)), group))
}

func TestAKilledRelayLosesNothing(t *testing.T) {
	s, redis := newUsersSite(t), servertest.Redis(t)
	reader := s.cachedElsewhere(redis.Addr)

	child := exec.CommandContext(t.Context(), must(os.Executable()))
	child.Env = append(os.Environ(), doomedRelayEnv+"="+s.url)
	must(child.StdinPipe())
	output := bufio.NewReader(must(child.StdoutPipe()))
	succeed(t, child.Start())
	must(output.ReadString('\n'))
	succeed(t, child.Process.Kill())
	refused(t, child.Wait(), "killed")

	s.relay(s.pool, s.instance(newStore(t, redis.Addr)).group)
	reader.waitFor(t, 1, "new")
}

func TestRowsWaitWhileRedisIsDown(t *testing.T) {
	s := newSite(t, usersTable, outbox.Config{MaxPending: 20, Rules: []outbox.Rule{userRule}})
	redis := servertest.Redis(t)
	reader := s.cachedElsewhere(redis.Addr)
	link := servertest.Proxy(t, redis.Addr)
	link.Cut()
	cutOff := s.instance(newStore(t, link.Addr))
	stop := s.relay(s.pool, cutOff.group)
	cutOff.waitForStats(t, "the lag to show", func(stats loaders.OutboxStats) bool {
		return stats.Failing && stats.Pending == 1 && stats.LagMs > 0 && stats.Relayed == 0
	})

	s.exec("update users set name = 'newer' where id > 1")
	servertest.Eventually(t, "the backlog to be folded", func() bool { return s.pending() == 1 })

	// The instance's own retries never get through.
	stop()
	s.relay(s.pool, s.instance(newStore(t, redis.Addr)).group)
	reader.waitFor(t, 1, "new")
}

func TestARelayOutlivesItsConnection(t *testing.T) {
	s := newUsersSite(t)
	i := s.instance(&spy{})
	s.relay(connect(t, s.url, "application_name", "relay"), i.group)
	var pid int
	servertest.Eventually(t, "the relay to connect", func() bool {
		return s.pool.QueryRow(t.Context(), "select pid from pg_stat_activity where application_name = 'relay'").Scan(&pid) == nil
	})
	servertest.Eventually(t, "its backend to end", func() bool {
		return s.exec("select pg_terminate_backend(pid) from pg_stat_activity where pid = $1", pid) == 0
	})
	s.exec("delete from users where id = 1")
	i.waitForStats(t, "recovery", func(stats loaders.OutboxStats) bool { return stats.Relayed == 1 && !stats.Failing })
}

func TestCommitsOutOfOrderAreAllRelayed(t *testing.T) {
	s := newUsersSite(t)
	invalidates := s.watch(nil)
	early := must(s.pool.Begin(t.Context()))
	must(early.Exec(t.Context(), "delete from users where id = 1"))
	invalidates("delete from users where id = 2", "user 2")
	succeed(t, early.Commit(t.Context()))
	invalidates("select", "user 1")
}

// stuckRelay starts a relay, and returns once it holds a claim on user 1.
func (s *site) stuckRelay(pool *pgxpool.Pool) (store *spy, release func()) {
	claimed, released := make(chan struct{}), make(chan struct{})
	store = &spy{before: sync.OnceFunc(func() {
		close(claimed)
		<-released
	})}
	s.relay(pool, s.instance(store).group)
	release = sync.OnceFunc(func() { close(released) })
	s.t.Cleanup(release)
	s.exec("delete from users where id = 1")
	<-claimed
	return store, release
}

func TestRelaysShareTheWork(t *testing.T) {
	s := newUsersSite(t)
	first, release := s.stuckRelay(s.pool)
	second := &spy{}
	s.relay(s.pool, s.instance(second).group)
	s.exec("delete from users where id = 2")
	servertest.Eventually(t, "the second relay to pass the first", func() bool { return s.pending() == 1 })
	release()
	s.waitUntilEmpty()
	if a, b := first.take(), second.take(); !slices.Equal(a, []string{"user 1"}) || !slices.Equal(b, []string{"user 2"}) {
		t.Errorf("the relays invalidated %q and %q", a, b)
	}
}

func TestARelayLeavesThePoolAlone(t *testing.T) {
	s := newUsersSite(t)
	small := connect(t, s.url, "pool_max_conns", "1")
	s.stuckRelay(small)
	if n := small.Stat().AcquireCount(); n != 0 {
		t.Errorf("the relay took the pool's connection %d times", n)
	}
}

func TestAnIdleRelayWritesNothing(t *testing.T) {
	s := newUsersSite(t)
	i := s.instance(&spy{})
	// Claiming rows is an error in this mode, even if there are none.
	s.relay(connect(t, s.url, "default_transaction_read_only", "on"), i.group)
	i.waitForStats(t, "a healthy report", func(stats loaders.OutboxStats) bool { return !stats.Failing })
}

func TestRowsOfAnotherFormatAreKept(t *testing.T) {
	s := newSite(t, usersTable, outbox.Config{MaxPending: 1, Rules: []outbox.Rule{userRule}})
	s.exec("insert into box.fanin_outbox (version, kind) select 2, 'user' from generate_series(1, 3)")
	s.exec("insert into users select generate_series(101, 1600); insert into users values (0)")
	i := s.instance(&spy{})
	s.relay(s.pool, i.group)
	i.waitForStats(t, "only those rows to be left", func(stats loaders.OutboxStats) bool { return stats.Pending == 3 && stats.LagMs > 0 })
	if n := s.exec("select from box.fanin_outbox where version = 2"); n != 3 {
		t.Errorf("%d of 3 rows are left", n)
	}
}

func TestAGroupWithoutAStoreMustBeTheOnlyOne(t *testing.T) {
	s := newUsersSite(t)
	alone := s.instance(nil)
	refused(t, s.outbox.Relay(t.Context(), s.pool, alone.group), "SingleProcess")

	alone.name(1)
	s.exec("update users set name = 'new'")
	s.outbox = must(outbox.New(outbox.Config{Schema: "box", SingleProcess: true}))
	s.relay(s.pool, alone.group)
	alone.waitFor(t, 1, "new")
}
