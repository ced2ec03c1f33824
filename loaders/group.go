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
	"sync"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/dispatch"
	"github.com/fanin-go/fanin/internal/keys"
	"github.com/fanin-go/fanin/internal/process"
	"github.com/fanin-go/fanin/reqscope"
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
	config  Config
	logger  *slog.Logger
	process *process.Layer
	breaker *gobreaker.TwoStepCircuitBreaker[struct{}]
	log     invalidationLog
	retries retryQueue
	scopes  reqscope.Slot[*scopeState]
	outbox  atomic.Pointer[OutboxStats]

	pacer                   dispatch.Pacer
	sourceSlots, redisSlots *dispatch.Slots
	shadowJobs              atomic.Int64
	policyGeneration        atomic.Uint64
	policyLookups           atomic.Int64

	// ctx is the parent of all background work, and ends when Close returns.
	// open ends when Close begins.
	ctx, open           context.Context
	cancel, stopOpening context.CancelCauseFunc
	closed              atomic.Bool
	work                atomic.Int64  // what Close waits for
	drained             chan struct{} // closed when work is zero after Close began
	drainedOnce         sync.Once

	mu      sync.Mutex // guards loaders and kinds
	loaders []member
	kinds   map[string]keys.ID
}

// member is a loader of any type.
type member interface {
	Name() string
	stats(*CoalescingStats) LoaderStats
}

var namespacePattern = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,64}$`)

// NewGroup returns a group. Close it when the program ends.
func NewGroup(config Config) (*Group, error) {
	if err := config.complete(); err != nil {
		return nil, fmt.Errorf("fanin: config: %w", err)
	}
	g := &Group{
		config:      config,
		logger:      slog.New(limitedHandler{config.Logger.Handler(), &sync.Map{}}),
		process:     process.NewLayer(config.ProcessBytes),
		sourceSlots: dispatch.NewSlots(config.MaxExtraFetches),
		redisSlots:  dispatch.NewSlots(config.MaxExtraFetches),
		drained:     make(chan struct{}),
		kinds:       map[string]keys.ID{},
	}
	g.ctx, g.cancel = context.WithCancelCause(context.Background())
	g.open, g.stopOpening = context.WithCancelCause(context.Background())
	g.breaker = newBreaker(g.logger, config.ReadTimeout)
	g.log.group = g
	g.scopes.New = func(*reqscope.Scope) *scopeState { return &scopeState{} }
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
	g.work.Add(1)
	g.closed.Store(true)
	g.stopOpening(ErrClosed)
	g.finishWork()

	var err error
	select {
	case <-g.drained:
	case <-ctx.Done():
		select {
		case <-g.drained:
		default:
			err = fmt.Errorf("fanin: closed before all work had ended: %w", context.Cause(ctx))
		}
	}
	g.cancel(ErrClosed)
	g.process.Close()
	if pending := g.retries.size.Load(); pending > 0 {
		err = errors.Join(err, fmt.Errorf("fanin: %d invalidations never reached the store", pending))
	}
	return err
}

func (g *Group) finishWork() {
	// Work may have started between its reaching zero and the start of Close.
	if g.work.Add(-1) == 0 && g.closed.Load() && g.work.Load() == 0 {
		g.drainedOnce.Do(func() { close(g.drained) })
	}
}
