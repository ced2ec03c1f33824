package faults

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/fanin-go/fanin/internal/servers"
)

// fault breaks something, waits for proof that the instances felt it, and mends it.
type fault struct {
	name   string
	inject func(f *fleet, victim int)
}

var faults = []fault{
	{"Redis frozen", func(f *fleet, _ int) {
		f.hold(logErrors, f.redis.Freeze)
		f.redis.Thaw()
	}},
	{"Redis killed", func(f *fleet, _ int) {
		config, err := f.admin.ConfigGet(f.ctx, "dir").Result()
		if f.check(err); err == nil {
			f.check(os.RemoveAll(filepath.Join(config["dir"], "dump.rdb")))
		}
		f.hold(logErrors, f.redis.Kill)
		f.check(f.redis.Restart())
	}},
	{"Redis restarted from an old snapshot", func(f *fleet, _ int) {
		f.check(f.admin.Save(f.ctx).Err())
		f.hold(entityWrites, func() {})
		f.check(f.redis.Restart())
		keys, err := f.admin.DBSize(f.ctx).Result()
		if f.check(err); keys < ids {
			f.fail(errors.New("the snapshot was not loaded"))
		}
	}},
	{"Redis flushed", func(f *fleet, _ int) {
		f.repeat(logResets, func() {
			f.check(f.admin.FlushAll(f.ctx).Err())
			time.Sleep(50 * time.Millisecond)
		})
	}},
	{"Redis evicting", func(f *fleet, _ int) {
		info := func(section, field string) int64 {
			n, err := infoNumber(f.ctx, f.admin, section, field)
			f.check(err)
			return int64(n)
		}
		f.configure("maxmemory-policy", "allkeys-random")
		defer f.configure("maxmemory-policy", "noeviction")
		f.during(func() int64 { return info("stats", "evicted_keys") }, func() {
			for _, limit := range []int64{info("memory", "used_memory") - 8<<10, 0} {
				f.configure("maxmemory", strconv.FormatInt(limit, 10))
				time.Sleep(5 * time.Millisecond)
			}
		})
	}},
	{"Redis full", func(f *fleet, _ int) {
		for range 3 { // only the first invalidations meet a warm cache
			f.awaitHits()
			f.check(f.admin.ConfigResetStat(f.ctx).Err())
			f.configure("maxmemory", "1")
			f.until("Redis refuses a command", func() bool { return strings.Contains(f.admin.Info(f.ctx, "errorstats").Val(), "errorstat_OOM") })
			f.hold(entityWrites, func() {})
			f.configure("maxmemory", "0")
		}
	}},
	{"Redis slow for one instance", func(f *fleet, victim int) {
		f.proxies[victim].SetDelay(slowTrip / 2)
		f.during(f.ledger.counts[victim][slowTrips].Load, func() {})
		f.proxies[victim].SetDelay(0)
	}},
	{"replies lost and commands resent", func(f *fleet, victim int) {
		f.during(f.ledger.counts[victim][dials].Load, func() {
			f.proxies[victim].DropReplies()
			time.Sleep(2 * time.Millisecond)
			f.proxies[victim].Restore()
			time.Sleep(20 * time.Millisecond)
		})
	}},
	{"commands delivered again, late", func(f *fleet, _ int) {
		for range 5 { // few copies fall between a deletion and the next read
			f.hold(copiesSent, func() { f.ledger.lateCopies.Store(true) })
		}
		f.ledger.lateCopies.Store(false)
	}},
	{"log trimmed", func(f *fleet, _ int) {
		f.repeat(logResets, func() { f.check(f.admin.XTrimMaxLen(f.ctx, logKey, 1).Err()) })
	}},
	{"log deleted", func(f *fleet, _ int) {
		f.repeat(logResets, func() { f.check(f.admin.Del(f.ctx, logKey).Err()) })
	}},
	{"one instance's connections cut", isolate((*servers.Proxy).Cut)},
	{"one instance's packets dropped", isolate((*servers.Proxy).Blackhole)},
	{"one instance paused", func(f *fleet, victim int) {
		f.hold(entityWrites, func() { f.check(f.processes[victim].Process.Signal(syscall.SIGSTOP)) })
		f.check(f.processes[victim].Process.Signal(syscall.SIGCONT))
	}},
	{"Postgres slow", func(f *fleet, _ int) {
		f.ledger.replyDelay.Store(int64(150 * time.Millisecond))
		enough := f.ledger.total(overtaken) + 20
		f.until("writes overtake fetches", func() bool { return f.ledger.total(overtaken) >= enough })
		f.ledger.replyDelay.Store(0)
	}},
	{"Postgres slow, with a crowd on a few rows", func(f *fleet, _ int) {
		f.crowd(100*time.Millisecond, func() {
			enough := f.ledger.total(composedFollowers) + 1000
			f.until("loads follow flights", func() bool { return f.ledger.total(composedFollowers) >= enough })
		})
	}},
	{"Postgres restarted", func(f *fleet, _ int) {
		f.ledger.outages.Add(1)
		f.hold(excusedReads, f.postgres.Kill)
		f.check(f.postgres.Restart())
		f.ledger.outages.Add(1)
	}},
	{"writer killed before Invalidate", func(f *fleet, _ int) {
		r := f.role
		r.Writer, r.Seed = true, f.random.Uint64()
		writer, output := f.spawn(r)
		if !output.Scan() || output.Text() != committed {
			f.fail(errors.New("the writer did not commit"))
		}
		kill(writer)
		if f.drainOutbox() == 0 {
			f.fail(errors.New("the outbox had nothing to repair"))
		}
	}},
}

// crowd makes loads and writes of one row meet, while during runs.
func (f *fleet) crowd(replyDelay time.Duration, during func()) {
	f.ledger.crowded.Store(true)
	f.ledger.replyDelay.Store(int64(replyDelay))
	during()
	f.ledger.replyDelay.Store(0)
	f.ledger.crowded.Store(false)
}

func (f *fleet) configure(name, value string) { f.check(f.admin.ConfigSet(f.ctx, name, value).Err()) }

func isolate(cut func(*servers.Proxy)) func(*fleet, int) {
	return func(f *fleet, victim int) {
		cut(f.proxies[victim])
		f.during(f.ledger.counts[victim][logErrors].Load, func() {})
		f.proxies[victim].Restore()
	}
}

// during repeats step for a random while, and then until proof has grown.
func (f *fleet) during(proof func() int64, step func()) {
	before, end := proof(), time.Now().Add(time.Duration(250+f.random.IntN(250))*time.Millisecond)
	f.until("the fault is felt", func() bool {
		step()
		return time.Now().After(end) && proof() > before
	})
}

func (f *fleet) repeat(proof counter, step func()) {
	f.during(func() int64 { return f.ledger.total(proof) }, step)
}

func (f *fleet) hold(proof counter, begin func()) {
	f.repeat(proof, sync.OnceFunc(begin))
}

// round injects every fault once, in a random order. With overlap, a second
// instance has a bad link during half of them.
func (f *fleet) round(overlap bool) error {
	for _, i := range f.random.Perm(len(f.faults)) {
		fault, victim := f.faults[i], f.random.IntN(instances)
		if !strings.Contains(fault.name, *only) {
			continue
		}
		began := time.Now()
		other := (victim + 1) % instances
		second := f.proxies[other]
		switch n := f.random.IntN(4); {
		case overlap && n == 0:
			second.Cut()
			f.severed[other] = true
		case overlap && n == 1:
			second.SetDelay(slowTrip / 2)
		}
		fault.inject(f, victim)
		if overlap {
			second.Restore()
			f.severed[other] = false
			second.SetDelay(0)
		}
		f.recovered()
		if f.ctx.Err() != nil {
			return fmt.Errorf("seed %d, at the fault %q: %w", *seed, fault.name, context.Cause(f.ctx))
		}
		f.t.Logf("%4.1f s: %s", time.Since(began).Seconds(), fault.name)
	}
	return nil
}
