package replica_test

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/internal/scope"
	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
)

func TestAPausedReplicaIsPassedOver(t *testing.T) {
	c := newCluster(t, "")
	for _, r := range c.all(c.replica) {
		r.usesReplica(c.write())
		ok(t, c.standby.PauseReplay())
		version := c.write()
		r.fallsBack(version, "behind")
		ok(t, c.standby.ResumeReplay())
		r.usesReplica(version)
	}
}

func TestAnInvalidatedRowIsNotCachedFromAReplica(t *testing.T) {
	c := newCluster(t, "")
	r := newReader(t, pg.One(c.db, itemsSQL, itemID, pg.Replicas(c.replica)),
		loaders.Options{Share: loaders.Public, ProcessTTL: time.Hour})
	servertest.Eventually(t, "a replica's row is cached", func() bool {
		ok(t, r.loader.Invalidate(t.Context(), 1))
		first, again := r.sees(0), r.sees(0)
		return first && again && r.group.Stats().Loaders[0].ProcessHits > 0
	})
	ok(t, c.standby.PauseReplay())
	version := c.write()
	before := r.reads().Primary["behind"]
	servertest.Eventually(t, "the replica is found behind", func() bool {
		ok(t, r.loader.Invalidate(t.Context(), 1))
		first, again := r.sees(version), r.sees(version)
		return !first && !again && r.reads().Primary["behind"] > before
	})
}

// stopWALWriter leaves it to commits to flush.
func (c *cluster) stopWALWriter() {
	var pid int
	ok(c, c.admin.QueryRow(c.Context(), "select pid from pg_stat_activity where backend_type = 'walwriter'").Scan(&pid))
	c.Cleanup(func() { _ = syscall.Kill(pid, syscall.SIGCONT) })
	servertest.Eventually(c, "the WAL writer stops where it holds no lock", func() (idle bool) {
		ok(c, syscall.Kill(pid, syscall.SIGSTOP))
		ok(c, c.admin.QueryRow(c.Context(), "select coalesce(wait_event ilike 'WalWriterMain', false) from pg_stat_activity where pid = $1", pid).Scan(&idle))
		if !idle {
			ok(c, syscall.Kill(pid, syscall.SIGCONT))
		}
		return idle
	})
}

func TestACommitThatIsNotFlushedIsSeen(t *testing.T) {
	c := newCluster(t, "alter role app set synchronous_commit = off")
	c.stopWALWriter()
	for _, r := range c.all(c.replica) {
		for range 3 {
			r.usesReplica(c.write())
		}
	}
}

// Replay would not apply the vacuum while a statement that waited for it had a snapshot.
func TestWaitingDoesNotHoldUpReplay(t *testing.T) {
	c := newCluster(t, "alter role app set synchronous_commit = off; alter table items owner to app")
	c.stopWALWriter()
	r, version, running := c.items(c.replica), int64(0), 0
	servertest.Eventually(t, "the replica serves the first read after each of three vacuums", func() bool {
		r.usesReplica(version)
		version = c.write()
		must(c.db.Exec(t.Context(), "vacuum items"))
		if running++; !r.sees(version) {
			running = 0
		}
		return running == 3
	})
}

func TestLogicalDecodingGetsNoMessage(t *testing.T) {
	c := newCluster(t, "alter role app set synchronous_commit = off")
	c.exec("alter system set wal_level = logical")
	ok(t, c.primary.Restart())
	c.await(c.admin, "select true")
	c.exec("create publication everything for all tables")
	c.exec("select pg_create_logical_replication_slot('slot', 'pgoutput')")
	r := c.items(c.replica)
	for range 3 {
		r.usesReplica(c.write())
	}
	var updates, messages int
	ok(t, c.admin.QueryRow(t.Context(), `select count(*) filter (where get_byte(data, 0) = ascii('U')), count(*) filter (where get_byte(data, 0) = ascii('M'))
		from pg_logical_slot_peek_binary_changes('slot', null, null, 'proto_version', '1', 'publication_names', 'everything', 'messages', 'true')`).Scan(&updates, &messages))
	if updates != 3 || messages != 0 {
		t.Fatalf("decoded %d updates and %d messages", updates, messages)
	}
}

func TestARoleThatMayNotEmitStillCommits(t *testing.T) {
	c := newCluster(t, `alter role app set synchronous_commit = off; do $$ begin execute (
		select 'revoke execute on function ' || string_agg(oid::regprocedure::text, ', ') || ' from public'
		from pg_proc where proname = 'pg_logical_emit_message'); end $$`)
	c.stopWALWriter()
	r := c.items(c.replica)
	servertest.Eventually(t, "a read takes a transaction id", func() bool {
		version, before := c.write(), c.nextID()
		r.sees(version)
		return c.nextID() != before
	})
}

func (c *cluster) nextID() (id string) {
	ok(c, c.admin.QueryRow(c.Context(), "select pg_snapshot_xmax(pg_current_snapshot())::text").Scan(&id))
	return id
}

func TestAnIdlePrimary(t *testing.T) {
	c := newCluster(t, "alter table items set (autovacuum_enabled = off)")
	r := c.items(c.replica)
	t.Run("is not written to, even at the start of a segment", func(t *testing.T) {
		r.usesReplica(0)
		c.exec("select pg_switch_wal()")
		// Postgres itself writes a record now and then.
		servertest.Eventually(t, "reads take no transaction id", func() bool {
			before := c.nextID()
			for range 20 {
				r.usesReplica(0)
			}
			return c.nextID() == before
		})
	})
	t.Run("streams the records of an open transaction", func(t *testing.T) {
		c.stopWALWriter()
		tx := must(c.admin.Begin(t.Context()))
		defer func() { _ = tx.Rollback(t.Context()) }()
		must(tx.Exec(t.Context(), "update items set version = 7 where id = 1"))
		r.usesReplica(0)
	})
}

// A commit can be replayed between the check's snapshot and its answer.
func TestAReadTakesItsOwnSnapshotWhateverTheDefault(t *testing.T) {
	c := newCluster(t, "alter role app set default_transaction_isolation = 'repeatable read'")
	sql := itemsSQL + " and (current_setting('transaction_isolation') = 'read committed' or not pg_is_in_recovery())"
	newReader(t, pg.One(c.db, sql, itemID, pg.Replicas(c.replica)), loaders.Options{}).usesReplica(c.write())
}

func TestThroughPgBouncerAndInEachMode(t *testing.T) {
	c := newCluster(t, "")
	db, replica := asApp(c.primary.URL), asApp(c.standby.URL)
	pooledDB, pooledReplica := servertest.PgBouncer(t, db), servertest.PgBouncer(t, replica)
	for _, way := range [][3]string{
		{pooledDB, pooledReplica, "exec"}, {pooledDB, pooledReplica, "simple_protocol"}, {pooledDB, pooledReplica, "cache_describe"},
		{db, replica, "describe_exec"},
	} {
		mode := "&default_query_exec_mode=" + way[2]
		c.db, c.replica = connect(t, way[0]+mode), connect(t, way[1]+mode)
		for _, r := range c.all(c.replica) {
			r.usesReplica(c.write())
			ok(t, c.standby.PauseReplay())
			r.fallsBack(c.write(), "behind")
			ok(t, c.standby.ResumeReplay())
		}
	}
}

// overtake puts a server's WAL position far past that of a new cluster.
func overtake(t *testing.T, server, follower *pgxpool.Pool) {
	var lsn string
	for range 3 {
		must(server.Exec(t.Context(), "update items set version = -1 where id = 1; select pg_switch_wal()"))
	}
	ok(t, server.QueryRow(t.Context(), "select pg_current_wal_flush_lsn()::text").Scan(&lsn))
	if follower != nil {
		(&cluster{TB: t}).await(follower, "select pg_last_wal_replay_lsn() >= $1::text::pg_lsn", lsn)
	}
}

func TestAPromotedReplicaAndItsFollower(t *testing.T) {
	c := newCluster(t, "")
	follower := connect(t, asApp(servertest.Standby(t, c.standby).URL))
	first, second := c.items(c.replica), c.items(follower)
	first.usesReplica(0)
	second.usesReplica(0)
	ok(t, c.standby.Promote())
	overtake(t, connect(t, c.standby.URL), follower)
	version := c.write()
	first.fallsBack(version, "promoted")
	second.fallsBack(version, "foreign")

	// Pools of its own make the source try the server before it is known to be promoted.
	promoted := connect(t, asApp(c.standby.URL))
	writing := newReader(t, pg.One(c.db, "with made as (insert into items values (0) on conflict do nothing) "+itemsSQL, itemID, pg.Replicas(promoted)), loaders.Options{})
	writing.fallsBack(version, "promoted")
	if must(promoted.Exec(t.Context(), "select from items where id = 0")).RowsAffected() != 0 {
		t.Error("a source wrote to the promoted server")
	}

	c.db = c.replica // the failover is complete
	c.items(follower).usesReplica(c.write())
}

func TestAReplicaOfSomethingElse(t *testing.T) {
	c, other := newCluster(t, ""), newCluster(t, "")
	overtake(t, other.admin, other.replica)
	c.items(other.replica).fallsBack(0, "foreign")

	c.exec("create database twin")
	must(connect(t, strings.Replace(c.primary.URL, "/postgres?", "/twin?", 1)).Exec(t.Context(),
		"create table items as select 1::int8 id, -1::int8 as version; grant select on items to app"))
	twin := connect(t, strings.Replace(asApp(c.standby.URL), "/postgres?", "/twin?", 1))
	c.await(twin, "select count(*) = 1 from items")
	c.items(twin).fallsBack(0, "foreign")
	c.items(connect(t, c.standby.URL)).fallsBack(0, "foreign") // another role
	c.items(connect(t, asApp(c.standby.URL)+"&search_path=elsewhere,public")).fallsBack(0, "foreign")
	c.items(connect(t, asApp(c.standby.URL)+"&timezone=Pacific/Chatham")).fallsBack(0, "foreign")
	c.items(connect(t, strings.Replace(asApp(c.standby.URL), "/postgres?", "/template1?", 1))).fallsBack(0, "foreign") // no such table
}

func TestWhatCannotBeAskedIsNotProved(t *testing.T) {
	c := newCluster(t, "")
	r := c.items(c.replica)
	c.exec("revoke execute on function pg_current_wal_insert_lsn from public")
	r.fallsBack(0, "no_position")
	c.exec("revoke pg_read_all_stats from app; grant execute on function pg_current_wal_insert_lsn to public")
	c.await(c.replica, "select not pg_has_role('pg_read_all_stats', 'member')")
	r.fallsBack(0, "unprivileged")
	c.exec("grant pg_read_all_stats to app")
	r.usesReplica(0)

	admin := connect(t, c.standby.URL)
	must(admin.Exec(t.Context(), "alter system set primary_conninfo = ''"))
	must(admin.Exec(t.Context(), "select pg_reload_conf()"))
	c.await(admin, "select not exists(select from pg_stat_wal_receiver)")
	r.fallsBack(0, "detached")
}

func TestMutationsAndTransactionsReadThePrimary(t *testing.T) {
	c := newCluster(t, "")
	for _, r := range c.all(c.replica) {
		version := c.write()
		r.usesReplica(version)
		ok(t, pg.InTx(request(t), c.db, func(ctx context.Context, tx pgx.Tx) error {
			must(tx.Exec(ctx, "update items set version = $1 where id = 2", version))
			if got := must(r.loader.Load(ctx, 2)); got.Version != version || r.reads().Primary["transaction"] != 1 {
				t.Errorf("in a transaction: %+v, %+v", got, r.reads())
			}
			return nil
		}))
		mutation := func() *item { return must(r.loader.Load(scope.With(request(t), scope.Current), 1)) }
		if mutation().Standby || r.reads().Primary["mutation"] != 1 {
			t.Errorf("in a mutation: %+v", r.reads())
		}
		ok(t, c.standby.PauseReplay())
		if version = c.write(); mutation().Version != version {
			t.Error("a mutation missed its write")
		}
		ok(t, c.standby.ResumeReplay())
	}
}

func TestASubscriptionJoinsNoReadThatHasItsPosition(t *testing.T) {
	c := newCluster(t, "")
	var gated atomic.Bool
	release := make(chan struct{})
	r := newReader(t, pg.OneFunc(c.db, func(ctx context.Context, conn pg.Conn, ids []int64) ([]item, error) {
		rows, err := queryItems(ctx, conn, ids)
		if err == nil && rows[0].Standby && !gated.Swap(true) {
			<-release
		}
		return rows, err
	}, itemID, pg.Replicas(c.replica)), loaders.Options{Share: loaders.Public, ProcessTTL: time.Hour})
	var others sync.WaitGroup
	defer others.Wait()
	defer close(release)
	defer gated.Store(true)
	others.Go(func() {
		for !gated.Load() {
			_ = r.loader.Invalidate(t.Context(), 1)
			_, _ = r.loader.Load(request(t), 1)
		}
	})
	servertest.Eventually(t, "a read waits on the replica", gated.Load)
	ok(t, c.standby.PauseReplay())
	version := c.write()
	if got := must(r.loader.Load(scope.With(request(t), scope.Current|scope.Streaming), 1)); got.Version != version {
		t.Errorf("an event read %+v, and not the write that caused it", got)
	}
}

// A load inside a fetch takes its hold after the fetch has got its position.
func TestALoadInsideAFunctionDoesNotUseItsFence(t *testing.T) {
	c := newCluster(t, "")
	inner := c.items(c.replica)
	var version int64
	outer := newReader(t, pg.OneFunc(c.db, func(ctx context.Context, conn pg.Conn, ids []int64) ([]item, error) {
		rows, err := queryItems(ctx, conn, ids)
		if err == nil && rows[0].Standby {
			ok(t, c.standby.PauseReplay())
			version = c.write()
			if got, err := inner.loader.Load(context.WithoutCancel(ctx), 1); err != nil || got.Version != version {
				t.Errorf("the inner load read %+v, %v", got, err)
			}
		}
		return rows, err
	}, itemID, pg.Replicas(c.replica)), loaders.Options{})
	servertest.Eventually(t, "the function runs on the replica", func() bool {
		must(outer.loader.Load(request(t), 1))
		return version > 0
	})
	if inner.reads().Primary["nested"] != 1 {
		t.Fatalf("the inner load had %+v", inner.reads())
	}
}
