package graph_test

import (
	"context"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/fanin-go/fanin/graph/internal/testgraph"
	"github.com/fanin-go/fanin/loaders"
)

// deputies resolves an author in two levels, of which the first is derived.
type deputies struct {
	*service
	deputy *loaders.Loader[int, *user]
}

func (d deputies) Post() testgraph.PostResolver { return d }

func (d deputies) Author(ctx context.Context, p *post) (*user, error) {
	deputy, err := d.deputy.Load(ctx, p.AuthorID)
	if err != nil {
		return nil, err
	}
	return d.users.Load(ctx, deputy.ID+1000)
}

func TestTheLevelAfterADerivedFieldIsOneBatch(t *testing.T) {
	for _, options := range []loaders.Options{{}, cached} {
		synctest.Test(t, func(t *testing.T) {
			s := newService(t, options)
			deputy := loaders.New(s.group, "deputy", loaders.Derive(func(ctx context.Context, id int) (*user, error) {
				found, err := s.users.Load(ctx, id)
				for range 10 * id { // so that the keys end one by one
					runtime.Gosched()
				}
				return found, err
			}), options)
			s.serve(testgraph.NewLevelSchema(testgraph.Config{Resolvers: deputies{s, deputy}}))
			if body := ask(t.Context(), s.handler(), `{posts(authors:`+toJSON(upTo(100))+`){author{name}}}`); strings.Count(body, `"user 1`) != 100 {
				t.Errorf("body = %.300s", body)
			}
			s.wantBatches(t, upTo(100), upTo(1100)[1000:])
		})
	}
}
