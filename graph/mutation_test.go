package graph_test

import (
	"context"
	"strings"
	"testing"

	"github.com/99designs/gqlgen/graphql"

	"github.com/fanin-go/fanin/internal/watch"
)

func TestAMutationSyncsOnceAfterEveryInterceptor(t *testing.T) {
	s := newService(t, cached)
	var steps []string
	s.group.AttachOutbox(&watch.Outbox{Sync: func(context.Context) error {
		steps = append(steps, "sync")
		return nil
	}})
	s.server.AroundResponses(func(ctx context.Context, next graphql.ResponseHandler) *graphql.Response {
		defer func() { steps = append(steps, "commit") }()
		return next(ctx)
	})
	for query, wanted := range map[string]string{
		`{user(id:1){name}}`: "commit",
		`mutation{a:rename(id:1,name:"a"){id} b:rename(id:2,name:"b"){id}}`: "commit sync",
		`mutation{rename(id:1,name:"a",fail:true){id}}`:                     "commit sync",
	} {
		steps = nil
		ask(t.Context(), s.handler(), query)
		want(t, strings.Join(steps, " "), wanted)
	}
}
