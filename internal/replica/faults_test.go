package replica_test

import (
	"context"
	"errors"
	"net/url"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
)

func TestAStoppedReplicaCostsNoAnswer(t *testing.T) {
	c := newCluster(t, "")
	spare := connect(t, asApp(servertest.Standby(t, c.primary).URL))
	both := c.items(c.replica, spare)
	for _, r := range c.all(c.replica) {
		r.usesReplica(c.write())
		c.standby.Kill()
		version := c.write()
		r.fallsBack(version, "unreachable")
		both.usesReplica(version)
		ok(t, c.standby.Restart())
		r.usesReplica(version)
	}
}

func TestAHungReplicaDelaysOneBatch(t *testing.T) {
	c := newCluster(t, "")
	address := must(url.Parse(asApp(c.standby.URL)))
	proxy := servertest.Proxy(t, address.Host)
	address.Host = proxy.Addr
	pool := connect(t, address.String())
	r, other := c.items(pool), c.items(pool)
	r.usesReplica(0)
	proxy.Blackhole()
	version := c.write()
	r.sees(version)
	for range 20 {
		other.sees(version)
	}
	if reads := other.reads(); reads.Primary["unreachable"]+reads.Primary["no_position"] != 20 || other.group.Stats().Loaders[0].Statements != 20 {
		t.Fatalf("another source on the pool had %+v", reads)
	}
	proxy.Restore()
	r.usesReplica(version)
}

func TestAReadThatHangsOnAHealthyReplicaRestsItsSource(t *testing.T) {
	c := newCluster(t, "")
	r := newReader(t, pg.OneFunc(c.db, func(ctx context.Context, conn pg.Conn, ids []int64) ([]item, error) {
		if _, err := conn.Exec(ctx, "select pg_sleep(3600) where pg_is_in_recovery()"); err != nil {
			return nil, err
		}
		return queryItems(ctx, conn, ids)
	}, itemID, pg.Replicas(c.replica)), loaders.Options{})
	servertest.Eventually(t, "a batch does not try the replica", func() bool {
		before, sent := r.reads(), r.group.Stats().Loaders[0].Statements
		r.sees(0)
		return r.reads().Primary["slow"] > before.Primary["slow"] && r.group.Stats().Loaders[0].Statements == sent+2
	})
	c.items(c.replica).usesReplica(0)
}

func TestARecoveryConflictIsRetriedOnThePrimary(t *testing.T) {
	c := newCluster(t, "", "max_standby_streaming_delay=0")
	var conflict error
	r := newReader(t, pg.OneFunc(c.db, func(ctx context.Context, conn pg.Conn, ids []int64) ([]item, error) {
		rows, err := queryItems(ctx, conn, ids)
		if err == nil && rows[0].Standby {
			c.exec("alter table items alter version set default 0")
			_, conflict = conn.Exec(ctx, "select pg_sleep(60)") // and it ignores that
		}
		return rows, err
	}, itemID, pg.Replicas(c.replica)), loaders.Options{})
	servertest.Eventually(t, "replay cancels a read", func() bool {
		if r.sees(0) {
			t.Fatal("the rows of a failed transaction were used")
		}
		return conflict != nil && !errors.Is(conflict, context.DeadlineExceeded)
	})
}

func TestASourceThatNeedsThePrimaryLeavesOthersTheReplica(t *testing.T) {
	c := newCluster(t, "create unlogged table scratch as select * from items where id = 1")
	sound := c.items(c.replica)
	function := func(query func(context.Context, pg.Conn, []int64) ([]item, error)) loaders.Source[int64, *item] {
		return pg.OneFunc(c.db, query, itemID, pg.Replicas(c.replica))
	}
	for _, source := range []loaders.Source[int64, *item]{
		pg.One(c.db, "select *, false as standby from scratch where id = any($1)", itemID, pg.Replicas(c.replica)),
		function(func(ctx context.Context, _ pg.Conn, ids []int64) ([]item, error) { return queryItems(ctx, c.db, ids) }),
		function(func(ctx context.Context, conn pg.Conn, ids []int64) ([]item, error) {
			if _, err := conn.CopyFrom(ctx, pgx.Identifier{"scratch"}, []string{"id"}, pgx.CopyFromRows(nil)); err != nil {
				return nil, err
			}
			return queryItems(ctx, conn, ids)
		}),
		function(func(ctx context.Context, conn pg.Conn, ids []int64) ([]item, error) {
			if _, err := conn.Exec(ctx, "commit"); err != nil { // a pooler may now choose another server
				return nil, err
			}
			return queryItems(ctx, conn, ids)
		}),
	} {
		sound.usesReplica(0)
		newReader(t, source, loaders.Options{Share: loaders.Public}).fallsBack(0, "failed")
	}
	if sound.usesReplica(0); sound.reads().Primary["failed"] != 0 {
		t.Fatalf("the sound source had %+v", sound.reads())
	}
}

func TestABadKeyFailsAloneAndBlamesNoReplica(t *testing.T) {
	c := newCluster(t, "")
	r := newReader(t, pg.One(c.db, "select *, pg_is_in_recovery() as standby from items where id = any($1::int8[]::int2[])", itemID, pg.Replicas(c.replica)), loaders.Options{})
	servertest.Eventually(t, "the replica refuses the key", func() bool {
		if _, err := r.loader.Load(request(t), 1<<20); !errors.Is(err, loaders.ErrBadKey) {
			t.Fatal(err)
		}
		return r.reads().Primary["failed"] > 0
	})
	if r.usesReplica(0); r.reads().Primary["failed"] != 1 {
		t.Fatalf("the source rested: %+v", r.reads())
	}
}

func TestWrongPoolsAreRefused(t *testing.T) {
	db := connect(t, "postgres://127.0.0.1/never-dialled")
	for _, pool := range []*pgxpool.Pool{nil, db} {
		if pg.One(db, itemsSQL, itemID, pg.Replicas(pool)).Check(loaders.Options{}) == nil {
			t.Errorf("%p was accepted", pool)
		}
	}
}
