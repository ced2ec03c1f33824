package coverage

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/fanin-go/fanin/internal/watch"
)

// Report returns all that is wrong with the loader. The declared rules count as if
// they were relayed, so that one report has every mistake.
func (g *Gate) Report(ctx context.Context, caches bool, declared []watch.Rule) []error {
	g.mu.Lock()
	o := g.Outboxes()
	r := &report{Gate: g, request: g.request(o), rules: slices.Concat(o.Rules, declared), caches: caches}
	inspectors := g.inspectors()
	g.mu.Unlock()
	r.faults = g.unrelayed(o)
	r.watched = o.Attached || len(g.Rules) > 0
	r.request.Plan, r.request.Faults, r.request.Witness = true, true, r
	for _, inspect := range inspectors {
		if inspect != nil {
			r.Saw(ctx, "", inspect, nil)
		}
	}
	// A function may show no statement until it has keys, but with no rule at all, none can be covered.
	if r.function && r.readings == 1 && caches && r.watched && !slices.ContainsFunc(r.rules, g.concerns) && !g.Composed() {
		r.faults = append(r.faults, fmt.Errorf("no rule watches a table for kind %q; add loaders.Watch for each table that its query function reads", g.Kind))
	}
	if g.Reason() != nil && len(r.faults) == 0 {
		g.Reset(false) // it has been mended
	}
	return Distinct(r.faults)
}

// report collects the faults of one loader's statements.
type report struct {
	*Gate
	request         Request
	rules           []watch.Rule
	caches, watched bool

	adding   sync.Mutex // guards the rest, since a query function may use goroutines
	faults   []error
	readings int
	function bool
}

func (*report) Knows(string) bool { return false }

func (r *report) Saw(ctx context.Context, _ string, now, _ Inspector) {
	reading, err := r.read(ctx, now, r.request)
	faults := reading.Faults
	if !errors.Is(err, ErrNeedsPartition) { // or else the first load will tell
		faults = append(faults, err)
	}
	if r.Shared {
		faults = append(faults, r.untagged(reading)...)
	}
	if r.caches && r.watched {
		faults = append(faults, r.uncovered(reading, r.rules)...)
	} else {
		faults = append(faults, r.swappedRules(reading, r.rules)...)
	}
	r.adding.Lock()
	defer r.adding.Unlock()
	r.faults = append(r.faults, Distinct(faults)...)
	r.readings, r.function = r.readings+1, r.function || reading.Function
}
