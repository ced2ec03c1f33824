package loaders_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/memstore"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/reqscope"
)

var (
	errBroken = errors.New("broken")

	uncachedPublic = loaders.Options{Share: loaders.Public}
	processOnly    = loaders.Options{Share: loaders.Public, ProcessTTL: time.Hour}
	redisOnly      = loaders.Options{Share: loaders.Public, RedisTTL: time.Hour}
	bothLayers     = loaders.Options{Share: loaders.Public, ProcessTTL: time.Hour, RedisTTL: time.Hour}
)

// table is a source in which every id but 99 is "v1" until it is written.
type table struct {
	memstore.Point
	// before runs first in each fetch, and can fail it.
	before func(ctx context.Context, ids []int) error

	mu      sync.Mutex // guards rows and batches
	rows    map[int]string
	batches [][]int
}

func newTable() *table { return &table{rows: map[int]string{99: ""}} }

func (db *table) write(id int, value string) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.rows[id] = value
}

func (db *table) fetch(ctx context.Context, ids []int) (map[int]string, error) {
	db.mu.Lock()
	db.batches = append(db.batches, slices.Sorted(slices.Values(ids)))
	db.mu.Unlock()
	if db.before != nil {
		if err := db.before(ctx, ids); err != nil {
			return nil, err
		}
	}
	return memstore.Pass(&db.Point, func() (map[int]string, error) {
		db.mu.Lock()
		defer db.mu.Unlock()
		found := map[int]string{}
		for _, id := range ids {
			if row, written := db.rows[id]; row != "" || !written {
				found[id] = cmp.Or(row, "v1")
			}
		}
		return found, nil
	})
}

// wantBatches checks the batches since its last call, in any order.
func (db *table) wantBatches(t *testing.T, want string) {
	t.Helper()
	db.mu.Lock()
	defer db.mu.Unlock()
	slices.SortFunc(db.batches, slices.Compare)
	wantEqual(t, "batches", fmt.Sprint(db.batches), "["+want+"]")
	db.batches = nil
}

// node is one instance with one loader.
type node struct {
	*loaders.Loader[int, string]
	t       *testing.T
	db      *table
	group   *loaders.Group
	store   *memstore.Gated
	options loaders.Options
}

func openGroup(t *testing.T, config loaders.Config) *loaders.Group {
	t.Helper()
	config.Namespace = "test"
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	group, err := loaders.NewGroup(config)
	wantIs(t, err, nil)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		_ = group.Close(ctx) // some tests end with a broken store
	})
	return group
}

func startNode(t *testing.T, db *table, store cache.Store, config loaders.Config, options loaders.Options) *node {
	t.Helper()
	n := &node{t: t, db: db, store: &memstore.Gated{Store: store}, options: options}
	config.Store = n.store
	n.group = openGroup(t, config)
	options.Version = cmp.Or(options.Version, "1")
	n.Loader = loaders.New(n.group, "user", loaders.Func(db.fetch), options)
	return n
}

// bubble runs test on a fake clock, and on one core so that the operating system
// cannot split a wave.
func bubble(t *testing.T, test func(*testing.T)) {
	t.Helper()
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, test)
}

// withNode runs test in a bubble, on an instance with a store in memory.
func withNode(t *testing.T, options loaders.Options, test func(*testing.T, *node)) {
	t.Helper()
	withConfig(t, loaders.Config{}, options, test)
}

func withConfig(t *testing.T, config loaders.Config, options loaders.Options, test func(*testing.T, *node)) {
	t.Helper()
	bubble(t, func(t *testing.T) { test(t, startNode(t, newTable(), memstore.New(), config, options)) })
}

// peer starts another instance on the same table and store.
func (n *node) peer(options loaders.Options) *node {
	return startNode(n.t, n.db, n.store.Store, loaders.Config{}, options)
}

func (n *node) stats() loaders.LoaderStats { return n.group.Stats().Loaders[0] }

func (n *node) stall(p *memstore.Point) *memstore.Gate {
	gate := p.Stall()
	n.t.Cleanup(gate.Open)
	return gate
}

// update writes a row and invalidates it.
func (n *node) update(id int, value string) {
	n.t.Helper()
	n.db.write(id, value)
	wantIs(n.t, n.Invalidate(n.t.Context(), id), nil)
}

// want loads id in a new scope.
func (n *node) want(id int, value string) {
	n.t.Helper()
	n.wantIn(newScope(n.t), id, value)
}

func (n *node) wantIn(ctx context.Context, id int, value string) {
	n.t.Helper()
	n.begin(ctx, id).want(value)
}

// loading is a load that runs beside the test.
type loading struct {
	t    *testing.T
	wait func() (string, error)
}

func (n *node) begin(ctx context.Context, id int) loading {
	thunk, done := n.LoadThunk(ctx, id), make(chan struct{})
	go func() {
		defer close(done)
		_, _ = thunk() // it keeps its result
	}()
	return loading{n.t, func() (string, error) { <-done; return thunk() }}
}

// hold starts a load of id in a new scope, and stalls it once it has read its row.
func (n *node) hold(id int) (loading, *memstore.Gate) {
	gate := n.stall(&n.db.Point)
	l := n.begin(newScope(n.t), id)
	<-gate.Reached
	return l, gate
}

func (l loading) want(value string) {
	l.t.Helper()
	got, err := l.wait()
	wantIs(l.t, err, nil)
	wantEqual(l.t, "value", got, value)
}

func (l loading) wantError(target error) {
	l.t.Helper()
	_, err := l.wait()
	wantIs(l.t, err, target)
}

func newScope(t *testing.T) context.Context {
	ctx, done := reqscope.OpenNew(t.Context())
	t.Cleanup(done)
	return ctx
}

type tenantKey struct{}

func asTenant(ctx context.Context, tenant string) context.Context {
	return context.WithValue(ctx, tenantKey{}, tenant)
}

func tenantOf(ctx context.Context) (string, error) {
	tenant, _ := ctx.Value(tenantKey{}).(string)
	return tenant, nil
}

func idsUpTo(n int) []int {
	ids := make([]int, n)
	for i := range ids {
		ids[i] = 100 + i
	}
	return ids
}

// elapse moves a bubble's clock, and lets everything that was due happen.
func elapse(d time.Duration) {
	synctest.Sleep(d)
}

func wantEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func wantIs(t *testing.T, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got the error %v, want %v", err, target)
	}
}
