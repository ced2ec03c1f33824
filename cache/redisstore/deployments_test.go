package redisstore

import (
	"maps"
	"slices"
	"testing"

	"github.com/fanin-go/fanin/internal/servers"
	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/redis/go-redis/v9"
)

func TestMain(m *testing.M) { servertest.Main(m) }

func sentinelOptions(sentinel *servers.Sentinel) *redis.FailoverOptions {
	return &redis.FailoverOptions{MasterName: sentinel.MasterName, SentinelAddrs: []string{sentinel.Addr}}
}

func dialSentinel(t testing.TB, sentinel *servers.Sentinel) *redis.Client {
	return closing(t, redis.NewFailoverClient(sentinelOptions(sentinel)))
}

func dialCluster(t testing.TB, cluster *servers.Cluster) *redis.ClusterClient {
	return closing(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()}))
}

func runSuite(t *testing.T, connect func(*testing.T) redis.UniversalClient) {
	suite := maps.Clone(valueSuite)
	maps.Copy(suite, logSuite)
	client := connect(t)
	for _, name := range slices.Sorted(maps.Keys(suite)) {
		t.Run(name, func(t *testing.T) { suite[name](t, newFixture(t, client)) })
	}
}

func TestStandalone(t *testing.T) {
	t.Parallel()
	addr := servertest.Redis(t).Addr
	for name, options := range map[string]redis.Options{
		"default":           {Addr: addr},
		"RESP2":             {Addr: addr, Protocol: 2, DB: 3},
		"client-side cache": {Addr: addr, ClientSideCacheConfig: &redis.ClientSideCacheConfig{MaxEntries: 1000}},
	} {
		t.Run(name, func(t *testing.T) {
			runSuite(t, func(t *testing.T) redis.UniversalClient { return closing(t, redis.NewClient(new(options))) })
		})
	}
}

func TestValkey(t *testing.T) {
	t.Parallel()
	addr := servertest.Valkey(t).Addr
	runSuite(t, func(t *testing.T) redis.UniversalClient { return dial(t, addr) })
}

func TestSentinel(t *testing.T) {
	t.Parallel()
	sentinel := servertest.Sentinel(t)
	runSuite(t, func(t *testing.T) redis.UniversalClient { return dialSentinel(t, sentinel) })

	t.Run("through a cluster client", func(t *testing.T) {
		runSuite(t, func(t *testing.T) redis.UniversalClient {
			return closing(t, redis.NewFailoverClusterClient(sentinelOptions(sentinel)))
		})
	})
	t.Run("a replica-only client is refused", func(t *testing.T) {
		options := sentinelOptions(sentinel)
		options.ReplicaOnly = true
		store := New(closing(t, redis.NewFailoverClient(options)))
		servertest.Eventually(t, "Check to reach the replica in time", func() bool { return store.Check() != nil })
		wantError(t, store.Check(), "ReplicaOnly")
	})
	t.Run("a replica serves nothing", func(t *testing.T) {
		f := newFixture(t, dial(t, sentinel.Replica.Addr))
		_, err := f.store.Read(t.Context(), f.space, ids(1))
		wantError(t, err, "the server is a replica")
		_, err = f.store.Changes(t.Context(), f.space.Namespace, "")
		wantError(t, err, "the server is a replica")
	})
}

func TestCluster(t *testing.T) {
	t.Parallel()
	cluster := servertest.Cluster(t, servers.NoReplicas)
	runSuite(t, func(t *testing.T) redis.UniversalClient { return dialCluster(t, cluster) })
}
