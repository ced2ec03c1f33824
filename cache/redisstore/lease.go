package redisstore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// Instances of all releases must agree on leaseTime: each waits out the others' leases.
const (
	leaseTime  = 600 * time.Millisecond
	probation  = leaseTime + leaseTime/20 // clocks may differ in rate by 5%
	renewEvery = leaseTime / 3
	// idleAfter is how long renewals go on without a call to the store.
	idleAfter = 30 * time.Second
	// maxLeaseWait leaves room to find the Sentinels, and for a probation.
	maxLeaseWait = 5 * time.Second
)

var (
	errUnnamed   = errors.New("redisstore: no majority has recently named this primary, so it may have been replaced")
	errProbation = errors.New("redisstore: the primary is new to this instance, and leases on an earlier one may still run")
)

// electorate is the servers whose majority chooses a primary.
type electorate interface {
	// poll asks them all, and calls named as soon as a majority names a primary.
	// Polls overlap. It returns [redis.ErrClosed] once the user's client is closed.
	poll(ctx context.Context, named func(naming)) error
	// rest frees what polls need. None is running.
	rest()
}

// naming is a majority's choice of a primary.
type naming struct {
	id string // its replication id
	// reign tells apart two elections of a server that never stepped down.
	reign uint64
	// narrow marks a majority that can renew a lease, but not start a probation.
	narrow bool
}

// lease says which primaries may be believed. Without it:
//
//  1. B replaces A as the primary. Neither A nor instance 1 hears of it.
//  2. Instance 2 changes a row, and B acknowledges the invalidation.
//  3. Instance 1 finds nothing new in A's log, and serves the old row.
//
// Two majorities share a voter, which named A before it named B. So every lease
// on A, timed from its question, ends within leaseTime of any answer for B.
type lease struct {
	voters electorate

	mu       sync.Mutex        // guards the fields below
	tenures  map[string]tenure // by replication id
	used     time.Time
	renewing bool
	failure  error         // of the poll that ended last
	changed  chan struct{} // closed by the next grant or failure; nil if nobody waits
}

// tenure is a primary's time of trust.
type tenure struct {
	from, until time.Time
	reign       uint64
}

// confirm returns once the answers that a primary gave to a call can be used:
// its probation is over, and a lease on it ran at some time since the call began.
func (l *lease) confirm(ctx context.Context, id string, began time.Time) (reign uint64, err error) {
	limit := began.Add(maxLeaseWait)
	if deadline, ok := ctx.Deadline(); ok {
		// End a little early, so that the caller learns the cause.
		limit = began.Add(min(maxLeaseWait, deadline.Sub(began)/10*9))
	}
	for first := true; ; first = false {
		t, changed, failure := l.standing(id, began)
		now, wake := time.Now(), limit
		switch leased := changed == nil; {
		case leased && !now.Before(t.from):
			return t.reign, nil
		case leased && t.from.After(limit):
			return 0, errProbation
		case leased:
			wake = t.from
		case !now.Before(limit), !first && (denied(failure) || errors.Is(failure, redis.ErrClosed)):
			if failure != nil {
				return 0, fmt.Errorf("%w: %w", errUnnamed, failure)
			}
			return 0, errUnnamed
		}
		select {
		case <-changed:
		case <-time.After(wake.Sub(now)):
		case <-ctx.Done():
			return 0, fmt.Errorf("redisstore: waiting for a lease on the primary: %w", context.Cause(ctx))
		}
	}
}

func denied(err error) bool { return redis.IsAuthError(err) || redis.IsPermissionError(err) }

// standing keeps the renewals going. It returns a channel to wait on, unless
// the primary's lease outlasts began.
func (l *lease) standing(id string, began time.Time) (t tenure, changed <-chan struct{}, failure error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if began.After(l.used) {
		l.used = began
	}
	if !l.renewing {
		l.renewing, l.failure = true, nil
		go l.renew()
	}
	if t = l.tenures[id]; t.until.After(began) {
		return t, nil, nil
	}
	if l.changed == nil {
		l.changed = make(chan struct{})
	}
	return t, l.changed, l.failure
}

// renew polls until the store is idle or its client is closed.
func (l *lease) renew() {
	for again := true; again; {
		var polls sync.WaitGroup
		for ; l.wanted(false); time.Sleep(renewEvery) {
			polls.Go(l.poll)
		}
		polls.Wait()
		l.voters.rest()
		again = l.wanted(true)
	}
}

func (l *lease) wanted(orEnd bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	wanted := time.Since(l.used) < idleAfter && !errors.Is(l.failure, redis.ErrClosed)
	l.renewing = wanted || !orEnd
	return wanted
}

// errPending is a poll's result while an earlier one still looks for the voters.
var errPending = errors.New("the voters are not known yet")

func (l *lease) poll() {
	asked := time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), leaseTime)
	defer cancel()
	err := l.voters.poll(ctx, func(n naming) { l.grant(n, asked) })
	l.mu.Lock()
	defer l.mu.Unlock()
	if !errors.Is(err, errPending) && !errors.Is(l.failure, redis.ErrClosed) {
		l.failure = err
		l.announce()
	}
}

func (l *lease) grant(n naming, asked time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t, known := l.tenures[n.id]
	until := asked.Add(leaseTime)
	if until.Before(t.until) { // a later poll was quicker
		return
	}
	if !known || t.reign != n.reign {
		if n.narrow {
			return
		}
		t = tenure{from: time.Now().Add(probation), reign: n.reign}
	}
	if l.tenures == nil {
		l.tenures = map[string]tenure{}
	}
	t.until = until
	l.tenures[n.id] = t
	if !known {
		maps.DeleteFunc(l.tenures, func(_ string, old tenure) bool { return asked.Sub(old.until) > 24*time.Hour })
	}
	l.announce()
}

func (l *lease) announce() {
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

// askAll asks every voter at once. The channel has each answer as it comes, and
// is closed after the last.
func askAll[V, A any](voters []V, ask func(V) A) <-chan A {
	answers := make(chan A, len(voters))
	var asking sync.WaitGroup
	for _, voter := range voters {
		asking.Go(func() { answers <- ask(voter) })
	}
	go func() {
		asking.Wait()
		close(answers)
	}()
	return answers
}
