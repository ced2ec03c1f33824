package loaders

import (
	"context"
	"encoding/binary"

	"github.com/cespare/xxhash/v2"

	"github.com/fanin-go/fanin/reqscope"
)

// place is where a context puts its loads.
type place[K comparable, V any] struct {
	// memo is nil for loads that call the source directly.
	memo      *memo[K, V]
	partition string
	mode      reqscope.Mode

	own *closure[V]
	// blocks is set if the caller is going to wait for each new call.
	blocks bool
	// coming is how many keys are left, and calls has room for them.
	coming int
	calls  slab[call[K, V]]
	list   listID

	// policy is found on the first miss, once for many keys.
	policy *policy
	// refused is set once a full queue has turned keys away, so that the rest
	// of a LoadMany does not wait again.
	refused bool
}

func (at *place[K, V]) disabled() bool { return at.mode&reqscope.Disabled != 0 }

// locate finds the place of n keys that are loaded under ctx.
func (l *Loader[K, V]) locate(ctx context.Context, n int, at *place[K, V]) (err error) {
	scope, mode := reqscope.From(ctx)
	// A fetch that Close is waiting for may still need its own loads.
	if mode&reqscope.InFetch == 0 && l.group.closed.Load() {
		return ErrClosed
	}
	if l.options.Share.partitioned {
		if at.partition, err = l.partitionOf(ctx); err != nil {
			return err
		}
	}
	if mode&(reqscope.InTransaction|reqscope.Streaming) != 0 {
		mode |= reqscope.Disabled
	}
	at.mode = mode
	switch {
	case mode&reqscope.InFetch != 0:
	case scope != nil:
		if at.memo = l.memos.Get(scope); at.partition != "" {
			at.memo = at.memo.of(at.partition)
		}
	default:
		l.counters.unscoped.Add(uint64(n))
		if l.options.Share.shared && mode&reqscope.InTransaction == 0 {
			at.memo = &memo[K, V]{loader: l, partition: at.partition}
			at.mode |= reqscope.Disabled
		}
	}
	return nil
}

// route is the steps that one key takes.
type route struct {
	policy *policy
	// memo keeps the result in the scope, and join lets other loads of the
	// scope share the call.
	memo, join bool
	// solo keeps the call out of other calls' flights and batches.
	solo                   bool
	process, redis, shadow bool
	// transaction keeps the call in its scope's own lane.
	transaction bool
	// probe ends the call if Redis does not have its value.
	probe bool
}

// layered reports whether the key's flight is fenced, and so can be shared.
func (r route) layered() bool { return r.process || r.redis }

// route decides the steps for one key. It can wait for the policy and the log.
func (l *Loader[K, V]) route(ctx context.Context, at *place[K, V], key K) route {
	if at.policy == nil {
		at.policy = l.policyFor(ctx, at.partition)
	}
	p := at.policy
	r := route{policy: p, solo: !p.coalesce, transaction: at.mode&reqscope.InTransaction != 0}
	if p.disabled || at.disabled() {
		return r
	}
	r.memo, r.join = p.memo, p.coalesce
	if at.mode&reqscope.Mutating != 0 || p.processTTL == 0 && p.redisTTL == 0 || !l.keys.Cacheable(key) || l.awaitsRetry(at.partition, key) {
		return r
	}
	r.process = p.processTTL > 0 && l.inCohort(processCohort, p.processRamp, at.partition, key)
	r.redis = p.redisTTL > 0 && l.inCohort(redisCohort, p.redisRamp, at.partition, key)
	r.shadow = !l.source.closuresOnly && l.inCohort(shadowCohort, p.shadowRamp, at.partition, key)
	if r.layered() && !at.memo.scope.caughtUp(ctx, l.group) {
		r.process, r.redis, r.shadow = false, false, false
	}
	return r
}

// Each ramp draws its own cohort.
const (
	processCohort = 'p'
	redisCohort   = 'r'
	shadowCohort  = 's'
)

// inCohort reports whether a ramp covers the key.
func (l *Loader[K, V]) inCohort(cohort byte, ramp float64, partition string, key K) bool {
	return ramp >= 100 || ramp > 0 && l.rank(cohort, partition, key) < ramp*10_000
}

// rank places a key between zero and a million. It is part of the contract: the
// same on every instance and in every release.
func (l *Loader[K, V]) rank(cohort byte, partition string, key K) float64 {
	text := append(make([]byte, 0, 256), cohort)
	for _, field := range [...]string{l.name, partition} {
		text = append(binary.AppendUvarint(text, uint64(len(field))), field...)
	}
	text = l.keys.AppendArgs(append(l.keys.AppendID(text, &key), ';'), &key)
	return float64(xxhash.Sum64(text) % 1_000_000)
}
