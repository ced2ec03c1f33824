package level_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/99designs/gqlgen/graphql"

	rich "github.com/fanin-go/fanin/graph/internal/richgraph"
	"github.com/fanin-go/fanin/graph/level"
)

var documents = flag.Uint64("documents", 150, "how many random documents each setup is compared on")

func TestAnswersCannotBeToldFromGqlgens(t *testing.T) {
	for i, setup := range []struct {
		name        string
		field, root bool
		limit       int32
	}{
		{name: "no middleware"},
		{name: "field middleware", field: true},
		{name: "root middleware", root: true},
		{name: "both, under a worker limit", field: true, root: true, limit: 1},
	} {
		t.Run(setup.name, func(t *testing.T) {
			oracle, engine := serve(t, rich.NewExecutableSchema(config)), newServer(t)
			level.SetWorkerLimit(engine.schema, setup.limit)
			for _, s := range []*server{oracle, engine} {
				if setup.field {
					s.AroundFields(func(ctx context.Context, next graphql.Resolver) (any, error) {
						return behaviourOf(ctx).directive(ctx, "middleware", next)
					})
				}
				if setup.root {
					s.AroundRootFields(func(ctx context.Context, next graphql.RootResolver) graphql.Marshaler {
						return behaviourOf(ctx).(*world).aroundRoot(ctx, next)
					})
				}
			}
			for seed := range *documents {
				compare(t, rand.New(rand.NewPCG(seed, uint64(i))), oracle, engine)
				if t.Failed() {
					t.Fatalf("document %d differs", seed)
				}
			}
			if stats := engine.group.Stats().Executor; stats.Operations != runsPerDocument**documents || stats.FallbackOperations != 0 {
				t.Errorf("the engine did not run every operation: %+v", stats)
			}
		})
	}
}

// runsPerDocument each have their own variables and world, and share the plans.
const runsPerDocument = 3

func compare(t *testing.T, r *rand.Rand, oracle, engine *server) {
	query := randomDocument(r, oracle.schema.Schema())
	for range runsPerDocument {
		variables := randomVariables(r)
		seed, faults, looks, loads := r.Uint64(), pick(r, 0, 2, 6, 20), pick(r, 0, 10, 100), pick(r, 0, 0, 0, 30)
		run := func(s *server) (data string, errs, seen []string) {
			w := &world{seed: seed, faults: faults, looks: looks, loads: loads, server: s}
			response := s.start(t.Context(), w, query, maps.Clone(variables))()
			for _, err := range response.Errors {
				// gqlgen reports a null once for each path, unless repeated aliases race.
				line := fmt.Sprint(err.Path, err.Locations, err.Message)
				if !strings.HasPrefix(err.Message, "cannot return null") || !slices.Contains(errs, line) {
					errs = append(errs, line)
				}
			}
			return string(response.Data), errs, w.seen.take()
		}
		wantData, wantErrs, wantSeen := run(oracle)
		data, errs, seen := run(engine)
		if data != wantData {
			t.Errorf("data = %.3000q\nwant   %.3000q", data, wantData)
		}
		sameLines(t, "errors", errs, wantErrs)
		if sameLines(t, "calls", seen, wantSeen); t.Failed() {
			t.Logf("%s\nwith %#v", query, variables)
			return
		}
	}
}

func sameLines(t *testing.T, what string, got, want []string) {
	t.Helper()
	extra := map[string]int{}
	for _, line := range got {
		extra[line]++
	}
	for _, line := range want {
		extra[line]--
	}
	maps.DeleteFunc(extra, func(_ string, n int) bool { return n == 0 })
	for _, line := range slices.Sorted(maps.Keys(extra))[:min(len(extra), 6)] {
		t.Errorf("%s: %+d of %q", what, extra[line], line)
	}
}
