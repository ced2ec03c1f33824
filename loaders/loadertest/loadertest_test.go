package loadertest_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"testing"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/loadertest"
	"github.com/fanin-go/fanin/reqscope"
)

// recorder is a test that keeps its failure.
type recorder struct {
	testing.TB
	failure string
}

func (*recorder) Helper()                             {}
func (r *recorder) Errorf(format string, args ...any) { r.failure += fmt.Sprintf(format, args...) }

func declare(group *loaders.Group, name string) *loaders.Loader[int, int] {
	return loaders.New(group, name, loaders.Positional(func(_ context.Context, keys []int) ([]int, []error) { return keys, nil }), loaders.Options{})
}

func ExampleAtMostBatches() {
	t := &recorder{} // your *testing.T
	group, err := loaders.NewGroup(loaders.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer group.Close(context.Background())
	users := declare(group, "user")

	loadertest.AtMostBatches(t, group, 3, func() {
		ctx, done := reqscope.Open(context.Background())
		defer done()
		for id := range 20 {
			_, _ = users.Load(ctx, id)
		}
	})
	fmt.Println(t.failure)
	// Output:
	// batches sent to sources: 20, want at most 3
	//   loader "user": batches 20, keys 20 (one key each, an N+1: use LoadMany or load concurrently)
}

func TestOnlyBatchesDuringTheRunCountTowardsTheLimit(t *testing.T) {
	group := loadertest.NewGroup(t, loaders.Config{})
	users, unused := declare(group, "user"), declare(group, "unused")
	_, _ = unused.Load(t.Context(), 1)
	_, _ = users.Load(t.Context(), 1)

	for limit, want := range map[int]string{
		3: "",
		2: `batches sent to sources: 3, want at most 2
  loader "org 2": batches 2, keys 2 (loads outside a scope: add middleware.Scope or reqscope.Open)
  loader "user": batches 1, keys 3`,
	} {
		r := &recorder{}
		loadertest.AtMostBatches(r, group, limit, func() {
			ctx, done := reqscope.Open(t.Context())
			defer done()
			users.LoadMany(ctx, []int{1, 2, 3})
			orgs := declare(group, fmt.Sprint("org ", limit))
			_, _ = orgs.Load(t.Context(), 1)
			_, _ = orgs.Load(t.Context(), 2)
		})
		if r.failure != want {
			t.Errorf("limit %d: failure = %q, want %q", limit, r.failure, want)
		}
	}
}

func TestAnExactCountFailsOnEitherSide(t *testing.T) {
	group := loadertest.NewGroup(t, loaders.Config{})
	users := declare(group, "user")
	for count, want := range map[int]string{
		0: "batches sent to sources: 1, want exactly 0\n  loader \"user\": batches 1, keys 3",
		1: "",
		2: "batches sent to sources: 1, want exactly 2\n  loader \"user\": batches 1, keys 3",
	} {
		r := &recorder{}
		loadertest.ExactBatches(r, group, count, func() {
			ctx, done := reqscope.Open(t.Context())
			defer done()
			users.LoadMany(ctx, []int{1, 2, 3})
		})
		if r.failure != want {
			t.Errorf("count %d: failure = %q, want %q", count, r.failure, want)
		}
	}
}

func TestGroupClosesWithItsTest(t *testing.T) {
	var users *loaders.Loader[int, int]
	t.Run("inner", func(t *testing.T) { users = declare(loadertest.NewGroup(t, loaders.Config{}), "user") })
	if _, err := users.Load(t.Context(), 1); !errors.Is(err, loaders.ErrClosed) {
		t.Errorf("err = %v, want ErrClosed", err)
	}
}
