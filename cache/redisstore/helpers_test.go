package redisstore

import (
	"context"
	"crypto/rand"
	"net"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/fanin-go/fanin/cache"
	"github.com/redis/go-redis/v9"
)

// fixture is a store with a namespace of its own. Its methods fail the test on an error.
type fixture struct {
	t      testing.TB
	client redis.UniversalClient
	store  *Store
	space  cache.Keyspace
}

func newFixture(t testing.TB, client redis.UniversalClient, opts ...Option) *fixture {
	t.Helper()
	f := &fixture{t: t, client: client, store: New(client, opts...), space: cache.Keyspace{
		Namespace: rand.Text()[:6], Kind: "user", Loader: "user", Fingerprint: "v1", Partition: "tenant 1",
	}}
	// Stores on one client share their leases, so that only the first waits for one.
	if first, loaded := firstStores.LoadOrStore(client, f.store); loaded {
		f.store.sentinels, f.store.shards = first.(*Store).sentinels, first.(*Store).shards
	}
	must(t, f.store.Check())
	return f
}

var firstStores sync.Map // by client

// instance returns another instance of the same service.
func (f *fixture) instance(client redis.UniversalClient, opts ...Option) *fixture {
	other := newFixture(f.t, client, opts...)
	other.space = f.space
	return other
}

// in returns the same store with a changed keyspace.
func (f *fixture) in(change func(*cache.Keyspace)) *fixture {
	other := *f
	change(&other.space)
	return &other
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func ids(count int) []cache.Key {
	keys := make([]cache.Key, count)
	for i := range keys {
		keys[i].ID = strconv.Itoa(i)
	}
	return keys
}

var seven = cache.Key{ID: "7"}

func users(keys ...cache.Key) []cache.Target {
	targets := make([]cache.Target, len(keys))
	for i, key := range keys {
		targets[i] = cache.Target{Name: "user", ID: key.ID}
	}
	return targets
}

func payloadOf(key cache.Key) []byte { return []byte("user " + key.ID + "/" + key.Args) }

func (f *fixture) tokenKey(key cache.Key) string {
	return newSpeller(f.space.Namespace, f.space.Kind).token(key.ID)
}

func (f *fixture) valueKey(key cache.Key) string { return newValueSpeller(f.space, 1, key).value(key) }

func (f *fixture) logKey() string { return logKey(f.space.Namespace) }

func (f *fixture) do(args ...any) {
	f.t.Helper()
	must(f.t, f.client.Do(f.t.Context(), args...).Err())
}

// fence returns the fills that a fetch of keys would make.
func (f *fixture) fence(keys ...cache.Key) []cache.Fill {
	f.t.Helper()
	tokens, err := f.store.Fence(f.t.Context(), f.space, keys, time.Hour)
	must(f.t, err)
	fills := make([]cache.Fill, len(keys))
	for i, key := range keys {
		fills[i] = cache.Fill{Key: key, Token: tokens[i], Payload: payloadOf(key), TTL: time.Minute, Keep: time.Hour}
	}
	return fills
}

func (f *fixture) fill(fills []cache.Fill) {
	f.t.Helper()
	must(f.t, f.store.Fill(f.t.Context(), f.space, fills))
}

// cache stores keys, and checks that they are served.
func (f *fixture) cache(keys ...cache.Key) {
	f.t.Helper()
	f.fill(f.fence(keys...))
	f.wantHits(len(keys), keys...)
}

func (f *fixture) read(keys ...cache.Key) []cache.Entry {
	f.t.Helper()
	entries, err := f.store.Read(f.t.Context(), f.space, keys)
	must(f.t, err)
	return entries
}

func (f *fixture) wantHits(want int, keys ...cache.Key) {
	f.t.Helper()
	hits := 0
	for i, entry := range f.read(keys...) {
		if entry.Payload == nil {
			continue
		}
		hits++
		if !slices.Equal(entry.Payload, payloadOf(keys[i])) {
			f.t.Fatalf("key %q has the value %q", keys[i], entry.Payload)
		}
	}
	if hits != want {
		f.t.Fatalf("%d of %d keys are hits, want %d", hits, len(keys), want)
	}
}

func (f *fixture) invalidate(targets ...cache.Target) {
	f.t.Helper()
	must(f.t, f.store.Invalidate(f.t.Context(), f.space.Namespace, targets))
}

func (f *fixture) changes(cursor string) cache.Changes {
	f.t.Helper()
	changes, err := f.store.Changes(f.t.Context(), f.space.Namespace, cursor)
	must(f.t, err)
	return changes
}

// wantChanges reads all pages after cursor, and returns the new cursor.
func (f *fixture) wantChanges(cursor string, want ...cache.Target) string {
	f.t.Helper()
	var got []cache.Target
	for more := true; more; {
		changes := f.changes(cursor)
		if changes.Lost {
			f.t.Fatal("the log is reported lost")
		}
		got, cursor, more = append(got, changes.Targets...), changes.Cursor, changes.More
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("the log has %d targets %.200q, want %d", len(got), got[:min(len(got), 5)], len(want))
	}
	return cursor
}

// wantLost checks that a loss is reported once, and returns the new cursor.
func (f *fixture) wantLost(cursor string) string {
	f.t.Helper()
	changes := f.changes(cursor)
	if !changes.Lost {
		f.t.Fatalf("no loss is reported: %+v", changes)
	}
	return f.wantChanges(changes.Cursor)
}

// recorder is a go-redis hook that keeps each pipeline.
type recorder struct {
	mu    sync.Mutex // guards trips
	trips [][]redis.Cmder
}

func (r *recorder) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (r *recorder) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (r *recorder) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if name := cmds[0].Name(); name != "client" && name != "select" && name != "cluster" { // a new connection's greeting, or a renewal
			r.mu.Lock()
			r.trips = append(r.trips, slices.Clone(cmds))
			r.mu.Unlock()
		}
		return next(ctx, cmds)
	}
}

// during returns the pipelines that run sends.
func (r *recorder) during(run func()) [][]redis.Cmder {
	r.mu.Lock()
	start := len(r.trips)
	r.mu.Unlock()
	run()
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.trips[start:])
}

// eachPrimary calls visit for one primary after the other.
func eachPrimary(t testing.TB, client redis.UniversalClient, visit func(*redis.Client)) {
	t.Helper()
	cluster, ok := client.(*redis.ClusterClient)
	if !ok {
		visit(client.(*redis.Client))
		return
	}
	nodes := make(chan *redis.Client, 16)
	must(t, cluster.ForEachMaster(t.Context(), func(_ context.Context, node *redis.Client) error {
		nodes <- node
		return nil
	}))
	close(nodes)
	for node := range nodes {
		visit(node)
	}
}

// record hooks a recorder into each of the client's primaries, and counts them.
func (f *fixture) record() (r *recorder, primaries int) {
	r = &recorder{}
	eachPrimary(f.t, f.client, func(node *redis.Client) {
		node.AddHook(r)
		primaries++
	})
	return r, primaries
}

func closing[C redis.UniversalClient](t testing.TB, client C) C {
	t.Cleanup(func() { client.Close() })
	return client
}

func dial(t testing.TB, addr string) *redis.Client {
	return closing(t, redis.NewClient(&redis.Options{Addr: addr}))
}

// movingClient dials from until move is called, and to afterwards.
func movingClient(t testing.TB, from, to string) (client *redis.Client, move func()) {
	var mu sync.Mutex // guards addr and conns
	addr, conns := from, []net.Conn(nil)
	client = redis.NewClient(&redis.Options{Addr: from, Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
		mu.Lock()
		defer mu.Unlock()
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err == nil {
			conns = append(conns, conn)
		}
		return conn, err
	}})
	return closing(t, client), func() {
		mu.Lock()
		defer mu.Unlock()
		addr = to
		for _, conn := range conns {
			conn.Close()
		}
	}
}
