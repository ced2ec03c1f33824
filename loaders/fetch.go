package loaders

import (
	"context"
	"errors"
	"time"

	"github.com/fanin-go/fanin/internal/batcher"
	"github.com/fanin-go/fanin/internal/layers"
	"github.com/fanin-go/fanin/internal/work"
)

// Run implements [batcher.Runner] for a scope's own queue.
func (m *memo[K, V]) Run(b *batcher.Batch[K, layers.Item[V]]) {
	l, loads := m.loader, b.Trip()
	trip := layers.Trip{Stage: layers.StageSource, Keys: len(b.Keys()), Reason: b.Reason(), Callers: loads.Callers()}
	results, err := l.readSource(l.newFetchContext(b, loads.Values, m.partition), trip, m.partition, b.Keys(), b.Alone())
	if b.Land(err) {
		b.Answer(results)
	}
}

// readSource returns a result for each key, or the error of the whole fetch.
func (l *Loader[K, V]) readSource(fetch *fetchContext, trip layers.Trip, partition string, keys []K, own *alone[V]) ([]result[V], error) {
	if results := l.swapped(fetch, keys); results != nil {
		return layers.Observe(fetch, l.observer(), trip, func(context.Context) ([]result[V], error) { return results, nil })
	}
	return layers.Observe(fetch, l.observer(), trip, func(ctx context.Context) ([]result[V], error) {
		if own != nil {
			l.statements.Add(1)
			item, err := own.Load(ctx)
			return []result[V]{{Value: item}}, l.notAbsence(err)
		}
		m := &matcher[K, V]{loader: l, partition: partition}
		results, err := m.fetchSpellings(ctx, keys)
		if !fetch.counted.Load() {
			l.statements.Add(m.calls)
		}
		if err == nil && len(keys) == 1 && !errors.Is(results[0].Err, ErrBadKey) {
			err = results[0].Err // the whole batch has failed
		}
		for i := range results {
			// One key's share of an outage may quote any of the others.
			if r := &results[i]; r.Err != nil && l.layers != nil && len(keys) > 1 && unreachable(r.Err) {
				r.Err = l.batcher.Errors.Redact(r.Err)
			}
		}
		return results, l.notAbsence(err)
	})
}

func (c *call[K, V]) directOne(a *answer[K, V]) {
	r := c.direct([]K{a.key})[0]
	a.item, a.err = r.Value, r.Err
}

// direct reads the source on the caller's goroutine and context.
func (c *call[K, V]) direct(keys []K) []result[V] {
	l, ctx, partition, own := c.loader, c.Context, c.partition, c.alone
	if own != nil && own.Timeout > 0 && own.Timeout != NoTimeout {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, own.Timeout, l.batcher.Errors.TimedOut(own.Timeout))
		defer cancel()
	}
	for i := 0; c.records() && i < len(keys); i++ {
		c.depend(keys[i], c.route(keys[i]))
	}
	c.judgeDirect(len(keys))
	counters, began := &l.batcher.Counters, l.group.crew.Now()
	var ended time.Duration
	counters.Left(batcher.Direct, len(keys), 0)
	results, err := work.Try(l.group.crew, func() ([]result[V], error) {
		running := counters.BeginDirect(began)
		defer func() {
			ended = l.group.crew.Now()
			counters.EndDirect(ended)
		}()
		fetch := l.newFetchContext(ctx, nil, partition)
		if err := l.descend(fetch, keys, running); err != nil {
			return nil, err
		}
		trip := layers.Trip{Stage: layers.StageSource, Keys: len(keys), Reason: batcher.Direct, Callers: []context.Context{ctx}}
		return l.readSource(fetch, trip, partition, keys, own)
	})
	if timeout, ok := context.Cause(ctx).(*TimeoutError); ok { //nolint:errorlint // Only our own cause counts.
		err = timeout
	}
	outcome := err
	if err != nil && ctx.Err() != nil && errors.Is(err, context.Canceled) {
		outcome = context.Canceled // the caller has left, however the source words that
	}
	if counters.Ended(began, ended, outcome); err != nil {
		results = make([]result[V], len(keys))
	}
	for i := range results {
		if r := &results[i]; err != nil {
			r.Err = err
		} else if r.Err == nil {
			r.Err = l.own(&r.Value)
		}
	}
	return results
}
