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

	"github.com/jackc/pgx/v5"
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
	// No value expires in a run, so only an invalidation can end a stale one.
	ttl = time.Hour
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

var byTenant = loaders.PartitionBy(tenantOf)

func (t table) sharing() loaders.Sharing {
	if t == products {
		return loaders.Public
	}
	return byTenant
}

// view is a loader, the table that it reads, and how many ids it is asked for.
type view struct {
	*loaders.Loader[int, *row]
	table table
	ids   int
}

// instance is one process of a service that keeps every default.
type instance struct {
	ledger *ledger
	counts *[counters]atomic.Int64
	pool   *pgxpool.Pool
	group  *loaders.Group
	// views starts with one for each table, in order.
	views, composed []view
	began           time.Time
	firstFashion    int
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
	in = &instance{began: time.Now(), firstFashion: instances * r.Index}
	if in.ledger, _, err = openLedger(r.Ledger); err != nil {
		return nil, err
	}
	in.counts = &in.ledger.counts[r.Index]
	config, err := pgxpool.ParseConfig(r.Postgres)
	if err != nil {
		return nil, err
	}
	config.ConnConfig.Tracer = slowPositions{in.ledger}
	if in.pool, err = pgxpool.NewWithConfig(ctx, config); err != nil {
		return nil, err
	}
	var replicas []*pgxpool.Pool
	if r.Standby != "" {
		standby, err := pgxpool.New(ctx, r.Standby)
		if err != nil {
			return nil, err
		}
		replicas = append(replicas, standby)
	}
	if in.group, err = loaders.NewGroup(loaders.Config{Namespace: namespace, Store: r.store(in), Logger: quiet}); err != nil {
		return nil, err
	}
	in.declare(products.String(), products, in.source(products), ttl, ttl)
	in.declare(accounts.String(), accounts, in.source(accounts, pg.Replicas(replicas...)), ttl, ttl)
	in.declare(orders.String(), orders, in.source(orders), ttl, ttl)
	in.compose(in.declare("products in Redis", products, in.source(products), 0, ttl))
	byFunction := pg.OneFunc(in.pool, queryAccounts, rowID, pg.Replicas(replicas...))
	in.declare("accounts in the process", accounts, in.watch(accounts, byFunction), ttl, 0)
	return in, nil
}

func (in *instance) declare(name string, t table, source loaders.Source[int, *row], processTTL, redisTTL time.Duration) view {
	v := view{table: t, ids: ids, Loader: loaders.New(in.group, name, source,
		loaders.Options{Share: t.sharing(), Kind: t.String(), ProcessTTL: processTTL, RedisTTL: redisTTL})}
	in.views = append(in.views, v)
	return v
}

func (t table) sql() string {
	sql := fmt.Sprintf("select '%v' as origin, tenant, id, version from %[1]v where id = any($1) and version %% %d <> 0", t, absentEvery)
	if t != products {
		sql += " and tenant::text = $2"
	}
	return sql
}

func rowID(r *row) int { return r.ID }

func queryAccounts(ctx context.Context, conn pg.Conn, keys []int) ([]row, error) {
	rows, err := conn.Query(ctx, accounts.sql(), keys, loaders.Partition(ctx))
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, pgx.RowToStructByPos[row])
}

func (in *instance) source(t table, options ...pg.Option) loaders.Source[int, *row] {
	if t != products {
		options = append(options, pg.BindPartition())
	}
	return in.watch(t, pg.One(in.pool, t.sql(), rowID, options...))
}

// watch makes a source feel the ledger's faults, and note them.
func (in *instance) watch(t table, source loaders.Source[int, *row]) loaders.Source[int, *row] {
	if t != orders {
		source.Inspect = nil // beside an outbox, a table that has no rule would not be cached
	}
	fetch := source.Fetch
	source.Fetch = func(ctx context.Context, batch loaders.Batch[int]) (map[int]*row, error) {
		outages := in.ledger.outages.Load()
		rows, err := fetch(ctx, batch)
		if err != nil && (outages%2 == 1 || in.ledger.outages.Load() != outages) {
			err = fmt.Errorf("%w: %w", errOutage, err)
		}
		in.ledger.delayReply()
		for _, r := range rows {
			if r.Version < in.ledger.at(address{t, r.Tenant, r.ID}).floor.Load() {
				in.counts[overtaken].Add(1)
			}
		}
		return rows, err
	}
	return source
}

// publish copies the group's counters to the ledger.
func (in *instance) publish() {
	stats := in.group.Stats()
	sums := map[counter]uint64{logErrors: stats.Log.Errors, logResets: stats.Log.Resets, uncachedLoaders: 0}
	for _, l := range stats.Loaders {
		sums[memoHits] += l.MemoHits
		sums[processHits] += l.ProcessHits
		sums[redisHits] += l.RedisHits
		sums[sourceKeys] += l.SourceKeys
		sums[followers] += l.GroupCoalesced
		if l.Uncached != "" {
			sums[uncachedLoaders]++
		}
		if l.Reads != nil {
			sums[replicaBatches] += l.Reads.Replica
			sums[behindBatches] += l.Reads.Primary["behind"]
			sums[unreachableBatches] += l.Reads.Primary["unreachable"]
		}
		if slices.ContainsFunc(in.composed, func(v view) bool { return v.Name() == l.Name }) {
			sums[composedHits] += l.ProcessHits
			sums[composedFollowers] += l.GroupCoalesced
		}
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
