package coverage

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fanin-go/fanin/internal/work"
)

const (
	// A verdict is renewed after a delay that doubles from firstRetry to renewal, and
	// a good one after renewal, since a migration can change what a statement reads.
	firstRetry, renewal = time.Second, time.Minute
	inspectTimeout      = 30 * time.Second
	// maxStatements bounds the memory for a function that writes new SQL for each batch.
	maxStatements = 256
)

// Gate is open while a loader may cache. Set its exported fields before its first use.
type Gate struct {
	Loader
	Crew   *work.Crew
	Logger *slog.Logger
	// Wait is how long loads wait for a verdict, before they go on uncached.
	Wait time.Duration
	// Inspect is nil for a source that is trusted.
	Inspect  Inspector
	Outboxes func() Outboxes
	// Revoke invalidates the loader's kind.
	Revoke func()

	open atomic.Bool
	// definitions maps each name in a [Reading]'s Definitions to its latest text.
	definitions sync.Map

	mu sync.Mutex // guards the rest, and changes to open
	// round counts the events that outdate an inspection which is under way.
	round  int
	reason error
	logged string
	// cached is set if the gate has been open since the last revocation.
	cached     bool
	partition  string
	statements map[string]Inspector
	// pending ends when loads should stop waiting. It is nil until a verdict is wanted.
	pending context.Context
	settle  context.CancelFunc
	// wake is nil until there is a goroutine to wake.
	wake chan struct{}
}

// Open reports whether the loader may cache.
func (g *Gate) Open() bool { return g.open.Load() }

// Reason says why the gate is closed, once that is known.
func (g *Gate) Reason() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.reason
}

// Admit is for a load that has found the gate closed. It waits for a verdict that
// is due, and logs each new reason once.
func (g *Gate) Admit(ctx context.Context, partition string) bool {
	g.mu.Lock()
	first := g.partition == "" && partition != ""
	if g.partition != partition {
		g.partition = strings.Clone(partition)
	}
	if g.pending == nil || first && !g.Open() { // a plan may need a real partition
		g.begin()
	}
	pending := g.pending
	g.mu.Unlock()
	select {
	case <-pending.Done():
	case <-ctx.Done():
	}

	g.mu.Lock()
	reason := g.reason
	news := reason != nil && reason.Error() != g.logged
	if news {
		g.logged = reason.Error()
	}
	g.mu.Unlock()
	if news {
		g.Logger.Error("fanin: a loader runs uncached, because its values could go stale", "loader", g.Name, "error", reason)
	}
	return g.Open()
}

// Reset closes the gate until there is a new verdict. Unless that is wanted now,
// the next load asks for it.
func (g *Gate) Reset(wanted bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if wanted || g.pending != nil {
		g.begin()
	}
}

// begin needs the lock.
func (g *Gate) begin() {
	g.round++
	g.open.Store(false)
	g.reason = nil
	if g.pending == nil || g.pending.Err() != nil {
		g.pending, g.settle = context.WithTimeout(g.Crew.Open, g.Wait)
	}
	if o := g.Outboxes(); g.Inspect == nil || !o.Attached {
		// With no database to ask, the verdict is at hand, and cannot change.
		faults, err := g.judge(g.pending, g.request(o), o, g.Inspect)
		g.publish(faults, err)
		return
	}
	if g.wake == nil {
		g.wake = make(chan struct{}, 1)
		g.Crew.Begin()
		go g.renew(g.wake)
		return
	}
	g.nudge()
}

// nudge needs the lock.
func (g *Gate) nudge() {
	select {
	case g.wake <- struct{}{}:
	default:
	}
}

// request needs the lock.
func (g *Gate) request(o Outboxes) Request {
	return Request{Plan: o.Attached, Shared: g.Shared, Folds: g.Folds, Partition: g.partition}
}

// judge returns what could make the loader stale, and why it may not have found all.
func (g *Gate) judge(ctx context.Context, request Request, o Outboxes, inspectors ...Inspector) (faults []error, failure error) {
	faults = g.unrelayed(o)
	for _, inspect := range inspectors {
		if inspect == nil {
			continue
		}
		reading, err := g.read(ctx, inspect, request)
		if err != nil {
			return faults, err
		}
		if faults = slices.Concat(faults, g.untagged(reading), g.uncovered(reading, o.Rules)); len(faults) > 0 {
			break
		}
	}
	return faults, nil
}

// read revokes what was cached under another definition of a view, a function or a
// policy, since replacing one fires no trigger. Only a request for a plan finds any.
func (g *Gate) read(ctx context.Context, inspect Inspector, request Request) (Reading, error) {
	reading, err := work.Try(g.Crew, func() (Reading, error) { return inspect(ctx, request) })
	redefined := false
	for name, text := range reading.Definitions {
		before, known := g.definitions.Swap(name, text)
		redefined = redefined || known && before != text
	}
	if redefined {
		g.Revoke()
	}
	return reading, err
}

// publish reports whether what was cached must now be revoked. It needs the lock.
// An outage leaves a good verdict standing, since that is when a cache is needed most.
func (g *Gate) publish(faults []error, failure error) (revoke bool) {
	defer g.settle()
	switch {
	case len(faults) > 0:
		g.open.Store(false)
		g.reason = errors.Join(Distinct(faults)...)
		revoke, g.cached = g.cached, false
	case failure == nil:
		g.open.Store(true)
		g.reason, g.logged, g.cached = nil, "", true
	case !g.Open():
		g.reason = fmt.Errorf("it could not be checked against the database: %w", failure)
	}
	return revoke
}

// renew keeps the verdict up to date until the group closes.
func (g *Gate) renew(wake <-chan struct{}) {
	defer g.Crew.Finish()
	for delay := firstRetry; ; {
		if g.inspect(); g.Open() {
			delay = firstRetry
		}
		wait := renewal
		if !g.Open() {
			wait, delay = delay, min(2*delay, renewal)
		}
		select {
		case <-time.After(wait):
		case <-wake:
		case <-g.Crew.Open.Done():
			return
		}
	}
}

func (g *Gate) inspect() {
	ctx, cancel := context.WithTimeout(g.Crew.Open, inspectTimeout)
	defer cancel()
	g.mu.Lock()
	o := g.Outboxes()
	round, request, inspectors := g.round, g.request(o), g.inspectors()
	g.mu.Unlock()
	faults, err := g.judge(ctx, request, o, inspectors...)
	g.mu.Lock()
	revoke := round == g.round && g.publish(faults, err)
	g.mu.Unlock()
	if revoke {
		g.Revoke()
	}
}

// inspectors needs the lock.
func (g *Gate) inspectors() []Inspector {
	all := []Inspector{g.Inspect}
	for _, sql := range slices.Sorted(maps.Keys(g.statements)) {
		all = append(all, g.statements[sql])
	}
	return all
}

// Knows implements [Witness].
func (g *Gate) Knows(sql string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.statements[sql] != nil
}

// Saw implements [Witness]. A statement is known only once it has been judged, or
// a second fetch could cache its rows meanwhile.
func (g *Gate) Saw(ctx context.Context, sql string, now, later Inspector) {
	g.mu.Lock()
	o := g.Outboxes()
	round, request, wanted := g.round, g.request(o), g.pending != nil
	g.mu.Unlock()
	var (
		faults []error
		err    error
	)
	if wanted && o.Attached {
		faults, err = g.judge(ctx, request, o, now)
	}

	g.mu.Lock()
	if g.statements == nil {
		g.statements = map[string]Inspector{}
	}
	for other := range g.statements {
		if len(g.statements) < maxStatements {
			break
		}
		delete(g.statements, other) // it is judged again before it next runs
	}
	g.statements[sql] = later
	revoke := false
	switch {
	case len(faults) > 0 || err != nil:
		if g.open.Swap(false) {
			g.nudge() // to be retried soon, and not after a renewal
		}
		revoke = g.publish(faults, err)
		g.round++
	case round != g.round && (!wanted || !o.Attached):
		g.begin() // the inspection that has begun meanwhile lacks it
	}
	g.mu.Unlock()
	if revoke {
		g.Revoke()
	}
}
