package main

import (
	"context"
	"fmt"

	"github.com/fanin-go/fanin/e2e/bench/internal/measure"
	"github.com/fanin-go/fanin/e2e/bench/internal/schema"
	"github.com/fanin-go/fanin/loaders"
)

// missWorkloads count what a private loader allocates in a new scope. Their
// source reads the dataset, so that no driver's allocations hide the loader's.
func missWorkloads() []workload {
	type look = func(context.Context, loader[int64, *schema.User], []int64) ([]*schema.User, error)
	miss := func(name, title string, keys int, look look) workload {
		return workload{
			name: "miss/" + name, title: "A new scope and a private loader, with no database: " + title, metric: measure.Cost,
			targets: []measure.Target{measure.AllocationsWithin(1, measure.Usual), measure.BytesWithin(1, measure.Usual)},
			contenders: func(r *rig) ([]measure.Contender, error) {
				users, ids := withoutDatabase(r.users()), sequence(0, int64(keys))
				return mapped([]approach{fanin, usual}, func(a approach) measure.Contender {
					return r.contender(a, setUp{private: true}, func(s *stack) (measure.Runner, error) {
						request := inRequest(s, users, look)
						return measure.Tight(func(int) error { return request(ids) }), nil
					})
				}), nil
			},
		}
	}
	all := []workload{miss("1", "one key", 1, concurrently)}
	for _, keys := range []int{wide, fanOut} {
		all = append(all,
			miss(fmt.Sprint(keys, "-goroutines"), fmt.Sprint(keys, " goroutines with a key each"), keys, concurrently),
			miss(fmt.Sprint(keys, "-together"), fmt.Sprint(keys, " keys in one call"), keys, together))
	}
	return all
}

func withoutDatabase[K comparable, V any](t table[K, V]) table[K, V] {
	t.source = loaders.Func(func(_ context.Context, keys []K) (map[K]V, error) {
		found := make(map[K]V, len(keys))
		for _, key := range keys {
			found[key] = t.memory(key)
		}
		return found, nil
	})
	return t
}
