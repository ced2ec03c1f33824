package loaders_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/fanin-go/fanin/loaders"
)

func wantMention(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want one with %q", err, text)
	}
}

// forwarding is a source that answers each key with load.
func forwarding[V any](load func(context.Context, int) (V, error)) loaders.Source[int, V] {
	return loaders.Positional(func(ctx context.Context, ids []int) ([]V, []error) {
		values, errs := make([]V, len(ids)), make([]error, len(ids))
		for i, id := range ids {
			values[i], errs[i] = load(ctx, id)
		}
		return values, errs
	})
}

func TestAPartitionIsInheritedOnlyUnderTheSameShare(t *testing.T) {
	g := openGroup(t, loaders.Config{})
	byTenant := loaders.PartitionBy(tenantOf)
	byViewer := loaders.PartitionBy(func(context.Context) (string, error) { return "7", nil })
	rows := loaders.New(g, "row", describing[int](newTable()), loaders.Options{Share: byTenant})
	public := loaders.New(g, "public", forwarding(rows.Load), uncachedPublic)
	named := func(ctx context.Context, id int) (string, error) {
		return rows.Load(loaders.WithPartition(ctx, byTenant, "2"), id)
	}
	for name, c := range map[string]struct {
		share loaders.Sharing
		load  func(context.Context, int) (string, error)
		want  string
	}{
		"same":                    {byTenant, rows.Load, "1 5 v1"},
		"same, through public":    {byTenant, public.Load, "1 5 v1"},
		"private":                 {loaders.Sharing{}, rows.Load, "1 5 v1"},
		"another":                 {byViewer, rows.Load, ""},
		"another, through public": {byViewer, public.Load, ""},
		"another, named":          {byViewer, named, "2 5 v1"},
		"same, named":             {byTenant, named, "2 5 v1"},
	} {
		outer := loaders.New(g, "via "+name, forwarding(c.load), loaders.Options{Share: c.share})
		got, err := outer.Load(asTenant(newScope(t), "1"), 5)
		if wantEqual(t, name, got, c.want); c.want == "" {
			wantMention(t, err, "loaders.WithPartition")
		}
	}
}

func TestANestedNotFoundIsNoAbsence(t *testing.T) {
	g := openGroup(t, loaders.Config{})
	none := loaders.Func(func(context.Context, []int) (map[int]bool, error) { return nil, nil })
	none.NotFound = fs.ErrNotExist
	orgs := loaders.New(g, "org", none, loaders.Options{})
	withOrg := func(ctx context.Context, _ int) (string, error) {
		_, err := orgs.Load(ctx, 1)
		return "", fmt.Errorf("its org: %w", err)
	}
	wantFailure := func(err error) {
		t.Helper()
		wantMention(t, err, "org not found")
		if errors.Is(err, loaders.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
			t.Fatalf("%v reads as an absent key", err)
		}
	}
	whole := loaders.New(g, "whole", loaders.Func(func(ctx context.Context, _ []int) (map[int]string, error) {
		_, err := withOrg(ctx, 0)
		return nil, err
	}), processOnly)
	each := loaders.New(g, "each", forwarding(withOrg), processOnly)
	partitioned := loaders.New(g, "partitioned", describing[int](newTable()), loaders.Options{
		Share: loaders.PartitionBy(func(ctx context.Context) (string, error) { return withOrg(ctx, 0) }),
	})
	for _, l := range []*loaders.Loader[int, string]{whole, each, partitioned} {
		for _, ids := range [][]int{{1, 2, 3}, {1}} {
			_, errs := l.LoadMany(newScope(t), ids)
			for i := range ids {
				wantFailure(errs[i])
			}
		}
	}
	_, err := each.GetOrLoad(newScope(t), 1, 0, func(ctx context.Context) (string, error) { return withOrg(ctx, 1) })
	wantFailure(err)

	// A loader that passes another's values on passes on their absence too.
	_, err = loaders.New(g, "alias", loaders.Positional(orgs.LoadMany), loaders.Options{}).Load(newScope(t), 1)
	wantIs(t, err, loaders.ErrNotFound)
}

func TestACycleOfNestedLoadsIsAnError(t *testing.T) {
	const chain = 300 // ids from 100 down to -chain have no cycle
	for name, detach := range map[string]bool{"on the fetch's context": false, "on no context": true} {
		t.Run(name, func(t *testing.T) {
			var depths *loaders.Loader[int, int]
			depths = loaders.New(openGroup(t, loaders.Config{}), "depth", forwarding(func(ctx context.Context, id int) (int, error) {
				parent := id - 1
				switch {
				case id == -chain:
					return 0, nil
				case id > 0:
					parent = 3 - id
				}
				if detach {
					ctx = context.Background()
				}
				depth, err := depths.Load(ctx, parent)
				return depth + 1, err
			}), loaders.Options{})
			got, errs := depths.LoadMany(newScope(t), []int{1, 0, -1})
			wantMention(t, errs[0], "cycle")
			wantEqual(t, "depths", got[1:], []int{chain, chain - 1})
		})
	}
}

func TestAFailedBatchOfOneKeyIsCounted(t *testing.T) {
	g := openGroup(t, loaders.Config{})
	l := loaders.New(g, "user", forwarding(func(_ context.Context, id int) (int, error) {
		return 0, []error{errBroken, loaders.ErrNotFound, loaders.ErrBadKey}[id]
	}), loaders.Options{})
	for id := range 3 {
		_, _ = l.Load(newScope(t), id)
	}
	wantEqual(t, "source errors", g.Stats().Loaders[0].Errors.Source, 1)
}

func TestASharedBatchsOutageQuotesNoKey(t *testing.T) {
	withNode(t, uncachedPublic, func(t *testing.T, n *node) {
		n.db.Fail(fmt.Errorf("ids 4711, 4712: %w: %w", context.DeadlineExceeded, sqlState("57014")))
		other := n.begin(newScope(t), 4711)
		_, err := n.Load(newScope(t), 4712)
		other.wantError(context.DeadlineExceeded)
		state, _ := errors.AsType[sqlState](err)
		wantEqual(t, "cause", state, "57014")
		wantEqual(t, "text", err.Error(), `fanin: loader "user": the source timed out: SQLSTATE 57014`)
		synctest.Wait()
	})
}
