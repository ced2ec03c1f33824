package level_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/99designs/gqlgen/graphql"
	"github.com/99designs/gqlgen/graphql/handler/extension"

	rich "github.com/fanin-go/fanin/graph/internal/richgraph"
	"github.com/fanin-go/fanin/loaders"
)

func pathOf(ctx context.Context) string { return graphql.GetPath(ctx).String() }

func TestOrderIsGqlgens(t *testing.T) {
	for name, c := range map[string]struct{ query, want string }{
		"plain fields before resolvers": {`{gadgets(n:1){slow method}}`, "method slow root"},
		"marshalers last":               {`{thing{shout next{label}}}`, "next label root shout"},
		"mutations one by one":          {`mutation{a:change{thing{label}} b:change{thing{label}}}`, "change label root change label root"},
		// The script gives no thing a mustText.
		"a null stops no sibling, and marshals nothing": {`{thing{shout mustText next{label shout}}}`, "next label root"},
	} {
		t.Run(name, func(t *testing.T) {
			for _, schema := range []graphql.ExecutableSchema{rich.NewExecutableSchema(config), rich.NewLevelSchema(config)} {
				s, steps := serve(t, schema), script{}
				var calls record[string]
				for _, field := range []string{"method", "slow", "shout", "next", "label", "change"} {
					steps[field] = func(ctx context.Context, c call) {
						s.loads(ctx, c)
						calls.add(field)
					}
				}
				s.AroundRootFields(func(ctx context.Context, next graphql.RootResolver) graphql.Marshaler {
					defer calls.add("root")
					return next(ctx)
				})
				s.start(t.Context(), steps, c.query, nil)()
				if got := strings.Join(calls.take(), " "); got != c.want {
					t.Errorf("%T: %s, want %s", schema, got, c.want)
				}
			}
		})
	}
}

func TestMiddlewareThatIsInstalledLateSeesEveryField(t *testing.T) {
	var seen record[string]
	install := func(ctx context.Context) {
		graphql.GetOperationContext(ctx).ResolverMiddleware = func(ctx context.Context, next graphql.Resolver) (any, error) {
			seen.add(pathOf(ctx))
			return next(ctx)
		}
	}
	want := func(when string) {
		t.Helper()
		if got := seen.take(); !slices.Equal(got, []string{"things", "things[0].count"}) {
			t.Errorf("installed %s, it saw %v", when, got)
		}
	}
	const query = `query @whole {things(n:1){count}}`
	s := newServer(t)
	s.ask(script{}, query) // the plan is made without it
	s.ask(script{"whole": func(ctx context.Context, _ call) { install(ctx) }}, query)
	want("by the operation's directive")
	s.AroundRootFields(func(ctx context.Context, next graphql.RootResolver) graphql.Marshaler {
		install(ctx)
		return next(ctx)
	})
	s.ask(script{}, query)
	want("by root middleware")
}

func TestRootMiddlewareThatIsInstalledLateKeepsItsInnerStep(t *testing.T) {
	var ran bool
	newServer(t).ask(script{"whole": func(ctx context.Context, _ call) {
		oc := graphql.GetOperationContext(ctx)
		around := oc.RootResolverMiddleware
		oc.RootResolverMiddleware = func(ctx context.Context, next graphql.RootResolver) graphql.Marshaler {
			return around(ctx, func(ctx context.Context) graphql.Marshaler {
				ran = true
				return next(ctx)
			})
		}
	}}, `query @whole {thing{count}}`)
	if !ran {
		t.Error("it was passed over")
	}
}

func TestIntrospectionAndComplexityAreGqlgens(t *testing.T) {
	const query = `{thing{count} __type(name:"Edge"){fields{name type{name}}} __schema{mutationType{name}}}`
	var answers []string
	for _, schema := range []graphql.ExecutableSchema{rich.NewExecutableSchema(config), rich.NewLevelSchema(config)} {
		s, complexity := serve(t, schema), 0
		s.Use(extension.Introspection{})
		s.Use(extension.FixedComplexityLimit(100))
		data := s.ask(script{"thing": func(ctx context.Context, _ call) { complexity = extension.GetComplexityStats(ctx).Complexity }}, query)
		answers = append(answers, fmt.Sprint(data, complexity))
	}
	if answers[0] != answers[1] {
		t.Errorf("got  %s\nwant %s", answers[1], answers[0])
	}
}

func TestFallbacksAreCounted(t *testing.T) {
	for query, want := range map[string]loaders.ExecutorStats{
		`{thing{label}}`:                        {Operations: 1},
		`{thing{... @defer {label}}}`:           {FallbackOperations: 1},
		`subscription{ticks{label}}`:            {FallbackOperations: 1},
		`{things(n:3){bag{thing{label}}}}`:      {Operations: 1, FallbackFields: 3},
		`mutation{change{query{thing{label}}}}`: {Operations: 1, FallbackFields: 1},
	} {
		inBubble(t, func(t *testing.T, s *server) {
			var data string
			next := s.start(t.Context(), script{"label": s.loads}, query, nil)
			for response := next(); response != nil; response = next() {
				data += string(response.Data)
			}
			if got := *s.group.Stats().Executor; got != want || !strings.Contains(data, `"label":"label"`) {
				t.Errorf("%s: %+v, want %+v; data %s", query, got, want, data)
			}
		})
	}
}
