package graph_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/99designs/gqlgen/graphql"

	"github.com/fanin-go/fanin/graph"
	"github.com/fanin-go/fanin/loaders"
)

// outcome reduces a response to its data and each error's path and message.
func outcome(t *testing.T, body string) string {
	t.Helper()
	var resp graphql.Response
	if err := json.Unmarshal([]byte(body), &resp); err != nil {
		t.Fatal(err)
	}
	lines := []string{string(resp.Data)}
	for _, err := range resp.Errors {
		lines = append(lines, fmt.Sprintf("%v: %s", err.Path, err.Message))
	}
	return strings.Join(lines, " | ")
}

func TestResolverHelpers(t *testing.T) {
	for _, c := range []struct {
		name, query, want string
		batch             []int
	}{
		{
			"a missing row is null",
			`{user(id:9000){id}}`, `{"user":null}`, []int{missingID},
		},
		{
			"a failed row is an error",
			`{user(id:9001){id}}`, `{"user":null} | user: row is corrupt`, []int{brokenID},
		},
		{
			"order, duplicates and nil parents are kept",
			`{posts(authors:[null,2,1,null,2]){a:batchAuthor{id}}}`,
			`{"posts":[null,{"a":{"id":2}},{"a":{"id":1}},null,{"a":{"id":2}}]}`, []int{1, 2},
		},
		{
			"a nullable field is null when missing, and an error when failed",
			`{posts(authors:[null,9000,9001,1]){a:nullableAuthor{id}}}`,
			`{"posts":[null,{"a":null},{"a":null},{"a":{"id":1}}]} | posts[2].a: row is corrupt`, []int{1, missingID, brokenID},
		},
		{
			"a non-null field is one error when missing",
			`{posts(authors:[1,9000]){a:batchAuthor{id}}}`,
			`{"posts":[{"a":{"id":1}},null]} | posts[1].a: user not found`, []int{1, missingID},
		},
		{
			"an absent key loads nothing",
			`{posts(authors:[1,2,3]){editor{id}}}`,
			`{"posts":[{"editor":null},{"editor":{"id":2}},{"editor":null}]}`, []int{2},
		},
		{
			"nested lists share a batch",
			`{pages(authors:[[1,2],[3],[4,5]]){a:batchAuthor{id}}}`,
			`{"pages":[[{"a":{"id":1}},{"a":{"id":2}}],[{"a":{"id":3}}],[{"a":{"id":4}},{"a":{"id":5}}]]}`, upTo(5),
		},
		{
			"entities found, missing, failing and repeated keep their positions",
			`{_entities(representations:[{__typename:"User",id:2},{__typename:"User",id:9000},{__typename:"User",id:9001},` +
				`{__typename:"User",id:2},{__typename:"User",id:1}]){... on User{id}}}`,
			`{"_entities":[{"id":2},null,null,{"id":2},{"id":1}]} | _entities[2]: row is corrupt`, []int{1, 2, missingID, brokenID},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newService(t, batchesOf(len(c.batch)))
			want(t, outcome(t, ask(t.Context(), s.handler(), c.query)), c.want)
			s.wantBatches(t, c.batch)
		})
	}
}

func TestTooManyParentsIsOneError(t *testing.T) {
	s := newService(t, loaders.Options{})
	_, err := graph.Batch(t.Context(), s.users, slices.Repeat([]*post{{}}, loaders.MaxKeys+1), func(p *post) int { return p.AuthorID })
	if _, perItem := errors.AsType[graphql.BatchErrors](err); perItem || !errors.Is(err, loaders.ErrTooManyKeys) {
		t.Errorf("err = %v", err)
	}
}
