package loaders_test

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fanin-go/fanin/loaders"
)

func TestPromotedValueLivesNoLongerThanTheProcessTTL(t *testing.T) {
	options := bothLayers
	options.ProcessTTL = time.Minute
	withNode(t, options, func(t *testing.T, n *node) {
		n.peer(redisOnly).want(1, "v1")
		synctest.Wait()
		n.want(1, "v1")
		elapse(time.Minute + time.Second)
		n.want(1, "v1")
		wantEqual(t, "Redis hits", n.stats().RedisHits, 2)
	})
}

func TestValueThatExpiresDuringItsReadIsNotPromoted(t *testing.T) {
	options := bothLayers
	options.RedisTTL, options.ReadTimeout = time.Minute, time.Hour
	withNode(t, options, func(t *testing.T, n *node) {
		n.peer(options).want(1, "v1")
		synctest.Wait()
		n.db.write(1, "v2")
		gate := n.stall(&n.store.Reads)
		hit := n.begin(newScope(t), 1)
		elapse(2 * time.Minute)
		gate.Open()
		hit.want("v1")
		n.want(1, "v2")
	})
}

// deploy loads one key on a new instance, from a source that gives value.
func deploy[V any](t *testing.T, n *node, fingerprint string, value V) V {
	t.Helper()
	source := loaders.Func(func(context.Context, []int) (map[int]V, error) { return map[int]V{1: value}, nil })
	source.Fingerprint = fingerprint
	l := loaders.New(openGroup(t, loaders.Config{Store: n.store}), "row", source, redisOnly)
	got, err := l.Load(newScope(t), 1)
	wantIs(t, err, nil)
	elapse(time.Second)
	return got
}

func TestEntryOfAnotherTypeOrStatementIsAMiss(t *testing.T) {
	// One type's bytes would decode as the other.
	type named struct{ Name string }
	type addressed struct{ Email string }
	withNode(t, loaders.Options{}, func(t *testing.T, n *node) {
		deploy(t, n, "select 1", named{"old"})
		wantEqual(t, "no change", deploy(t, n, "select 1", named{"new"}), named{"old"})
		wantEqual(t, "another statement", deploy(t, n, "select 2", named{"new"}), named{"new"})
		wantEqual(t, "another type", deploy(t, n, "select 1", addressed{"new"}), addressed{"new"})
	})
}

// exiting is a codec that never returns from decoding.
type exiting struct{ exit func() }

func (exiting) Marshal(value string) ([]byte, error) { return []byte(value), nil }
func (e exiting) Unmarshal([]byte) (string, error)   { e.exit(); return "", nil }

func TestCodecThatPanicsOrExitsCostsOnlyAMiss(t *testing.T) {
	for name, exit := range map[string]func(){"panic": func() { panic("secret") }, "Goexit": runtime.Goexit} {
		withNode(t, loaders.Options{}, func(t *testing.T, n *node) {
			source := loaders.Func(n.db.fetch)
			source.Codec, source.Fingerprint = exiting{exit}, "1"
			l := loaders.New(n.group, "coded", source, redisOnly)
			for range 2 {
				value, _ := l.Load(newScope(t), 1)
				wantEqual(t, name+": value", value, "v1")
				synctest.Wait()
			}
			if name == "panic" { // Goexit ends the whole read
				wantEqual(t, "errors", n.group.Stats().Loaders[1].Errors, loaders.ErrorStats{Codec: 1})
			}
		})
	}
}

func TestBreakerOpensWhenOnlySomeCallsFail(t *testing.T) {
	withNode(t, bothLayers, func(t *testing.T, n *node) {
		n.store.Reads.Fail(errBroken) // the log's node still answers
		for _, id := range idsUpTo(10) {
			wantEqual(t, "breaker", n.group.Stats().Breaker, "closed")
			n.want(id, "v1")
		}
		wantEqual(t, "breaker", n.group.Stats().Breaker, "open")
	})
}
