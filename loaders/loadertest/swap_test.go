package loadertest_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/internal/memstore"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/loadertest"
	"github.com/fanin-go/fanin/loaders/pg"
	"github.com/fanin-go/fanin/reqscope"
)

type user struct {
	ID   int64
	Name string
}

const usersSQL = "select id, name from users where id = any($1)"

func userID(u *user) int64 { return u.ID }

var cached = loaders.Options{Share: loaders.Public, ProcessTTL: time.Hour, RedisTTL: time.Hour, NotFoundTTL: time.Hour, Version: "1"}

func cachingGroup(t *testing.T) *loaders.Group {
	return loadertest.NewGroup(t, loaders.Config{Namespace: "test", Store: memstore.New()})
}

func scoped(ctx context.Context, t *testing.T) context.Context {
	ctx, done := reqscope.OpenNew(ctx)
	t.Cleanup(done)
	return ctx
}

// words returns a cached loader in which every key is "real".
func words(group *loaders.Group) *loaders.Loader[int, string] {
	return loaders.New(group, "word", loaders.Positional(func(_ context.Context, keys []int) ([]string, []error) {
		return strings.Fields(strings.Repeat("real ", len(keys))), nil
	}), cached)
}

func want[K comparable, V any](ctx context.Context, t *testing.T, l *loaders.Loader[K, V], key K, value V) {
	t.Helper()
	if got, err := l.Load(ctx, key); err != nil || !reflect.DeepEqual(got, value) {
		t.Errorf("%s %v is %#v, %v; want %#v", l.Name(), key, got, err, value)
	}
}

func TestASwappedSourceNeedsNoDatabase(t *testing.T) {
	config, err := pgxpool.ParseConfig("host=127.0.0.1")
	if err != nil {
		t.Fatal(err)
	}
	config.ConnConfig.DialFunc = func(context.Context, string, string) (net.Conn, error) {
		t.Error("the pool dialled")
		return nil, net.ErrClosed
	}
	unconnected, err := pgxpool.NewWithConfig(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	defer unconnected.Close()
	for _, pool := range []*pgxpool.Pool{nil, unconnected} {
		group, ada := cachingGroup(t), &user{1, "Ada"}
		users := loaders.New(group, "user", pg.One(pool, usersSQL, userID), cached, loaders.Watch("users", "id"))
		lists := loaders.New(group, "list", pg.Many(pool, usersSQL, userID), cached, loaders.Watch("users", "id"))
		ctx := loadertest.Swap(t.Context(), t, users, map[int64]*user{1: ada})
		ctx = loadertest.Swap(ctx, t, lists, nil)
		want(ctx, t, users, 1, ada)

		ctx = scoped(ctx, t)
		loadertest.ExactBatches(t, group, 1, func() {
			if _, errs := users.LoadMany(ctx, []int64{1, 2}); errs[0] != nil || !errors.Is(errs[1], pgx.ErrNoRows) {
				t.Errorf("the errors are %v", errs)
			}
			want(ctx, t, users, 1, ada)
		})
		want(ctx, t, lists, 1, []*user{})
		if err := errors.Join(users.Invalidate(ctx, 1), group.Sync(ctx)); err != nil {
			t.Error(err)
		}
	}
}

func TestANilPoolIsOnlyForSwapping(t *testing.T) {
	users := loaders.New(cachingGroup(t), "user", pg.One(nil, usersSQL, userID), cached)
	if _, err := users.Load(scoped(t.Context(), t), 1); !strings.Contains(fmt.Sprint(err), "loadertest.Swap") {
		t.Errorf("without a swap, the error is %v", err)
	}
	production, err := loaders.NewGroup(loaders.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer production.Close(t.Context())
	for problem, declare := range map[string]func(){
		"pool is nil": func() { loaders.New(production, "user", pg.One(nil, usersSQL, userID), loaders.Options{}) },
		"key is nil":  func() { loaders.New(cachingGroup(t), "user", pg.One[int64, user](nil, usersSQL, nil), cached) },
	} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, problem) {
					t.Errorf("the panic is %s; want %q", got, problem)
				}
			}()
			declare()
		}()
	}
}

func TestASwapLeavesNothingBehind(t *testing.T) {
	group := cachingGroup(t)
	word := words(group)
	outer := loaders.New(group, "outer", loaders.Positional(word.LoadMany), cached)
	request := scoped(t.Context(), t)
	want(request, t, word, 1, "real") // now in every layer

	var kept context.Context
	t.Run("swapped", func(t *testing.T) {
		kept = loadertest.Swap(request, t, word, map[int]string{1: "fake", 2: "fake", 3: "fake"})
		want(kept, t, word, 1, "fake")
		want(kept, t, word, 2, "fake")
		want(kept, t, outer, 3, "fake")
		if _, err := word.Load(kept, 4); !errors.Is(err, loaders.ErrNotFound) {
			t.Errorf("the error is %v", err)
		}
	})
	for _, ctx := range []context.Context{request, scoped(t.Context(), t), kept} {
		for key := 1; key <= 4; key++ {
			want(ctx, t, word, key, "real")
			want(ctx, t, outer, key, "real")
		}
	}
}

func TestParallelTestsSwapOneLoader(t *testing.T) {
	word := words(cachingGroup(t))
	for _, name := range []string{"first", "second", "real"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx := t.Context()
			if name != "real" {
				ctx = loadertest.Swap(ctx, t, word, map[int]string{1: name})
			}
			for range 200 {
				want(scoped(ctx, t), t, word, 1, name)
			}
		})
	}
}

func TestASwapAnswersEverySpellingAndGetOrLoad(t *testing.T) {
	ages := loaders.New(cachingGroup(t), "age", loaders.NoSource[string, int](), loaders.Options{Spelling: loaders.FoldCase})
	ctx := scoped(loadertest.Swap(t.Context(), t, ages, map[string]int{"Ada": 36}), t)
	age, err := ages.GetOrLoad(ctx, "ADA", 0, func(context.Context) (int, error) { return 0, errors.New("reached") })
	if age != 36 || err != nil {
		t.Errorf("got %d, %v", age, err)
	}
}
