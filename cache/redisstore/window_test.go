package redisstore

import (
	"testing"
	"time"

	"github.com/fanin-go/fanin/internal/servers"
	"github.com/fanin-go/fanin/internal/servers/servertest"
)

// window returns for how long f is still served a value by the old primary, after
// the first moment at which begun is true. It polls without pause.
func window(b *testing.B, f *fixture, begun func() bool) time.Duration {
	limit := time.Now().Add(time.Minute)
	for !begun() {
		if time.Now().After(limit) {
			b.Fatal("the primary was not deposed")
		}
	}
	start := time.Now()
	for time.Now().Before(limit) {
		if entries, err := f.store.Read(b.Context(), f.space, ids(1)); err != nil || entries[0].Payload == nil {
			return time.Since(start)
		}
	}
	b.Fatal("the old primary is still serving")
	return 0
}

// BenchmarkDeposedPrimary measures the windows that docs/redis.md states. Run
// it with -benchtime 1x.
func BenchmarkDeposedPrimary(b *testing.B) {
	promoted := func(p pair) func() bool {
		return func() bool { return replicationField(b, p.replica, "role") == "master" }
	}
	for name, depose := range map[string]func(*testing.B) time.Duration{
		"Sentinel": func(b *testing.B) time.Duration {
			sentinel := servertest.Sentinel(b)
			f := newFixture(b, dialSentinel(b, sentinel))
			f.cache(ids(1)...)
			must(b, sentinel.Failover(b.Context()))
			return window(b, f, promoted(pairOf(b, sentinel.Primary, sentinel.Replica)))
		},
		"Cluster": func(b *testing.B) time.Duration {
			cluster := servertest.Cluster(b, servers.WithReplicas)
			p, client := pairOf(b, cluster.Primaries[0], cluster.Replicas[0]), dialCluster(b, cluster)
			f := newFixture(b, client)
			for ownerOf(b, client, f.logKey()) != cluster.Primaries[0].Addr {
				f.space.Namespace += "x"
			}
			f.cache(ids(1)...)
			must(b, p.replica.Do(b.Context(), "cluster", "failover", "takeover").Err())
			return window(b, f, promoted(p))
		},
		"cut off with a lag of 2s": func(b *testing.B) time.Duration {
			primary, replica := servertest.Redis(b), servertest.Redis(b)
			must(b, replica.Follow(b.Context(), primary))
			f := newFixture(b, dial(b, primary.Addr))
			f.cache(ids(1)...)
			f.do("config", "set", "min-replicas-max-lag", 2)
			f.do("config", "set", "min-replicas-to-write", 1)
			servertest.Eventually(b, "a good replica", func() bool { return f.callEach()["Read"] == nil })
			replica.Freeze()
			return window(b, f, func() bool { return true })
		},
	} {
		b.Run(name, func(b *testing.B) {
			var longest time.Duration
			for b.Loop() {
				longest = max(longest, depose(b))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(longest.Seconds()*1000, "window-ms")
		})
	}
}
