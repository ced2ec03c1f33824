package graph_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/99designs/gqlgen/graphql"
	"github.com/99designs/gqlgen/graphql/handler"
	"github.com/99designs/gqlgen/graphql/handler/transport"

	"github.com/fanin-go/fanin/graph"
	"github.com/fanin-go/fanin/graph/internal/testgraph"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/loadertest"
	"github.com/fanin-go/fanin/middleware"
)

type (
	user = testgraph.User
	post = testgraph.Post
)

// Ids from missingID up have no row, and brokenID fails.
const (
	missingID = 9000
	brokenID  = 9001
)

// table is a source that records its batches.
type table struct {
	// before runs at the start of each fetch, and its error fails the fetch.
	before func(context.Context) error

	mu      sync.Mutex // guards renamed and batches
	renamed map[int]string
	batches [][]int
}

func (tb *table) fetch(ctx context.Context, ids []int) (map[int]*user, error) {
	if tb.before != nil {
		if err := tb.before(ctx); err != nil {
			return nil, err
		}
	}
	tb.mu.Lock()
	defer tb.mu.Unlock()
	tb.batches = append(tb.batches, slices.Sorted(slices.Values(ids)))
	rows := map[int]*user{}
	for _, id := range ids {
		if name, ok := tb.renamed[id]; ok {
			rows[id] = &user{ID: id, Name: name}
		} else if id < missingID {
			rows[id] = &user{ID: id, Name: fmt.Sprint("user ", id)}
		}
	}
	if slices.Contains(ids, brokenID) {
		return rows, loaders.KeyErrors[int]{brokenID: errors.New("row is corrupt")}
	}
	return rows, nil
}

func (tb *table) rename(id int, name string) {
	tb.mu.Lock()
	defer tb.mu.Unlock()
	tb.renamed[id] = name
}

// take returns the batches since the last call.
func (tb *table) take() [][]int {
	tb.mu.Lock()
	defer tb.mu.Unlock()
	batches := tb.batches
	tb.batches = nil
	return batches
}

func (tb *table) wantBatches(t *testing.T, want ...[]int) {
	t.Helper()
	if got := tb.take(); !slices.EqualFunc(got, want, slices.Equal) {
		t.Fatalf("batches = %v, want %v", got, want)
	}
}

// batchesOf makes a batch leave when it has n keys and no sooner, so that a busy
// machine cannot split it.
func batchesOf(n int) loaders.Options { return loaders.Options{MaxBatch: n, Window: 20 * time.Second} }

var cached = loaders.Options{Share: loaders.Public, ProcessTTL: time.Hour}

// service is the test schema's resolvers over one loader.
type service struct {
	*table
	group  *loaders.Group
	users  *loaders.Loader[int, *user]
	server *handler.Server
	events chan []*post
	// contexts has the context of each root resolver of a query or subscription.
	contexts chan context.Context
}

func newService(t *testing.T, opts loaders.Options, extension ...graph.Option) *service {
	return newServiceIn(loadertest.NewGroup(t, loaders.Config{}), opts, extension...)
}

func newServiceIn(group *loaders.Group, opts loaders.Options, extension ...graph.Option) *service {
	s := &service{table: &table{renamed: map[int]string{}}, group: group, events: make(chan []*post), contexts: make(chan context.Context, 100)}
	s.users = loaders.New(group, "user", loaders.Func(s.fetch), opts)
	s.serve(s.schema(), extension...)
	return s
}

func (s *service) schema() graphql.ExecutableSchema {
	return newSchema(testgraph.Config{Resolvers: s})
}

func (s *service) serve(schema graphql.ExecutableSchema, extension ...graph.Option) {
	s.server = handler.New(schema)
	for _, t := range []graphql.Transport{transport.Websocket{}, transport.SSE{}, transport.MultipartMixed{}, transport.POST{}} {
		s.server.AddTransport(t)
	}
	s.server.Use(graph.Extension(s.group, extension...))
}

func (s *service) handler() http.Handler { return middleware.Scope(s.group)(s.server) }

func (s *service) Entity() testgraph.EntityResolver             { return s }
func (s *service) Mutation() testgraph.MutationResolver         { return s }
func (s *service) Post() testgraph.PostResolver                 { return s }
func (s *service) Query() testgraph.QueryResolver               { return s }
func (s *service) Subscription() testgraph.SubscriptionResolver { return s }

func (s *service) User(ctx context.Context, id int) (*user, error) {
	s.contexts <- ctx
	return graph.Nullable(s.users.Load(ctx, id))
}

func (s *service) Posts(ctx context.Context, authors []*int) ([]*post, error) {
	s.contexts <- ctx
	posts := make([]*post, len(authors))
	for i, author := range authors {
		if author != nil {
			posts[i] = &post{ID: i, AuthorID: *author}
			if *author%2 == 0 {
				posts[i].EditorID = author
			}
		}
	}
	return posts, nil
}

func (s *service) Pages(ctx context.Context, authors [][]*int) ([][]*post, error) {
	pages := make([][]*post, len(authors))
	for i := range pages {
		pages[i], _ = s.Posts(ctx, authors[i])
	}
	return pages, nil
}

func (s *service) Rename(ctx context.Context, id int, name string, fail bool) (*post, error) {
	if _, err := s.users.Load(ctx, id); err != nil {
		return nil, err
	}
	s.rename(id, name)
	if fail {
		return nil, errors.New("failed after writing")
	}
	return &post{AuthorID: id}, nil
}

func (s *service) Author(ctx context.Context, p *post) (*user, error) {
	return s.users.Load(ctx, p.AuthorID)
}

func (s *service) BatchAuthor(ctx context.Context, posts []*post) ([]*user, error) {
	return graph.Batch(ctx, s.users, posts, func(p *post) int { return p.AuthorID })
}

func (s *service) NullableAuthor(ctx context.Context, posts []*post) ([]*user, error) {
	return s.BatchAuthor(ctx, posts)
}

func (s *service) Editor(ctx context.Context, posts []*post) ([]*user, error) {
	return graph.BatchOptional(ctx, s.users, posts, func(p *post) *int { return p.EditorID })
}

func (s *service) FindManyUserByIDs(ctx context.Context, reps []*testgraph.UserByIDsInput) ([]*user, error) {
	return graph.Entities(ctx, s.users, reps, func(r *testgraph.UserByIDsInput) int { return r.ID })
}

func (s *service) Posted(ctx context.Context) (<-chan []*post, error) {
	s.contexts <- ctx
	return s.events, nil
}

func (s *service) PostedWithContext(ctx context.Context) (<-chan graphql.Event[[]*post], error) {
	s.contexts <- ctx
	events := make(chan graphql.Event[[]*post])
	go func() {
		for {
			select {
			case posts := <-s.events:
				events <- graphql.Event[[]*post]{Context: ctx, Value: posts}
			case <-ctx.Done():
				return
			}
		}
	}()
	return events, nil
}

// upTo returns 1 to n.
func upTo(n int) []int {
	ids := make([]int, n)
	for i := range ids {
		ids[i] = i + 1
	}
	return ids
}
