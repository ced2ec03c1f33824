package level_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/99designs/gqlgen/graphql"
)

// batcher is a script whose batch resolvers record their calls, and may fail.
type batcher struct {
	script
	calls record[string]
	fail  func() error
}

func (b *batcher) batch(ctx context.Context, calls []call) ([]any, error) {
	var keys []int
	for _, c := range calls {
		keys = append(keys, c.key)
	}
	if b.calls.add(fmt.Sprint(tags(ctx), keys)); b.fail != nil {
		return nil, b.fail()
	}
	return b.script.batch(ctx, calls)
}

func (b *batcher) want(t *testing.T, calls ...string) {
	t.Helper()
	if got := slices.Sorted(slices.Values(b.calls.take())); !slices.Equal(got, calls) {
		t.Errorf("calls = %q, want %q", got, calls)
	}
}

func TestABatchResolverIsCalledOnceForItsLevelInTheOrderOfTheResponse(t *testing.T) {
	for _, query := range []string{
		`{things(n:6){rank}}`,
		`{things(n:2){things(n:3){rank(n:1)}}}`,
		`{things(n:2){edges{node{peer{count}}}}}`,
		`{things(n:6){next{peer{count}}}}`,
	} {
		inBubble(t, func(t *testing.T, s *server) {
			b := &batcher{script: script{"next": s.loads}}
			for range 2 {
				s.unaided(b, query)
				b.want(t, "[0 1 2 3 4 5]")
				s.AroundFields(passOn)
			}
		})
	}
}

func TestListsThatMiddlewareHasMadeDifferentAreNotMerged(t *testing.T) {
	tenant := func(ctx context.Context) string { return pathOf(ctx)[:len("things[0]")] }
	for name, c := range map[string]struct {
		field  string
		change func(context.Context) context.Context
		want   []string
	}{
		"a tenant above the field": {
			"inner", func(ctx context.Context) context.Context { return withTag(ctx, tenant(ctx)) },
			[]string{"/things[0][0 1]", "/things[1][2 3]"},
		},
		"a tenant on the field": {
			"rank", func(ctx context.Context) context.Context { return withTag(ctx, tenant(ctx)) },
			[]string{"/things[0][0 1]", "/things[1][2 3]"},
		},
		"an argument": {
			"rank", func(ctx context.Context) context.Context {
				graphql.GetFieldContext(ctx).Args["n"] = int(tenant(ctx)[len("things[")])
				return ctx
			},
			[]string{"[0 1]", "[2 3]"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *server) {
				s.AroundFields(func(ctx context.Context, next graphql.Resolver) (any, error) {
					if graphql.GetFieldContext(ctx).Field.Alias == c.field {
						ctx = c.change(ctx)
					}
					return next(ctx)
				})
				b := &batcher{}
				s.unaided(b, `{things{inner:things{rank}}}`)
				b.want(t, c.want...)
			})
		})
	}
}

func TestAMergedCallThatFailsFailsEveryParent(t *testing.T) {
	for name, fail := range map[string]func() error{
		"error":      func() error { return errors.New("down") },
		"panic":      func() error { panic("down") },
		"no results": func() error { return nil },
	} {
		inBubble(t, func(t *testing.T, s *server) {
			response := s.start(t.Context(), &batcher{fail: fail}, `{things{edges{node{peer{id}}}}}`, nil)()
			paths := map[string]bool{}
			for _, err := range response.Errors {
				paths[err.Path.String()] = true
			}
			if len(paths) != 6 || len(response.Errors) != 6 || strings.Count(string(response.Data), `"peer":null`) != 6 {
				t.Errorf("%s: %s with %v", name, response.Data, response.Errors)
			}
		})
	}
}
