package loaders

import (
	"context"
	"errors"
	"slices"

	"github.com/fanin-go/fanin/internal/layers"
)

// matcher calls the source for one batch, and matches its rows to the keys.
type matcher[K comparable, V any] struct {
	loader    *Loader[K, V]
	partition string
	halvings  int
	calls     uint64
	// blamed has the errors that the whole batch gave to single keys.
	blamed KeyErrors[K]
	// spelled has the spelling to send for a folded key, where that differs.
	spelled map[K]K
}

// maxHalvings lets a few keys in a full batch be found out, and bounds the cost
// of a source that answers all of them wrongly.
const maxHalvings = 32

func (m *matcher[K, V]) fetch(ctx context.Context, keys []K) ([]result[V], error) {
	l := m.loader
	found, failed, err := m.call(ctx, keys)
	if err != nil {
		return nil, err
	}
	if err := failed.common(keys); err != nil && !l.isNotFound(err) {
		return m.blame(keys, err)
	}
	if m.halvings == 0 {
		m.blamed = failed
	}
	results := make([]result[V], len(keys))
	var absent []int
	matched := 0
	for i, key := range keys {
		value, ok := found[key]
		if ok {
			matched++
		}
		if _, ok := failed[key]; ok {
			matched++
		}
		switch err := failed[key]; {
		case err != nil && !l.isNotFound(err):
			results[i].Err = l.notAbsence(err)
		case ok && err == nil:
			results[i].Value = layers.Item[V]{Value: value, Found: true, Unshared: l.source.Unshared}
		default:
			results[i].Value = l.absent()
			absent = append(absent, i)
		}
	}
	if matched < len(found)+len(failed) {
		return m.isolateStrays(ctx, keys)
	}
	if len(absent) > 0 && len(absent) < len(keys) {
		if err := m.refetchTwins(ctx, keys, found, absent, results); err != nil {
			return nil, err
		}
	}
	return results, nil
}

// call calls the source once, and returns its results under folded keys.
func (m *matcher[K, V]) call(ctx context.Context, keys []K) (map[K]V, KeyErrors[K], error) {
	l := m.loader
	sent := slices.Clone(keys) // the fetch may sort them
	for i := range sent {
		if spelling, ok := m.spelled[sent[i]]; ok {
			sent[i] = spelling
		}
	}
	batch := Batch[K]{Keys: sent, Partition: m.partition, Shared: Shared(ctx), Canonical: l.folded}
	if l.keys.HasPointers() {
		batch.Canonical = m.lend(sent)
	}
	m.calls++
	found, err := l.source.Fetch(ctx, batch)
	failed, perKey := errors.AsType[KeyErrors[K]](err)
	if err != nil && !perKey {
		return nil, nil, err
	}
	if l.keys.Literal() {
		return found, failed, nil
	}
	rows := len(found)
	if found, failed = foldKeys(found, l.folded), foldKeys(failed, l.folded); len(found) < rows {
		return nil, nil, l.errorf("the source returned two rows for one key, in different spellings")
	}
	for key, spelling := range m.spelled {
		// One locale's lower case can be another entity's id.
		if other := l.folded(spelling); other != key {
			delete(found, other)
			delete(failed, other)
		}
	}
	return found, failed, nil
}

// lend gives keys pointers of their own, since every request shares the canonical
// ones and a fetch may write through them, or put them in its values. It returns
// the batch's Canonical, which leads to the keys as they were lent.
func (m *matcher[K, V]) lend(keys []K) func(K) K {
	l := m.loader
	lent := make(map[K]K, len(keys))
	shared := slices.Clone(keys)
	l.keys.Detach(keys)
	for i, key := range shared {
		lent[l.keys.Fold(key)] = keys[i]
	}
	return func(key K) K {
		key = l.folded(key)
		if own, ok := lent[key]; ok {
			return own
		}
		return key
	}
}

func foldKeys[K comparable, T any](by map[K]T, fold func(K) K) map[K]T {
	folded := make(map[K]T, len(by))
	for key, value := range by {
		folded[fold(key)] = value
	}
	return folded
}

// blame answers keys that all failed with err. That fails the batch, unless they
// are a half in which each key had already failed on its own.
func (m *matcher[K, V]) blame(keys []K, err error) ([]result[V], error) {
	results := make([]result[V], len(keys))
	for i, key := range keys {
		if m.blamed[key] == nil || m.loader.isNotFound(m.blamed[key]) {
			return nil, err
		}
		results[i].Err = m.loader.notAbsence(m.blamed[key])
	}
	return results, nil
}

// isolateStrays halves keys that brought a row that nobody asked for, so that
// one misspelled key, such as "04" for an integer column, fails alone.
func (m *matcher[K, V]) isolateStrays(ctx context.Context, keys []K) ([]result[V], error) {
	err := m.loader.errorf("the source returned a row whose key nobody asked for; check the function that gives a row's key; " +
		"if the database ignores case, padding or the form of a UUID, set Options.Spelling, and for an integer column use integer keys")
	switch {
	case len(keys) == 1:
		return []result[V]{{Err: err}}, nil
	case m.halvings == maxHalvings:
		return nil, err
	}
	m.halvings++
	first, err := m.fetch(ctx, keys[:len(keys)/2])
	if err != nil {
		return nil, err
	}
	second, err := m.fetch(ctx, keys[len(keys)/2:])
	return append(first, second...), err
}

// refetchTwins asks again for absent keys that differ from a found one only in
// spelling. If the database ignores that difference, one row answered both,
// and on their own they give an error and not a silent not-found.
func (m *matcher[K, V]) refetchTwins(ctx context.Context, keys []K, found map[K]V, absent []int, results []result[V]) error {
	l := m.loader
	if _, hasText := l.keys.Loose(keys[0]); !hasText {
		return nil
	}
	rows := make(map[K]bool, len(found))
	for key := range found {
		loose, _ := l.keys.Loose(key)
		rows[loose] = true
	}
	var twins []K
	absent = slices.DeleteFunc(absent, func(i int) bool {
		loose, _ := l.keys.Loose(keys[i])
		if rows[loose] {
			twins = append(twins, keys[i])
		}
		return !rows[loose]
	})
	if len(twins) == 0 {
		return nil
	}
	again, err := m.fetch(ctx, twins)
	if err != nil {
		return err // as the batch's, since another scope's key may be the cause
	}
	for n, i := range absent {
		results[i] = again[n]
	}
	return nil
}

// respell returns key in its canonical spelling, or unchanged if it has none.
func (l *Loader[K, V]) respell(key K) K {
	if canonical, err := l.keys.Canonical(key); err == nil {
		return canonical
	}
	return key
}

// folded returns the one key that stands for every spelling of a row's.
func (l *Loader[K, V]) folded(key K) K { return l.keys.Fold(l.respell(key)) }
