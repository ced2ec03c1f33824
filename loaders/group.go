// Package loaders answers look-ups by key from the request's scope, the process
// or Redis, and fans the rest into batched fetches.
//
// A program makes one [Group], declares each [Loader] once with [New], and
// opens a scope per request with package middleware.
package loaders

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/batcher"
	"github.com/fanin-go/fanin/internal/coherence"
	"github.com/fanin-go/fanin/internal/keys"
	"github.com/fanin-go/fanin/internal/layers"
	"github.com/fanin-go/fanin/internal/policy"
	"github.com/fanin-go/fanin/internal/scope"
	"github.com/fanin-go/fanin/internal/shadow"
	"github.com/fanin-go/fanin/internal/watch"
	"github.com/fanin-go/fanin/internal/work"
)

// Config configures a [Group]. The zero value is a group for one process.
type Config struct {
	// Namespace separates this service's keys in the store, which needs one.
	// It has up to 64 letters, digits and "_.-".
	Namespace string
	// Store is the layer and the invalidation log that instances share.
	// Without one, an invalidation reaches this process only.
	Store cache.Store
	// ProcessBytes bounds the process layer. The default is 64 MiB; see
	// [NoCapacity].
	ProcessBytes int64
	// MaxStaleness lets a scope rely on a read of the log that began this long
	// ago, and so miss another instance's invalidation for that long. The
	// default is zero.
	MaxStaleness time.Duration
	// ReadTimeout bounds a read of the store, and a load's wait for the policy
	// provider. The default is 50 ms.
	ReadTimeout time.Duration
	// WriteTimeout bounds a fill, a copy through a codec, and each 1,000 targets
	// of an invalidation. The default is 1 s.
	WriteTimeout time.Duration
	// MaxExtraFetches caps the fetches that start beside slow ones, beyond the
	// two that each queue may always run. The default is 128.
	MaxExtraFetches int
	// MaxShadowJobs caps the keys under shadow validation. The default is 1,000.
	MaxShadowJobs int
	// Policy changes loaders' options at run time.
	Policy PolicyProvider
	// Observer is told of each batch.
	Observer Observer
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

// NoCapacity is the ProcessBytes of a process layer that keeps nothing. Loads
// with a ProcessTTL still share flights.
const NoCapacity = -1

// Group is a set of loaders that share a process layer, a store and their
// invalidations. Two groups share nothing but the store.
type Group struct {
	config    Config
	crew      *work.Crew
	keeper    *coherence.Keeper
	process   *layers.Process
	standings scope.Slot[*coherence.Standing]
	outbox    atomic.Pointer[OutboxStats]
	strays    atomic.Uint64 // calls with no scope

	sourceSlots, redisSlots *batcher.Reserve
	shadowJobs              shadow.Limit
	policyClock             policy.Clock
	waits                   waits

	mu        sync.Mutex // guards the fields below
	loaders   []member
	kinds     map[string]keys.ID
	outboxes  []*watch.Outbox
	executors []func() ExecutorStats
}

// member is a loader of any type.
type member interface {
	declaration() Declaration
	check(context.Context, []watch.Rule) []error
	recheck()
	probePolicy() <-chan struct{}
	stats(*layers.Flights, []batcher.Status) LoaderStats
}

// Declaration describes a loader to an adapter.
type Declaration struct {
	Name, Kind string
	Share      Sharing
	// Rules come from the tables that it watches.
	Rules []watch.Rule
}

// Loaders returns the loaders that have been declared so far.
func (g *Group) Loaders() (all []Declaration) {
	for _, loader := range g.members() {
		all = append(all, loader.declaration())
	}
	return all
}

func (g *Group) members() []member {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clip(g.loaders)
}

var namespacePattern = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,64}$`)

// NewGroup returns a group. Close it when the program ends.
func NewGroup(config Config) (*Group, error) {
	if err := config.complete(); err != nil {
		return nil, fmt.Errorf("fanin: config: %w", err)
	}
	crew := work.NewCrew(slog.New(limitedHandler{config.Logger.Handler(), &sync.Map{}}))
	keeper := coherence.New(crew, coherence.Config{
		Store: config.Store, Namespace: config.Namespace,
		MaxStaleness: config.MaxStaleness, ReadTimeout: config.ReadTimeout, WriteTimeout: config.WriteTimeout,
	})
	g := &Group{
		config: config, crew: crew, keeper: keeper,
		process:     layers.NewProcess(config.ProcessBytes, keeper.Holds),
		sourceSlots: batcher.NewReserve(config.MaxExtraFetches),
		redisSlots:  batcher.NewReserve(config.MaxExtraFetches),
		shadowJobs:  shadow.Limit{Max: int64(config.MaxShadowJobs)},
		kinds:       map[string]keys.ID{},
	}
	g.standings.New = func(*scope.Scope) *coherence.Standing { return &coherence.Standing{} }
	if provider, ok := config.Policy.(interface{ Attach(*Group) }); ok {
		provider.Attach(g)
	}
	return g, nil
}

func (c *Config) complete() error {
	if (c.Store != nil || c.Namespace != "") && !namespacePattern.MatchString(c.Namespace) {
		return fmt.Errorf(`the Namespace is %q; use 1 to 64 letters, digits and "_.-", such as the service's name`, c.Namespace)
	}
	if c.ProcessBytes < NoCapacity {
		return fmt.Errorf("ProcessBytes is %d; use a positive value, or loaders.NoCapacity", c.ProcessBytes)
	}
	if err := errors.Join(
		notNegative("MaxStaleness", c.MaxStaleness), notNegative("ReadTimeout", c.ReadTimeout), notNegative("WriteTimeout", c.WriteTimeout),
		notNegative("MaxExtraFetches", c.MaxExtraFetches), notNegative("MaxShadowJobs", c.MaxShadowJobs),
	); err != nil {
		return err
	}
	c.ProcessBytes = cmp.Or(c.ProcessBytes, 64<<20)
	c.ReadTimeout = cmp.Or(c.ReadTimeout, 50*time.Millisecond)
	c.WriteTimeout = cmp.Or(c.WriteTimeout, time.Second)
	c.MaxExtraFetches = cmp.Or(c.MaxExtraFetches, 128)
	c.MaxShadowJobs = cmp.Or(c.MaxShadowJobs, 1000)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if store, ok := c.Store.(interface{ Check() error }); ok {
		return store.Check()
	}
	return nil
}

// HasStore reports whether invalidations reach other instances.
func (g *Group) HasStore() bool { return g.config.Store != nil }

// Close refuses new loads, cancels shadow jobs, and waits for batches, fills
// and a last try of pending invalidations. If ctx ends first, it cancels them.
// It reports invalidations that never reached the store.
func (g *Group) Close(ctx context.Context) error {
	err := g.crew.Close(ctx)
	g.process.Close()
	if pending := g.keeper.Stats().PendingInvalidations; pending > 0 {
		err = errors.Join(err, fmt.Errorf("fanin: %d invalidations never reached the store", pending))
	}
	return err
}
