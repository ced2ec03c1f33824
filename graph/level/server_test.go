package level_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/99designs/gqlgen/graphql"
	"github.com/99designs/gqlgen/graphql/executor"
	"github.com/99designs/gqlgen/graphql/handler/lru"
	"github.com/vektah/gqlparser/v2/ast"

	"github.com/fanin-go/fanin/graph"
	rich "github.com/fanin-go/fanin/graph/internal/richgraph"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/loadertest"
)

// server runs operations as gqlgen's handler does, beside a loader that returns its keys.
type server struct {
	*executor.Executor
	t      *testing.T
	schema graphql.ExecutableSchema
	group  *loaders.Group
	loader *loaders.Loader[int, int]
	// fetching, if set, runs in each fetch.
	fetching func(context.Context)
	batches  record[[]int]
}

func newServer(t *testing.T) *server { return serve(t, rich.NewLevelSchema(config)) }

func serve(t *testing.T, schema graphql.ExecutableSchema) *server {
	s := &server{Executor: executor.New(schema), t: t, schema: schema, group: loadertest.NewGroup(t, loaders.Config{})}
	s.loader = loaders.New(s.group, "key", loaders.Positional(func(ctx context.Context, keys []int) ([]int, []error) {
		if s.batches.add(slices.Sorted(slices.Values(keys))); s.fetching != nil {
			s.fetching(ctx)
		}
		return keys, nil
	}), loaders.Options{})
	s.SetQueryCache(lru.New[*ast.QueryDocument](4))
	s.SetRecoverFunc(func(_ context.Context, cause any) error { return fmt.Errorf("panic: %v", cause) })
	s.Use(graph.Extension(s.group))
	return s
}

// start returns the function that gives each of an operation's payloads.
func (s *server) start(ctx context.Context, b behaviour, query string, variables map[string]any) func() *graphql.Response {
	s.t.Helper()
	ctx = graphql.StartOperationTrace(context.WithValue(ctx, behaviourKey{}, b))
	oc, errs := s.CreateOperationContext(ctx, &graphql.RawParams{Query: query, Variables: variables})
	if errs != nil {
		s.t.Fatalf("%v in %.2000s", errs, query)
	}
	respond, ctx := s.DispatchOperation(ctx, oc)
	return func() *graphql.Response { return respond(ctx) }
}

// ask returns the data of an operation that must not fail.
func (s *server) ask(b behaviour, query string) string {
	s.t.Helper()
	response := s.start(s.t.Context(), b, query, nil)()
	if response.Errors != nil {
		s.t.Errorf("%.200s: %v", query, response.Errors)
	}
	return string(response.Data)
}

func (s *server) load(ctx context.Context, key int) {
	if got, err := s.loader.Load(ctx, key); got != key || err != nil {
		s.t.Errorf("Load(%d) = %d, %v", key, got, err)
	}
}

// wantBatches checks the sizes of the batches since its last call, and that the
// executor has sent every batch so far.
func (s *server) wantBatches(sizes ...int) {
	s.t.Helper()
	if got := lengths(s.batches.take()); !slices.Equal(got, sizes) {
		s.t.Errorf("batch sizes = %v, want %v", got, sizes)
	}
	if stats := s.group.Stats().Loaders[0]; stats.Reasons["level"] != stats.Batches {
		s.t.Errorf("reasons = %v, want only level", stats.Reasons)
	}
}

func lengths[T any](lists [][]T) (sizes []int) {
	for _, list := range lists {
		sizes = append(sizes, len(list))
	}
	return sizes
}

// record is a list that goroutines share.
type record[T any] struct {
	mu    sync.Mutex // guards items
	items []T
}

func (r *record[T]) add(item T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.items = append(r.items, item)
}

func (r *record[T]) take() (items []T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	items, r.items = r.items, nil
	return items
}

type tagsKey struct{}

// tags returns what middleware has added to a context with withTag.
func tags(ctx context.Context) string {
	text, _ := ctx.Value(tagsKey{}).(string)
	return text
}

func withTag(ctx context.Context, tag string) context.Context {
	return context.WithValue(ctx, tagsKey{}, tags(ctx)+"/"+tag)
}
