package faults

import (
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/fanin-go/fanin/internal/servers"
)

func TestHistoryOnSentinel(t *testing.T) { checkFailovers(t, startSentinel) }
func TestHistoryOnCluster(t *testing.T)  { checkFailovers(t, startCluster) }

func checkFailovers(t *testing.T, start func(*testing.T, build) *topology) {
	t.Parallel() // both mostly wait for the servers' timers
	program, err := os.Executable()
	must(t, err)
	y := start(t, build{program: program})
	rounds := 1
	if *long {
		rounds = 6
	}
	for range rounds {
		must(t, y.round(false))
		y.nextShard()
		y.loss = !y.loss
	}
	y.conclude(rounds)
}

// failovers are the faults of a topology. Each ends only when the primary has
// been replaced, and instances have written and been served through its successor.
func (y *topology) failovers() []fault {
	return []fault{
		{"primary crashed", func(*fleet, int) {
			old := y.primary()
			old.Kill()
			y.awaitSuccessor(old, func(*servers.Redis) {})
			y.awaitService(nobody)
			y.check(old.Restart())
			y.rejoin(old)
		}},
		// Behind Sentinel, the first primary returns without having been a replica.
		{"failover forced on a live primary, and back", func(_ *fleet, victim int) {
			first := y.primary()
			second := y.shards[0].other(first)
			for _, old := range []*servers.Redis{first, second} {
				y.awaitSuccessor(old, func(next *servers.Redis) { y.promote(next, victim) })
				y.awaitService(nobody)
			}
			y.rejoin(second)
		}},
		{"primary cut off with one instance", func(_ *fleet, victim int) {
			old := y.primary()
			y.network.Partition(y.loss, append(y.minority(old, victim), y.hosts[victim]))
			y.awaitSuccessor(old, func(*servers.Redis) {})
			y.awaitService(victim)
			y.network.Heal()
			y.rejoin(old)
		}},
		// The victim meets no failure here that would open its breaker.
		{"primary cut off and replaced by force, while one instance reaches both sides", func(_ *fleet, victim int) {
			old := y.primary()
			// A node that is cut off serves until its own timeout, which by default is long.
			y.ask(old, "config", "set", "cluster-node-timeout", 15_000)
			y.network.Partition(y.loss, y.minority(old, victim), y.hosts[victim])
			y.awaitSuccessor(old, func(next *servers.Redis) { y.promote(next, victim) })
			y.awaitService(victim)
			y.network.Heal()
			y.ask(old, "config", "set", "cluster-node-timeout", downAfter)
			y.rejoin(old)
		}},
	}
}

// minority is a primary and the victim's nearest Sentinel, which goes on naming it.
func (y *topology) minority(primary *servers.Redis, victim int) []netip.Addr {
	if y.role.Sentinels == nil {
		return []netip.Addr{primary.Host()}
	}
	return []netip.Addr{primary.Host(), y.voters[victim].Host()}
}

// awaitSuccessor repeats force until a majority names old's replica.
func (y *topology) awaitSuccessor(old *servers.Redis, force func(next *servers.Redis)) {
	next := y.shards[0].other(old)
	y.until("the replica is promoted", func() bool {
		force(next)
		time.Sleep(pollPause)
		return y.elected(next)
	})
}

func (y *topology) elected(node *servers.Redis) bool { return y.votes(node) > len(y.voters)/2 }

const nobody = -1

// awaitService waits until instances invalidate and get hits. Of the victim it
// asks only that it goes on reading and trying to write.
func (y *topology) awaitService(victim int) {
	var served []int
	for i := range instances {
		if i != victim {
			served = append(served, i)
		}
	}
	y.awaitMore(served, 5, entityWrites)
	y.awaitMore(served, 50, processHits, redisHits)
	if victim != nobody {
		y.awaitMore([]int{victim}, 1000, reads)
		y.awaitMore([]int{victim}, 1, writesBegun)
	}
}

func (y *topology) rejoin(old *servers.Redis) {
	if next := y.shards[0].other(old); y.elected(next) {
		y.demote(old, next)
	}
}
