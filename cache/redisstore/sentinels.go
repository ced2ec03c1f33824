package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// Sentinels gives the store the options that its Sentinel client was made with,
// which go-redis does not show. Without them the store finds the Sentinels
// through the primary, which cannot work if they have a password of their own
// or need a Dialer. A plain client whose address follows a Sentinel's primary
// gets a lease only with this option.
func Sentinels(options *redis.FailoverOptions) Option {
	return func(s *Store) { s.failover = options }
}

var errNoSentinels = errors.New("the store cannot ask the Sentinels which server is the primary; " +
	"pass redisstore.Sentinels(options) with the client's FailoverOptions, and allow SENTINEL MASTER, MYID, SENTINELS and GET-MASTER-ADDR-BY-NAME")

// helloWait is longer than the two seconds between a Sentinel's announcements.
const helloWait = 3 * time.Second

// sentinels is the [electorate] of a Sentinel client.
type sentinels struct {
	// primary returns the user's client for the primary.
	primary   func(context.Context) (*redis.Client, error)
	links     links
	seeds     []string   // from [Sentinels]
	listening sync.Mutex // held by the poll that listens for an announcement

	mu    sync.Mutex // guards the fields below
	name  string     // the primary's, among the Sentinels
	addrs []string
	size  int // how many Sentinels there are; zero until a poll has ended
}

func newSentinels(primary func(context.Context) (*redis.Client, error), options *redis.FailoverOptions) *sentinels {
	s := &sentinels{primary: primary, links: links{failover: options, clients: map[link]usedClient{}}}
	if options != nil {
		s.name, s.seeds = options.MasterName, slices.Clone(options.SentinelAddrs)
		s.addrs = s.seeds
	}
	return s
}

// ballot is one Sentinel's answer.
type ballot struct {
	addr  string
	voter string   // its run id, or empty if it did not answer
	peers []string // the other Sentinels' addresses
	vote  naming   // zero if the server that it names is no primary
	err   error
}

func (s *sentinels) rest() { s.links.closeUnused(0) }

func (s *sentinels) poll(ctx context.Context, named func(naming)) error {
	s.links.closeUnused(idleAfter) // servers that have left
	node, err := s.primary(ctx)
	if err != nil {
		return err
	}
	s.mu.Lock()
	name, addrs, size := s.name, s.addrs, s.size
	s.mu.Unlock()
	if len(addrs) == 0 {
		return s.listen(node)
	}
	ballots := askAll(addrs, func(addr string) ballot { return s.ask(ctx, node.Options(), name, addr) })
	// Only a command shows that the user's client is closed.
	probe := askAll([]*redis.Client{node.WithTimeout(leaseTime)}, func(c *redis.Client) error { return c.Time(ctx).Err() })

	var failure error
	voters, votes, known, reported := map[string]bool{}, map[naming]int{}, slices.Clone(s.seeds), 0
	declare := func() {
		for v, count := range votes {
			if v.id != "" && 2*count > max(size, reported) {
				named(v)
			}
		}
	}
	for b := range ballots {
		if failure = cmp.Or(failure, b.err); b.voter == "" || voters[b.voter] {
			continue
		}
		voters[b.voter] = true
		votes[b.vote]++
		known, reported = append(append(known, b.addr), b.peers...), max(reported, len(b.peers)+1, len(voters))
		if size > 0 { // else the first answer may be from one that has not met the others
			declare()
		}
	}
	declare()
	if err := <-probe; errors.Is(err, redis.ErrClosed) {
		return err
	}
	if len(voters) > 0 {
		s.learn(known, reported, len(voters))
		return failure
	}
	if !replied(failure) && s.seeds != nil {
		return failure
	}
	if s.seeds == nil && !denied(failure) {
		_ = s.listen(node) // they may all have moved
	}
	return fmt.Errorf("%w: %w", errNoSentinels, failure)
}

// learn notes a poll's members. Only a majority can make the electorate smaller.
func (s *sentinels) learn(addrs []string, size, answered int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if 2*answered <= s.size {
		addrs, size = append(addrs, s.addrs...), max(size, s.size)
	}
	slices.Sort(addrs)
	s.addrs, s.size = slices.Compact(addrs), size
}

func (s *sentinels) ask(ctx context.Context, user *redis.Options, name, addr string) ballot {
	var (
		myID   = redis.NewStringCmd(ctx, "sentinel", "myid")
		others = redis.NewMapStringStringSliceCmd(ctx, "sentinel", "sentinels", name)
		state  = redis.NewMapStringStringCmd(ctx, "sentinel", "master", name)
		// Unlike MASTER, this names the new primary from the moment of its promotion.
		where = redis.NewStringSliceCmd(ctx, "sentinel", "get-master-addr-by-name", name)
	)
	if err := s.links.askSentinel(ctx, user, addr, myID, others, state, where); err != nil {
		return ballot{err: fmt.Errorf("asking the Sentinel at %s: %w", addr, err)}
	}
	reign, err := strconv.ParseUint(state.Val()["config-epoch"], 10, 64)
	if err != nil || len(where.Val()) != 2 {
		return ballot{err: fmt.Errorf("the Sentinel at %s names no primary for %q", addr, name)}
	}
	b := ballot{addr: addr, voter: myID.Val()}
	for _, peer := range others.Val() {
		b.peers = append(b.peers, net.JoinHostPort(peer["ip"], peer["port"]))
	}
	// A Sentinel's run id for a primary can be ten seconds old, so ask the server.
	primary := net.JoinHostPort(where.Val()[0], where.Val()[1])
	info, err := s.links.get(user, link{addr: primary, asUser: true}).Info(ctx, "replication").Result()
	if err != nil {
		b.err = fmt.Errorf("asking the primary at %s: %w", primary, err)
	} else if infoField(info, "role") == "master" {
		b.vote = naming{id: infoField(info, "master_replid"), reign: reign}
	}
	return b
}

// listen waits for a Sentinel to announce itself on the primary, as
// "ip,port,run id,epoch,primary's name,ip,port,epoch".
func (s *sentinels) listen(node *redis.Client) error {
	if !s.listening.TryLock() {
		return errPending
	}
	defer s.listening.Unlock()
	const channel = "__sentinel__:hello"
	ctx, cancel := context.WithTimeout(context.Background(), helloWait)
	defer cancel()
	hello := node.Subscribe(ctx, channel)
	defer hello.Close()
	_, err := hello.Receive(ctx) // the confirmation
	if err != nil && !replied(err) {
		return fmt.Errorf("subscribing to %s: %w", channel, err)
	}
	for err == nil {
		var message *redis.Message
		if message, err = hello.ReceiveMessage(ctx); err != nil {
			break
		}
		if fields := strings.Split(message.Payload, ","); len(fields) == 8 {
			s.mu.Lock()
			defer s.mu.Unlock()
			if addr := net.JoinHostPort(fields[0], fields[1]); !slices.Contains(s.addrs, addr) {
				s.addrs = append(slices.Clone(s.addrs), addr)
			}
			s.name = fields[4]
			return nil
		}
	}
	return fmt.Errorf("%w: listening for them (ACL rules +subscribe &%s): %w", errNoSentinels, channel, err)
}
