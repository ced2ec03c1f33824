package loaders_test

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fanin-go/fanin/loaders"
)

func TestEachFieldOfAnOverlayTakesEffect(t *testing.T) {
	options := uncachedPublic
	options.NoMemo, options.NoCoalescing = true, true
	withDial(t, options, func(t *testing.T, n *node, d *dial) {
		d.set(loaders.Policy{
			Memo: new(true), Coalesce: new(true),
			ProcessTTL: new(time.Second), RedisTTL: new(2 * time.Second), NotFoundTTL: new(3 * time.Millisecond),
			ReadTimeout: new(4 * time.Millisecond), StaleFor: new(5 * time.Second),
			ProcessRamp: new(6.0), RedisRamp: new(7.0), ShadowRamp: new(8.0),
		})
		n.want(1, "v1")
		wantEqual(t, "policy", n.stats().Policy, loaders.PolicyStats{
			Memo: true, Coalesce: true, ProcessTTLMs: 1000, RedisTTLMs: 2000, NotFoundTTLMs: 3,
			ReadTimeoutMs: 4, StaleForMs: 5000, ProcessRamp: 6, RedisRamp: 7, ShadowRamp: 8,
		})
	})
}

func TestCoalescingCanBeTurnedOnAtRunTime(t *testing.T) {
	options := processOnly
	options.NoCoalescing = true
	withDial(t, options, func(t *testing.T, n *node, d *dial) {
		d.set(loaders.Policy{Coalesce: new(true)})
		_, gate := n.hold(1)
		follower := n.begin(newScope(t), 1)
		gate.Open()
		follower.want("v1")
		n.db.wantBatches(t, "[1]")
	})
}

func TestShorterTTLAppliesToStoredValues(t *testing.T) {
	for options, shorter := range map[*loaders.Options]loaders.Policy{
		&processOnly: {ProcessTTL: new(time.Minute)},
		&redisOnly:   {RedisTTL: new(time.Minute)},
	} {
		withDial(t, *options, func(_ *testing.T, n *node, d *dial) {
			n.want(1, "v1")
			n.db.write(1, "v2")
			elapse(2 * time.Minute)
			n.want(1, "v1")
			d.set(shorter)
			n.want(1, "v2")
		})
	}
}

func TestOffSwitchAppliesWithinASecondAndCoversTheMemo(t *testing.T) {
	withDial(t, bothLayers, func(t *testing.T, n *node, d *dial) {
		n.want(1, "v1")
		d.policy.Store(&loaders.Policy{Disabled: true}) // with no RefreshPolicy
		elapse(time.Second)
		ctx := newScope(t)
		for _, value := range []string{"v2", "v3"} {
			n.db.write(1, value)
			n.wantIn(ctx, 1, value)
		}
	})
}

func TestFailingProviderIsLogged(t *testing.T) {
	var log bytes.Buffer
	provider := loaders.PolicyFunc(func(context.Context, string, string) (loaders.Policy, error) {
		return loaders.Policy{}, errBroken
	})
	withConfig(t, loaders.Config{Policy: provider, Logger: slog.New(slog.NewTextHandler(&log, nil))}, bothLayers, func(t *testing.T, n *node) {
		n.want(1, "v1")
		wantEqual(t, "lines", strings.Count(log.String(), "loader=user error=broken"), 1)
	})
}

func TestShadowAndPartitionCohortsArePinned(t *testing.T) {
	options := processOnly
	options.Share, options.ShadowRamp = loaders.PartitionBy(tenantOf), 50
	withNode(t, options, func(t *testing.T, n *node) {
		sample := func(tenant string) (members string) {
			n.LoadMany(asTenant(newScope(t), tenant), idsUpTo(40))
			for _, id := range idsUpTo(40) {
				before := n.stats().Shadow.Match
				n.wantIn(asTenant(newScope(t), tenant), id, "v1")
				elapse(time.Second)
				members += string(".1"[n.stats().Shadow.Match-before])
			}
			return members
		}
		wantEqual(t, "cohorts", []string{sample("a"), sample("b")}, []string{
			"11...1.1.11.11.1...1.11...1..1.1..1.1.11",
			"1..11.....1...1...11..1111.111111..11...",
		})
	})
}

// A memo hit returns before the policy is looked up, so this takes process hits.
func TestProviderAddsNoAllocationToAProcessHit(t *testing.T) {
	options := processOnly
	options.NoMemo = true
	var allocations []float64
	for _, provider := range []loaders.PolicyProvider{nil, &dial{}} {
		withConfig(t, loaders.Config{Policy: provider}, options, func(t *testing.T, n *node) {
			ctx := newScope(t)
			n.wantIn(ctx, 1, "v1")
			synctest.Wait()
			allocations = append(allocations, testing.AllocsPerRun(1000, func() { _, _ = n.Load(ctx, 1) }))
			n.db.wantBatches(t, "[1]")
		})
	}
	wantEqual(t, "allocations with a provider", allocations[1], allocations[0])
}
