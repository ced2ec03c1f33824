// Package api is the example's GraphQL server.
package api

//go:generate go run github.com/fanin-go/fanin/graph/faningen generate

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/99designs/gqlgen/graphql"
	"github.com/99designs/gqlgen/graphql/handler"
	"github.com/99designs/gqlgen/graphql/handler/extension"
	"github.com/99designs/gqlgen/graphql/handler/lru"
	"github.com/99designs/gqlgen/graphql/handler/transport"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/gqlerror"

	"github.com/fanin-go/fanin/example-server/data"
	fanin "github.com/fanin-go/fanin/graph"
	"github.com/fanin-go/fanin/loaders"
)

const (
	maxBodyBytes  = 1 << 20
	maxTokens     = 10_000
	maxComplexity = 200_000
	maxFirst      = 1000
)

// NewHandler serves GraphQL over POST, GET, SSE, multipart and websocket.
func NewHandler(group *loaders.Group, store *data.Store, feed *data.Feed) http.Handler {
	// A first that is out of range is left for its resolver to explain.
	perItem := func(item, first int) int { return 1 + item*min(max(first, 0), maxFirst) }
	config := Config{Resolvers: &resolver{store: store, feed: feed}}
	config.Complexity.Query.Posts = func(item, _, first int) int { return perItem(item, first) }
	config.Complexity.Post.Comments = perItem
	config.Complexity.Org.Members = func(item int, first *int, _ *string, last *int, _ *string, _ MemberSort, _ *string) int {
		return perItem(item, *cmp.Or(first, last, new(data.DefaultMembers)))
	}

	server := handler.New(NewLevelSchema(config))
	server.AddTransport(transport.Websocket{KeepAlivePingInterval: 10 * time.Second, InitTimeout: 10 * time.Second})
	server.AddTransport(transport.SSE{KeepAlivePingInterval: 10 * time.Second})
	server.AddTransport(transport.MultipartMixed{})
	server.AddTransport(transport.GET{})
	server.AddTransport(transport.POST{})
	server.SetQueryCache(lru.New[*ast.QueryDocument](1000))
	server.SetParserTokenLimit(maxTokens)
	server.SetErrorPresenter(func(ctx context.Context, err error) *gqlerror.Error {
		if fromDatabase(err) {
			group.Logger().Error("a resolver failed", "error", err)
			return gqlerror.ErrorPathf(graphql.GetPath(ctx), "the database failed")
		}
		return graphql.DefaultErrorPresenter(ctx, err)
	})
	server.Use(extension.Introspection{})
	server.Use(extension.FixedComplexityLimit(maxComplexity))
	server.Use(fanin.Extension(group))
	return http.MaxBytesHandler(server, maxBodyBytes)
}

// fromDatabase reports an error that may name the database's hosts or tables.
func fromDatabase(err error) bool {
	_, refused := errors.AsType[*pgconn.PgError](err)
	_, network := errors.AsType[*net.OpError](err)
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	return refused || network || connecting || errors.Is(err, loaders.ErrUnavailable)
}
