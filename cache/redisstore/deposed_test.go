package redisstore

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/servers"
	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/redis/go-redis/v9"
)

// catchUpError reads the log with a deadline, as a group does.
func (f *fixture) catchUpError() error {
	ctx, cancel := context.WithTimeout(f.t.Context(), time.Second)
	defer cancel()
	_, err := f.store.Changes(ctx, f.space.Namespace, "")
	return err
}

func (f *fixture) awaitDistrust() {
	f.t.Helper()
	servertest.Eventually(f.t, "the lease to end", func() bool { return errors.Is(f.catchUpError(), errUnnamed) })
}

// wantRenewal waits for a read of the log that no lease from before this call can cover.
func (f *fixture) wantRenewal() {
	f.t.Helper()
	lapsed := time.Now().Add(leaseTime)
	servertest.Eventually(f.t, "a renewed lease", func() bool { return time.Now().After(lapsed) && f.catchUpError() == nil })
}

func (l *lease) running() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.renewing
}

func TestAPrimaryThatSentinelDeposedServesNothing(t *testing.T) {
	t.Parallel()
	sentinel := servertest.Sentinel(t)
	p, way := pairOf(t, sentinel.Primary, sentinel.Replica), servertest.Proxy(t, sentinel.Addr)
	options := &redis.FailoverOptions{MasterName: sentinel.MasterName, SentinelAddrs: []string{way.Addr}}
	cutOff := newFixture(t, closing(t, redis.NewFailoverClient(options)), Sentinels(options))
	client := dialSentinel(t, sentinel)
	writer := cutOff.instance(client)
	cutOff.cache(seven)
	cursor := cutOff.wantLost("")

	way.Blackhole()
	must(t, sentinel.Failover(t.Context()))
	awaitPrimary(t, client, p.replica)
	writer.invalidate(users(seven)...)

	var calls sync.WaitGroup
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	for name, call := range map[string]func() error{
		"Read":       func() error { _, err := cutOff.store.Read(ctx, cutOff.space, ids(8)); return err },
		"Fence":      func() error { _, err := cutOff.store.Fence(ctx, cutOff.space, ids(1), time.Hour); return err },
		"Changes":    func() error { _, err := cutOff.store.Changes(ctx, cutOff.space.Namespace, cursor); return err },
		"Invalidate": func() error { return cutOff.store.Invalidate(ctx, cutOff.space.Namespace, users(ids(1)...)) },
	} {
		calls.Go(func() {
			if call() == nil {
				t.Errorf("%s succeeded on the old primary", name)
			}
		})
	}
	calls.Wait()
	writer.cache(seven)
}

func TestALeaseNeedsMostSentinels(t *testing.T) {
	t.Parallel()
	primary := servertest.Redis(t)
	host, port, _ := net.SplitHostPort(primary.Addr)
	var all []*servers.Redis
	for range 3 {
		sentinel := servertest.Redis(t, "--sentinel")
		must(t, dial(t, sentinel.Addr).Do(t.Context(), "sentinel", "monitor", "fanin", host, port, 2).Err())
		all = append(all, sentinel)
	}
	for _, sentinel := range all {
		client := dial(t, sentinel.Addr)
		servertest.Eventually(t, "the Sentinels to meet", func() bool {
			peers, _ := client.Do(t.Context(), "sentinel", "sentinels", "fanin").Slice()
			return len(peers) == 2
		})
	}
	// Two names for one Sentinel are one vote.
	options := &redis.FailoverOptions{MasterName: "fanin", SentinelAddrs: []string{all[0].Addr, servertest.Proxy(t, all[0].Addr).Addr}}
	told := newFixture(t, closing(t, redis.NewFailoverClient(options)), Sentinels(options))
	untold := told.instance(closing(t, redis.NewFailoverClient(options)))
	plain := told.instance(dial(t, primary.Addr), Sentinels(options))
	all[2].Freeze()
	told.wantRenewal()
	untold.wantRenewal()
	all[1].Kill()
	told.awaitDistrust()
	untold.awaitDistrust()
	plain.awaitDistrust()

	must(t, untold.client.Close())
	servertest.Eventually(t, "the renewals to end", func() bool { return !untold.store.sentinels.running() })
}

func TestValuesAndCursorsDoNotOutlastAnElection(t *testing.T) {
	t.Parallel()
	sentinel := servertest.Sentinel(t)
	f := newFixture(t, dialSentinel(t, sentinel), Sentinels(sentinelOptions(sentinel)))
	f.cache(seven)
	cursor := f.wantLost("")
	// Another Sentinel reports that the same server has won a later election.
	hello := "127.0.0.1,1," + strings.Repeat("a", 40) + ",2," + sentinel.MasterName + "," + strings.Replace(sentinel.Primary.Addr, ":", ",", 1) + ",2"
	admin := dial(t, sentinel.Addr)
	must(t, admin.Publish(t.Context(), "__sentinel__:hello", hello).Err())
	must(t, admin.Do(t.Context(), "sentinel", "reset", sentinel.MasterName).Err()) // forgets the reporter

	later := f.instance(dialSentinel(t, sentinel), Sentinels(sentinelOptions(sentinel)))
	later.wantHits(0, seven)
	later.wantLost(cursor)
	later.cache(seven)
}

func TestALeaseNeedsMostOfAClustersPrimaries(t *testing.T) {
	t.Parallel()
	cluster := servertest.Cluster(t, servers.NoReplicas)
	client := dialCluster(t, cluster)
	f := newFixture(t, client)
	for ownerOf(t, client, f.logKey()) != cluster.Primaries[0].Addr {
		f.space.Namespace += "x"
	}
	f.wantLost("")
	cluster.Primaries[1].Kill()
	f.wantRenewal()
	newcomer := &fixture{t: t, store: New(dialCluster(t, cluster)), space: f.space}
	newcomer.awaitDistrust()
	cluster.Primaries[2].Kill()
	f.awaitDistrust()

	must(t, client.Close())
	servertest.Eventually(t, "the renewals to end", func() bool { return !f.store.shards.running() })
}

func TestAClusterOfOnePrimaryNamesItself(t *testing.T) {
	t.Parallel()
	cluster := &servers.Cluster{Primaries: []*servers.Redis{servertest.Redis(t, "--cluster-enabled", "yes")}}
	must(t, cluster.Form(t.Context()))
	client := closing(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), Username: "app", Password: "secret"}))
	f := newFixture(t, client)
	f.allow(cluster.Primaries[0].Addr, aclRules+" "+clusterACLRules)
	f.churn(seven)

	t.Run("and a plain client is refused", func(t *testing.T) {
		plain := &fixture{t: t, store: New(dial(t, cluster.Primaries[0].Addr)), space: f.space}
		wantError(t, plain.store.Check(), "cluster mode", "NewClusterClient")
		errs := plain.callEach() // as if the server had been down at the start
		wantError(t, errs["Read"], "cluster mode", "NewClusterClient", "CROSSSLOT")
		wantError(t, errs["Fence"], "cluster mode", "NewClusterClient", "CROSSSLOT")
	})
}

func TestCachingResumesAfterAFailoverBehindOneAddress(t *testing.T) {
	t.Parallel()
	first, second := servertest.Redis(t), servertest.Redis(t)
	var addr atomic.Pointer[string]
	addr.Store(&first.Addr)
	client := closing(t, redis.NewClient(&redis.Options{Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, *addr.Load())
	}}))
	f := newFixture(t, client)
	readAtOnce := func() (failed bool) {
		for err := range askAll(ids(40), func(key cache.Key) error {
			_, err := f.store.Read(t.Context(), f.space, []cache.Key{key})
			return err
		}) {
			failed = failed || err != nil
		}
		return failed
	}
	readAtOnce() // fills the pools
	f.cache(seven)

	must(t, first.Follow(t.Context(), second))
	addr.Store(&second.Addr)
	wantError(t, f.catchUpError(), "replica")
	servertest.Eventually(t, "every connection to reach the new primary", func() bool { return !readAtOnce() })
	f.cache(seven)
}
