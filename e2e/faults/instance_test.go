package faults

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/outbox"
	"github.com/fanin-go/fanin/loaders/pg"
)

const (
	namespace = "shop"
	logKey    = "shop:{shop}log"
)

func newOutbox() (*outbox.Outbox, error) {
	return outbox.New(outbox.Config{Schema: "shop_outbox", Rules: []outbox.Rule{{Table: "orders", Columns: []string{"id"}, Kind: "orders"}}})
}

type tenantKey struct{}

func withTenant(ctx context.Context, tenant int) context.Context {
	return context.WithValue(ctx, tenantKey{}, tenant)
}

func tenantOf(ctx context.Context) (string, error) {
	return strconv.Itoa(ctx.Value(tenantKey{}).(int)), nil
}

// view is a loader and the table that it reads.
type view struct {
	*loaders.Loader[int, *row]
	table table
}

// instance is one process of a service that keeps every default.
type instance struct {
	ledger *ledger
	counts *[counters]atomic.Int64
	pool   *pgxpool.Pool
	group  *loaders.Group
	// views starts with one for each table, in order.
	views []view
}

// play runs until standard input closes, as it does when the test ends.
func (r role) play() error {
	ctx := context.Background()
	in, err := r.connect(ctx)
	if err != nil {
		return err
	}
	if r.Writer {
		return in.commitAndStall(ctx, rand.New(rand.NewPCG(r.Seed, 0)))
	}
	box, err := newOutbox()
	if err != nil {
		return err
	}
	ended := make(chan error, 2)
	go func() { ended <- box.Relay(ctx, in.pool, in.group) }()
	go func() { ended <- awaitEndOfInput() }()
	in.work(ctx, r)
	for {
		select {
		case err := <-ended:
			return err
		case <-time.After(20 * time.Millisecond):
			in.publish()
		}
	}
}

func awaitEndOfInput() error {
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}

func (r role) connect(ctx context.Context) (in *instance, err error) {
	logging.Disable()
	in = &instance{}
	if in.ledger, _, err = openLedger(r.Ledger); err != nil {
		return nil, err
	}
	in.counts = &in.ledger.counts[r.Index]
	if in.pool, err = pgxpool.New(ctx, r.Postgres); err != nil {
		return nil, err
	}
	if in.group, err = loaders.NewGroup(loaders.Config{Namespace: namespace, Store: r.store(in), Logger: quiet}); err != nil {
		return nil, err
	}
	// No value expires in a run, so only an invalidation can end a stale one.
	const ttl = time.Hour
	for t := range tables {
		in.declare(t.String(), t, ttl, ttl)
	}
	in.declare("products in Redis", products, 0, ttl)
	in.declare("accounts in the process", accounts, ttl, 0)
	return in, nil
}

func (in *instance) declare(name string, t table, processTTL, redisTTL time.Duration) {
	sql := fmt.Sprintf("select '%v' as origin, tenant, id, version from %[1]v where id = any($1) and version %% %d <> 0", t, absentEvery)
	share, options := loaders.Public, []pg.Option(nil)
	if t != products {
		sql += " and tenant::text = $2"
		share, options = loaders.PartitionBy(tenantOf), []pg.Option{pg.BindPartition()}
	}
	source := pg.One(in.pool, sql, func(r *row) int { return r.ID }, options...)
	fetch := source.Fetch
	source.Fetch = func(ctx context.Context, batch loaders.Batch[int]) (map[int]*row, error) {
		outages := in.ledger.outages.Load()
		rows, err := fetch(ctx, batch)
		if err != nil && (outages%2 == 1 || in.ledger.outages.Load() != outages) {
			err = fmt.Errorf("%w: %w", errOutage, err)
		}
		if in.ledger.slowSource.Load() {
			time.Sleep(rand.N(150 * time.Millisecond))
		}
		for _, r := range rows {
			if r.Version < in.ledger.at(address{t, r.Tenant, r.ID}).floor.Load() {
				in.counts[overtaken].Add(1)
			}
		}
		return rows, err
	}
	in.views = append(in.views, view{table: t, Loader: loaders.New(in.group, name, source,
		loaders.Options{Share: share, Kind: t.String(), ProcessTTL: processTTL, RedisTTL: redisTTL})})
}

// publish copies the group's counters to the ledger.
func (in *instance) publish() {
	stats := in.group.Stats()
	sums := map[counter]uint64{logErrors: stats.Log.Errors, logResets: stats.Log.Resets}
	for _, l := range stats.Loaders {
		sums[memoHits] += l.MemoHits
		sums[processHits] += l.ProcessHits
		sums[redisHits] += l.RedisHits
		sums[sourceKeys] += l.SourceKeys
		sums[followers] += l.GroupCoalesced
	}
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	sums[heapPeak] = max(memory.HeapAlloc, uint64(in.counts[heapPeak].Load()))
	for c, sum := range sums {
		in.counts[c].Store(int64(sum))
	}
	var kernel syscall.Timeval
	if syscall.Gettimeofday(&kernel) == nil {
		in.counts[clockError].Store(time.Now().Unix() - kernel.Sec)
	}
}

// slowTrip is the shortest round trip on a slow link.
const slowTrip = 8 * time.Millisecond

// link watches an instance's Redis client. When told to, it delivers each write
// again later, as a connection does that the client has given up on.
type link struct {
	*instance
	client *redis.Client
}

func (l link) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		l.counts[dials].Add(1)
		return next(ctx, network, addr)
	}
}

func (link) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (l link) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		began := time.Now()
		err := next(ctx, cmds)
		if err == nil && time.Since(began) >= slowTrip {
			l.counts[slowTrips].Add(1)
		}
		if l.ledger.lateCopies.Load() && slices.Contains([]string{"evalsha", "set", "del", "xadd"}, cmds[0].Name()) {
			args := slices.Clone(cmds[0].Args())
			time.AfterFunc(rand.N(20*time.Millisecond), func() {
				if l.client.Do(context.Background(), args...).Err() == nil {
					l.counts[copiesSent].Add(1)
				}
			})
		}
		return err
	}
}
