// Package redisstore keeps a group's shared values, their tokens and the
// invalidation log in Redis or Valkey, through go-redis.
//
// It works on a standalone server, behind Sentinel and on Redis Cluster, from
// Redis 6.2 on. Tokens and log cursors count only on the primary that made
// them, so a failover or a restore cannot bring an invalidated value back.
package redisstore

import (
	"context"
	"errors"
	"fmt"
	"time"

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
	history          history
}

var _ cache.Store = (*Store)(nil)

// Option changes how [New] sets up a store.
type Option func(*Store)

// SkipPrimaryCheck stops the store from asking which primary answers. It is
// for servers that deny INFO, and for miniredis. A failover to a lagging
// replica, or a restart from an old snapshot, can then bring invalidated
// values back until they expire.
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
	case *redis.ClusterClient:
		if client == nil {
			return errNilClient
		}
		if option := replicaOption(client.Options()); option != "" {
			return fmt.Errorf("redisstore: the client has %s set, and %s; give the store a client without it", option, staleReplicas)
		}
		s.cluster = client
	case *redis.Ring:
		return errors.New("redisstore: a Ring is not supported: a shard that leaves and rejoins brings back the values " +
			"that were invalidated meanwhile; use one server, Sentinel or Redis Cluster")
	default:
		return fmt.Errorf("redisstore: cannot tell which server a %T talks to; pass the *redis.Client or *redis.ClusterClient itself", client)
	}
	return nil
}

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

// Check returns the reason why the store's client cannot keep values fresh,
// or nil. NewGroup calls it. A server that is down is no such reason.
//
// A Sentinel client does not show its options, so Check asks its server for
// its role, and waits at most a second for that.
func (s *Store) Check() error {
	if s == nil {
		return errors.New("redisstore: the store is nil; make one with redisstore.New")
	}
	const sentinelAddr = "FailoverClient" // what NewFailoverClient puts in Options.Addr
	if s.server != nil && s.server.Options().Addr == sentinelAddr && answersAsReplica(s.server) {
		return fmt.Errorf("redisstore: the Sentinel client talks to a replica, and %s; give the store a client without ReplicaOnly", staleReplicas)
	}
	return s.refusal
}

func answersAsReplica(client *redis.Client) bool {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	// By default go-redis lets a socket read outlast its context.
	info := make(chan string, 1)
	go func() { info <- client.Info(ctx, "replication").Val() }()
	select {
	case text := <-info:
		return infoField(text, "role") == "slave"
	case <-ctx.Done():
		return false
	}
}
