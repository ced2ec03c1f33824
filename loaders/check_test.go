package loaders_test

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fanin-go/fanin/internal/coverage"
	"github.com/fanin-go/fanin/internal/memstore"
	"github.com/fanin-go/fanin/internal/watch"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/reqscope"
)

// inspected is a loader that watches table users, with a statement that a test can change.
type inspected struct {
	*node
	log bytes.Buffer

	mu      sync.Mutex // guards reads and failure
	reads   string
	failure error
	// hang, if set, ends each inspection.
	hang chan struct{}
}

func startInspected(t *testing.T, config loaders.Config, options loaders.Options) *inspected {
	n := &inspected{node: &node{t: t, db: newTable()}, reads: "users"}
	config.Store, config.Logger = memstore.New(), slog.New(slog.NewTextHandler(&n.log, nil))
	n.group = openGroup(t, config)
	source := loaders.Func(n.db.fetch)
	source.Inspect = func(_ context.Context, request coverage.Request) (coverage.Reading, error) {
		if !request.Plan {
			return coverage.Reading{}, nil
		}
		if n.hang != nil {
			<-n.hang
		}
		n.mu.Lock()
		defer n.mu.Unlock()
		return readingOf(n.reads), n.failure
	}
	options.Version = "1"
	n.Loader = loaders.New(n.group, "user", source, options, loaders.Watch("users"))
	return n
}

func readingOf(table string) coverage.Reading {
	return coverage.Reading{Scans: []coverage.Scan{{Family: []coverage.Table{{Name: table, Visible: true}}}}}
}

func (n *inspected) attach() {
	n.group.AttachOutbox(&watch.Outbox{Rules: n.group.Loaders()[0].Rules})
}

func (n *inspected) set(reads string, failure error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.reads, n.failure = reads, failure
}

// twice loads key 1 in two scopes, and checks the batches and the stats' reason.
func (n *inspected) twice(value, batches, reason string) {
	n.t.Helper()
	for range 2 {
		ctx, done := reqscope.OpenNew(context.Background())
		got, err := n.Load(ctx, 1)
		done()
		wantIs(n.t, err, nil)
		wantEqual(n.t, "the value", got, value)
		synctest.Wait()
	}
	n.db.wantBatches(n.t, batches)
	if got := n.group.Stats().Loaders[0].Uncached; !strings.Contains(got, reason) || reason == "" && got != "" {
		n.t.Fatalf("the reason is %q, want %q", got, reason)
	}
}

func TestALoaderThatWatchesCachesOnlyWithAnOutbox(t *testing.T) {
	bubble(t, func(t *testing.T) {
		n := startInspected(t, loaders.Config{}, bothLayers)
		n.twice("v1", "[1] [1]", "outbox.Start")
		wantEqual(t, "errors logged", strings.Count(n.log.String(), "level=ERROR"), 1)
		n.attach()
		n.twice("v1", "[1]", "")
	})
}

func TestAVerdictFollowsMigrations(t *testing.T) {
	bubble(t, func(t *testing.T) {
		n := startInspected(t, loaders.Config{}, bothLayers)
		n.attach()
		n.twice("v1", "[1]", "")

		n.set("orgs", nil)
		n.db.write(1, "v2")
		time.Sleep(time.Minute + time.Millisecond)
		n.twice("v2", "[1] [1]", `Watch("orgs")`)
		time.Sleep(10 * time.Minute)
		n.twice("v2", "[1] [1]", `Watch("orgs")`)
		wantEqual(t, "errors logged", strings.Count(n.log.String(), "level=ERROR"), 1)

		// What was cached before the fault was found must not come back.
		n.set("users", nil)
		time.Sleep(time.Minute)
		n.twice("v2", "[1]", "")
	})
}

func TestAnOutageLeavesAGoodVerdictAndDelaysAFirst(t *testing.T) {
	bubble(t, func(t *testing.T) {
		n := startInspected(t, loaders.Config{}, bothLayers)
		n.set("users", errBroken)
		n.attach()
		n.twice("v1", "[1] [1]", "could not be checked")
		n.set("users", nil)
		time.Sleep(2 * time.Second)
		n.twice("v1", "[1]", "")
		n.set("users", errBroken)
		time.Sleep(5 * time.Minute)
		n.twice("v1", "", "")
	})
}

func TestLoadsWaitOnceForAHungInspection(t *testing.T) {
	bubble(t, func(t *testing.T) {
		n := startInspected(t, loaders.Config{}, bothLayers)
		n.hang = make(chan struct{})
		began := time.Now()
		n.attach()
		n.twice("v1", "[1] [1]", "")
		wantEqual(t, "the wait", time.Since(began).Round(100*time.Millisecond), time.Second)
		close(n.hang)
		synctest.Wait()
		n.twice("v1", "[1]", "")
	})
}

func TestAPolicyThatTurnsCachingOnIsChecked(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var ttl atomic.Int64
		n := startInspected(t, loaders.Config{Policy: loaders.PolicyFunc(func(context.Context, string, string) (loaders.Policy, error) {
			return loaders.Policy{ProcessTTL: new(time.Duration(ttl.Load()))}, nil
		})}, uncachedPublic)
		n.set("orgs", nil)
		n.attach()
		wantIs(t, n.group.Check(t.Context()), nil)
		n.twice("v1", "[1] [1]", "")
		ttl.Store(int64(time.Hour))
		n.group.RefreshPolicy()
		n.twice("v1", "[1] [1]", `Watch("orgs")`)
	})
}

// 1. A load finds the gate open.
// 2. Its function shows a statement that cannot be judged.
// 3. The load would store the rows, for when the gate opens again.
func TestRowsOfAnUnjudgedStatementAreNotStored(t *testing.T) {
	bubble(t, func(t *testing.T) {
		n := startInspected(t, loaders.Config{}, bothLayers)
		n.attach()
		var mended atomic.Bool
		inspect := func(context.Context, coverage.Request) (coverage.Reading, error) {
			if mended.Load() {
				return readingOf("users"), nil
			}
			return coverage.Reading{}, errBroken
		}
		n.db.before = func(ctx context.Context, _ []int) error {
			if witness := ctx.Value(coverage.WitnessKey{}).(coverage.Witness); !witness.Knows("select") {
				witness.Saw(ctx, "select", inspect, inspect)
			}
			return nil
		}
		n.twice("v1", "[1] [1]", "could not be checked")
		n.db.write(1, "v2")
		mended.Store(true)
		time.Sleep(2 * time.Second)
		n.twice("v2", "[1]", "")
	})
}
