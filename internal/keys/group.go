package keys

import "iter"

// GroupBy yields the keys that have each value of by, in the order in which the
// values first appear.
func GroupBy[K any, G comparable](keys []K, by func(K) G) iter.Seq2[G, []K] {
	return func(yield func(G, []K) bool) {
		var order []G
		groups := map[G][]K{}
		for _, key := range keys {
			g := by(key)
			if groups[g] == nil {
				order = append(order, g)
			}
			groups[g] = append(groups[g], key)
		}
		for _, g := range order {
			if !yield(g, groups[g]) {
				return
			}
		}
	}
}
