package servertest

import (
	"testing"

	"github.com/fanin-go/fanin/internal/servers"
)

// Network returns a network that the test may partition.
func Network(t testing.TB) *servers.Network {
	t.Helper()
	return started(t, &servers.Network{}, nil)
}

// RedisOn is like [Redis], on a new host of the network.
func RedisOn(t testing.TB, network *servers.Network, args ...string) *servers.Redis {
	t.Helper()
	server, err := network.StartRedis(args...)
	return started(t, server, err)
}
