package loaders

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/fanin-go/fanin/internal/layers"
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
	var m list[K, V]
	m.open(ctx, l, keys)
	// Only two strides are queued at a time, so that other requests' keys do
	// not wait behind a hundred batches of this one.
	stride := l.options.MaxBatch * max(1, 2000/l.options.MaxBatch)
	if len(m.keys) > stride { // Close must not fall between two strides
		l.group.crew.Begin()
		defer l.group.crew.Finish()
	}
	for m.started < len(m.keys) {
		before := m.started
		m.startUpTo(before + min(stride, len(m.keys)-before))
		m.waitUpTo(before)
	}
	return m.results()
}

// LoadManyThunk starts a [Loader.LoadMany], and returns a function that waits
// for it.
func (l *Loader[K, V]) LoadManyThunk(ctx context.Context, keys []K) func() ([]V, []error) {
	if len(keys) > MaxKeys {
		return func() ([]V, []error) { return l.LoadMany(ctx, keys) }
	}
	var m list[K, V]
	keys = slices.Clone(keys)
	for i := 0; i < len(keys) && l.keys.HasPointers(); i++ {
		keys[i] = l.respell(keys[i]) // the caller may edit what they point to
	}
	m.open(ctx, l, keys)
	m.startUpTo(len(m.keys))
	return sync.OnceValues(m.results)
}

func (l *Loader[K, V]) tooMany(n int) error {
	return l.errorf("%w: %d, and the limit is %d", ErrTooManyKeys, n, MaxKeys)
}

// list is one LoadMany.
type list[K comparable, V any] struct {
	call[K, V]
	keys            []K
	values          []V
	errs            []error // nil until a key fails
	waits           []wait[K, V]
	started, waited int
	// positions has each of the caller's keys' index in keys, unless they are the same.
	positions []int32
}

// wait is what a key that has missed needs to finish.
type wait[K comparable, V any] struct {
	batch *batch[K, V]
	slot  int32
	edits uint32
}

func (m *list[K, V]) open(ctx context.Context, l *Loader[K, V], keys []K) {
	m.keys = keys
	if err := l.locate(ctx, len(keys), &m.call); err != nil {
		m.values, m.started = make([]V, len(keys)), len(keys)
		for i := range keys {
			m.set(i, &answer[K, V]{err: err})
		}
		return
	}
	if m.memo != nil {
		m.findPolicy()
	}
	if m.keeps && m.joins {
		m.memo.expect(len(keys))
	} else { // the memo will not find the duplicates
		m.keys, m.positions = make([]K, 0, len(keys)), make([]int32, len(keys))
		index := make(map[K]int32, len(keys))
		for i, key := range keys {
			key = l.respell(key)
			position, known := index[key]
			if !known {
				position, m.keys = int32(len(m.keys)), append(m.keys, key)
				index[key] = position
			}
			m.positions[i] = position
		}
	}
	m.values = make([]V, len(m.keys))
}

func (m *list[K, V]) startUpTo(end int) {
	if m.memo == nil {
		m.fetchUpTo(end)
		return
	}
	defer m.Done()
	for ; m.started < end; m.started++ {
		var a answer[K, V]
		m.Coming = end - m.started
		if m.start(m.keys[m.started], &a); a.ticket.Batch == nil {
			m.set(m.started, &a)
			continue
		}
		if m.waits == nil {
			m.waits = make([]wait[K, V], len(m.keys))
		}
		m.waits[m.started] = wait[K, V]{a.ticket.Batch, a.ticket.Slot, m.edits}
	}
}

// fetchUpTo calls the source directly.
func (m *list[K, V]) fetchUpTo(end int) {
	for m.started < end {
		var keys []K
		var positions []int
		for ; m.started < end && len(keys) < m.loader.options.MaxBatch; m.started++ {
			if a := (answer[K, V]{key: m.keys[m.started]}); m.loader.canonical(&a) {
				keys, positions = append(keys, a.key), append(positions, m.started)
			} else {
				m.set(m.started, &a)
			}
		}
		if len(keys) > 0 {
			for i, r := range m.direct(keys) {
				m.set(positions[i], &answer[K, V]{item: r.Value, err: r.Err})
			}
		}
	}
}

// waitUpTo waits for the loads of keys[:end]. If the source answered none of them
// in time, the rest of the list does not wait for it all over again.
func (m *list[K, V]) waitUpTo(end int) {
	var outage error
	answered := false
	for ; m.waits != nil && m.waited < end; m.waited++ {
		w := m.waits[m.waited]
		if w.batch == nil {
			continue
		}
		a := answer[K, V]{key: m.keys[m.waited], ticket: ticket[K, V]{Batch: w.batch, Slot: w.slot}}
		if m.waits[m.waited].batch, m.edits = nil, w.edits; !m.loader.keys.Plain() {
			a.key = m.loader.respell(a.key)
		}
		m.set(m.waited, &a)
		switch err := cmp.Or(a.err, m.waiter.Covered); {
		case a.err == nil && a.item.From != layers.FromStale:
			answered = answered || a.item.From == layers.FromSource
		case isOutage(err):
			outage = err
		}
	}
	if !answered && outage != nil {
		m.Outage = outage
	}
}

func isOutage(err error) bool {
	_, late := errors.AsType[*TimeoutError](err)
	return late || errors.Is(err, ErrQueueFull)
}

func (m *list[K, V]) set(i int, a *answer[K, V]) {
	var err error
	if m.values[i], err = m.finish(a); err != nil {
		if m.errs == nil {
			m.errs = make([]error, len(m.keys))
		}
		m.errs[i] = err
	}
}

func (m *list[K, V]) results() ([]V, []error) {
	if m.waitUpTo(len(m.keys)); len(m.positions) <= len(m.keys) {
		return m.values, m.errs
	}
	values := make([]V, len(m.positions))
	var errs []error
	for i, position := range m.positions {
		if values[i] = m.values[position]; m.errs != nil {
			errs = append(errs, ownError(m.errs[position]))
		}
	}
	return values, errs
}
