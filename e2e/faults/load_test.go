package faults

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/reqscope"
)

func newGroup(t testing.TB, config loaders.Config) *loaders.Group {
	config.Namespace, config.Logger = namespace, quiet
	group, err := loaders.NewGroup(config)
	must(t, err)
	t.Cleanup(func() { _ = group.Close(context.Background()) }) // only a dead store fails it
	return group
}

func newRedisClient(t testing.TB, args ...string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: servertest.Redis(t, args...).Addr})
	t.Cleanup(func() { client.Close() })
	return client
}

// echo is a source that has a row for every id and tenant.
var echo = loaders.Source[int, *row]{
	Fingerprint: "echo",
	Fetch: func(_ context.Context, batch loaders.Batch[int]) (map[int]*row, error) {
		rows := make(map[int]*row, len(batch.Keys))
		for _, id := range batch.Keys {
			rows[id] = &row{Origin: batch.Partition, ID: id}
		}
		return rows, nil
	},
}

func loadInScope(ctx context.Context, l *loaders.Loader[int, *row], tenant, id int) (*row, error) {
	ctx, done := reqscope.Open(withTenant(ctx, tenant))
	defer done()
	return l.Load(ctx, id)
}

// footprint is what the process holds on to.
type footprint struct {
	heap, stacks int64
	goroutines   int
}

func measureFootprint() footprint {
	runtime.GC()
	runtime.GC() // a sync.Pool takes two
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return footprint{int64(memory.HeapAlloc), int64(memory.StackInuse), runtime.NumGoroutine()}
}

func (f footprint) String() string {
	return fmt.Sprintf("%d goroutines, %.2f MiB of heap, %.2f MiB of stacks", f.goroutines, mebibytes(f.heap), mebibytes(f.stacks))
}

// endless is the patience of callers that have no deadline.
const endless = -1

// hang sends 100 requests a second, on a fake clock, to a source that never
// answers. It returns the footprint after three minutes and after five.
func hang(t *testing.T, options loaders.Options, patience time.Duration, heedsContext bool) (early, late footprint) {
	synctest.Test(t, func(t *testing.T) {
		end := make(chan struct{})
		rows := loaders.New(newGroup(t, loaders.Config{}), "row", loaders.Func(func(ctx context.Context, _ []int) (map[int]*row, error) {
			if !heedsContext {
				ctx = context.Background()
			}
			select {
			case <-ctx.Done():
			case <-end:
			}
			return nil, loaders.ErrUnavailable
		}), options)
		var callers sync.WaitGroup
		send := func(minutes int) footprint {
			for range minutes * 60 * 100 {
				id := int(time.Now().UnixMilli())
				callers.Go(func() {
					ctx := t.Context()
					if patience != endless { // a stopped timer that is far off lingers in the heap
						limited, cancel := context.WithTimeout(ctx, patience)
						defer cancel()
						ctx = limited
					}
					if _, err := loadInScope(ctx, rows, 0, id); !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, loaders.ErrUnavailable) {
						t.Errorf("got %v, want a timeout", err)
					}
				})
				time.Sleep(10 * time.Millisecond)
			}
			synctest.Wait()
			return measureFootprint()
		}
		early, late = send(3), send(2)
		callers.Wait() // the bubble fails if one is stuck
		close(end)
	})
	return early, late
}

func TestASourceThatHangsForGood(t *testing.T) {
	for _, c := range []struct {
		name         string
		options      loaders.Options
		patience     time.Duration
		heedsContext bool
		// mostPerSecond bounds the growth in goroutines. Go cannot end a fetch that
		// ignores its context, so each of those stays.
		mostPerSecond float64
	}{
		{"private", loaders.Options{}, time.Second, true, 0},
		{"shared", cachedInProcess, time.Second, true, 0},
		{"shared, with patient callers", cachedInProcess, endless, true, 0},
		{"private, ignoring its context", loaders.Options{}, time.Second, false, 100},
		{"shared, ignoring its context", cachedInProcess, time.Second, false, 100},
		{"shared, ignoring its context, with patient callers", cachedInProcess, endless, false, 2},
	} {
		t.Run(c.name, func(t *testing.T) {
			early, late := hang(t, c.options, c.patience, c.heedsContext)
			const seconds = 120
			grown := float64(late.goroutines - early.goroutines)
			t.Logf("after 3 min: %v; after 5 min: %v; %.1f goroutines and %.0f KiB a second", early, late,
				grown/seconds, float64(late.heap+late.stacks-early.heap-early.stacks)/seconds/1024)
			if grown > c.mostPerSecond*seconds+100 || c.heedsContext && late.heap > early.heap+early.heap/4 {
				t.Error("more is left behind than the fetches that cannot be ended")
			}
		})
	}
}
