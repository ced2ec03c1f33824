package faults

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fanin-go/fanin/cache/redisstore"
	"github.com/fanin-go/fanin/internal/servers"
	"github.com/fanin-go/fanin/internal/servers/servertest"
)

// Failure detection is short, in milliseconds, so that a run is too. A busy
// machine may then cause failovers of its own, which every wait here allows for.
const (
	downAfter       = "1500"
	failoverTimeout = "3000"
	masterName      = "shop"
)

// shard is a primary and its replica, in either order.
type shard [2]*servers.Redis

func (s shard) other(node *servers.Redis) *servers.Redis { return s[1-slices.Index(s[:], node)] }

// topology is Redis with failover, on a network that can be partitioned.
type topology struct {
	*fleet
	network *servers.Network
	hosts   [instances]netip.Addr
	// Faults strike the first shard. At the start, that one has the log.
	shards []shard
	// voters are the Sentinels, or all nodes of the cluster.
	voters []*servers.Redis
	loss   servers.Loss
	// names reports that a voter takes node for a primary.
	names func(voter, node *servers.Redis) bool
	// promote asks for a failover to node, where the victim is not the first to
	// hear of it. It may be refused, and can be repeated.
	promote func(node *servers.Redis, victim int)
	// demote hastens a deposed primary's return as a replica.
	demote func(node, primary *servers.Redis)
}

func newTopology(t *testing.T, b build) *topology {
	y := &topology{fleet: newFleet(t, b), network: servertest.Network(t)}
	// The servers and their proxies need the CPU too.
	y.role.Scopes, y.role.Pause = 2, 10*time.Millisecond
	return y
}

func (y *topology) node(args ...string) *servers.Redis {
	// By default a primary waits five seconds for more replicas before it syncs one.
	return servertest.RedisOn(y.t, y.network, append([]string{"--repl-diskless-sync-delay", "0"}, args...)...)
}

// startSentinel runs the fleet on a primary, a replica and three Sentinels.
func startSentinel(t *testing.T, b build) *topology {
	y := newTopology(t, b)
	pair := shard{y.node(), y.node()}
	y.shards = []shard{pair}
	must(t, pair[1].Follow(y.ctx, pair[0]))
	for range 3 {
		sentinel := y.node("--sentinel")
		y.voters, y.role.Sentinels = append(y.voters, sentinel), append(y.role.Sentinels, sentinel.Addr)
		y.await(sentinel, "OK", "sentinel", "monitor", masterName, pair[0].Host().String(), port(pair[0]), 2)
		y.await(sentinel, "OK", "sentinel", "set", masterName, "down-after-milliseconds", downAfter, "failover-timeout", failoverTimeout)
	}
	for _, sentinel := range y.voters {
		y.await(sentinel, "num-other-sentinels 2", "sentinel", "master", masterName)
		y.await(sentinel, "num-slaves 1", "sentinel", "master", masterName)
	}
	y.loss = servers.Silence
	y.names = func(voter, node *servers.Redis) bool {
		return strings.Contains(y.ask(voter, "sentinel", "get-master-addr-by-name", masterName), port(node))
	}
	y.promote = func(node *servers.Redis, victim int) {
		if leader := y.voters[(victim+1)%len(y.voters)]; !y.names(leader, node) {
			y.ask(leader, "sentinel", "failover", masterName)
		}
	}
	// The Sentinels are slow to do this.
	y.demote = func(node, primary *servers.Redis) { y.ask(node, "replicaof", primary.Host().String(), port(primary)) }
	return y.start()
}

// startCluster runs the fleet on three primaries with a replica each.
func startCluster(t *testing.T, b build) *topology {
	y := newTopology(t, b)
	node := func() *servers.Redis { return y.node("--cluster-enabled", "yes", "--cluster-node-timeout", downAfter) }
	var cluster servers.Cluster
	for range 3 {
		pair := shard{node(), node()}
		y.shards, y.voters = append(y.shards, pair), append(y.voters, pair[:]...)
		cluster.Primaries, cluster.Replicas = append(cluster.Primaries, pair[0]), append(cluster.Replicas, pair[1])
	}
	must(t, cluster.Form(y.ctx))
	y.role.Cluster = cluster.Addrs()
	y.names = func(voter, node *servers.Redis) bool {
		_, rest, _ := strings.Cut(y.ask(voter, "cluster", "nodes"), " "+node.Addr+"@")
		line, _, _ := strings.Cut(rest, "\n")
		return len(strings.Fields(line)) > 7 // it ends with slots
	}
	y.promote = func(node *servers.Redis, _ int) { y.ask(node, "cluster", "failover", "takeover") }
	y.demote = func(_, _ *servers.Redis) {}
	y.until("a shard has the log's slot", func() bool {
		y.nextShard()
		return y.ask(y.primary(), "exists", logKey) == "0"
	})
	return y.start()
}

func (y *topology) start() *topology {
	for i := range instances {
		r := y.role
		y.hosts[i] = y.network.NewHost()
		r.Index, r.Host = i, y.hosts[i]
		y.launch(r)
	}
	y.faults, y.recovered = y.failovers(), func() { y.awaitService(nobody) }
	y.recovered()
	return y
}

func (y *topology) nextShard() { y.shards = append(y.shards[1:], y.shards[0]) }

func (y *topology) votes(node *servers.Redis) (n int) {
	for _, voter := range y.voters {
		if y.names(voter, node) {
			n++
		}
	}
	return n
}

// primary waits until all voters name one primary for the first shard, and its
// replica has caught up.
func (y *topology) primary() *servers.Redis {
	node := y.shards[0][1]
	y.until("the shard has a primary and a replica", func() bool {
		time.Sleep(pollPause)
		node = y.shards[0].other(node)
		return y.votes(node) == len(y.voters) && strings.Contains(y.ask(y.shards[0].other(node), "info", "replication"), "master_link_status:up")
	})
	return node
}

const pollPause = 25 * time.Millisecond

// ask returns a reply as text, or nothing if the server fails or refuses.
func (y *topology) ask(server *servers.Redis, command ...any) string {
	reply, _ := server.Ask(y.ctx, command...)
	return reply
}

func (y *topology) await(server *servers.Redis, want string, command ...any) {
	y.until(want, func() bool {
		time.Sleep(pollPause)
		return strings.Contains(y.ask(server, command...), want)
	})
}

func port(server *servers.Redis) string {
	_, port, _ := net.SplitHostPort(server.Addr)
	return port
}

// dial connects from the instance's host. Each instance has its own nearest
// Sentinel, which go-redis then listens to, so they hear of a failover apart.
func (r role) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	if i := slices.Index(r.Sentinels, addr); i >= 0 && i != r.Index {
		time.Sleep(30 * time.Millisecond)
	}
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: r.Host.AsSlice()}}
	return dialer.DialContext(ctx, network, addr)
}

func (r role) store(in *instance) *redisstore.Store {
	switch {
	case r.Sentinels != nil:
		options := &redis.FailoverOptions{MasterName: masterName, SentinelAddrs: r.Sentinels, Dialer: r.dial}
		return redisstore.New(redis.NewFailoverClient(options), redisstore.Sentinels(options))
	case r.Cluster != nil:
		return redisstore.New(redis.NewClusterClient(&redis.ClusterOptions{Addrs: r.Cluster, Dialer: r.dial}))
	}
	client := redis.NewClient(&redis.Options{Addr: r.Redis})
	client.AddHook(link{in, client})
	return redisstore.New(client)
}
