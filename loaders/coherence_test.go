package loaders_test

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fanin-go/fanin/cache/redisstore"
	"github.com/fanin-go/fanin/internal/servers"
	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
)

var patientConfig = loaders.Config{ReadTimeout: 20 * time.Second, WriteTimeout: 20 * time.Second}

func redisClient(t *testing.T, addrs ...string) redis.UniversalClient {
	client := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: addrs})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// twoNodes starts two instances on a real Redis.
func twoNodes(t *testing.T, client redis.UniversalClient, options loaders.Options) (a, b *node) {
	db := newTable()
	return startNode(t, db, redisstore.New(client), patientConfig, options), startNode(t, db, redisstore.New(client), patientConfig, options)
}

func onRedis(t *testing.T, options loaders.Options) (a, b *node) {
	return twoNodes(t, redisClient(t, servertest.Redis(t).Addr), options)
}

// filling runs load, and waits until its fill is in Redis.
func (n *node) filling(load func()) {
	fill := n.stall(&n.store.Fills)
	load()
	<-fill.Reached
	fill.Open()
}

func TestTokenIsTakenBeforeTheSourceIsRead(t *testing.T) {
	a, b := onRedis(t, redisOnly)
	stalled, gate := a.hold(1)
	b.update(1, "v2")
	a.filling(gate.Open)
	stalled.want("v1")
	b.want(1, "v2")
}

func TestRevokedFlightStoresNothing(t *testing.T) {
	a, b := onRedis(t, bothLayers)
	stalled, gate := a.hold(1)
	b.update(1, "v2")
	a.want(2, "v1") // applies the log
	gate.Open()
	stalled.want("v1")
	a.want(1, "v2")
	b.want(1, "v2")
}

func TestInvalidationRevokesOnlyItsOwnFlights(t *testing.T) {
	a, b := onRedis(t, bothLayers)
	stalled, gate := a.hold(1)
	_, otherGate := a.hold(2)
	b.update(1, "v2")
	later, follower := a.begin(newScope(t), 1), a.begin(newScope(t), 2)
	gate.Open()
	otherGate.Open()
	stalled.want("v1")
	later.want("v2")
	follower.want("v1")
	a.db.wantBatches(t, "[1] [1] [2]")
}

func TestScopeNeverSharesAnEarlierCatchUp(t *testing.T) {
	a, b := onRedis(t, processOnly)
	a.want(1, "v1")
	gate := a.stall(&a.store.CatchUps)
	go a.begin(newScope(t), 1)
	<-gate.Reached
	b.update(1, "v2")
	// A load looks at Done only once it has chosen its catch-up.
	a.wantIn(onWait{newScope(t), gate.Open}, 1, "v2")
}

type onWait struct {
	context.Context
	waiting func()
}

func (c onWait) Done() <-chan struct{} {
	c.waiting()
	return c.Context.Done()
}

func TestLostLogDropsValuesAndFlights(t *testing.T) {
	client := redisClient(t, servertest.Redis(t).Addr)
	a, b := twoNodes(t, client, bothLayers)
	a.filling(func() { a.want(1, "v1") })
	_, gate := a.hold(2)
	b.update(1, "v2")
	b.update(2, "v2")
	wantIs(t, client.FlushAll(t.Context()).Err(), nil)
	later := a.begin(newScope(t), 2)
	gate.Open()
	later.want("v2")
	a.want(1, "v2")
	wantEqual(t, "resets", a.group.Stats().Log.Resets, 1)
}

func TestEachLayerAnswersItsShareOfABatch(t *testing.T) {
	for name, addrs := range map[string]func(*testing.T) []string{
		"standalone": func(t *testing.T) []string { return []string{servertest.Redis(t).Addr} },
		"cluster":    func(t *testing.T) []string { return servertest.Cluster(t, servers.NoReplicas).Addrs() },
	} {
		t.Run(name, func(t *testing.T) {
			a, b := twoNodes(t, redisClient(t, addrs(t)...), bothLayers)
			ids, ctx := idsUpTo(100), newScope(t)
			a.LoadMany(newScope(t), ids[:30])
			b.filling(func() { b.LoadMany(newScope(t), ids[30:60]) })
			_, errs := a.LoadMany(ctx, ids)
			wantEqual(t, "errors", errs, nil)
			wantEqual(t, "usage", a.group.Usage(ctx), []loaders.Usage{{Loader: "user", Loads: 100, ProcessHits: 30, RedisHits: 30, Batches: 1}})
			wantEqual(t, "reads", a.store.Reads.Calls(), 2)
			wantEqual(t, "keys fetched", a.stats().SourceKeys, 30+40)
		})
	}
}

func TestAbsenceIsCachedUntilAnInsert(t *testing.T) {
	a, b := onRedis(t, bothLayers)
	a.filling(func() { a.begin(newScope(t), 99).wantError(loaders.ErrNotFound) })
	b.begin(newScope(t), 99).wantError(loaders.ErrNotFound)
	a.db.wantBatches(t, "[99]")
	a.update(99, "new")
	b.want(99, "new")
}

func TestPromotedValueEndsWithItsRedisEntry(t *testing.T) {
	options := bothLayers
	options.RedisTTL = 2 * time.Second
	a, b := onRedis(t, options)
	a.filling(func() { a.want(1, "v1") })
	b.want(1, "v1")
	wantEqual(t, "promotions", b.stats().RedisHits, 1)
	b.db.write(1, "v2")
	servertest.Eventually(t, "the local copy to end", func() bool {
		value, _ := b.Load(newScope(t), 1)
		return value == "v2"
	})
}

func TestRedisOutageCostsOnlySpeed(t *testing.T) {
	server := servertest.Redis(t)
	config := loaders.Config{ReadTimeout: 200 * time.Millisecond, WriteTimeout: 200 * time.Millisecond}
	n := startNode(t, newTable(), redisstore.New(redisClient(t, server.Addr)), config, bothLayers)
	for _, outage := range []struct {
		name       string
		begin, end func()
	}{
		{"refusing", server.Kill, func() { wantIs(t, server.Restart(), nil) }},
		{"silent", server.Freeze, server.Thaw},
	} {
		_, err := n.Load(newScope(t), 1)
		wantIs(t, err, nil)
		failures := n.group.Stats().Log.Errors
		outage.begin()
		n.want(2, "v1")
		wantEqual(t, "errors counted", n.group.Stats().Log.Errors > failures, true)
		n.db.write(1, outage.name)
		wantText(t, n.Invalidate(t.Context(), 1), "did not reach the store")
		n.want(1, outage.name)
		outage.end()
		hits := n.stats().ProcessHits
		servertest.Eventually(t, "caching to resume", func() bool {
			n.want(1, outage.name)
			return n.stats().ProcessHits > hits
		})
	}
}

func TestMaxStalenessOnRedisDelaysOnlyOthersInvalidations(t *testing.T) {
	client := redisClient(t, servertest.Redis(t).Addr)
	writer, _ := twoNodes(t, client, bothLayers)
	reader := func(maxStaleness time.Duration) *node {
		config := patientConfig
		config.MaxStaleness = maxStaleness
		n := startNode(t, writer.db, redisstore.New(client), config, processOnly)
		n.want(1, "v1")
		return n
	}
	lax, strict := reader(time.Hour), reader(50*time.Millisecond)
	writer.update(1, "v2")
	lax.want(1, "v1")
	wantEqual(t, "catch-ups", lax.store.CatchUps.Calls(), 1)
	servertest.Eventually(t, "the staleness to pass", func() bool {
		value, _ := strict.Load(newScope(t), 1)
		return value == "v2"
	})
	lax.update(1, "v3")
	lax.want(1, "v3")
}
