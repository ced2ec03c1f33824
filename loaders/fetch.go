package loaders

import (
	"context"
	"errors"
	"time"

	"github.com/fanin-go/fanin/internal/dispatch"
	"github.com/fanin-go/fanin/internal/process"
	"github.com/fanin-go/fanin/reqscope"
)

// fetch takes a batch to the source.
func (b *batch[K, V]) fetch(ctx context.Context) {
	ln, l := b.queue.lane, b.queue.lane.loader
	began := time.Now()
	serial := l.counters.batchLeft(b.reason, len(b.keys), began.Sub(b.opened))
	own := b.flights[0].own
	bounded(ctx, l.group, func(ctx context.Context) ([]outcome[V], error) {
		ctx = l.newFetchContext(ctx, b.values, ln.partition)
		return l.readSource(ctx, b.info(StageSource, len(b.keys)), ln.partition, b.keys, own)
	}, func(outcomes []outcome[V], err error) {
		defer b.end()
		if b.fetched() {
			l.counters.batchEnded(time.Since(began), err)
			b.conclude(outcomes, err, serial)
		}
		b.flights = nil // a fetch that never returns must not keep its callers' memos
	})
}

// fetched frees the batch's slot, and reports whether its flights still stand.
func (b *batch[K, V]) fetched() bool {
	b.queue.lane.mu.Lock()
	defer b.queue.lane.mu.Unlock()
	b.returnSlot()
	b.queue.lane.advance()
	if b.grace != nil {
		b.grace.Stop()
	}
	if b.cancel == nil {
		return false
	}
	b.cancel()
	b.cancel = nil
	return true
}

// conclude stores a fetch's outcomes, answers the callers, and fills Redis.
func (b *batch[K, V]) conclude(outcomes []outcome[V], err error, serial uint64) {
	ln, l := b.queue.lane, b.queue.lane.loader
	outcomeOf := func(f *flight[K, V]) *outcome[V] { return &outcomes[f.slot] }
	if err != nil {
		failure := &outcome[V]{err: err}
		outcomeOf = func(*flight[K, V]) *outcome[V] { return failure }
	}
	flights := ln.recoverStale(b.flights, outcomeOf)
	b.redact(flights, outcomeOf)
	if err != nil && b.retryPerScope(flights, err) {
		return
	}
	for _, f := range flights {
		if o := outcomeOf(f); o.err == nil {
			l.writeProcess(ln.partition, f, o.Item, f.route.policy.processTTL)
			if f.route.shadow && !f.route.redis && f.route.policy.redisTTL > 0 {
				l.shadow(ln.partition, shadowJob[K, V]{key: f.key, served: o.Item, from: fromSource, policy: f.route.policy})
			}
		}
	}
	ln.settle(flights, outcomeOf, serial)
	b.fillRedis(flights)
}

// redact hides the text of an outage from a batch that scopes share. Such a batch
// is not retried, and its error may quote any scope's keys.
func (b *batch[K, V]) redact(flights []*flight[K, V], outcomeOf func(*flight[K, V]) *outcome[V]) {
	if ln := b.queue.lane; !ln.private && len(b.keys) > 1 {
		for _, f := range flights {
			if o := outcomeOf(f); o.err != nil {
				o.err = ln.loader.redacted(o.err)
			}
		}
	}
}

// retryPerScope gives each scope of a failed batch a batch of its own, in case
// another scope's key was the cause. It reports whether it did.
func (b *batch[K, V]) retryPerScope(flights []*flight[K, V], err error) bool {
	if len(b.keys) == 1 || unreachable(err) || errors.Is(err, ErrPanic) || errors.Is(err, ErrClosed) {
		return false
	}
	q, ln := b.queue, b.queue.lane
	ln.mu.Lock()
	defer ln.mu.Unlock()
	// Callers that have gone count too: the error may quote their keys.
	var scopes keySet[*memo[K, V]]
	for _, f := range b.flights {
		for c := f.calls; c != nil; c = c.next {
			scopes.add(c.memo)
		}
	}
	// From here no other scope can join, and be given this one's error.
	for _, f := range flights {
		ln.retire(f)
	}
	if len(scopes.keys) == 1 {
		return false
	}
	retries := make([]*batch[K, V], len(scopes.keys))
	for c := range waitingCalls(flights) {
		retry := &retries[scopes.find(c.memo)]
		if *retry == nil {
			*retry = q.newBatch(1, time.Now())
			(*retry).reason = dispatch.Retry
			q.waiting = append(q.waiting, *retry)
		}
		f := &flight[K, V]{key: c.key, route: route{policy: c.route.policy}}
		ln.attach(c, f)
		(*retry).put(f, (*retry).find(f.key))
	}
	ln.advance()
	return true
}

// withSourceDeadline returns the context of one fetch.
func (l *Loader[K, V]) withSourceDeadline(parent context.Context, own *closure[V]) (context.Context, context.CancelFunc) {
	budget := l.options.SourceTimeout
	if own != nil && own.timeout > 0 {
		budget = own.timeout
	}
	if budget == NoTimeout {
		return context.WithCancel(parent)
	}
	return context.WithTimeoutCause(parent, budget, &TimeoutError{Loader: l.name, Budget: budget})
}

func (l *Loader[K, V]) directOne(ctx context.Context, at *place[K, V], key K, a *answer[K, V]) {
	*a = l.direct(ctx, at.partition, []K{key}, at.own)[0]
}

// direct reads the source on the caller's goroutine and context.
func (l *Loader[K, V]) direct(ctx context.Context, partition string, keys []K, own *closure[V]) []answer[K, V] {
	if own != nil && own.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = l.withSourceDeadline(ctx, own)
		defer cancel()
	}
	began := time.Now()
	l.counters.batchLeft(dispatch.Direct, len(keys), 0)
	info := BatchInfo{Loader: l.name, Stage: StageSource, Keys: len(keys), Reason: dispatch.Direct.String(), Callers: []context.Context{ctx}}
	outcomes, err := try(l.group, func() ([]outcome[V], error) {
		defer l.nested.Add(-1)
		fetch := l.newFetchContext(ctx, nil, partition)
		if err := l.descend(fetch, keys, l.nested.Add(1)); err != nil {
			return nil, err
		}
		return l.readSource(fetch, info, partition, keys, own)
	})
	if timeout, ok := context.Cause(ctx).(*TimeoutError); ok { //nolint:errorlint // Only our own cause counts.
		err = timeout
	}
	l.counters.batchEnded(time.Since(began), err)
	answers := make([]answer[K, V], len(keys))
	for i := range answers {
		switch a := &answers[i]; {
		case err != nil:
			a.err = err
		case outcomes[i].err != nil:
			a.err = outcomes[i].err
		default:
			a.value, a.err = l.deliver(outcomes[i].Item)
		}
	}
	return answers
}

// readSource returns an outcome for each key, or the error of the whole fetch.
func (l *Loader[K, V]) readSource(ctx context.Context, info BatchInfo, partition string, keys []K, own *closure[V]) ([]outcome[V], error) {
	return observe(reqscope.With(ctx, reqscope.InFetch), l.group, info, func(ctx context.Context) ([]outcome[V], error) {
		if own == nil {
			outcomes, err := (&matcher[K, V]{Loader: l, partition: partition}).fetchSpellings(ctx, keys)
			if err == nil && len(keys) == 1 && !errors.Is(outcomes[0].err, ErrBadKey) {
				err = outcomes[0].err // the whole batch has failed
			}
			return outcomes, l.notAbsence(err)
		}
		value, err := own.load(ctx)
		if l.isNotFound(err) {
			return []outcome[V]{{Item: l.absent()}}, nil
		}
		return []outcome[V]{{Item: process.Item[V]{Value: value, Found: true}}}, l.notAbsence(err)
	})
}
