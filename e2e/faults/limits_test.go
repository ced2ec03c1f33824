package faults

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/cache/redisstore"
	"github.com/fanin-go/fanin/internal/values"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/reqscope"
)

// allocated returns the bytes that the process allocates while fn runs.
func allocated(fn func()) int64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	fn()
	runtime.ReadMemStats(&after)
	return int64(after.TotalAlloc - before.TotalAlloc)
}

func newScope(t *testing.T) context.Context {
	ctx, done := reqscope.OpenNew(t.Context())
	t.Cleanup(done)
	return ctx
}

var cachedInProcess = loaders.Options{Share: loaders.Public, ProcessTTL: time.Minute}

// The clock is fake, so any wait at all shows.
func TestInputPastALimitIsRefusedAtOnce(t *testing.T) {
	manyKeys, hugeText := make([]string, loaders.MaxKeys+1), strings.Repeat("k", 64<<20)
	synctest.Test(t, func(t *testing.T) {
		group, ctx := newGroup(t, loaders.Config{}), newScope(t)
		source := loaders.Func(func(context.Context, []string) (map[string]int, error) {
			t.Error("the source was called")
			return nil, nil
		})
		names := loaders.New(group, "name", source, loaders.Options{Share: loaders.Public, ProcessTTL: time.Minute, Spelling: loaders.FoldCase})
		tenanted := loaders.New(group, "tenanted", source, loaders.Options{Share: loaders.PartitionBy(func(context.Context) (string, error) { return hugeText, nil })})
		for _, c := range []struct {
			name, want string
			try        func() error
		}{
			{"keys in LoadMany", "too many keys", func() error { _, errs := names.LoadMany(ctx, manyKeys); return errors.Join(errs...) }},
			{"keys in Invalidate", "too many keys", func() error { return names.Invalidate(ctx, manyKeys...) }},
			{"a key's text in Load", "bad key", func() error { _, err := names.Load(ctx, hugeText); return err }},
			{"a key's text in Invalidate", "bad key", func() error { return names.Invalidate(ctx, hugeText) }},
			{"a partition's name", "limit", func() error { _, err := tenanted.Load(ctx, "a"); return err }},
			{"a TTL", "TTL", loaders.Policy{RedisTTL: new(11 * 365 * 24 * time.Hour)}.Validate},
			{"a namespace", "Namespace", func() error { _, err := loaders.NewGroup(loaders.Config{Namespace: hugeText[:65]}); return err }},
		} {
			var err error
			began := time.Now()
			bytes := allocated(func() { err = c.try() })
			t.Logf("%s: %d bytes allocated", c.name, bytes)
			if err == nil || !strings.Contains(err.Error(), c.want) || bytes > 256<<10 || time.Since(began) > 0 {
				t.Errorf("%s: %.200v, after %v", c.name, err, time.Since(began))
			}
		}
	})
}

func TestAFullQueueRefusesAtItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const maxQueue, queueTimeout = 100_000, 10 * time.Second // the defaults
		group, end := newGroup(t, loaders.Config{}), make(chan struct{})
		defer close(end)
		rows := loaders.New(group, "row", loaders.Func(func(context.Context, []int) (map[int]*row, error) {
			<-end
			return nil, nil
		}), cachedInProcess)
		flood, cancel := context.WithCancel(newScope(t))
		defer cancel()
		rows.LoadManyThunk(flood, sequence(2*maxQueue))
		time.Sleep(time.Second)
		began := time.Now()
		if _, err := rows.Load(newScope(t), -1); !errors.Is(err, loaders.ErrQueueFull) || time.Since(began) != queueTimeout {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
		// Every key that is neither at the source nor within the bound has been refused.
		stats := group.Stats().Loaders[0]
		if stats.Queued != maxQueue || stats.SourceKeys+stats.Errors.QueueFull != maxQueue+1 {
			t.Errorf("%d keys are queued, %d are at the source and %d were refused", stats.Queued, stats.SourceKeys, stats.Errors.QueueFull)
		}
	})
}

func sequence(n int) []int {
	keys := make([]int, n)
	for i := range keys {
		keys[i] = i
	}
	return keys
}

func TestWaitingInvalidationsWidenToTheirKind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		group := newGroup(t, loaders.Config{Store: deadStore{}})
		rows, keys := loaders.New(group, "row", echo, cachedInProcess), sequence(loaders.MaxKeys)
		before := measureFootprint()
		err := rows.Invalidate(t.Context(), keys...)
		kept, pending := measureFootprint().heap-before.heap, group.Stats().Log.PendingInvalidations
		t.Logf("%d targets and %d bytes are kept", pending, kept)
		if err == nil || pending != 1 || kept > 1<<20 {
			t.Errorf("error: %v", err)
		}
		runtime.KeepAlive(keys)
	})
}

type deadStore struct{ cache.Store }

func (deadStore) Invalidate(context.Context, string, []cache.Target) error { return errOutage }

// swapStore fills Redis with its own payload.
type swapStore struct {
	cache.Store
	payload []byte
}

func (s swapStore) Fill(ctx context.Context, space cache.Keyspace, fills []cache.Fill) error {
	fills[0].Payload = s.payload
	return s.Store.Fill(ctx, space, fills)
}

// loadTwice loads text on one instance and then on another.
func loadTwice(t *testing.T, store cache.Store, text string) (second loaders.LoaderStats, bytes int64) {
	for range 2 {
		group := newGroup(t, loaders.Config{Store: store, ReadTimeout: time.Minute, WriteTimeout: time.Minute})
		texts := loaders.New(group, "text", loaders.Func(func(context.Context, []int) (map[int]string, error) {
			return map[int]string{1: text}, nil
		}), loaders.Options{Share: loaders.Public, Version: "1", ProcessTTL: time.Minute, RedisTTL: time.Minute})
		bytes = allocated(func() {
			if got, err := texts.Load(newScope(t), 1); err != nil || got != text {
				t.Errorf("got %d bytes and %v", len(got), err)
			}
			must(t, group.Close(t.Context()))
		})
		second = group.Stats().Loaders[0]
	}
	t.Logf("%d bytes allocated", bytes)
	return second, bytes
}

func TestAnOversizedValueIsServedButNotCached(t *testing.T) {
	stats, bytes := loadTwice(t, redisstore.New(newRedisClient(t)), strings.Repeat("v", 10*values.MaxBytes))
	if stats.Oversized != 1 || stats.SourceKeys != 1 || bytes > values.MaxBytes {
		t.Errorf("%d oversized, %d keys from the source", stats.Oversized, stats.SourceKeys)
	}
}

func TestAnEntryThatDecompressesPastTheLimitIsAMiss(t *testing.T) {
	encoder, err := zstd.NewWriter(nil)
	must(t, err)
	compressedFlag := values.Pack(make([]byte, 1<<20), true)[:1]
	bomb := encoder.EncodeAll(make([]byte, 10*values.MaxBytes), compressedFlag)
	stats, bytes := loadTwice(t, swapStore{redisstore.New(newRedisClient(t)), bomb}, "small")
	if stats.Errors.Codec != 1 || stats.SourceKeys != 1 || bytes > values.MaxBytes {
		t.Errorf("%d undecodable, %d keys from the source", stats.Errors.Codec, stats.SourceKeys)
	}
}

func TestTenTimesTheInputCostsTenTimesTheMemory(t *testing.T) {
	size := 2000
	if *long {
		size = loaders.MaxKeys / 10
	}
	for name, load := range map[string]func(*loaders.Group, int) error{
		"keys": func(group *loaders.Group, n int) error {
			ctx, done := reqscope.Open(t.Context())
			defer done()
			_, errs := loaders.New(group, "row", echo, cachedInProcess).LoadMany(ctx, sequence(n))
			return errors.Join(errs...)
		},
		"partitions": func(group *loaders.Group, n int) (err error) {
			rows := loaders.New(group, "row", echo, loaders.Options{Share: loaders.PartitionBy(tenantOf), ProcessTTL: time.Minute})
			for from := 0; from < n && err == nil; from += 1000 {
				var wave errgroup.Group
				for tenant := from; tenant < from+1000; tenant++ {
					wave.Go(func() error { _, err := loadInScope(t.Context(), rows, tenant, 1); return err })
				}
				err = wave.Wait()
			}
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			const processBytes = 1 << 20
			var each []int64
			for _, n := range []int{size, 10 * size} {
				group, before := newGroup(t, loaders.Config{ProcessBytes: processBytes}), measureFootprint()
				each = append(each, allocated(func() { must(t, load(group, n)) })/int64(n))
				kept := measureFootprint().heap - before.heap
				t.Logf("%d: %d bytes allocated for each, %.1f MiB kept", n, each[len(each)-1], mebibytes(kept))
				if kept > processBytes+2<<20 {
					t.Error("far more is kept than ProcessBytes")
				}
			}
			if each[1] > each[0]*3/2 {
				t.Error("allocation grows faster than the input")
			}
		})
	}
}
