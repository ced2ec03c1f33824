package graph_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/99designs/gqlgen/graphql/handler"
	"github.com/99designs/gqlgen/graphql/handler/transport"

	"github.com/fanin-go/fanin/graph"
	"github.com/fanin-go/fanin/graph/internal/testgraph"
	"github.com/fanin-go/fanin/loaders"
)

func Example() {
	group, err := loaders.NewGroup(loaders.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer group.Close(context.Background())
	users := loaders.New(group, "user", loaders.Func(func(_ context.Context, ids []int) (map[int]*user, error) {
		fmt.Println("fetch", ids)
		return map[int]*user{7: {Name: "user 7"}}, nil
	}), loaders.Options{})

	// The resolver of nullableAuthor is one call to graph.Batch.
	resolvers := &service{users: users, contexts: make(chan context.Context, 1)}
	server := handler.New(testgraph.NewExecutableSchema(testgraph.Config{Resolvers: resolvers}))
	server.AddTransport(transport.POST{})
	server.Use(graph.Extension(group))

	r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(`{"query": "{posts(authors: [7, 8, 7]) {nullableAuthor {name}}}"}`))
	r.Header.Set("Content-Type", "application/json")
	w := httptest.NewRecorder()
	server.ServeHTTP(w, r)
	fmt.Println(w.Body)
	// Output:
	// fetch [7 8]
	// {"data":{"posts":[{"nullableAuthor":{"name":"user 7"}},{"nullableAuthor":null},{"nullableAuthor":{"name":"user 7"}}]}}
}
