package loaders

import (
	"iter"
	"slices"
)

// table is a map that starts as a list, since most scopes load few keys.
type table[K comparable, E any] struct {
	few  []pair[K, E]
	many map[K]E
}

type pair[K comparable, E any] struct {
	key   K
	entry E
}

const fewKeys = 8

func (t *table[K, E]) len() int { return len(t.few) + len(t.many) }

func (t *table[K, E]) find(key K) int {
	for i := range t.few {
		if t.few[i].key == key {
			return i
		}
	}
	return -1
}

func (t *table[K, E]) get(key K) (e E, ok bool) {
	if t.many != nil {
		e, ok = t.many[key]
	} else if i := t.find(key); i >= 0 {
		e, ok = t.few[i].entry, true
	}
	return e, ok
}

// put sets a key's entry. guess is how many keys the table may come to have.
func (t *table[K, E]) put(key K, e *E, guess int) {
	if t.many != nil || !t.putFew(key, e, guess) {
		t.many[key] = *e
	}
}

// putFew reports false if the table has become a map.
func (t *table[K, E]) putFew(key K, e *E, guess int) bool {
	i := t.find(key)
	if i < 0 {
		if i = len(t.few); i == cap(t.few) {
			t.reserve(max(2*i, i+1, guess))
		}
		if t.many != nil {
			return false
		}
		t.few = t.few[:i+1]
	}
	t.few[i].key, t.few[i].entry = key, *e
	return true
}

// reserve makes room for n keys in a table that is still a list.
func (t *table[K, E]) reserve(n int) {
	switch {
	case t.many != nil || n <= len(t.few):
	case n <= fewKeys:
		t.few = slices.Grow(t.few, n-len(t.few))
	default:
		t.many = make(map[K]E, n)
		for _, p := range t.few {
			t.many[p.key] = p.entry
		}
		t.few = nil
	}
}

func (t *table[K, E]) delete(key K) {
	if i := t.find(key); i >= 0 {
		t.few = slices.Delete(t.few, i, i+1)
	} else if delete(t.many, key); len(t.many) == 0 {
		t.many = nil // a map never shrinks
	}
}

func (t *table[K, E]) keys() iter.Seq[K] {
	return func(yield func(K) bool) {
		for _, p := range t.few {
			if !yield(p.key) {
				return
			}
		}
		for key := range t.many {
			if !yield(key) {
				return
			}
		}
	}
}
