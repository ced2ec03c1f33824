package main

import (
	"context"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"

	"github.com/99designs/gqlgen/graphql"
	"github.com/99designs/gqlgen/graphql/handler"
	"github.com/99designs/gqlgen/graphql/handler/lru"
	"github.com/99designs/gqlgen/graphql/handler/transport"
	"github.com/go-chi/chi/v5"
	"github.com/vektah/gqlparser/v2/ast"

	"github.com/fanin-go/fanin/e2e/bench/internal/schema"
	"github.com/fanin-go/fanin/e2e/bench/internal/schema/batched"
	"github.com/fanin-go/fanin/e2e/bench/internal/schema/limited"
	"github.com/fanin-go/fanin/e2e/bench/internal/schema/plain"
	"github.com/fanin-go/fanin/graph"
	"github.com/fanin-go/fanin/middleware"
)

// generated is a way in which gqlgen has generated the schema.
type generated int

const (
	plainSchema generated = iota
	limitedSchema
	batchedSchema
)

// service is the application that every contender sits behind.
type service struct {
	*stack
	orgs     binding[int64, *schema.Org]
	users    binding[int64, *schema.User]
	posts    binding[int64, *schema.Post]
	comments binding[int64, []*schema.Comment]
	// shared is nil if each request has its own loaders.
	shared *loaderSet
	// work, if set, is what a resolver does before it loads an author.
	work func(id int64)
}

type loaderSet struct {
	orgs     loader[int64, *schema.Org]
	users    loader[int64, *schema.User]
	posts    loader[int64, *schema.Post]
	comments loader[int64, []*schema.Comment]
}

type loaderSetKey struct{}

func newService(s *stack, work func(int64)) *service {
	app := &service{
		stack: s, work: work,
		orgs: bind(s, s.orgs()), users: bind(s, s.users()), posts: bind(s, s.posts()), comments: bind(s, s.comments()),
	}
	if !s.perRequest() {
		app.shared = app.open(s.ctx)
	}
	return app
}

func (s *service) open(ctx context.Context) *loaderSet {
	return &loaderSet{s.orgs.open(ctx), s.users.open(ctx), s.posts.open(ctx), s.comments.open(ctx)}
}

func (s *service) loaders(ctx context.Context) *loaderSet {
	if s.shared != nil {
		return s.shared
	}
	return ctx.Value(loaderSetKey{}).(*loaderSet)
}

// queryCache is how many parsed documents a server keeps, unless a workload says.
const queryCache = 100

func graphServer(executable graphql.ExecutableSchema, documents int) *handler.Server {
	server := handler.New(executable)
	server.AddTransport(transport.POST{})
	server.SetQueryCache(lru.New[*ast.QueryDocument](documents))
	return server
}

func (s *service) handler(as generated) http.Handler {
	server := graphServer(s.executable(as), queryCache)
	router := chi.NewRouter()
	if s.partitioned {
		router.Use(withValue(tenantKey{}, func(r *http.Request) string { return r.Header.Get("Tenant") }))
	}
	if s.isFanin() {
		router.Use(middleware.Scope(s.group))
		server.Use(graph.Extension(s.group))
	}
	if s.perRequest() {
		router.Use(withValue(loaderSetKey{}, func(r *http.Request) *loaderSet { return s.open(r.Context()) }))
	}
	router.Handle("/query", server)
	router.Get("/users", s.serveUsers)
	return router
}

func (s *service) executable(as generated) graphql.ExecutableSchema {
	switch {
	case as == batchedSchema || s.library == viaLists:
		return executor(s.approach, batched.NewLevelSchema, batched.NewExecutableSchema)(batched.Config{Resolvers: batchedRoot{s}})
	case as == limitedSchema:
		return executor(s.approach, limited.NewLevelSchema, limited.NewExecutableSchema)(limited.Config{Resolvers: limitedRoot{s}})
	default:
		return executor(s.approach, plain.NewLevelSchema, plain.NewExecutableSchema)(plain.Config{Resolvers: plainRoot{s}})
	}
}

// executor picks the constructor of a's schema.
func executor[C any](a approach, level, gqlgen func(C) graphql.ExecutableSchema) func(C) graphql.ExecutableSchema {
	if a.level {
		return level
	}
	return gqlgen
}

func withValue[K comparable, V any](key K, value func(*http.Request) V) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), key, value(r))))
		})
	}
}

// serveUsers is a plain handler with one goroutine for each id.
func (s *service) serveUsers(w http.ResponseWriter, r *http.Request) {
	var ids []int64
	for text := range strings.SplitSeq(r.URL.Query().Get("ids"), ",") {
		id, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		ids = append(ids, id)
	}
	users, err := concurrently(r.Context(), s.loaders(r.Context()).users, ids)
	if err == nil {
		err = json.NewEncoder(w).Encode(users)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}
