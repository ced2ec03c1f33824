package loaders

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// Policy changes a loader's [Options] at run time. A nil field keeps the
// declared value.
type Policy struct {
	// Disabled turns off the memo, both layers and shadow validation. Loads
	// are still batched, and invalidations still work.
	Disabled bool

	Memo, Coalesce                     *bool
	ProcessTTL, RedisTTL, NotFoundTTL  *time.Duration
	ReadTimeout, StaleFor              *time.Duration
	ProcessRamp, RedisRamp, ShadowRamp *float64
}

// PolicyProvider gives the policy for a loader and partition. The group asks in
// the background and keeps each answer for at most a second. While the provider
// fails, loads run uncached.
//
// If it has a method Attach(*Group), [NewGroup] calls that once.
type PolicyProvider interface {
	Policy(ctx context.Context, loader, partition string) (Policy, error)
}

// PolicyFunc is a function as a [PolicyProvider].
type PolicyFunc func(ctx context.Context, loader, partition string) (Policy, error)

// Policy calls f.
func (f PolicyFunc) Policy(ctx context.Context, loader, partition string) (Policy, error) {
	return f(ctx, loader, partition)
}

// maxTTL keeps sums of durations far from overflow.
const maxTTL = 10 * 365 * 24 * time.Hour

// Validate reports the fields that are out of range.
func (p Policy) Validate() error {
	return errors.Join(
		within("ProcessTTL", p.ProcessTTL, 0, maxTTL), within("RedisTTL", p.RedisTTL, 0, maxTTL),
		within("NotFoundTTL", p.NotFoundTTL, 0, maxTTL), within("StaleFor", p.StaleFor, 0, maxTTL),
		within("ReadTimeout", p.ReadTimeout, time.Microsecond, maxTTL),
		within("ProcessRamp", p.ProcessRamp, 0, 100), within("RedisRamp", p.RedisRamp, 0, 100),
		within("ShadowRamp", p.ShadowRamp, 0, 100),
	)
}

func within[N float64 | time.Duration](name string, n *N, low, high N) error {
	if n == nil || *n >= low && *n <= high {
		return nil
	}
	return fmt.Errorf("%s is %v; use a value from %v to %v", name, *n, low, high)
}

// policy is a [Policy] with nothing left to inherit. It never changes, so a
// flight keeps the one that it started with.
type policy struct {
	disabled, memo, coalesce           bool
	processTTL, redisTTL, notFoundTTL  time.Duration
	readTimeout, staleFor              time.Duration
	processRamp, redisRamp, shadowRamp float64
}

// overlay lays o over base, and checks the result against the declaration.
func (l *Loader[K, V]) overlay(base policy, o Policy) (*policy, error) {
	if err := o.Validate(); err != nil {
		return nil, err
	}
	p := &base
	p.disabled = o.Disabled
	inherit(&p.memo, o.Memo)
	inherit(&p.coalesce, o.Coalesce)
	inherit(&p.processTTL, o.ProcessTTL)
	inherit(&p.redisTTL, o.RedisTTL)
	inherit(&p.notFoundTTL, o.NotFoundTTL)
	inherit(&p.readTimeout, o.ReadTimeout)
	inherit(&p.staleFor, o.StaleFor)
	inherit(&p.processRamp, o.ProcessRamp)
	inherit(&p.redisRamp, o.RedisRamp)
	inherit(&p.shadowRamp, o.ShadowRamp)
	switch {
	case !l.options.Share.shared && (p.processTTL > 0 || p.redisTTL > 0):
		return nil, errors.New("a TTL needs sharing; set Share to loaders.Public or loaders.PartitionBy(...)")
	case p.redisTTL > 0 && l.noRedis != nil:
		return nil, l.noRedis
	}
	return p, nil
}

func inherit[T any](field, overlay *T) {
	if overlay != nil {
		*field = *overlay
	}
}

// ttl returns how long an item may be fresh in a layer with the given TTL.
func (p *policy) ttl(layer time.Duration, found bool) time.Duration {
	switch {
	case found:
		return layer
	case p.notFoundTTL > 0:
		return min(layer, p.notFoundTTL)
	default:
		return layer / 10
	}
}

// jitter shortens ttl by up to a tenth, so that one batch does not expire at once.
func jitter(ttl time.Duration) time.Duration {
	return ttl - rand.N(ttl/10+1)
}

func (p *policy) stats() PolicyStats {
	return PolicyStats{
		Disabled: p.disabled, Memo: p.memo, Coalesce: p.coalesce,
		ProcessTTLMs: milliseconds(p.processTTL), RedisTTLMs: milliseconds(p.redisTTL),
		NotFoundTTLMs: milliseconds(p.ttl(max(p.processTTL, p.redisTTL), false)),
		ReadTimeoutMs: milliseconds(p.readTimeout), StaleForMs: milliseconds(p.staleFor),
		ProcessRamp: p.processRamp, RedisRamp: p.redisRamp, ShadowRamp: p.shadowRamp,
	}
}
