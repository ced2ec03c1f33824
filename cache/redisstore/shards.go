package redisstore

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// shards is the [electorate] of a cluster: its primaries. One names another by
// listing it as the owner of a slot.
type shards struct {
	cluster *redis.ClusterClient
	roster  atomic.Pointer[[]*redis.Client]
	listing sync.Mutex // held by the poll that renews the roster
}

// view is one primary's answer.
type view struct {
	self   string          // its node id
	id     string          // its replication id
	owners map[string]bool // the node ids that it names
	err    error
}

func (s *shards) rest() {}

func (s *shards) poll(ctx context.Context, named func(naming)) error {
	if s.roster.Load() == nil {
		if err := s.list(ctx); err != nil {
			return err
		}
	}
	var failure error
	views, granted := map[string]view{}, map[string]bool{}
	votes, size := map[string]int{}, 1 // votes counts those of other nodes
	for v := range askAll(*s.roster.Load(), func(node *redis.Client) view { return askShard(ctx, node) }) {
		if v.err != nil {
			// A node's client is closed when the node leaves, too.
			if !errors.Is(v.err, redis.ErrClosed) {
				failure = fmt.Errorf("asking the cluster's primaries: %w", v.err)
			}
			continue
		}
		if _, twice := views[v.self]; twice || !v.owners[v.self] {
			continue
		}
		views[v.self], size = v, max(size, len(v.owners))
		for owner := range v.owners {
			if owner != v.self {
				votes[owner]++
			}
		}
		// A primary and its successor each name themselves, so their majorities
		// might share no voter. The successor needs more than half of the others.
		for self, candidate := range views {
			if !granted[self] && 2*(votes[self]+1) > size {
				granted[self] = size == 1 || 2*votes[self] > size-1
				named(naming{id: candidate.id, narrow: !granted[self]})
			}
		}
	}
	if len(views) < size || failure != nil {
		if err := s.list(context.WithoutCancel(ctx)); errors.Is(err, redis.ErrClosed) {
			return err
		}
	}
	return failure
}

// list renews the roster, and with it the client's map of slots.
func (s *shards) list(ctx context.Context) error {
	if !s.listing.TryLock() {
		return errPending
	}
	defer s.listing.Unlock()
	var (
		mu     sync.Mutex // guards roster
		roster []*redis.Client
	)
	err := s.cluster.ForEachMaster(ctx, func(_ context.Context, node *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		roster = append(roster, node.WithTimeout(leaseTime))
		return nil
	})
	if err != nil {
		return fmt.Errorf("listing the cluster's primaries: %w", err)
	}
	s.roster.Store(&roster)
	// ForEachMaster falls back on the last map, also when the client is closed.
	if err := s.cluster.Time(ctx).Err(); errors.Is(err, redis.ErrClosed) {
		return err
	}
	return nil
}

func askShard(ctx context.Context, node *redis.Client) view {
	pipe := node.Pipeline()
	slots, replication := pipe.ClusterSlots(ctx), pipe.Info(ctx, "replication")
	if _, err := pipe.Exec(ctx); err != nil {
		return view{err: err}
	}
	v := view{id: infoField(replication.Val(), "master_replid"), owners: map[string]bool{}}
	if infoField(replication.Val(), "role") != "master" {
		return view{err: errReplica}
	}
	for _, slot := range slots.Val() {
		if len(slot.Nodes) == 0 {
			continue
		}
		owner := slot.Nodes[0]
		v.owners[owner.ID] = true
		// A node that has met no other does not know its own host.
		if addr := node.NodeAddress(); owner.Addr == addr || strings.HasPrefix(owner.Addr, ":") && strings.HasSuffix(addr, owner.Addr) {
			v.self = owner.ID
		}
	}
	if v.self == "" { // the client knows it by another address, or it owns nothing
		v.self, v.err = node.ClusterMyID(ctx).Result()
	}
	return v
}
