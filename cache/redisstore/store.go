// Package redisstore keeps a group's shared values, their tokens and the
// invalidation log in Redis or Valkey, through go-redis.
//
// It works on a standalone server, behind Sentinel and on Redis Cluster, from
// Redis 6.2 on. Tokens and log cursors count only on the primary that made
// them, so a failover or a restore cannot bring an invalidated value back. Behind
// Sentinel and on a cluster, a primary counts only while a majority names it.
package redisstore

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/fanin-go/fanin/cache"
	"github.com/redis/go-redis/v9"
)

// Store is a [cache.Store] on Redis. It is safe for concurrent use, and
// several groups may share one.
type Store struct {
	// Exactly one of these three is set.
	server  *redis.Client
	cluster *redis.ClusterClient
	refusal error

	skipPrimaryCheck bool
	failover         *redis.FailoverOptions
	history          history
	// Each is nil if the client cannot lead to such a deployment.
	sentinels, shards *lease
	shedding          atomic.Bool
}

var _ cache.Store = (*Store)(nil)

// Option changes how [New] sets up a store.
type Option func(*Store)

// SkipPrimaryCheck stops the store from asking which primary answers, and who
// names it. It is for servers that deny INFO, and for miniredis. A failover, or
// a restart from an old snapshot, can then bring invalidated values back until
// they expire.
func SkipPrimaryCheck() Option {
	return func(s *Store) { s.skipPrimaryCheck = true }
}

// New returns a store that uses client, and never closes it. It sends nothing
// to the server. [Store.Check] says whether the client is usable.
func New(client redis.UniversalClient, opts ...Option) *Store {
	s := &Store{}
	for _, opt := range opts {
		opt(s)
	}
	s.refusal = s.adopt(client)
	return s
}

const staleReplicas = "a replica can return a value that has just been invalidated"

var errNilClient = errors.New("redisstore: the client is nil; pass one from redis.NewClient, NewFailoverClient or NewClusterClient")

func (s *Store) adopt(client redis.UniversalClient) error {
	switch client := client.(type) {
	case nil:
		return errNilClient
	case *redis.Client:
		if client == nil {
			return errNilClient
		}
		s.server = client
		if isFailoverClient(client) || s.failover != nil && s.failover.MasterName != "" {
			s.sentinels = &lease{voters: newSentinels(s.anyPrimary, s.failover)}
		}
	case *redis.ClusterClient:
		if client == nil {
			return errNilClient
		}
		if option := replicaOption(client.Options()); option != "" {
			return fmt.Errorf("redisstore: the client has %s set, and %s; give the store a client without it", option, staleReplicas)
		}
		s.cluster, s.shards = client, &lease{voters: &shards{cluster: client}}
		if client.Options().ClusterSlots != nil { // as NewFailoverClusterClient sets it
			s.sentinels = &lease{voters: newSentinels(s.anyPrimary, s.failover)}
		}
	case *redis.Ring:
		return errors.New("redisstore: a Ring is not supported: a shard that leaves and rejoins brings back the values " +
			"that were invalidated meanwhile; use one server, Sentinel or Redis Cluster")
	default:
		return fmt.Errorf("redisstore: cannot tell which server a %T talks to; pass the *redis.Client or *redis.ClusterClient itself", client)
	}
	return nil
}

// isFailoverClient goes by the address that NewFailoverClient sets.
func isFailoverClient(client *redis.Client) bool { return client.Options().Addr == "FailoverClient" }

func replicaOption(options *redis.ClusterOptions) string {
	switch {
	case options.RouteByLatency:
		return "RouteByLatency"
	case options.RouteRandomly:
		return "RouteRandomly"
	case options.ReadOnly:
		return "ReadOnly (or ReplicaOnly)"
	}
	return ""
}

func (s *Store) anyPrimary(ctx context.Context) (*redis.Client, error) {
	if s.server != nil {
		return s.server, nil
	}
	return s.cluster.MasterForKey(ctx, "any")
}

// leaseFor returns the lease that a server needs, or nil if nobody elects it.
func (s *Store) leaseFor(clustered bool) *lease {
	switch {
	case s.skipPrimaryCheck:
		return nil
	case clustered:
		return s.shards
	}
	return s.sentinels
}
