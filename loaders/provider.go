package loaders

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// An answer is refreshed in the background after policyRefresh, and is not
	// used after policyMaxAge. So loads never call the provider themselves.
	policyRefresh = 250 * time.Millisecond
	policyMaxAge  = time.Second
	policyTimeout = time.Second
	// maxPolicyLookups bounds the goroutines that a hung provider can hold.
	maxPolicyLookups = 4096
	// maxPolicyPartitions bounds the answers that one loader keeps.
	maxPolicyPartitions = 50_000
)

// policyState is what the provider last said for one loader and partition.
type policyState struct {
	partition string
	answer    atomic.Pointer[policyAnswer]
	// missed is set when a load has stopped waiting for the running look-up.
	missed atomic.Bool

	mu sync.Mutex // guards lookup
	// lookup ends when loads should stop waiting for the running look-up.
	lookup context.Context
}

type policyAnswer struct {
	policy     *policy
	failed     bool
	asked      time.Time
	generation uint64
}

// RefreshPolicy makes the next loads ask the provider again. A provider that
// knows when its answers change calls it, so that a change applies at once.
func (g *Group) RefreshPolicy() { g.policyGeneration.Add(1) }

// policyFor returns the policy in force. It waits for the provider only when
// there is no recent answer, and then for no longer than the read deadline.
func (l *Loader[K, V]) policyFor(ctx context.Context, partition string) *policy {
	if l.group.config.Policy == nil {
		return l.declared
	}
	return l.providedPolicy(ctx, partition)
}

func (l *Loader[K, V]) providedPolicy(ctx context.Context, partition string) *policy {
	state := l.policyState(partition)
	generation := l.group.policyGeneration.Load()
	// The first wait may be for a look-up that began before RefreshPolicy.
	for waits := 0; ; waits++ {
		if answer := state.answer.Load(); answer != nil && answer.generation >= generation {
			age := time.Since(answer.asked)
			if age >= policyRefresh {
				l.askProvider(state)
			}
			if age < policyMaxAge || answer.failed {
				return answer.policy
			}
		}
		if waits == 2 {
			state.missed.Store(true)
			return l.uncached
		}
		select {
		case <-l.askProvider(state):
		case <-ctx.Done():
			return l.uncached
		}
	}
}

func (l *Loader[K, V]) policyState(partition string) *policyState {
	if partition == "" {
		return &l.provided
	}
	state, ok := l.providedByPartition.GetIfPresent(partition)
	if !ok {
		partition = strings.Clone(partition)
		state, _ = l.providedByPartition.SetIfAbsent(partition, &policyState{partition: partition})
	}
	return state
}

// askProvider starts a look-up unless one is running, and returns a channel
// that closes when waiting for it is over.
func (l *Loader[K, V]) askProvider(state *policyState) <-chan struct{} {
	state.mu.Lock()
	defer state.mu.Unlock()
	if state.lookup == nil {
		var answered context.CancelFunc
		state.lookup, answered = context.WithTimeout(l.group.ctx, l.group.config.ReadTimeout)
		go l.lookUpPolicy(state, answered)
	}
	return state.lookup.Done()
}

func (l *Loader[K, V]) lookUpPolicy(state *policyState, answered func()) {
	g := l.group
	answer := &policyAnswer{asked: time.Now(), generation: g.policyGeneration.Load()}
	ctx, cancel := context.WithTimeout(g.ctx, policyTimeout)
	defer cancel()
	defer g.policyLookups.Add(-1)
	crowded := g.policyLookups.Add(1) > maxPolicyLookups
	bounded(ctx, g, func(ctx context.Context) (*policy, error) {
		if crowded {
			return nil, errors.New("too many earlier look-ups have not returned")
		}
		overlay, err := g.config.Policy.Policy(ctx, l.name, state.partition)
		if err != nil {
			return nil, err
		}
		return l.overlay(*l.declared, overlay)
	}, func(p *policy, err error) {
		missed := state.missed.Swap(false)
		if err != nil {
			p, answer.failed = l.uncached, true
		} else if missed && time.Since(answer.asked) >= g.config.ReadTimeout {
			err = errors.New("the provider took longer than Config.ReadTimeout")
		}
		if err != nil {
			l.counters.policyErrors.Add(1)
			g.logger.Warn("fanin: no usable policy; loads run uncached", "loader", l.name, "error", err)
		}
		answer.policy = p
		l.latestPolicy.Store(p)
		state.answer.Store(answer)
		state.mu.Lock()
		state.lookup = nil
		state.mu.Unlock()
		answered()
	})
}
