package redisstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

var errPlainClient = errors.New("redisstore: the server is in cluster mode, and a plain client cannot reach keys in several slots; " +
	"make the client with redis.NewClusterClient, for which this one address is enough")

// Check returns the reason why the store's client cannot keep values fresh,
// or nil. NewGroup calls it. A server that is down is no such reason.
//
// It waits at most a second for the server to say what it is. Behind Sentinel
// and on a cluster it then waits for the first lease on the primary, so that
// the first requests do not.
func (s *Store) Check() error {
	if s == nil {
		return errors.New("redisstore: the store is nil; make one with redisstore.New")
	}
	if s.refusal != nil {
		return s.refusal
	}
	info := s.describe()
	clustered := infoField(info, "cluster_enabled") == "1"
	switch role := infoField(info, "role"); {
	case clustered && s.server != nil:
		return errPlainClient
	case role == "slave" && s.server != nil && isFailoverClient(s.server):
		return fmt.Errorf("redisstore: the Sentinel client talks to a replica, and %s; give the store a client without ReplicaOnly", staleReplicas)
	case role != "master" || s.leaseFor(clustered) == nil:
		return nil
	}
	_, err := s.leaseFor(clustered).confirm(context.Background(), infoField(info, "master_replid"), time.Now())
	if errors.Is(err, errNoSentinels) || denied(err) {
		return err
	}
	return nil
}

// describe returns what a server says of itself in a second.
func (s *Store) describe() string {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	// By default go-redis lets a socket read outlast its context.
	info := make(chan string, 1)
	go func() {
		defer close(info)
		if node, err := s.anyPrimary(ctx); err == nil {
			pipe := node.Pipeline()
			cluster, replication := pipe.Info(ctx, "cluster"), pipe.Info(ctx, "replication")
			_, _ = pipe.Exec(ctx) // no answer is no reason to refuse
			info <- cluster.Val() + replication.Val()
		}
	}()
	select {
	case text := <-info:
		return text
	case <-ctx.Done():
		return ""
	}
}

// commandError names the command that failed, and the cause if it is the client.
func (s *Store) commandError(name string, err error) error {
	_, moved := redis.IsMovedError(err)
	_, asked := redis.IsAskError(err)
	if s.server != nil && (moved || asked || redis.HasErrorPrefix(err, "CROSSSLOT")) {
		return fmt.Errorf("%w: %s: %w", errPlainClient, name, err)
	}
	return fmt.Errorf("redisstore: %s: %w", name, err)
}
