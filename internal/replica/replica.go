// Package replica reads a Postgres standby only when it has provably caught up.
//
// A read first asks the primary for its WAL position. Then, in one transaction on
// the standby, it checks that replay has passed that position, and reads. So it sees
// all that had committed when it began, as a read of the primary would.
package replica

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/internal/scope"
)

// These bound how long a read may take before the primary is read instead.
const (
	minPatience = 500 * time.Millisecond
	maxPatience = 5 * time.Second
)

// Router chooses where one source's batches go.
type Router struct {
	standbys []*standby
	// rest is for a source that fails only on replicas, as over an unlogged table.
	rest backoff
	// onPrimary is how long the latest read that was too slow took there.
	onPrimary atomic.Int64
	counts    [outcomes]atomic.Uint64
}

// NewRouter takes at least one replica.
func NewRouter(db *pgxpool.Pool, replicas []*pgxpool.Pool) *Router {
	p, r := primaries.get(db, func() *primary { return newPrimary(db) }), &Router{}
	for _, pool := range replicas {
		r.standbys = append(r.standbys, standbys.get([2]*pgxpool.Pool{db, pool}, func() *standby { return newStandby(p, pool) }))
	}
	return r
}

// Counts returns how many batches replicas have served, and for each cause how
// many the primary has.
func (r *Router) Counts() (replica uint64, primary map[string]uint64) {
	primary = map[string]uint64{}
	for o := served + 1; o < outcomes; o++ {
		primary[names[o]] = r.counts[o].Load()
	}
	return r.counts[served].Load(), primary
}

// Caller says what is around a fetch.
type Caller struct {
	InTransaction bool
	// HoldsLease is set inside a fetch that has a replica's connection. If enough
	// of those waited for a second one, none would get it.
	HoldsLease bool
}

// Fetch runs a batch's fetch on a replica, and if that fails in any way, with a nil
// lease, which stands for the primary.
func (r *Router) Fetch(ctx context.Context, caller Caller, fetch func(context.Context, *Lease) error) error {
	s, result := r.choose(scope.From(ctx).Mode, caller)
	if s == nil {
		r.counts[result].Add(1)
		return fetch(ctx, nil)
	}
	began := time.Now()
	result = r.try(ctx, s, fetch)
	if result != served && ctx.Err() != nil {
		return ctx.Err() // nobody is at fault
	}
	r.counts[result].Add(1)
	tried := time.Now()
	blameSource := func() { r.rest.fail(result, tried.Sub(began), maxSourceRest) }
	switch result {
	case served:
		s.rest.forgive()
		r.rest.forgive()
		return nil
	case failed:
		err := fetch(ctx, nil)
		if err == nil { // or else a key or the statement is at fault
			blameSource()
			s.probe(func() {}) // in another database, a statement fails before the check has run
		}
		return err
	case slow: // the replica hangs, unless a probe finds it well
		s.rest.fail(unreachable, 0, maxReplicaRest)
		s.probe(blameSource)
		defer func() { r.onPrimary.Store(int64(time.Since(tried))) }()
	default:
		s.rest.fail(result, 0, maxReplicaRest)
	}
	return fetch(ctx, nil)
}

// choose returns a replica, or why there is none.
func (r *Router) choose(mode scope.Mode, caller Caller) (_ *standby, cause outcome) {
	switch {
	case caller.InTransaction || mode&scope.InTransaction != 0:
		return nil, transaction
	case mode&scope.Current != 0:
		return nil, mutation
	case caller.HoldsLease:
		return nil, nested
	}
	var chosen *standby
	healthy := 0
	for _, s := range r.standbys {
		if state := s.state(); state != served {
			cause = state
		} else if healthy++; rand.N(healthy) == 0 {
			chosen = s
		}
	}
	if chosen == nil {
		return nil, cause
	}
	if cause, trial := r.rest.state(maxSourceRest); cause != served && !trial {
		return nil, cause
	}
	return chosen, served
}

// try leaves the primary at least half of the time that the fetch has.
func (r *Router) try(ctx context.Context, s *standby, fetch func(context.Context, *Lease) error) outcome {
	patience := min(max(minPatience, 4*time.Duration(r.onPrimary.Load())), maxPatience)
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	lent := false
	err := s.lend(ctx, func(ctx context.Context, l *Lease) error {
		lent = true
		return fetch(ctx, l)
	})
	switch {
	case err == nil:
		return served
	case lent && ctx.Err() != nil:
		return slow
	default:
		return outcomeOf(err, failed)
	}
}
