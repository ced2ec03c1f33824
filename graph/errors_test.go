package graph_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/99designs/gqlgen/graphql"
	"github.com/vektah/gqlparser/v2/gqlerror"

	"github.com/fanin-go/fanin/loaders"
)

func TestEachLoadHasItsOwnGraphQLError(t *testing.T) {
	denied := &gqlerror.Error{Message: "denied", Extensions: map[string]any{"seen": map[string]any{}}}
	for name, failure := range map[string]error{
		"bare": denied, "wrapped": fmt.Errorf("users: %w", denied), "joined": errors.Join(context.Canceled, denied),
		"for one key": loaders.KeyErrors[int]{1: denied},
	} {
		t.Run(name, func(t *testing.T) {
			s := newService(t, cached)
			s.before = func(context.Context) error { return failure }
			s.server.SetErrorPresenter(func(ctx context.Context, err error) *gqlerror.Error {
				if !errors.Is(err, denied) {
					t.Errorf("%v does not match the source's error", err)
				}
				presented := graphql.DefaultErrorPresenter(ctx, err)
				presented.Extensions["seen"].(map[string]any)[graphql.GetPath(ctx).String()] = true
				return presented
			})
			for _, aliases := range [][]string{{"alice"}, {"bob", "carol"}} {
				got := ask(t.Context(), s.handler(), "{"+strings.Join(aliases, ":user(id:1){name} ")+":user(id:1){name}}")
				for _, alias := range aliases {
					if !strings.Contains(got, `"path":["`+alias+`"]`) || !strings.Contains(got, `{"seen":{"`+alias+`":true}}`) {
						t.Errorf("%s has no error of its own: %s", alias, got)
					}
				}
			}
		})
	}
}

func TestSharedBatchsTimeoutQuotesNoKey(t *testing.T) {
	options := batchesOf(2)
	options.Share = loaders.Public
	s := newService(t, options)
	s.before = func(context.Context) error {
		return &gqlerror.Error{Message: "users 4711 and 4712 took too long", Err: context.DeadlineExceeded}
	}
	other := make(chan string)
	go func() { other <- ask(t.Context(), s.handler(), `{user(id:4711){name}}`) }()
	if got := ask(t.Context(), s.handler(), `{user(id:4712){name}}`) + <-other; strings.Contains(got, "471") || !strings.Contains(got, "timed out") {
		t.Errorf("responses: %s", got)
	}
}
