package faults

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/fanin-go/fanin/cache/redisstore"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/reqscope"
)

// Keys and partitions move on and never come back, so anything that is kept for
// each of them shows as growth.
func TestHeapStaysFlatUnderChurn(t *testing.T) {
	if *churn == 0 {
		t.Skip("needs -churn=10m -timeout=15m")
	}
	const (
		samples      = 20
		processBytes = 4 << 20
	)
	group := newGroup(t, loaders.Config{
		Store:        redisstore.New(newRedisClient(t, "--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru")),
		ProcessBytes: processBytes,
		Policy:       loaders.PolicyFunc(func(context.Context, string, string) (loaders.Policy, error) { return loaders.Policy{}, nil }),
	})
	all := []*loaders.Loader[int, *row]{
		loaders.New(group, "private", echo, loaders.Options{}),
		loaders.New(group, "public", echo, loaders.Options{Share: loaders.Public, ProcessTTL: time.Hour, RedisTTL: time.Hour, ShadowRamp: 1}),
		loaders.New(group, "partitioned", echo, loaders.Options{Share: loaders.PartitionBy(tenantOf), ProcessTTL: 5 * time.Second, RedisTTL: time.Minute}),
	}
	random := rand.New(rand.NewPCG(*seed, 0))
	request := func(n int) {
		tenant, keys := n/4, make([]int, 20)
		for i := range keys {
			keys[i] = 10*n + random.IntN(100)
		}
		ctx, cancel := context.WithCancel(withTenant(t.Context(), tenant))
		defer cancel()
		ctx, done := reqscope.Open(ctx)
		defer done()
		for _, l := range all {
			wait := l.LoadManyThunk(ctx, keys)
			if random.IntN(30) == 0 {
				cancel()
			}
			if _, errs := wait(); ctx.Err() == nil {
				must(t, errors.Join(errs...))
			}
		}
		switch random.IntN(20) {
		case 0:
			_ = group.InvalidatePartition(ctx, strconv.Itoa(tenant)) // a failure is retried, which is churn too
		case 1, 2, 3:
			_ = all[1].Invalidate(ctx, keys[:4]...)
		}
	}

	pace := time.NewTicker(10 * time.Millisecond)
	defer pace.Stop()
	var heaps []int64
	var goroutines []int
	requests, began := 0, time.Now()
	for sample := range time.Duration(samples) {
		for ; time.Since(began) < (sample+1)**churn/samples; requests++ {
			<-pace.C
			request(requests)
		}
		f := measureFootprint()
		heaps, goroutines = append(heaps, f.heap), append(goroutines, f.goroutines)
		t.Logf("%v, %d requests: %v", time.Since(began).Round(time.Second), requests, f)
	}

	stats := group.Stats()
	t.Logf("%d partitions, %d invalidations, process layer: %+v", requests/4, stats.Log.Invalidations, stats.Memory)
	if stats.Memory.Bytes < processBytes*3/4 {
		t.Error("the process layer never filled; run for longer")
	}
	// The first quarter fills the layer.
	second, last := slices.Max(heaps[samples/4:samples/2]), slices.Max(heaps[samples*3/4:])
	t.Logf("peak heap in the second quarter %.2f MiB, in the last %.2f MiB", mebibytes(second), mebibytes(last))
	if last > second+second/10 {
		t.Error("the heap grows")
	}
	if slices.Min(goroutines[samples*3/4:]) > slices.Max(goroutines[:samples/2]) {
		t.Error("goroutines pile up")
	}
}
