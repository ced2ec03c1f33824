package loaders

import (
	"context"

	"github.com/fanin-go/fanin/internal/scope"
)

// Prime makes this scope answer key with value, in place of anything that it
// has loaded. It does nothing where the memo is off.
func (l *Loader[K, V]) Prime(ctx context.Context, key K, value V) { l.prime(ctx, key, value, true) }

// PrimeIfAbsent is like [Loader.Prime], unless the scope has loaded the key or
// is loading it.
func (l *Loader[K, V]) PrimeIfAbsent(ctx context.Context, key K, value V) {
	l.prime(ctx, key, value, false)
}

func (l *Loader[K, V]) prime(ctx context.Context, key K, value V, replace bool) {
	var c call[K, V]
	if l.locate(ctx, 0, &c) != nil || !c.recalls {
		return
	}
	key, err := l.keys.Canonical(key)
	if err != nil {
		return
	}
	if c.findPolicy(); !c.keeps {
		if replace {
			l.Clear(ctx, key) // it may have been loaded under another policy
		}
		return
	}
	m := c.memo
	m.mu.Lock()
	defer m.mu.Unlock()
	e, known := m.entries.get(key)
	if known && e.batch != nil {
		if end, done := e.ticket().Follow(); done {
			_, err := end.Result()
			known = err == nil
		}
	}
	if replace || !known {
		m.put(key, &entry[K, V]{value: value})
		m.edits++
	}
}

// Clear makes this scope forget keys. The shared layers keep them; after a
// write, call [Loader.Invalidate].
func (l *Loader[K, V]) Clear(ctx context.Context, keys ...K) {
	l.eachMemo(ctx, func(m *memo[K, V]) {
		for _, key := range keys {
			m.remove(l.respell(key))
		}
		m.edits++
	})
}

// ClearAll makes this scope forget all of the loader's keys.
func (l *Loader[K, V]) ClearAll(ctx context.Context) { l.eachMemo(ctx, (*memo[K, V]).drop) }

func (l *Loader[K, V]) eachMemo(ctx context.Context, fn func(*memo[K, V])) {
	if s := scope.From(ctx).Scope; s != nil {
		l.memos.Get(s).each(fn)
	}
}
