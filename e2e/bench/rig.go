package main

import (
	"context"
	"net/url"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/fanin-go/fanin/internal/servers"
)

const poolSize = 16

// conditions are a workload's surroundings. The zero value is an idle process
// beside its servers.
type conditions struct {
	// delayed adds roundTrip to every exchange with Postgres and Redis.
	delayed bool
	cluster bool
	procs   int
	// hogs goroutines compute without a pause. With tasks, every core also has
	// a goroutine that yields between short computations.
	hogs  int
	tasks bool
}

// rig is one workload's clients, which all its contenders share.
type rig struct {
	closers
	ctx     context.Context
	data    *dataset
	pool    *pgxpool.Pool
	redis   redis.UniversalClient
	meter   meter
	verbose bool
	stacks  int
}

func (l *lab) newRig(ctx context.Context, c conditions, verbose bool) (*rig, error) {
	r := &rig{ctx: ctx, data: l.data, verbose: verbose}
	if c.procs > 0 {
		before := runtime.GOMAXPROCS(c.procs)
		r.stopOnClose(func() { runtime.GOMAXPROCS(before) })
	}
	if err := r.connect(l, c); err != nil {
		r.close()
		return nil, err
	}
	for range c.hogs {
		r.repeat(func() { compute(time.Millisecond) })
	}
	for i := 0; c.tasks && i < runtime.GOMAXPROCS(0); i++ {
		r.repeat(func() { compute(50 * time.Microsecond); runtime.Gosched() })
	}
	return r, nil
}

func (r *rig) connect(l *lab, c conditions) error {
	database, err := url.Parse(l.databaseURL)
	if err != nil {
		return err
	}
	redisAddr := l.redisAddr
	if c.delayed {
		if database.Host, err = r.delay(database.Host); err != nil {
			return err
		}
		if redisAddr, err = r.delay(redisAddr); err != nil {
			return err
		}
	}
	if c.cluster {
		addrs, err := r.startCluster()
		if err != nil {
			return err
		}
		r.redis = redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs})
	} else {
		r.redis = redis.NewClient(&redis.Options{Addr: redisAddr})
	}
	r.onClose(r.redis.Close)
	if err := r.redis.FlushAll(r.ctx).Err(); err != nil {
		return err
	}
	return r.openPool(database.String())
}

// openPool makes all its connections now, so that no contender pays for one.
func (r *rig) openPool(databaseURL string) error {
	config, err := pgxpool.ParseConfig(databaseURL)
	if err != nil {
		return err
	}
	config.MaxConns, config.ConnConfig.Tracer, config.AfterConnect = poolSize, &r.meter, r.meter.connected
	if r.pool, err = pgxpool.NewWithConfig(r.ctx, config); err != nil {
		return err
	}
	r.stopOnClose(r.pool.Close)
	for range poolSize {
		conn, err := r.pool.Acquire(r.ctx)
		if err != nil {
			return err
		}
		defer conn.Release()
	}
	return nil
}

func (r *rig) startCluster() ([]string, error) {
	var cluster servers.Cluster
	for range 3 {
		node, err := servers.StartRedis("--cluster-enabled", "yes")
		if err != nil {
			return nil, err
		}
		r.stopOnClose(node.Close)
		cluster.Primaries = append(cluster.Primaries, node)
	}
	ctx, cancel := context.WithTimeout(r.ctx, time.Minute)
	defer cancel()
	return cluster.Addrs(), cluster.Form(ctx)
}

// repeat calls step again and again in a goroutine, until the rig closes.
func (r *rig) repeat(step func()) {
	var (
		stopped atomic.Bool
		running sync.WaitGroup
	)
	running.Go(func() {
		for !stopped.Load() {
			step()
		}
	})
	r.stopOnClose(func() { stopped.Store(true); running.Wait() })
}

// compute keeps a core busy for d.
func compute(d time.Duration) {
	for began := time.Now(); time.Since(began) < d; {
		continue
	}
}
