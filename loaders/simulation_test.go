package loaders_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fanin-go/fanin/internal/memstore"
	"github.com/fanin-go/fanin/internal/scope"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/reqscope"
)

var simulationSeeds = flag.Int("seeds", 20, "how many seeds TestSimulation runs")

// TestSimulation drives random public operations on two instances against a
// model: a row's version only grows, and a scope sees at least the version that
// had been invalidated when it opened. The bubble itself fails the test on a
// stuck caller or a leaked goroutine.
func TestSimulation(t *testing.T) {
	var total simTotals
	for seed := range uint64(*simulationSeeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { newSimulation(t, seed, &total).run() })
		})
	}
	t.Logf("%+v", total)
	if min(total.Values, total.Errors, total.ProcessHits, total.RedisHits, total.Followers, total.Stale, total.Retries, total.Shadows) == 0 {
		t.Errorf("some path was never taken: %+v", total)
	}
}

type simTotals struct{ Values, Errors, ProcessHits, RedisHits, Followers, Stale, Retries, Shadows uint64 }

type simRow struct {
	Partition string
	ID        int
	Version   int64
}

const simRows = 12 // the id simRows itself never exists

var errSimulated = errors.New("simulated failure")

type simTenant struct{}

type simInstance struct {
	group   *loaders.Group
	loaders []*loaders.Loader[int, *simRow]
}

type simulation struct {
	t         *testing.T
	seed      uint64
	total     *simTotals
	instances []simInstance

	versions, invalidated [simRows]atomic.Int64
	values, errors, draws atomic.Uint64
	policy                atomic.Pointer[func() (loaders.Policy, error)]
}

func (s *simulation) random() *rand.Rand { return rand.New(rand.NewPCG(s.seed, s.draws.Add(1))) }

func newSimulation(t *testing.T, seed uint64, total *simTotals) *simulation {
	s := &simulation{t: t, seed: seed, total: total}
	s.changePolicy(s.random())
	store, source := memstore.New(), loaders.Func(s.fetch)
	for range 2 {
		group, err := loaders.NewGroup(loaders.Config{
			Namespace: "sim", Store: store, Logger: slog.New(slog.DiscardHandler), MaxExtraFetches: 4, MaxShadowJobs: 4,
			Policy: loaders.PolicyFunc(func(_ context.Context, loader, _ string) (loaders.Policy, error) {
				if loader == "private" {
					return loaders.Policy{}, nil
				}
				return (*s.policy.Load())()
			}),
		})
		if err != nil {
			t.Fatal(err)
		}
		private := loaders.Options{Kind: "row", SourceTimeout: 200 * time.Millisecond, MaxBatch: 4, MaxQueue: 8, QueueTimeout: 100 * time.Millisecond}
		public := private
		public.Share, public.Version, public.Window = loaders.Public, "1", time.Duration(seed%2)*time.Millisecond
		public.ProcessTTL, public.RedisTTL = 20*time.Millisecond, 50*time.Millisecond
		public.StaleFor, public.StaleBeforeDeadline = time.Minute, 5*time.Millisecond
		tenant := public
		tenant.Share = loaders.PartitionBy(func(ctx context.Context) (string, error) { return ctx.Value(simTenant{}).(string), nil })
		s.instances = append(s.instances, simInstance{group, []*loaders.Loader[int, *simRow]{
			loaders.New(group, "private", source, private),
			loaders.New(group, "public", source, public),
			loaders.New(group, "tenant", source, tenant),
		}})
	}
	return s
}

// fetch reads first and stalls afterwards, which is what makes old values late.
func (s *simulation) fetch(ctx context.Context, ids []int) (map[int]*simRow, error) {
	rows := map[int]*simRow{}
	for _, id := range ids {
		if id < simRows {
			rows[id] = &simRow{loaders.Partition(ctx), id, s.versions[id].Load()}
		}
	}
	r := s.random()
	time.Sleep(time.Duration(r.IntN(20)) * time.Millisecond)
	switch r.IntN(40) {
	case 0:
		panic("simulated")
	case 1:
		runtime.Goexit()
	case 2, 3:
		return nil, errSimulated
	case 4, 5:
		return nil, loaders.ErrUnavailable
	case 6:
		return rows, loaders.KeyErrors[int]{ids[0]: errSimulated}
	case 7:
		time.Sleep(time.Second) // past the deadline, and deaf to it
	}
	return rows, nil
}

func (s *simulation) changePolicy(r *rand.Rand) {
	ramp := func() *float64 { return new([]float64{0, 50, 100, 100}[r.IntN(4)]) }
	policy := loaders.Policy{
		Disabled: r.IntN(10) == 0, Memo: new(r.IntN(4) > 0), Coalesce: new(r.IntN(4) > 0),
		ProcessRamp: ramp(), RedisRamp: ramp(), ShadowRamp: ramp(),
	}
	fault := r.IntN(20)
	s.policy.Store(new(func() (loaders.Policy, error) {
		switch fault {
		case 0:
			panic("simulated")
		case 1:
			time.Sleep(2 * time.Second)
		case 2:
			return loaders.Policy{RedisRamp: new(-1.0)}, nil
		}
		return policy, nil
	}))
	for _, instance := range s.instances {
		instance.group.RefreshPolicy()
	}
}

func (s *simulation) run() {
	var clients sync.WaitGroup
	for range 12 {
		r := s.random()
		clients.Go(func() {
			for range 30 {
				s.request(r, s.instances[r.IntN(len(s.instances))])
			}
		})
	}
	if s.seed%3 == 0 {
		clients.Go(func() {
			time.Sleep(time.Second)
			ctx, cancel := context.WithTimeout(context.Background(), 10*time.Millisecond)
			defer cancel()
			_ = s.instances[0].group.Close(ctx) // it may or may not drain in time
		})
	}
	clients.Wait()
	time.Sleep(time.Minute)
	for _, instance := range s.instances {
		s.audit(instance.group.Stats())
		if err := instance.group.Close(context.Background()); err != nil {
			s.t.Error(err)
		}
	}
	s.total.Values += s.values.Load()
	s.total.Errors += s.errors.Load()
}

func (s *simulation) audit(stats loaders.Stats) {
	if stats.Process != (loaders.CoalescingStats{}) {
		s.t.Errorf("flights are left: %+v", stats.Process)
	}
	for _, l := range stats.Loaders {
		if l.Queued != 0 {
			s.t.Errorf("%s: %d keys are left in the queue", l.Name, l.Queued)
		}
		s.total.ProcessHits += l.ProcessHits
		s.total.RedisHits += l.RedisHits
		s.total.Followers += l.GroupCoalesced
		s.total.Stale += l.Stale
		s.total.Retries += l.Reasons["retry"]
		s.total.Shadows += l.Shadow.Match
	}
}

// request is one scope, with a few concurrent resolvers.
func (s *simulation) request(r *rand.Rand, instance simInstance) {
	var floor [simRows]int64
	for id := range floor {
		floor[id] = s.invalidated[id].Load()
	}
	ctx, done := reqscope.Open(context.WithValue(context.Background(), simTenant{}, fmt.Sprint("tenant ", r.IntN(2))))
	defer done()
	var resolvers sync.WaitGroup
	defer resolvers.Wait()
	for range 1 + r.IntN(4) {
		r := s.random()
		resolvers.Go(func() {
			floor := floor
			for range 1 + r.IntN(3) {
				s.operate(ctx, r, instance, &floor)
			}
		})
	}
}

func (s *simulation) operate(ctx context.Context, r *rand.Rand, instance simInstance, floor *[simRows]int64) {
	l, id := instance.loaders[r.IntN(len(instance.loaders))], r.IntN(simRows+1)
	switch r.IntN(12) {
	case 0, 1, 2:
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(r.IntN(15))*time.Millisecond)
		defer cancel()
	case 3:
		ctx = reqscope.Disable(ctx)
	case 4:
		var tx *loaders.Transaction
		ctx, tx = loaders.Begin(ctx)
		defer tx.Rollback()
	}
	check := func(id int, row *simRow, err error) { s.check(ctx, l.Name(), id, floor, row, err) }
	switch op := r.IntN(40); {
	case op < 20:
		row, err := l.Load(ctx, id)
		check(id, row, err)
	case op < 27:
		ids := []int{id, r.IntN(simRows), id, r.IntN(simRows), r.IntN(simRows), r.IntN(simRows)}
		rows, errs := l.LoadManyThunk(ctx, ids)()
		errs = append(errs, make([]error, len(ids))...)
		for i, id := range ids {
			check(id, rows[i], errs[i])
		}
	case op < 30:
		row, err := l.GetOrLoad(ctx, id, 15*time.Millisecond, func(ctx context.Context) (*simRow, error) {
			rows, err := s.fetch(ctx, []int{id})
			if err == nil && rows[id] == nil {
				err = loaders.ErrNotFound
			}
			return rows[id], err
		})
		check(id, row, err)
	case op < 31:
		l.LoadThunk(ctx, id) // never waited for
		l.Flush(ctx)
	case op < 33:
		l.Clear(ctx, id)
	case op < 34:
		s.changePolicy(r)
	default:
		s.write(ctx, r, l, id%(simRows/2), floor) // the other rows live to expire
	}
}

func (s *simulation) write(ctx context.Context, r *rand.Rand, l *loaders.Loader[int, *simRow], id int, floor *[simRows]int64) {
	if scope.From(ctx).Mode&scope.InTransaction != 0 {
		return // it will be rolled back
	}
	version := s.versions[id].Add(1)
	var err error
	if r.IntN(100) == 0 {
		err = l.InvalidateKind(ctx)
	} else {
		err = l.Invalidate(ctx, id)
	}
	if err != nil {
		s.t.Error(err)
	}
	floor[id] = version // a writer reads its own write
	for old := s.invalidated[id].Load(); old < version && !s.invalidated[id].CompareAndSwap(old, version); {
		old = s.invalidated[id].Load()
	}
}

func (s *simulation) check(ctx context.Context, loader string, id int, floor *[simRows]int64, row *simRow, err error) {
	partition := ""
	if loader == "tenant" {
		partition = ctx.Value(simTenant{}).(string)
	}
	switch {
	case errors.Is(err, loaders.ErrNotFound) && id == simRows:
	case err != nil:
		s.errors.Add(1)
		if !simExpects(ctx, err) {
			s.t.Errorf("%s %d: %v", loader, id, err)
		}
	case row == nil || row.ID != id || row.Partition != partition || row.Version < floor[id]:
		s.t.Errorf("%s %d in %q: got %+v, with versions %v invalidated", loader, id, partition, row, *floor)
	default:
		s.values.Add(1)
	}
}

// simExpects accepts a context's error only if it is the caller's own.
func simExpects(ctx context.Context, err error) bool {
	for _, expected := range []error{errSimulated, loaders.ErrUnavailable, loaders.ErrPanic, loaders.ErrQueueFull, loaders.ErrClosed} {
		if errors.Is(err, expected) {
			return true
		}
	}
	_, timeout := errors.AsType[*loaders.TimeoutError](err)
	_, perKey := errors.AsType[loaders.KeyErrors[int]](err)
	return timeout || perKey || errors.Is(err, ctx.Err())
}
