package coverage

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/fanin-go/fanin/internal/watch"
	"github.com/fanin-go/fanin/internal/work"
)

// Report returns all that is wrong with the loader. The declared rules count as if
// they were relayed, so that one report has every mistake.
func (g *Gate) Report(ctx context.Context, caches bool, declared []watch.Rule) []error {
	g.mu.Lock()
	o := g.Outboxes()
	r := &report{Gate: g, request: g.request(o), rules: slices.Concat(o.Rules, declared), caches: caches}
	inspectors := g.inspectors()
	g.mu.Unlock()
	r.faults = g.Unrelayed(o)
	r.watched = o.Attached || len(g.Rules) > 0
	r.request.Plan, r.request.Faults, r.request.Witness = true, true, r
	for _, inspect := range inspectors {
		if inspect != nil {
			r.Saw(ctx, "", inspect, nil)
		}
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

	adding sync.Mutex // guards faults, since a query function may use goroutines
	faults []error
}

func (*report) Knows(string) bool { return false }

func (r *report) Saw(ctx context.Context, _ string, now, _ Inspector) {
	reading, err := work.Try(r.Crew, func() (Reading, error) { return now(ctx, r.request) })
	faults := reading.Faults
	if !errors.Is(err, ErrNeedsPartition) { // or else the first load will tell
		faults = append(faults, err)
	}
	if r.Shared {
		faults = append(faults, r.Untagged(reading)...)
	}
	if r.caches && r.watched {
		faults = append(faults, r.Uncovered(reading, r.rules)...)
	} else {
		faults = append(faults, r.Swapped(reading, r.rules)...)
	}
	r.adding.Lock()
	defer r.adding.Unlock()
	r.faults = append(r.faults, Distinct(faults)...)
}
