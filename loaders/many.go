package loaders

import (
	"context"
	"slices"
	"sync"
)

// MaxKeys is the most keys that one call may load or invalidate.
const MaxKeys = 1_000_000

// LoadMany returns a value for each key, in order and with duplicates. The
// errors are nil if every key succeeded, and otherwise one per key. With more
// than [MaxKeys] keys it returns no values and one error, [ErrTooManyKeys].
func (l *Loader[K, V]) LoadMany(ctx context.Context, keys []K) ([]V, []error) {
	if len(keys) > MaxKeys {
		return nil, []error{l.tooMany(len(keys))}
	}
	many := l.newMany(ctx, keys)
	// Only two strides are queued at a time, so that other requests' keys do
	// not wait behind a hundred batches of this one.
	stride := l.options.MaxBatch * max(1, 2000/l.options.MaxBatch)
	if len(many.keys) > stride { // Close must not fall between two strides
		l.group.work.Add(1)
		defer l.group.finishWork()
	}
	for started := 0; started < len(many.keys); {
		end := started + min(stride, len(many.keys)-started)
		many.start(ctx, started, end)
		many.wait(ctx, started)
		started = end
	}
	return many.finish(ctx)
}

// LoadManyThunk starts a [Loader.LoadMany], and returns a function that waits
// for it.
func (l *Loader[K, V]) LoadManyThunk(ctx context.Context, keys []K) func() ([]V, []error) {
	if len(keys) > MaxKeys {
		return func() ([]V, []error) { return l.LoadMany(ctx, keys) }
	}
	many := l.newMany(ctx, keys)
	many.start(ctx, 0, len(many.keys))
	return sync.OnceValues(func() ([]V, []error) { return many.finish(ctx) })
}

func (l *Loader[K, V]) tooMany(n int) error {
	return l.errorf("%w: %d, and the limit is %d", ErrTooManyKeys, n, MaxKeys)
}

// listID names one long LoadMany, or is zero. Its keys are distinct, so a batch
// that has no others need not be searched for them.
type listID uint32

// manyLoad is one LoadMany.
type manyLoad[K comparable, V any] struct {
	loader *Loader[K, V]
	at     place[K, V]
	// keys are distinct and canonical, and answers has one for each.
	keys    []K
	answers []answer[K, V]
	waited  int // how many of answers are final
	// positions has, for each key of the caller, its index in answers, or the
	// complement of its index in refused.
	positions []int32
	refused   []answer[K, V]
}

func (l *Loader[K, V]) newMany(ctx context.Context, keys []K) *manyLoad[K, V] {
	m := &manyLoad[K, V]{loader: l, positions: make([]int32, len(keys))}
	err := l.locate(ctx, len(keys), &m.at)
	if err != nil {
		m.refused = []answer[K, V]{{err: err}}
		for i := range m.positions {
			m.positions[i] = ^0
		}
		return m
	}
	distinct := keySet[K]{keys: make([]K, 0, len(keys))}
	for i, key := range keys {
		if key, err = l.keys.Canonical(key); err != nil {
			m.positions[i] = ^int32(len(m.refused))
			m.refused = append(m.refused, answer[K, V]{})
			l.refuse(err, &m.refused[len(m.refused)-1])
		} else {
			m.positions[i] = distinct.add(key)
		}
	}
	if len(distinct.keys) > shortKeySet {
		m.at.list = listID(l.lists.Add(1))
	}
	m.keys, m.answers = distinct.keys, make([]answer[K, V], len(distinct.keys))
	return m
}

// start starts the loads of keys[from:to].
func (m *manyLoad[K, V]) start(ctx context.Context, from, to int) {
	l := m.loader
	for keys := range slices.Chunk(m.keys[from:to], min(l.options.MaxBatch, l.options.MaxQueue)) {
		answers := m.answers[from : from+len(keys)]
		from += len(keys)
		if m.at.memo == nil {
			copy(answers, l.direct(ctx, m.at.partition, keys, nil))
			continue
		}
		m.at.memo.expect(len(m.keys))
		var calls []*call[K, V]
		unknown := m.at.recallMany(keys, answers, make([]int32, 0, len(keys)))
		for n, i := range unknown {
			if m.at.coming = len(unknown) - n; l.lookUp(ctx, &m.at, keys[i], &answers[i]) {
				if calls == nil {
					calls = make([]*call[K, V], 0, m.at.coming)
				}
				calls = append(calls, answers[i].call)
			}
		}
		m.at.submit(ctx, calls)
	}
}

// wait waits for the loads of keys[:to].
func (m *manyLoad[K, V]) wait(ctx context.Context, to int) {
	for ; m.waited < to; m.waited++ {
		value, err := m.answers[m.waited].wait(ctx)
		m.answers[m.waited] = answer[K, V]{value: value, err: err}
	}
}

func (m *manyLoad[K, V]) finish(ctx context.Context) (values []V, errs []error) {
	m.wait(ctx, len(m.keys))
	values = make([]V, len(m.positions))
	for i, position := range m.positions {
		var a *answer[K, V]
		if position >= 0 {
			a = &m.answers[position]
		} else {
			a = &m.refused[^position]
		}
		values[i] = a.value
		if a.err != nil {
			if errs == nil {
				errs = make([]error, len(values))
			}
			errs[i] = ownError(a.err)
		}
	}
	return values, errs
}
