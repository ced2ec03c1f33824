package loaders_test

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/cache/redisstore"
	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
)

// onFullRedis starts two instances that have loaded row 1, and then leaves Redis no memory.
func onFullRedis(t *testing.T) (a, b *node, client redis.UniversalClient) {
	client = redisClient(t, servertest.Redis(t).Addr)
	a, b = twoNodes(t, client, bothLayers)
	a.filling(func() { a.want(1, "v1") })
	b.want(1, "v1")
	wantIs(t, client.ConfigSet(t.Context(), "maxmemory", "1").Err(), nil)
	return a, b, client
}

func TestAnInvalidationReachesOtherInstancesThroughAFullRedis(t *testing.T) {
	a, b, client := onFullRedis(t)
	stalled, gate := b.hold(2)
	a.update(1, "v2")
	a.update(2, "v2")
	b.want(1, "v2")
	b.want(2, "v2") // shares no flight
	a.update(1, "v3")
	b.want(1, "v3")

	// Another instance makes the new log, and b must not take it for the old one.
	wantIs(t, client.ConfigSet(t.Context(), "maxmemory", "0").Err(), nil)
	a.want(1, "v3")
	gate.Open()
	stalled.want("v1")
	hits := b.stats().ProcessHits
	servertest.Eventually(t, "process hits", func() bool {
		b.want(1, "v3")
		b.want(2, "v2")
		return b.stats().ProcessHits > hits
	})
}

func TestAFullRedisLeavesTheProcessLayerItsHits(t *testing.T) {
	a, _, _ := onFullRedis(t)
	for range 2 {
		for _, id := range idsUpTo(30) {
			a.want(id, "v1")
		}
	}
	wantEqual(t, "hits", a.stats().ProcessHits, 30)
	wantEqual(t, "errors", a.stats().Errors, loaders.ErrorStats{Redis: 30})
	wantEqual(t, "breaker", a.group.Stats().Breaker, "closed")
}

func TestRefusedFillsLeaveTheBreakerClosed(t *testing.T) {
	withNode(t, bothLayers, func(t *testing.T, n *node) {
		n.store.Fills.Fail(cache.ErrRefused)
		for range 2 {
			for _, id := range idsUpTo(30) {
				n.want(id, "v1")
			}
		}
		wantEqual(t, "hits", n.stats().ProcessHits, 30)
	})
}

func TestNewGroupRefusesAPlainClientOnACluster(t *testing.T) {
	client := redisClient(t, servertest.Redis(t, "--cluster-enabled", "yes").Addr)
	_, err := loaders.NewGroup(loaders.Config{Namespace: "shop", Store: redisstore.New(client)})
	if err == nil || !strings.Contains(err.Error(), "redis.NewClusterClient") {
		t.Fatalf("got the error %v, want one that names the way out", err)
	}
}
