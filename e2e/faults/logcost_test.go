package faults

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/cache/redisstore"
	"github.com/fanin-go/fanin/internal/servers"
	"github.com/fanin-go/fanin/internal/servers/servertest"
)

// reportServerCPU runs the benchmark's loop, and reports what each turn has cost
// the one thread of Redis that runs commands.
func reportServerCPU(b *testing.B, client *redis.Client, turn func()) {
	used := func() (seconds float64) {
		for _, field := range []string{"used_cpu_user_main_thread", "used_cpu_sys_main_thread"} {
			n, err := infoNumber(b.Context(), client, "cpu", field)
			must(b, err)
			seconds += n
		}
		return seconds
	}
	before := used()
	for b.Loop() {
		turn()
	}
	b.ReportMetric((used()-before)*1e6/float64(b.N), "redis-µs/op")
}

func BenchmarkLogCost(b *testing.B) {
	b.Run("server", func(b *testing.B) {
		client := newRedisClient(b)
		measureLog(b, redisstore.New(client), client)
	})
	b.Run("cluster", func(b *testing.B) {
		cluster := redis.NewClusterClient(&redis.ClusterOptions{Addrs: servertest.Cluster(b, servers.NoReplicas).Addrs()})
		defer cluster.Close()
		node, err := cluster.MasterForKey(b.Context(), logKey)
		must(b, err)
		measureLog(b, redisstore.New(cluster), node)
	})
}

// measureLog takes a client of the server that has the log.
func measureLog(b *testing.B, store *redisstore.Store, client *redis.Client) {
	serial := 0
	invalidate := func(b *testing.B, entities int) {
		targets := make([]cache.Target, entities)
		for i := range targets {
			serial++
			targets[i] = cache.Target{Level: cache.Entity, Name: "user", ID: strconv.Itoa(serial)}
		}
		must(b, store.Invalidate(b.Context(), namespace, targets))
	}
	for range 10_000 { // a full log, which each append trims
		invalidate(b, 1)
	}
	for _, entities := range []int{1, 100} {
		b.Run(fmt.Sprintf("invalidate/entities=%d", entities), func(b *testing.B) {
			reportServerCPU(b, client, func() { invalidate(b, entities) })
		})
	}
	for _, entries := range []int{0, 10, 100} {
		b.Run(fmt.Sprintf("catch-up/entries=%d", entries), func(b *testing.B) {
			invalidate(b, 1)
			start, err := store.Changes(b.Context(), namespace, "")
			must(b, err)
			for range entries {
				invalidate(b, 1)
			}
			reportServerCPU(b, client, func() {
				if changes, err := store.Changes(b.Context(), namespace, start.Cursor); err != nil || changes.Lost || len(changes.Targets) != entries {
					b.Fatalf("got %+v and %v", changes, err)
				}
			})
		})
	}
}
