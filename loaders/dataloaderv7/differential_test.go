package dataloaderv7_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/graph-gophers/dataloader/v7"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/dataloaderv7"
)

// transcript is everything that a program sees of its loader, step by step.
type transcript struct {
	mu      sync.Mutex // guards the fields below
	steps   [][]string
	fetches int
}

func (tr *transcript) add(format string, args ...any) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	// dataloader's LoadMany runs its keys in any order.
	step := &tr.steps[len(tr.steps)-1]
	*step = append(*step, fmt.Sprintf(format, args...))
	slices.Sort(*step)
}

func (tr *transcript) nextStep() {
	synctest.Wait()
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.steps = append(tr.steps, nil)
}

const (
	keyCount   = 8
	failingKey = 0
)

// fetch stamps each value, so that a repeated fetch differs from a memo hit.
func (tr *transcript) fetch(_ context.Context, keys []int) []*dataloader.Result[string] {
	tr.add("fetch %v", slices.Sorted(slices.Values(keys)))
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.fetches++
	results := make([]*dataloader.Result[string], len(keys))
	for i, key := range keys {
		results[i] = &dataloader.Result[string]{Data: fmt.Sprintf("%d from fetch %d", key, tr.fetches)}
		if key == failingKey {
			results[i] = &dataloader.Result[string]{Error: fmt.Errorf("failure in fetch %d", tr.fetches)}
		}
	}
	return results
}

func (tr *transcript) TraceLoad(ctx context.Context, key int) (context.Context, dataloader.TraceLoadFinishFunc[string]) {
	tr.add("trace load %d", key)
	return ctx, func(dataloader.Thunk[string]) { tr.add("finish load %d", key) }
}

func (tr *transcript) TraceLoadMany(ctx context.Context, keys []int) (context.Context, dataloader.TraceLoadManyFinishFunc[string]) {
	tr.add("trace many %v", keys)
	return ctx, func(dataloader.ThunkMany[string]) { tr.add("finish many %v", keys) }
}

func (tr *transcript) TraceBatch(ctx context.Context, keys []int) (context.Context, dataloader.TraceBatchFinishFunc[string]) {
	tr.add("trace batch of %d", len(keys))
	return ctx, func([]*dataloader.Result[string]) { tr.add("finish batch of %d", len(keys)) }
}

// play runs a seeded program. Both loaders have a window that never ends, so
// that batches leave only on Flush and can be compared too.
func (tr *transcript) play(ctx context.Context, loader dataloader.Interface[int, string], seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	var thunks []func()
	queued := map[int]bool{}
	// cleared are queued keys that were cleared. Loading one again makes
	// dataloader send it twice in one batch, which is a listed difference.
	cleared := map[int]bool{}
	pick := func() (key int, ok bool) {
		key = random.IntN(keyCount)
		return key, !cleared[key]
	}
	flush := func() {
		loader.Flush()
		synctest.Wait()
		for _, thunk := range thunks {
			thunk()
		}
		// Only dataloader remembers errors, which is another listed difference.
		loader.Clear(ctx, failingKey)
		clear(queued)
		clear(cleared)
	}
	for range 60 {
		tr.nextStep()
		key, loadable := pick()
		switch op, n := random.IntN(12), len(thunks); {
		case op < 4 && loadable:
			thunk := loader.Load(ctx, key)
			queued[key] = true
			thunks = append(thunks, func() {
				value, err := thunk()
				tr.add("thunk %d: %q %v", n, value, err)
			})
		case op < 6:
			var keys []int
			for range random.IntN(5) {
				if key, ok := pick(); ok {
					keys, queued[key] = append(keys, key), true
				}
			}
			thunk := loader.LoadMany(ctx, keys)
			thunks = append(thunks, func() {
				values, errs := thunk()
				tr.add("thunk %d: %#v %v, nil errors: %v", n, values, errs, errs == nil)
			})
		case op < 8:
			loader = loader.Prime(ctx, key, fmt.Sprint("primed ", random.Int()))
		case op == 8:
			loader, cleared[key] = loader.Clear(ctx, key), queued[key]
		case op == 9:
			loader = loader.ClearAll()
			for key := range queued {
				cleared[key] = true
			}
		default:
			flush()
		}
	}
	tr.nextStep()
	flush()
}

func TestRandomProgramsSeeWhatDataloaderShowsThem(t *testing.T) {
	for name, options := range map[string]loaders.Options{
		"private": {Window: time.Hour},
		"public":  {Window: time.Hour, Share: loaders.Public},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(200) {
				synctest.Test(t, func(t *testing.T) { compare(t, options, seed) })
			}
		})
	}
}

func compare(t *testing.T, options loaders.Options, seed uint64) {
	var want, got transcript
	var theirs, ours dataloader.Tracer[int, string]
	if seed%2 == 0 {
		theirs, ours = &want, &got
	}
	want.play(t.Context(), dataloader.NewBatchedLoader(want.fetch, dataloader.WithWait[int, string](time.Hour), dataloader.WithTracer(theirs)), seed)

	ctx, traced := newScope(t), dataloaderv7.WithTracer(ours)
	got.play(ctx, dataloaderv7.For(ctx, declare(t, dataloaderv7.Source(got.fetch, traced), options), traced), seed)

	for i := range want.steps {
		if !slices.Equal(got.steps[i], want.steps[i]) {
			t.Fatalf("seed %d, step %d:\n got %q\nwant %q", seed, i, got.steps[i], want.steps[i])
		}
	}
}
