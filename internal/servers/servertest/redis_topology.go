package servertest

import (
	"testing"

	"github.com/fanin-go/fanin/internal/servers"
)

// Sentinel returns a primary with a replica, and a Sentinel that watches them.
func Sentinel(t testing.TB) *servers.Sentinel {
	t.Helper()
	sentinel, err := servers.Watch(t.Context(), Redis(t, "--sentinel"), Redis(t), Redis(t))
	check(t, err)
	return sentinel
}

// Cluster returns a Redis Cluster of three primaries, with one replica each or none.
func Cluster(t testing.TB, replication servers.Replication) *servers.Cluster {
	t.Helper()
	node := func() *servers.Redis { return Redis(t, "--cluster-enabled", "yes") }
	cluster := &servers.Cluster{}
	for range 3 {
		cluster.Primaries = append(cluster.Primaries, node())
		if replication == servers.WithReplicas {
			cluster.Replicas = append(cluster.Replicas, node())
		}
	}
	check(t, cluster.Form(t.Context()))
	return cluster
}
