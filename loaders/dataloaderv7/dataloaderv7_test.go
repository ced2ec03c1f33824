package dataloaderv7_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/graph-gophers/dataloader/v7"

	"github.com/fanin-go/fanin/internal/scope"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/dataloaderv7"
	"github.com/fanin-go/fanin/reqscope"
)

type results = []*dataloader.Result[string]

func declare(t *testing.T, source loaders.Source[int, string], options loaders.Options) *loaders.Loader[int, string] {
	group, err := loaders.NewGroup(loaders.Config{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { group.Close(context.Background()) })
	return loaders.New(group, "user", source, options)
}

func newScope(t *testing.T) context.Context {
	ctx, done := reqscope.Open(t.Context())
	t.Cleanup(done)
	return ctx
}

func bridge(t *testing.T, fetch dataloader.BatchFunc[int, string]) (context.Context, dataloader.Interface[int, string]) {
	ctx := newScope(t)
	return ctx, dataloaderv7.For(ctx, declare(t, dataloaderv7.Source(fetch), loaders.Options{}))
}

// counting answers every key with the number of the fetch, and with err.
func counting(err error) dataloader.BatchFunc[int, string] {
	var fetches atomic.Int64
	return func(_ context.Context, keys []int) results {
		return slices.Repeat(results{{Data: fmt.Sprint(fetches.Add(1)), Error: err}}, len(keys))
	}
}

func expect(t *testing.T, thunk dataloader.Thunk[string], want string, wantErr error) {
	t.Helper()
	if got, err := thunk(); got != want || !errors.Is(err, wantErr) {
		t.Errorf("got %q, %v; want %q, %v", got, err, want, wantErr)
	}
}

func TestAnErrorComesAloneAndIsNotRemembered(t *testing.T) {
	failure := errors.New("failure")
	ctx, loader := bridge(t, counting(failure))
	expect(t, loader.Load(ctx, 1), "", failure)
	expect(t, loader.Prime(ctx, 1, "primed").Load(ctx, 1), "primed", nil)
}

func TestNotFoundIsRemembered(t *testing.T) {
	ctx, loader := bridge(t, counting(loaders.ErrNotFound))
	expect(t, loader.Load(ctx, 1), "", loaders.ErrNotFound)
	expect(t, loader.Prime(ctx, 1, "primed").Load(ctx, 1), "", loaders.ErrNotFound)
}

func TestAFaultyBatchFunctionGivesErrors(t *testing.T) {
	ctx, loader := bridge(t, func(_ context.Context, keys []int) results {
		if keys[0] == 0 {
			panic("broken")
		}
		return results{nil}
	})
	expect(t, loader.Load(ctx, 0), "", loaders.ErrPanic)
	expect(t, loader.Load(ctx, 1), "", dataloader.ErrNoResultProvided)
	_, errs := loader.LoadMany(ctx, []int{77, 88})()
	if len(errs) != 2 || !strings.Contains(errs[0].Error(), "1 results for 2 keys") || strings.Contains(errs[0].Error(), "88") {
		t.Errorf("got %v", errs)
	}
}

func TestABatchFunctionMayEditItsKeys(t *testing.T) {
	ctx, loader := bridge(t, func(_ context.Context, keys []int) results {
		keys[0] *= 10
		return results{{Data: fmt.Sprint(keys[0])}}
	})
	expect(t, loader.Load(ctx, 7), "70", nil)
}

func TestOneRequestsBadKeyDoesNotFailAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		users := declare(t, dataloaderv7.Source(func(_ context.Context, keys []int) (all results) {
			for range keys {
				if all = append(all, &dataloader.Result[string]{Data: "row"}); slices.Contains(keys, -1) {
					all[len(all)-1].Error = fmt.Errorf("query for %v: %w", keys, loaders.ErrBadKey)
				}
			}
			return all
		}), loaders.Options{Share: loaders.Public, Window: time.Second})
		first, second := newScope(t), newScope(t)
		bad, good := dataloaderv7.For(first, users).Load(first, -1), dataloaderv7.For(second, users).Load(second, 1)
		expect(t, bad, "", loaders.ErrBadKey)
		expect(t, good, "row", nil)
	})
}

type missingError struct{ key int }

func (missingError) Error() string { return "missing" }

func TestErrorsThatReadAlikeStayWithTheirKeys(t *testing.T) {
	ctx, loader := bridge(t, func(_ context.Context, keys []int) (all results) {
		for _, key := range keys {
			all = append(all, &dataloader.Result[string]{Error: missingError{key}})
		}
		return all
	})
	if _, errs := loader.LoadMany(ctx, []int{1, 2})(); !slices.Equal(errs, []error{missingError{1}, missingError{2}}) {
		t.Errorf("got %#v", errs)
	}
}

func TestAThunkReturnsWhenItsContextEnds(t *testing.T) {
	release := make(chan struct{})
	defer close(release)
	ctx, loader := bridge(t, func(context.Context, []int) results {
		<-release
		return results{{}}
	})
	ctx, cancel := context.WithCancel(ctx)
	thunk := loader.Load(ctx, 1)
	cancel()
	expect(t, thunk, "", context.Canceled)
}

func TestAKeyClearedWhileQueuedIsFetchedOnce(t *testing.T) {
	ctx := newScope(t)
	loader := dataloaderv7.For(ctx, declare(t, dataloaderv7.Source(func(_ context.Context, keys []int) results {
		return slices.Repeat(results{{Data: fmt.Sprint(keys)}}, len(keys))
	}), loaders.Options{Window: time.Hour}))
	first := loader.Load(ctx, 1)
	second := loader.Clear(ctx, 1).Load(ctx, 1)
	loader.Flush()
	expect(t, first, "[1]", nil)
	expect(t, second, "[1]", nil)
}

func TestAContextWithoutAScopeUsesTheHandles(t *testing.T) {
	ctx, loader := bridge(t, counting(nil))
	expect(t, loader.Load(context.TODO(), 1), "1", nil)
	expect(t, loader.Load(ctx, 1), "1", nil)
	expect(t, loader.Clear(context.TODO(), 1).Load(ctx, 1), "2", nil)
}

func TestClearingReachesInnerScopes(t *testing.T) {
	outer, loader := bridge(t, counting(nil))
	inner, done := reqscope.OpenNew(outer)
	defer done()
	expect(t, loader.Load(outer, 1), "1", nil)
	expect(t, loader.Load(inner, 1), "2", nil)
	expect(t, loader.ClearAll().Load(inner, 1), "3", nil)
	expect(t, loader.Load(outer, 1), "4", nil)
	expect(t, loader.Clear(inner, 1).Load(outer, 1), "5", nil)
	expect(t, loader.Load(inner, 1), "6", nil)
}

func TestAHandleLetsGoOfClosedScopes(t *testing.T) {
	outer, loader := bridge(t, counting(nil))
	var scopes []weak.Pointer[scope.Scope]
	for range 100 {
		inner, done := reqscope.OpenNew(outer)
		loader.Prime(inner, 1, "primed")
		opened := scope.From(inner).Scope
		scopes = append(scopes, weak.Make(opened))
		done()
	}
	runtime.GC()
	if kept := len(slices.DeleteFunc(scopes, func(p weak.Pointer[scope.Scope]) bool { return p.Value() == nil })); kept > 5 {
		t.Errorf("%d scopes are still held", kept)
	}
	runtime.KeepAlive(loader)
}

// waitingTracer reads each result as soon as it is handed the thunk.
type waitingTracer struct {
	dataloader.NoopTracer[int, string]
	seen chan string
}

type spanKey struct{}

func (w waitingTracer) TraceLoad(ctx context.Context, _ int) (context.Context, dataloader.TraceLoadFinishFunc[string]) {
	return ctx, func(thunk dataloader.Thunk[string]) { w.seen <- fmt.Sprint(thunk()) }
}

func (w waitingTracer) TraceBatch(ctx context.Context, _ []int) (context.Context, dataloader.TraceBatchFinishFunc[string]) {
	return context.WithValue(ctx, spanKey{}, "span"), func(all results) { w.seen <- fmt.Sprint(len(all), " results") }
}

func TestATracerSeesResultsAndDoesNotSplitTheBatch(t *testing.T) {
	ctx, tracer := newScope(t), waitingTracer{seen: make(chan string, 10)}
	traced := dataloaderv7.WithTracer(tracer)
	users := declare(t, dataloaderv7.Source(func(ctx context.Context, _ []int) results {
		return results{{Data: fmt.Sprint(ctx.Value(spanKey{}), " ")}, nil}
	}, traced), loaders.Options{})
	dataloaderv7.For(ctx, users, traced).LoadMany(ctx, []int{1, 2})
	for _, want := range []string{"2 results", "span <nil>", "no result provided"} {
		if got := <-tracer.seen; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
