package faults

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/cache/redisstore"
	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
	"github.com/fanin-go/fanin/middleware"
)

// crowd is a loader on a pool of eight, and what it has asked of Postgres.
type crowd struct {
	sql                       string
	group                     *loaders.Group
	rows                      *loaders.Loader[int, *row]
	asking                    sync.WaitGroup // requests that have yet to ask for their keys
	statements, fetches, keys atomic.Int64
}

// newCrowd's rows have the given SQL as their version.
func newCrowd(t *testing.T, postgres, version string, options loaders.Options) *crowd {
	c := &crowd{group: newGroup(t, loaders.Config{Store: redisstore.New(newRedisClient(t))})}
	config, err := pgxpool.ParseConfig(postgres)
	must(t, err)
	config.MaxConns, config.ConnConfig.Tracer = 8, c
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	must(t, err)
	t.Cleanup(pool.Close)

	c.sql = "select '' as origin, 0 as tenant, id, " + version + " as version from unnest($1::int8[]) id"
	source := pg.One(pool, c.sql, func(r *row) int { return r.ID }, pg.SameForAll())
	fetch := source.Fetch
	source.Fetch = func(ctx context.Context, batch loaders.Batch[int]) (map[int]*row, error) {
		c.asking.Wait() // so that batches fill, however slowly the machine starts requests
		c.fetches.Add(1)
		c.keys.Add(int64(len(batch.Keys)))
		return fetch(ctx, batch)
	}
	c.rows = loaders.New(c.group, "row", source, options)
	return c
}

// count leaves out the checks that package pg makes once for a connection.
func (c *crowd) count(sql string) {
	if sql == c.sql {
		c.statements.Add(1)
	}
}

func (c *crowd) TraceQueryStart(ctx context.Context, _ *pgx.Conn, query pgx.TraceQueryStartData) context.Context {
	c.count(query.SQL)
	return ctx
}

func (c *crowd) TraceBatchStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceBatchStartData) context.Context {
	for _, query := range data.Batch.QueuedQueries {
		c.count(query.SQL)
	}
	return ctx
}

func (*crowd) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData)     {}
func (*crowd) TraceBatchQuery(context.Context, *pgx.Conn, pgx.TraceBatchQueryData) {}
func (*crowd) TraceBatchEnd(context.Context, *pgx.Conn, pgx.TraceBatchEndData)     {}

// serve has requests inside the middleware at once. Each asks for its own run of
// ids, for one of 1,000 tenants, and right judges every answer.
func (c *crowd) serve(t *testing.T, requests, keysEach int, right func(id int, got *row, err error) bool) {
	var (
		inside, served sync.WaitGroup
		wrong          atomic.Int64
	)
	inside.Add(requests)
	c.asking.Add(requests)
	scope, get := middleware.Scope(c.group), httptest.NewRequest(http.MethodGet, "/", nil)
	for request := range requests {
		handler := scope(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			ids := make([]int, keysEach)
			for i := range ids {
				ids[i] = request*keysEach + i
			}
			inside.Done()
			inside.Wait()
			wait := c.rows.LoadManyThunk(withTenant(r.Context(), request%1000), ids)
			c.asking.Done()
			rows, errs := wait()
			if errs == nil {
				errs = make([]error, keysEach)
			}
			for i, id := range ids {
				if !right(id, rows[i], errs[i]) && wrong.Add(1) == 1 {
					t.Errorf("id %d got %v and %v", id, rows[i], errs[i])
				}
			}
		}))
		served.Go(func() { handler.ServeHTTP(httptest.NewRecorder(), get) })
	}
	served.Wait()
	stats := c.group.Stats()
	t.Logf("%d wrong answers, %d statements, %d Redis timeouts", wrong.Load(), c.statements.Load(), stats.Loaders[0].Errors.RedisTimeout+stats.Log.Errors)
	if stats.Process.ActiveLeaders > 0 || stats.Loaders[0].Queued > 0 {
		t.Errorf("%d flights and %d keys are left", stats.Process.ActiveLeaders, stats.Loaders[0].Queued)
	}
}

func doubled(id int, got *row, err error) bool {
	return err == nil && got.ID == id && got.Version == 2*int64(id)
}

func withBothLayers(share loaders.Sharing) loaders.Options {
	return loaders.Options{Share: share, ProcessTTL: time.Minute, RedisTTL: time.Minute}
}

func TestTenThousandRequestsShareAPoolOfEight(t *testing.T) {
	const requests = 10_000
	postgres := servertest.Postgres(t)
	for _, c := range []struct {
		name     string
		options  loaders.Options
		keysEach int
		// least and most bound the statements.
		least, most int64
	}{
		// Fewer would mean that requests shared a statement, and more that one was split.
		{"private", loaders.Options{}, 3, requests, requests},
		{"public", loaders.Options{Share: loaders.Public}, 1, 10, requests / 10},
		{"cached", withBothLayers(loaders.Public), 1, 10, requests / 10},
		// Of a partition's ten keys, those in its two slots or in its queue may each
		// go alone, at Redis and at the source.
		{"cached in 1,000 partitions", withBothLayers(loaders.PartitionBy(tenantOf)), 1, 1000, 7000},
	} {
		t.Run(c.name, func(t *testing.T) {
			crowd := newCrowd(t, postgres, "id * 2", c.options)
			crowd.serve(t, requests, c.keysEach, doubled)
			if n := crowd.statements.Load(); n < c.least || n > c.most {
				t.Errorf("%d statements, want %d to %d", n, c.least, c.most)
			}
		})
	}
}

// Retrying the batches of such rows would fill the queue, and slow every request.
func TestRowsThatCannotBeScannedCostOtherRequestsNothing(t *testing.T) {
	const requests = 3000
	postgres := servertest.Postgres(t)
	for _, c := range []struct {
		name     string
		options  loaders.Options
		keysEach int
	}{
		{"public", loaders.Options{Share: loaders.Public}, 1},
		{"cached", withBothLayers(loaders.Public), 1},
		{"beside good keys of the same call", loaders.Options{Share: loaders.Public}, 5},
	} {
		t.Run(c.name, func(t *testing.T) {
			badEvery := 50 * c.keysEach // one request in fifty
			crowd := newCrowd(t, postgres, fmt.Sprintf("case when id %% %d <> 0 then id * 2 end", badEvery), c.options)
			crowd.serve(t, requests, c.keysEach, func(id int, got *row, err error) bool {
				if id%badEvery != 0 {
					return doubled(id, got, err)
				}
				scan, ok := errors.AsType[pgx.ScanArgError](err)
				return ok && scan.FieldName == "version" && got == nil && !errors.Is(err, loaders.ErrNotFound)
			})
			if got, want := crowd.keys.Load(), int64(requests*c.keysEach); got != want {
				t.Errorf("the source was asked for %d keys, want each of %d once", got, want)
			}
			if n, fetches := crowd.statements.Load(), crowd.fetches.Load(); n != fetches || n > requests/10 {
				t.Errorf("%d statements in %d fetches, want one each, and at most %d", n, fetches, requests/10)
			}
		})
	}
}
