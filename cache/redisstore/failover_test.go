package redisstore

import (
	"crypto/rand"
	"testing"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/servers"
	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/redis/go-redis/v9"
)

// starter is servertest.Redis or servertest.Valkey.
type starter = func(testing.TB, ...string) *servers.Redis

// pair is a primary and its replica.
type pair struct {
	t                testing.TB
	primary, replica *redis.Client
}

func pairOf(t testing.TB, primary, replica *servers.Redis) pair {
	return pair{t, dial(t, primary.Addr), dial(t, replica.Addr)}
}

// newPair starts two servers, and makes one follow the other.
func newPair(t testing.TB, start starter) pair {
	primary, replica := start(t), start(t)
	must(t, replica.Follow(t.Context(), primary))
	return pairOf(t, primary, replica)
}

func replicationField(t testing.TB, node *redis.Client, field string) string {
	return infoField(node.Info(t.Context(), "replication").Val(), field)
}

// catchUp waits until the replica has all that the primary has.
func (p pair) catchUp() {
	servertest.Eventually(p.t, "the replica to catch up", func() bool {
		return replicationField(p.t, p.replica, "master_link_status") == "up" &&
			replicationField(p.t, p.replica, "master_repl_offset") == replicationField(p.t, p.primary, "master_repl_offset")
	})
}

// lag cuts the replica off, and keeps it from logging in again.
func (p pair) lag() {
	p.catchUp()
	must(p.t, p.replica.ConfigSet(p.t.Context(), "masterauth", "wrong").Err())
	must(p.t, p.replica.ClientKillByFilter(p.t.Context(), "type", "master").Err())
}

func (p pair) promote() { must(p.t, p.replica.Do(p.t.Context(), "replicaof", "no", "one").Err()) }

// takeOver promotes a cluster's replica, and waits until all nodes agree.
func (p pair) takeOver(cluster *servers.Cluster) {
	must(p.t, p.replica.Do(p.t.Context(), "cluster", "failover", "takeover").Err())
	servertest.Eventually(p.t, "the old primary to step down", func() bool { return replicationField(p.t, p.primary, "role") == "slave" })
	must(p.t, cluster.Settle(p.t.Context()))
}

// awaitPrimary waits until the client's commands go to the given server.
func awaitPrimary(t testing.TB, client, primary *redis.Client) {
	servertest.Eventually(t, "the client to reach the new primary", func() bool {
		return replicationField(t, primary, "role") == "master" &&
			replicationField(t, client, "master_replid") == replicationField(t, primary, "master_replid")
	})
}

// amnesia is a way in which Redis forgets what it has acknowledged.
type amnesia struct {
	client redis.UniversalClient
	// holds reports whether a key is on the node that forgets. Nil means all are.
	holds func(key string) bool
	// remember is the last moment that survives, and forget goes back to it.
	remember func()
	forget   func() (after redis.UniversalClient)
}

// victim returns a fixture in which the node holds the target's token, and if
// it is one of several nodes, no token of another level.
func (a amnesia) victim(t *testing.T, level cache.Level, opts ...Option) (*fixture, cache.Target) {
	f := newFixture(t, a.client, opts...)
	for {
		f.space.Namespace, f.space.Kind, f.space.Partition = rand.Text(), rand.Text(), rand.Text()
		targets := []cache.Target{
			cache.Entity:    {Name: f.space.Kind, ID: seven.ID},
			cache.Kind:      {Level: cache.Kind, Name: f.space.Kind},
			cache.Partition: {Level: cache.Partition, Name: f.space.Partition},
		}
		placed := true
		for _, target := range targets {
			key, _ := targetKey(f.space.Namespace, target)
			placed = placed && (a.holds == nil || a.holds(key) == (target.Level == level))
		}
		if placed {
			return f, targets[level]
		}
	}
}

// check loses an invalidation of each level. Under SkipPrimaryCheck the value
// must come back, or the schedule would prove nothing.
func (a amnesia) check(t *testing.T) {
	type trial struct {
		*fixture
		target cache.Target
		cursor string
		opts   []Option
	}
	var trials []trial
	for _, opts := range [][]Option{nil, {SkipPrimaryCheck()}} {
		for _, level := range []cache.Level{cache.Entity, cache.Kind, cache.Partition} {
			f, target := a.victim(t, level, opts...)
			f.cache(seven)
			trials = append(trials, trial{f, target, f.wantLost(""), opts})
		}
	}
	a.remember()
	for _, f := range trials {
		f.instance(a.client, f.opts...).invalidate(f.target) // a writer that is never seen again
		f.wantHits(0, seven)
	}
	after := a.forget()
	for _, f := range trials {
		if after != a.client {
			f.fixture = f.instance(after, f.opts...)
		}
		logForgot := a.holds == nil || f.target.Level == cache.Kind
		if f.store.skipPrimaryCheck {
			f.wantHits(1, seven)
			if logForgot {
				f.wantChanges(f.cursor)
			}
			continue
		}
		f.wantHits(0, seven)
		if logForgot {
			f.wantLost(f.cursor)
		}
		f.fence(seven)
		f.wantHits(0, seven)
		f.cache(seven)
	}
}

func onRedisAndValkey(t *testing.T, run func(t *testing.T, start starter)) {
	t.Parallel()
	t.Run("Redis", func(t *testing.T) { run(t, servertest.Redis) })
	t.Run("Valkey", func(t *testing.T) { run(t, servertest.Valkey) })
}

func TestRestartFromAnOldSnapshotRevivesNothing(t *testing.T) {
	onRedisAndValkey(t, func(t *testing.T, start starter) {
		server := start(t)
		client := dial(t, server.Addr)
		amnesia{
			client:   client,
			remember: func() { must(t, client.Save(t.Context()).Err()) },
			forget: func() redis.UniversalClient {
				server.Kill()
				must(t, server.Restart())
				return client
			},
		}.check(t)
	})
}

func TestPromotingALaggingReplicaRevivesNothing(t *testing.T) {
	onRedisAndValkey(t, func(t *testing.T, start starter) {
		p := newPair(t, start)
		amnesia{client: p.primary, remember: p.lag, forget: func() redis.UniversalClient {
			p.promote()
			return p.replica
		}}.check(t)
	})
}

func TestFailingBackRevivesNothing(t *testing.T) {
	onRedisAndValkey(t, func(t *testing.T, start starter) {
		first, second := start(t), start(t)
		must(t, second.Follow(t.Context(), first))
		p := pairOf(t, first, second)
		amnesia{client: p.primary, remember: p.lag, forget: func() redis.UniversalClient {
			p.promote()
			must(t, first.Follow(t.Context(), second))
			pairOf(t, second, first).promote()
			return p.primary
		}}.check(t)
	})
}

func TestSentinelFailoverRevivesNothing(t *testing.T) {
	t.Parallel()
	sentinel := servertest.Sentinel(t)
	p, client := pairOf(t, sentinel.Primary, sentinel.Replica), dialSentinel(t, sentinel)
	amnesia{client: client, remember: p.lag, forget: func() redis.UniversalClient {
		must(t, sentinel.Failover(t.Context()))
		sentinel.Primary.Kill()
		awaitPrimary(t, client, p.replica)
		return client
	}}.check(t)
}

func TestClusterFailoverRevivesNothing(t *testing.T) {
	t.Parallel()
	cluster := servertest.Cluster(t, servers.WithReplicas)
	p, client := pairOf(t, cluster.Primaries[0], cluster.Replicas[0]), dialCluster(t, cluster)
	amnesia{
		client:   client,
		holds:    func(key string) bool { return ownerOf(t, client, key) == cluster.Primaries[0].Addr },
		remember: p.lag,
		forget: func() redis.UniversalClient {
			p.takeOver(cluster)
			return client
		},
	}.check(t)
}

func TestAClusterClientFindsTheSuccessorOfADeadPrimary(t *testing.T) {
	t.Parallel()
	cluster := servertest.Cluster(t, servers.WithReplicas)
	f, keys := newFixture(t, dialCluster(t, cluster)), ids(30)
	f.cache(keys...)
	cluster.Primaries[0].Kill()
	if _, err := f.store.Read(t.Context(), f.space, keys); err == nil {
		t.Fatal("a read from a dead node succeeded")
	}
	must(t, dial(t, cluster.Replicas[0].Addr).Do(t.Context(), "cluster", "failover", "takeover").Err())
	servertest.Eventually(t, "a read from the successor", func() bool {
		_, err := f.store.Read(t.Context(), f.space, keys)
		return err == nil
	})
	f.invalidate(users(seven)...)
	f.wantHits(0, seven)
	f.cache(seven)
}

func TestInvalidationsThatADeposedPrimaryTookAreMadeUpFor(t *testing.T) {
	t.Parallel()
	// The writer's client follows an address that moves, like a DNS name.
	start := func(t *testing.T) (p pair, writer, reader *fixture, move func()) {
		p = newPair(t, servertest.Redis)
		client, move := movingClient(t, p.primary.Options().Addr, p.replica.Options().Addr)
		writer = newFixture(t, client)
		return p, writer, writer.instance(p.replica), move
	}
	t.Run("a lost one resets the namespace once", func(t *testing.T) {
		p, writer, reader, move := start(t)
		p.promote()
		reader.cache(seven)
		cursor := reader.wantLost("")
		writer.invalidate(users(seven)...)
		reader.wantHits(1, seven) // nobody elects these servers, so there is no lease

		move()
		writer.wantHits(0, seven)
		reader.wantHits(0, seven)
		cursor = reader.wantLost(cursor)
		reader.cache(seven)
		writer.wantHits(1, seven)
		reader.wantChanges(cursor)
	})
	t.Run("a replicated one resets nothing", func(t *testing.T) {
		p, writer, reader, move := start(t)
		writer.invalidate(users(seven)...)
		p.catchUp()
		p.promote()
		reader.cache(seven)
		move()
		writer.wantHits(1, seven)
	})
}

func TestAPrimaryWithoutItsReplicasServesNothing(t *testing.T) {
	t.Parallel()
	p := newPair(t, servertest.Redis)
	f := newFixture(t, p.primary)
	f.cache(seven)
	p.catchUp()
	f.do("config", "set", "min-replicas-to-write", 1)
	servertest.Eventually(t, "a read with the replica in touch", func() bool { return f.callEach()["Read"] == nil })

	p.promote()
	servertest.Eventually(t, "the primary to miss its replica", func() bool { return f.callEach()["Read"] != nil })
	errs := f.callEach()
	wantError(t, errs["Read"], "min-replicas-to-write")
	wantError(t, errs["Changes"], "min-replicas-to-write")
}
