package replica_test

import (
	"context"
	"strings"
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
		return r.sees(0) && r.sees(0) && r.group.Stats().Loaders[0].ProcessHits > 0
	})
	ok(t, c.standby.PauseReplay())
	version := c.write()
	ok(t, r.loader.Invalidate(t.Context(), 1))
	r.fallsBack(version, "behind")
}

// stopWALWriter leaves it to commits to flush.
func (c *cluster) stopWALWriter() {
	var pid int
	ok(c, c.admin.QueryRow(c.Context(), "select pid from pg_stat_activity where backend_type = 'walwriter'").Scan(&pid))
	ok(c, syscall.Kill(pid, syscall.SIGSTOP))
	c.Cleanup(func() { _ = syscall.Kill(pid, syscall.SIGCONT) })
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

func TestAnIdlePrimary(t *testing.T) {
	c := newCluster(t, "alter table items set (autovacuum_enabled = off)")
	r := c.items(c.replica)
	t.Run("is not written to, even at the start of a segment", func(t *testing.T) {
		r.usesReplica(0)
		c.exec("select pg_switch_wal()")
		nextID := func() (id string) {
			ok(t, c.admin.QueryRow(t.Context(), "select pg_snapshot_xmax(pg_current_snapshot())::text").Scan(&id))
			return id
		}
		before := nextID()
		for range 20 {
			r.usesReplica(0)
		}
		if after := nextID(); after != before {
			t.Fatalf("the next transaction went from %s to %s", before, after)
		}
	})
	t.Run("streams the records of an open transaction", func(t *testing.T) {
		c.stopWALWriter()
		tx := must(c.admin.Begin(t.Context()))
		defer func() { _ = tx.Rollback(t.Context()) }()
		must(tx.Exec(t.Context(), "update items set version = 7 where id = 1"))
		r.usesReplica(0)
	})
}

// The check waits for these commits, so it must not fix the snapshot.
func TestRepeatableReadAsTheDefault(t *testing.T) {
	c := newCluster(t, "alter role app set default_transaction_isolation = 'repeatable read'", "recovery_min_apply_delay=8ms")
	for _, r := range c.all(c.replica) {
		for range 10 {
			r.usesReplica(c.write())
		}
	}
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
	for i, r := range c.all(c.replica) {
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
		if private := i < 2; private && (mutation().Standby || r.reads().Primary["mutation"] != 1) {
			t.Errorf("in a mutation: %+v", r.reads())
		}
		// A batch that requests share has no mode, and the fence shows it the write.
		ok(t, c.standby.PauseReplay())
		if version = c.write(); mutation().Version != version {
			t.Error("a mutation missed its write")
		}
		ok(t, c.standby.ResumeReplay())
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
			if got, err := inner.loader.Load(ctx, 1); err == nil && got.Version != version {
				t.Errorf("the inner load read %+v", got)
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
