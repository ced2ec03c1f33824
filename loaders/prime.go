package loaders

import (
	"context"

	"github.com/fanin-go/fanin/reqscope"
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
	var at place[K, V]
	err := l.locate(ctx, 0, &at)
	if err != nil || at.memo == nil || at.disabled() {
		return
	}
	key, err = l.keys.Canonical(key)
	if err != nil {
		return
	}
	if p := l.policyFor(ctx, at.partition); p.disabled || !p.memo {
		if replace {
			l.Clear(ctx, key) // it may have been loaded under another policy
		}
		return
	}
	m := at.memo
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, known := m.entries[key]; replace || !known {
		m.remember(key, entry[K, V]{value: value})
		m.edits++
	}
}

// Clear makes this scope forget keys. The shared layers keep them; after a
// write, call [Loader.Invalidate].
func (l *Loader[K, V]) Clear(ctx context.Context, keys ...K) {
	l.eachMemo(ctx, func(m *memo[K, V]) {
		for _, key := range keys {
			delete(m.entries, l.respell(key))
		}
		m.edits++
	})
}

// ClearAll makes this scope forget all of the loader's keys.
func (l *Loader[K, V]) ClearAll(ctx context.Context) { l.eachMemo(ctx, (*memo[K, V]).drop) }

func (l *Loader[K, V]) eachMemo(ctx context.Context, fn func(*memo[K, V])) {
	if scope, _ := reqscope.From(ctx); scope != nil {
		l.memos.Get(scope).each(fn)
	}
}
