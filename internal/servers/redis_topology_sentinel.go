package servers

import (
	"context"
	"net"
)

// Sentinel is a primary, its replica, and one Sentinel that watches them. It
// fails over only when told to, so that a busy machine cannot trigger it.
type Sentinel struct {
	// Addr is the Sentinel's own address.
	Addr       string
	MasterName string
	// Primary and Replica are named for the roles that they start with.
	Primary, Replica *Redis
}

// Watch makes replica follow primary, and sentinel watch both. The last must
// have been started with --sentinel.
func Watch(ctx context.Context, sentinel, primary, replica *Redis) (*Sentinel, error) {
	s := &Sentinel{Addr: sentinel.Addr, MasterName: "fanin", Primary: primary, Replica: replica}
	if err := replica.Follow(ctx, primary); err != nil {
		return nil, err
	}
	host, port, _ := net.SplitHostPort(primary.Addr)
	if _, err := ask(ctx, s.Addr, "sentinel", "monitor", s.MasterName, host, port, 1); err != nil {
		return nil, err
	}
	return s, awaitReply(ctx, s.Addr, "master-link-status ok", "sentinel", "replicas", s.MasterName)
}

// Failover tells the Sentinel to promote the replica, and does not wait for that.
func (s *Sentinel) Failover(ctx context.Context) error {
	return awaitReply(ctx, s.Addr, "OK", "sentinel", "failover", s.MasterName)
}
