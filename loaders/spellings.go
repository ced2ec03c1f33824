package loaders

import (
	"context"
	"reflect"
	"slices"
)

// lookup is the search for one key whose case the database may fold in its own way.
type lookup[K comparable] struct {
	position int
	folded   K
	// spellings are still to be sent. The first to be sent is the key's own.
	spellings []K
	own       bool
	// doubted is set once a lower case has found a row. If capitals find it too,
	// the source ignores case by itself, and has said that the row is not the key's.
	doubted bool
}

// fetchSpellings is fetch for canonical keys. Under FoldCase it leaves to the
// database which spellings are the same: a fetch has one spelling of an entity,
// so every row of that entity is an answer to it.
func (m *matcher[K, V]) fetchSpellings(ctx context.Context, keys []K) ([]result[V], error) {
	l := m.loader
	if l.options.Spelling&FoldCase == 0 || !slices.ContainsFunc(keys, func(key K) bool { return l.keys.Fold(key) != key }) {
		return m.fetch(ctx, keys)
	}
	pending := make([]*lookup[K], len(keys))
	for i, key := range keys {
		pending[i] = &lookup[K]{position: i, folded: l.keys.Fold(key), spellings: l.keys.Spellings(key), own: true}
	}
	results := make([]result[V], len(keys))
	for len(pending) > 0 {
		var round []*lookup[K]
		var folded []K
		taken := map[K]bool{}
		m.spelled = map[K]K{}
		pending = slices.DeleteFunc(pending, func(k *lookup[K]) bool {
			also := l.keys.Fold(k.spellings[0])
			if taken[k.folded] || taken[also] {
				return false
			}
			taken[k.folded], taken[also], m.spelled[k.folded] = true, true, k.spellings[0]
			round, folded = append(round, k), append(folded, k.folded)
			return true
		})
		answers, err := m.fetch(ctx, folded)
		if err != nil {
			return nil, err
		}
		for i, k := range round {
			if m.consider(k, answers[i], &results[k.position]); len(k.spellings) > 0 {
				pending = append(pending, k)
			}
		}
	}
	return results, nil
}

// consider takes the answer to a lookup's first spelling, and leaves it those
// that are still worth sending.
func (m *matcher[K, V]) consider(k *lookup[K], answer result[V], best *result[V]) {
	sent, found := k.spellings[0], answer.Err == nil && answer.Value.Found && !blank(answer.Value.Value)
	switch k.spellings = k.spellings[1:]; {
	case k.doubted && found:
		*best = result[V]{Value: m.loader.absent()}
	case k.doubted:
	case found:
		*best, k.spellings = answer, nil
		if capitals := m.loader.keys.Capitals(sent); !k.own && capitals != sent {
			k.spellings, k.doubted = []K{capitals}, true
		}
	case best.Err == nil:
		*best = answer
	}
	k.own = false
}

// blank reports what sources give for a key without rows: nil, zero or an empty list.
func blank[V any](value V) bool {
	v := reflect.ValueOf(&value).Elem()
	return v.IsZero() || (v.Kind() == reflect.Slice || v.Kind() == reflect.Map) && v.Len() == 0
}
