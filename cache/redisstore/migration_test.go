package redisstore

import (
	"net"
	"slices"
	"testing"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/servers"
	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/redis/go-redis/v9"
)

func ownerOf(t testing.TB, client *redis.ClusterClient, key string) (addr string) {
	node, err := client.MasterForKey(t.Context(), key)
	must(t, err)
	return node.Options().Addr
}

// migration moves one slot by hand, as redis-cli does.
type migration struct {
	t        *testing.T
	cluster  *servers.Cluster
	slot     int
	from, to *redis.Client
}

func beginMigration(t *testing.T, cluster *servers.Cluster, key, from, to string) migration {
	m := migration{t: t, cluster: cluster, from: dial(t, from), to: dial(t, to)}
	m.slot = int(m.from.ClusterKeySlot(t.Context(), key).Val())
	m.setSlot(m.to, "importing", m.from)
	m.setSlot(m.from, "migrating", m.to)
	return m
}

// beginMigrationAway starts to move the key's slot to the next primary.
func beginMigrationAway(t *testing.T, cluster *servers.Cluster, key string) migration {
	from, addrs := ownerOf(t, dialCluster(t, cluster), key), cluster.Addrs()
	return beginMigration(t, cluster, key, from, addrs[(slices.Index(addrs, from)+1)%len(addrs)])
}

func (m migration) setSlot(on *redis.Client, state string, other *redis.Client) {
	must(m.t, on.Do(m.t.Context(), "cluster", "setslot", m.slot, state, other.ClusterMyID(m.t.Context()).Val()).Err())
}

func (m migration) move(keys ...string) {
	host, port, _ := net.SplitHostPort(m.to.Options().Addr)
	for _, key := range keys {
		must(m.t, m.from.Do(m.t.Context(), "migrate", host, port, key, 0, 10_000).Err())
	}
}

func (m migration) moveAll() {
	m.move(m.from.ClusterGetKeysInSlot(m.t.Context(), m.slot, 1000).Val()...)
}

func (m migration) finish() {
	m.moveAll()
	m.setSlot(m.to, "node", m.to)
	m.setSlot(m.from, "node", m.to)
	must(m.t, m.cluster.Settle(m.t.Context()))
}

// churn checks that key can be cached and invalidated at every level.
func (f *fixture) churn(key cache.Key) {
	f.t.Helper()
	cursor := f.wantLost("")
	for _, target := range append(users(key), cache.Target{Level: cache.Kind, Name: f.space.Kind}, cache.Target{Level: cache.Partition, Name: f.space.Partition}) {
		f.cache(key)
		f.invalidate(target)
		f.wantHits(0, key)
		cursor = f.wantChanges(cursor, target)
	}
	f.cache(key)
}

func TestSlotMigration(t *testing.T) {
	t.Parallel()
	cluster := servertest.Cluster(t, servers.NoReplicas)
	for name, keyOf := range map[string]func(*fixture) string{
		"an entity's token":   func(f *fixture) string { return f.tokenKey(seven) },
		"a value":             func(f *fixture) string { return f.valueKey(seven) },
		"a kind's token":      func(f *fixture) string { return kindKey(f.space.Namespace, f.space.Kind) },
		"a partition's token": func(f *fixture) string { return partitionKey(f.space.Namespace, f.space.Partition) },
		"the log":             (*fixture).logKey,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, closing(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), Username: "app", Password: "secret"})))
			for _, addr := range cluster.Addrs() {
				f.allow(addr, aclRules+" "+clusterACLRules)
			}
			f.churn(seven)
			idle := f.instance(dialCluster(t, cluster))
			idle.wantHits(1, seven)

			m := beginMigrationAway(t, cluster, keyOf(f))
			f.wantHits(1, seven)
			m.move(keyOf(f))
			if _, asked := redis.IsAskError(m.from.Exists(t.Context(), keyOf(f)).Err()); !asked {
				t.Fatal("the old node does not answer ASK")
			}
			must(t, m.to.ScriptFlush(t.Context()).Err())
			f.churn(seven)

			m.finish()
			f.churn(seven)
			idle.invalidate(users(seven)...) // with an old map of slots
			f.wantHits(0, seven)
		})
	}
}

// The schedule is the one beside identityQuestion.epoch.
func TestATokenThatMigratesBackRevivesNothing(t *testing.T) {
	t.Parallel()
	cluster := servertest.Cluster(t, servers.WithReplicas)
	client := dialCluster(t, cluster)
	home, away := cluster.Primaries[0].Addr, pairOf(t, cluster.Primaries[1], cluster.Replicas[1])

	// Only the slot of the entity is on either node, so no other token is voided.
	f := newFixture(t, client)
	f.space.Partition = ""
	for ownerOf(t, client, f.logKey()) != cluster.Primaries[2].Addr {
		f.space.Namespace += "x"
	}
	keys := ids(100)
	key := keys[slices.IndexFunc(keys, func(key cache.Key) bool { return ownerOf(t, client, f.tokenKey(key)) == home })]
	unchecked := f.instance(client, SkipPrimaryCheck())
	f.cache(key)

	beginMigration(t, cluster, f.tokenKey(key), home, cluster.Primaries[1].Addr).finish()
	away.lag()
	f.instance(client).invalidate(users(key)...)
	away.takeOver(cluster)

	back := beginMigration(t, cluster, f.tokenKey(key), cluster.Replicas[1].Addr, home)
	for _, step := range []func(){back.moveAll, back.finish} {
		step()
		unchecked.wantHits(1, key)
		f.wantHits(0, key)
	}
}
