package loaders_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fanin-go/fanin/internal/memstore"
	"github.com/fanin-go/fanin/loaders"
)

func TestTTLsAreJitteredDownAndShorterForNotFound(t *testing.T) {
	for _, options := range []loaders.Options{processOnly, redisOnly} {
		withNode(t, options, func(t *testing.T, n *node) {
			fetched := func(after time.Duration, ids []int) uint64 {
				elapse(after)
				before := n.stats().SourceKeys
				n.LoadMany(newScope(t), ids)
				return n.stats().SourceKeys - before
			}
			fetched(0, append(idsUpTo(200), 1, 99))
			wantEqual(t, "absent keys after 5m", fetched(5*time.Minute, []int{99}), 0)
			wantEqual(t, "absent keys after 7m", fetched(2*time.Minute, []int{99}), 1)
			wantEqual(t, "keys after 53m", fetched(46*time.Minute, idsUpTo(200)), 0)
			if expired := fetched(4*time.Minute, idsUpTo(200)); expired == 0 || expired == 200 {
				t.Fatalf("%d of 200 keys expired together", expired)
			}
			wantEqual(t, "keys after 60m", fetched(3*time.Minute, []int{1}), 1)
		})
	}
}

func TestPromotedValueKeepsOnlyItsRemainingLife(t *testing.T) {
	withNode(t, bothLayers, func(t *testing.T, n *node) {
		n.peer(bothLayers).want(1, "v1")
		n.db.write(1, "v2")
		elapse(50 * time.Minute)
		n.want(1, "v1")
		n.want(1, "v1")
		wantEqual(t, "hits", n.stats().ProcessHits, 1)
		elapse(10 * time.Minute)
		n.want(1, "v2")
	})
}

func TestProcessLayerIsBoundedByBytes(t *testing.T) {
	withConfig(t, loaders.Config{ProcessBytes: 10_000}, processOnly, func(t *testing.T, n *node) {
		n.LoadMany(newScope(t), idsUpTo(1000))
		elapse(2 * time.Second)
		if memory := n.group.Stats().Memory; memory.Entries == 0 || memory.Bytes > 10_000 {
			t.Fatalf("the layer holds %+v", memory)
		}
	})
}

func TestProcessHitWaitsForNoBatch(t *testing.T) {
	withNode(t, processOnly, func(t *testing.T, n *node) {
		n.want(1, "v1")
		began := time.Now()
		n.want(1, "v1")
		wantEqual(t, "wait", time.Since(began), 0)
	})
}

func TestNewVersionMissesButSharesInvalidations(t *testing.T) {
	withNode(t, bothLayers, func(_ *testing.T, old *node) {
		old.want(1, "v1")
		old.db.write(1, "v2")
		options := bothLayers
		options.Version = "2"
		deployed := old.peer(options)
		deployed.want(1, "v2")
		deployed.update(1, "v3")
		old.want(1, "v3")
	})
}

func TestUndecodableBytesAreAMiss(t *testing.T) {
	withNode(t, redisOnly, func(t *testing.T, n *node) {
		n.want(1, "v1")
		synctest.Wait()
		n.store.Store.(*memstore.Store).Corrupt([]byte("\xffjunk"))
		n.want(1, "v1")
		wantEqual(t, "errors", n.stats().Errors, loaders.ErrorStats{Codec: 1})
	})
}

// reversing is a codec that counts its uses.
type reversing struct{ decoded atomic.Int32 }

func (*reversing) Marshal(value string) ([]byte, error) {
	data := []byte(value)
	slices.Reverse(data)
	return data, nil
}

func (r *reversing) Unmarshal(data []byte) (string, error) {
	r.decoded.Add(1)
	data, err := r.Marshal(string(data))
	return string(data), err
}

func TestSourceCanSupplyItsCodec(t *testing.T) {
	withNode(t, loaders.Options{}, func(t *testing.T, n *node) {
		source, codec := loaders.Func(n.db.fetch), &reversing{}
		source.Codec, source.Fingerprint = codec, "1"
		l := loaders.New(n.group, "coded", source, redisOnly)
		for range 2 {
			value, _ := l.Load(newScope(t), 1)
			wantEqual(t, "value", value, "v1")
			synctest.Wait()
		}
		wantEqual(t, "decoded", codec.decoded.Load(), 1)
	})
}

func TestOversizedValueIsServedButNotCached(t *testing.T) {
	for _, options := range []loaders.Options{processOnly, redisOnly} {
		withNode(t, options, func(t *testing.T, n *node) {
			huge := strings.Repeat("x", 8<<20+1)
			n.db.write(1, huge)
			for range 2 {
				value, _ := n.Load(newScope(t), 1)
				wantEqual(t, "length", len(value), len(huge))
				synctest.Wait()
			}
			n.db.wantBatches(t, "[1] [1]")
			wantEqual(t, "oversized", n.stats().Oversized, 2)
		})
	}
}

func TestBreakerSparesRequestsTheDeadline(t *testing.T) {
	withNode(t, bothLayers, func(t *testing.T, n *node) {
		for range 5 {
			n.stall(&n.store.CatchUps)
			n.want(1, "v1")
		}
		began := time.Now()
		n.want(1, "v1")
		wantEqual(t, "wait", time.Since(began), 0)
		wantEqual(t, "breaker", n.group.Stats().Breaker, "open")
		elapse(2 * time.Second)
		n.want(1, "v1")
		n.want(1, "v1")
		wantEqual(t, "hits", n.stats().ProcessHits, 1)
	})
}

func TestFailedCatchUpSkipsTheProcessLayerAndFlights(t *testing.T) {
	withNode(t, processOnly, func(t *testing.T, n *node) {
		n.want(1, "v1")
		n.hold(2)
		n.store.CatchUps.Fail(errBroken)
		n.begin(newScope(t), 1)
		n.want(2, "v1")
		n.db.wantBatches(t, "[1] [1 2] [2]")
	})
}

func TestConcurrentScopesShareACatchUp(t *testing.T) {
	withNode(t, processOnly, func(t *testing.T, n *node) {
		gate := n.stall(&n.store.CatchUps)
		for range 20 {
			go n.begin(newScope(t), 1)
			elapse(0)
		}
		gate.Open()
		elapse(time.Second)
		wantEqual(t, "catch-ups", n.store.CatchUps.Calls(), 2)
		n.db.wantBatches(t, "[1]")
	})
}

func TestMaxStalenessSkipsTheCatchUp(t *testing.T) {
	withConfig(t, loaders.Config{MaxStaleness: time.Second}, bothLayers, func(t *testing.T, n *node) {
		n.want(1, "v1")
		n.peer(bothLayers).update(1, "v2")
		n.want(1, "v1")
		wantEqual(t, "catch-ups", n.store.CatchUps.Calls(), 1)
		elapse(time.Second)
		n.want(1, "v2")
		n.update(1, "v3")
		n.want(1, "v3")
	})
}

func TestFailedInvalidationIsRetried(t *testing.T) {
	for extra, neighbour := range map[int]string{0: "v1", 10_001: "v2"} {
		withNode(t, bothLayers, func(t *testing.T, n *node) {
			other := n.peer(bothLayers)
			for _, instance := range []*node{n, other} {
				instance.LoadMany(newScope(t), []int{1, 2})
			}
			n.db.write(1, "v2")
			n.db.write(2, "v2") // only an overflow invalidates it
			n.store.Invalidations.Fail(errBroken)
			wantIs(t, n.Invalidate(t.Context(), append(idsUpTo(extra), 1)...), errBroken)
			elapse(time.Minute)
			wantEqual(t, "pending", n.group.Stats().Log.PendingInvalidations, 1)
			n.want(1, "v2")
			other.want(1, "v1")
			n.store.Invalidations.Fail(nil)
			elapse(time.Second)
			wantEqual(t, "pending", n.group.Stats().Log.PendingInvalidations, 0)
			other.want(1, "v2")
			other.want(2, neighbour)
		})
	}
}

func TestCloseTriesPendingInvalidations(t *testing.T) {
	for _, last := range []error{nil, errBroken} {
		withNode(t, bothLayers, func(t *testing.T, n *node) {
			n.store.Invalidations.Fail(errBroken)
			wantIs(t, n.Invalidate(t.Context(), 1), errBroken)
			n.store.Invalidations.Fail(last)
			wantEqual(t, "Close failed", n.group.Close(context.Background()) != nil, last != nil)
			wantEqual(t, "tries", n.store.Invalidations.Calls(), 2)
		})
	}
}
