package loaders

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fanin-go/fanin/internal/policy"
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
// fails, loads run uncached. [Group.Probe] may ask about a partitioned loader with
// no partition, and ignores an error then.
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

// overlay lays o over base, and checks the result against the declaration.
func (l *Loader[K, V]) overlay(base policy.Settings, o Policy) (*policy.Settings, error) {
	if err := o.Validate(); err != nil {
		return nil, err
	}
	p := &base
	p.Disabled = o.Disabled
	inherit(&p.Memo, o.Memo)
	inherit(&p.Coalesce, o.Coalesce)
	inherit(&p.ProcessTTL, o.ProcessTTL)
	inherit(&p.RedisTTL, o.RedisTTL)
	inherit(&p.NotFoundTTL, o.NotFoundTTL)
	inherit(&p.ReadTimeout, o.ReadTimeout)
	inherit(&p.StaleFor, o.StaleFor)
	inherit(&p.ProcessRamp, o.ProcessRamp)
	inherit(&p.RedisRamp, o.RedisRamp)
	inherit(&p.ShadowRamp, o.ShadowRamp)
	if l.source.derive != nil {
		p.RedisTTL, p.StaleFor = 0, 0 // so that it can have the options of its parts
	}
	switch {
	case !l.options.Share.shared && (p.ProcessTTL > 0 || p.RedisTTL > 0):
		return nil, errors.New("a TTL needs sharing; set Share to loaders.Public or loaders.PartitionBy(...)")
	case p.RedisTTL > 0 && l.noRedis != nil:
		return nil, l.noRedis
	}
	return p, nil
}

func inherit[T any](field, overlay *T) {
	if overlay != nil {
		*field = *overlay
	}
}

// RefreshPolicy makes the next loads ask the provider again. A provider that
// knows when its answers change calls it, so that a change applies at once.
func (g *Group) RefreshPolicy() {
	g.policyClock.Refresh()
	g.keeper.Holds.DropWholes() // a part's loader may have been turned off
}

// policyFor returns the policy in force.
func (l *Loader[K, V]) policyFor(ctx context.Context, partition string) *policy.Settings {
	if l.provider == nil {
		return l.declared
	}
	return l.provider.For(ctx, partition)
}

func (l *Loader[K, V]) probePolicy() <-chan struct{} {
	if l.provider == nil {
		return nil
	}
	return l.provider.Probe()
}

func (l *Loader[K, V]) declareProvider() {
	g := l.group
	l.provider = &policy.Provider{
		Crew: g.crew, Clock: &g.policyClock, Loader: l.name, Wait: g.config.ReadTimeout,
		Ask: func(ctx context.Context, partition string) (*policy.Settings, error) {
			overlay, err := g.config.Policy.Policy(ctx, l.name, partition)
			if err != nil {
				return nil, err
			}
			return l.overlay(*l.declared, overlay)
		},
	}
	l.provider.Start(l.declared, l.options.Share.partitioned)
}
