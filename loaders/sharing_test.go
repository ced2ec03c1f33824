package loaders_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fanin-go/fanin/internal/memstore"
	"github.com/fanin-go/fanin/loaders"
)

// describing is a source whose values name their partition and key.
func describing[K comparable](db *table) loaders.Source[K, string] {
	return loaders.Source[K, string]{Fingerprint: "1", Fetch: func(ctx context.Context, batch loaders.Batch[K]) (map[K]string, error) {
		rows, err := db.fetch(ctx, []int{1})
		found := map[K]string{}
		for _, key := range batch.Keys {
			found[key] = fmt.Sprintf("%s %#v %s", batch.Partition, key, rows[1])
		}
		return found, err
	}}
}

func TestTenantsAndLookalikeKeysNeverMix(t *testing.T) {
	type pair struct{ A, B string }
	withNode(t, bothLayers, func(t *testing.T, n *node) {
		options, keys := bothLayers, []pair{{"a:b", "c"}, {"a", "b:c"}, {"{a}", "}"}, {"", "a:b:c"}}
		options.Share = loaders.PartitionBy(tenantOf)
		first := loaders.New(n.group, "pair", describing[pair](n.db), options)
		second := loaders.New(n.peer(bothLayers).group, "pair", describing[pair](n.db), options)
		for _, l := range []*loaders.Loader[pair, string]{first, first, second} {
			ctx := newScope(t)
			for _, tenant := range []string{"a", "a:b", "a"} {
				values, _ := l.LoadMany(asTenant(ctx, tenant), keys)
				for i, key := range keys {
					wantEqual(t, "value", values[i], fmt.Sprintf("%s %#v v1", tenant, key))
				}
			}
			synctest.Wait()
		}
		wantEqual(t, "fetches", n.db.Calls(), 2)
	})
}

func TestInvalidationCoversWhatItNames(t *testing.T) {
	type page struct {
		ID    int `fanin:"id"`
		Limit int
	}
	for name, c := range map[string]struct {
		invalidate func(context.Context, *node) error
		want       string
	}{
		"entity":    {func(ctx context.Context, n *node) error { return n.Invalidate(ctx, 1) }, "221221"},
		"kind":      {func(ctx context.Context, n *node) error { return n.InvalidateKind(ctx) }, "222222"},
		"partition": {func(ctx context.Context, n *node) error { return n.group.InvalidatePartition(ctx, "b") }, "111222"},
	} {
		withNode(t, bothLayers, func(t *testing.T, n *node) {
			options := bothLayers
			options.Share, options.Kind = loaders.PartitionBy(tenantOf), "user"
			pages, ctx := loaders.New(n.group, "pages", describing[page](n.db), options), newScope(t)
			versions := func() (all string) {
				for _, tenant := range []string{"a", "b"} {
					values, _ := pages.LoadMany(asTenant(ctx, tenant), []page{{1, 5}, {1, 10}, {2, 5}})
					for _, value := range values {
						all += value[len(value)-1:]
					}
				}
				return all
			}
			versions()
			n.db.write(1, "v2")
			wantIs(t, c.invalidate(ctx, n), nil)
			wantEqual(t, name, versions(), c.want)
		})
	}
}

func TestOnlyAPrivateFetchSeesTheRequest(t *testing.T) {
	for want, share := range map[string]loaders.Sharing{"a": {}, "": loaders.PartitionBy(tenantOf)} {
		withNode(t, loaders.Options{Share: share}, func(t *testing.T, n *node) {
			n.db.before = func(ctx context.Context, _ []int) error {
				tenant, err := tenantOf(ctx)
				wantEqual(t, "tenant", tenant, want)
				return err
			}
			first := n.begin(asTenant(newScope(t), "a"), 1)
			n.wantIn(asTenant(newScope(t), "a"), 2, "v1")
			first.want("v1")
			n.db.wantBatches(t, map[string]string{"a": "[1] [2]", "": "[1 2]"}[want])
		})
	}
}

func TestBadPartitionFailsTheLoad(t *testing.T) {
	for want, partition := range map[string]func(context.Context) (string, error){
		"no name":  tenantOf,
		"broken":   func(context.Context) (string, error) { return "a", errBroken },
		"panicked": func(context.Context) (string, error) { panic("no tenant") },
	} {
		withNode(t, loaders.Options{Share: loaders.PartitionBy(partition)}, func(t *testing.T, n *node) {
			_, err := n.Load(newScope(t), 1)
			wantText(t, err, want)
			n.db.wantBatches(t, "")
		})
	}
}

func TestEachScopeGetsItsOwnCopyUnlessImmutable(t *testing.T) {
	for immutable, want := range map[bool]int{false: 7, true: 0} {
		options := processOnly
		options.Immutable = immutable
		l := loaders.New(openGroup(t, loaders.Config{}), "list", loaders.Func(func(context.Context, []int) (map[int][]int, error) {
			return map[int][]int{1: {7}}, nil
		}), options)
		var seen int
		for range 3 {
			list, err := l.Load(newScope(t), 1)
			wantIs(t, err, nil)
			seen, list[0] = list[0], 0
		}
		wantEqual(t, "element", seen, want)
	}
}

func TestSpellingsShareOneEntity(t *testing.T) {
	db, options := newTable(), processOnly
	options.Spelling = loaders.FoldCase
	l := loaders.New(openGroup(t, loaders.Config{}), "name", describing[string](db), options)
	values, _ := l.LoadMany(newScope(t), []string{"Ab", "aB"})
	wantEqual(t, "values", values, []string{` "ab" v1`, ` "ab" v1`})
	db.write(1, "v2")
	wantIs(t, l.Invalidate(t.Context(), "AB"), nil)
	value, _ := l.Load(newScope(t), "Ab")
	wantEqual(t, "value", value, ` "ab" v2`)
}

func TestLimitsRefuseAtOnce(t *testing.T) {
	db := newTable()
	l := loaders.New(openGroup(t, loaders.Config{}), "name", describing[string](db), loaders.Options{})
	_, errs := l.LoadMany(newScope(t), make([]string, loaders.MaxKeys+1))
	wantIs(t, errs[0], loaders.ErrTooManyKeys)
	_, errs = l.LoadMany(newScope(t), []string{strings.Repeat("k", 4097), strings.Repeat("k", 4000)})
	wantIs(t, errs[0], loaders.ErrBadKey)
	wantIs(t, errs[1], nil)
}

func declaring[K comparable, V any](name string, options loaders.Options) func(*loaders.Group) {
	return func(g *loaders.Group) { loaders.New(g, name, loaders.NoSource[K, V](), options) }
}

func TestWrongDeclarationNamesTheFix(t *testing.T) {
	for want, declare := range map[string]func(*loaders.Group){
		"name is taken":         declaring[int, int]("user", loaders.Options{}),
		"needs sharing":         declaring[int, int]("new", loaders.Options{ProcessTTL: time.Second}),
		"loaders.NoTimeout":     declaring[int, int]("new", loaders.Options{SourceTimeout: -1}),
		"from 0 to 100":         declaring[int, int]("new", loaders.Options{ShadowRamp: 101}),
		"set RedisTTL":          declaring[int, int]("new", loaders.Options{StaleFor: time.Second}),
		"needs Options.Version": declaring[int, int]("new", redisOnly),
		"chan int":              declaring[chan int, int]("new", loaders.Options{}),
		"has ids of type":       declaring[int, int]("new", loaders.Options{Kind: "user"}),
		"different Spelling":    declaring[string, int]("new", loaders.Options{Kind: "user", Spelling: loaders.FoldCase}),
		"Callback":              declaring[int, struct{ Callback func() }]("new", redisOnly),
	} {
		t.Run(want, func(t *testing.T) {
			group := openGroup(t, loaders.Config{Store: memstore.New()})
			declaring[string, int]("user", loaders.Options{})(group)
			defer func() {
				err, _ := recover().(error)
				wantText(t, err, want)
			}()
			declare(group)
		})
	}
}

func wantText(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want one with %q", err, text)
	}
}

func TestAPartitionPassesThroughAPrivateLoader(t *testing.T) {
	group, partitioned := openGroup(t, loaders.Config{}), loaders.Options{Share: loaders.PartitionBy(tenantOf)}
	via := func(next func(context.Context, int) (string, error)) loaders.Source[int, string] {
		return loaders.Func(func(ctx context.Context, ids []int) (map[int]string, error) {
			value, err := next(ctx, ids[0])
			return map[int]string{ids[0]: value}, err
		})
	}
	inner := loaders.New(group, "inner", via(func(ctx context.Context, _ int) (string, error) { return loaders.Partition(ctx), nil }), partitioned)
	middle := loaders.New(group, "middle", via(inner.Load), loaders.Options{})
	got, err := loaders.New(group, "outer", via(middle.Load), partitioned).Load(asTenant(newScope(t), "a"), 1)
	wantIs(t, err, nil)
	wantEqual(t, "partition", got, "a")
}
