package policy

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/fanin-go/fanin/internal/work"
)

const (
	// An answer is refreshed in the background after refreshAge, and is not
	// used after maxAge. So loads never call the provider themselves.
	refreshAge = 250 * time.Millisecond
	maxAge     = time.Second
	timeout    = time.Second
	// maxLookups bounds the goroutines that a hung provider can hold.
	maxLookups = 4096
	// maxPartitions bounds the answers that one loader keeps.
	maxPartitions = 50_000
)

// Clock is what the providers of a group's loaders share.
type Clock struct {
	generation atomic.Uint64
	lookups    atomic.Int64
}

// Refresh makes the next loads ask again.
func (c *Clock) Refresh() { c.generation.Add(1) }

// Provider keeps the answers for one loader. Set its exported fields, and then
// call [Provider.Start].
type Provider struct {
	Crew   *work.Crew
	Clock  *Clock
	Loader string
	// Ask gets the settings for a partition, and Wait is how long a load waits for it.
	Ask  func(ctx context.Context, partition string) (*Settings, error)
	Wait time.Duration
	// Errors counts failed look-ups.
	Errors atomic.Uint64

	uncached   *Settings
	latest     atomic.Pointer[reply]
	whole      slot
	partitions slots
}

// slots is an otter cache, which as a field would be compiled again in each user's package.
type slots interface {
	GetIfPresent(string) (*slot, bool)
	SetIfAbsent(string, *slot) (*slot, bool)
	StopAllGoroutines() bool
}

// Start makes the provider ready. While it has no answer, loads run as declared
// but uncached.
func (p *Provider) Start(declared *Settings, partitioned bool) {
	p.uncached = new(*declared)
	p.uncached.Disabled = true
	p.latest.Store(&reply{policy: declared})
	if partitioned {
		p.partitions = otter.Must(&otter.Options[string, *slot]{
			MaximumSize:      maxPartitions,
			ExpiryCalculator: otter.ExpiryAccessing[string, *slot](10 * maxAge),
		})
		context.AfterFunc(p.Crew.Alive, func() { p.partitions.StopAllGoroutines() })
	}
}

// Latest returns the last answer, for any partition.
func (p *Provider) Latest() *Settings { return p.latest.Load().policy }

// Probe renews [Provider.Latest] if no load has lately, and returns a channel that
// closes when waiting for that is over, or nil. A partitioned loader that has had no
// load asks about no partition.
func (p *Provider) Probe() <-chan struct{} {
	latest := p.latest.Load()
	if latest.generation >= p.Clock.generation.Load() && time.Since(latest.asked) < refreshAge {
		return nil
	}
	return p.ask(p.slot(latest.partition))
}

// slot is what the provider last said for one partition.
type slot struct {
	partition string
	answer    atomic.Pointer[reply]
	// missed is set when a load has stopped waiting for the running look-up.
	missed atomic.Bool

	mu sync.Mutex // guards lookup
	// lookup ends when loads should stop waiting for the running look-up.
	lookup context.Context
}

type reply struct {
	policy     *Settings
	partition  string
	failed     bool
	asked      time.Time
	generation uint64
}

// For returns the settings in force. It waits only when there is no recent answer.
func (p *Provider) For(ctx context.Context, partition string) *Settings {
	state := p.slot(partition)
	generation := p.Clock.generation.Load()
	// The first wait may be for a look-up that began before Refresh.
	for waits := 0; ; waits++ {
		if answer := state.answer.Load(); answer != nil && answer.generation >= generation {
			age := time.Since(answer.asked)
			if age >= refreshAge {
				p.ask(state)
			}
			if age < maxAge || answer.failed {
				return answer.policy
			}
		}
		if waits == 2 {
			state.missed.Store(true)
			return p.uncached
		}
		select {
		case <-p.ask(state):
		case <-ctx.Done():
			return p.uncached
		}
	}
}

func (p *Provider) slot(partition string) *slot {
	if partition == "" {
		return &p.whole
	}
	state, ok := p.partitions.GetIfPresent(partition)
	if !ok {
		partition = strings.Clone(partition)
		state, _ = p.partitions.SetIfAbsent(partition, &slot{partition: partition})
	}
	return state
}

// ask starts a look-up unless one is running, and returns a channel
// that closes when waiting for it is over.
func (p *Provider) ask(state *slot) <-chan struct{} {
	state.mu.Lock()
	defer state.mu.Unlock()
	if state.lookup == nil {
		var answered context.CancelFunc
		state.lookup, answered = context.WithTimeout(p.Crew.Alive, p.Wait)
		go p.lookUp(state, answered)
	}
	return state.lookup.Done()
}

func (p *Provider) lookUp(state *slot, answered func()) {
	answer := &reply{partition: state.partition, asked: time.Now(), generation: p.Clock.generation.Load()}
	ctx, cancel := context.WithTimeout(p.Crew.Alive, timeout)
	defer cancel()
	defer p.Clock.lookups.Add(-1)
	crowded := p.Clock.lookups.Add(1) > maxLookups
	work.Bounded(ctx, p.Crew, func(ctx context.Context) (*Settings, error) {
		if crowded {
			return nil, errors.New("too many earlier look-ups have not returned")
		}
		return p.Ask(ctx, state.partition)
	}, func(settings *Settings, err error) {
		missed := state.missed.Swap(false)
		switch {
		case err != nil && p.partitions != nil && state.partition == "":
			settings, err = p.Latest(), nil // only a probe asks that, and the provider need not know
		case err != nil:
			settings, answer.failed = p.uncached, true
		case missed && time.Since(answer.asked) >= p.Wait:
			err = errors.New("the provider took longer than Config.ReadTimeout")
		}
		if err != nil {
			p.Errors.Add(1)
			p.Crew.Logger.Warn("fanin: no usable policy; loads run uncached", "loader", p.Loader, "error", err)
		}
		answer.policy = settings
		p.latest.Store(answer)
		state.answer.Store(answer)
		state.mu.Lock()
		state.lookup = nil
		state.mu.Unlock()
		answered()
	})
}
