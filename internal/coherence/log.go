package coherence

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/scope"
)

// Standing is one scope's place in a group's log.
type Standing struct {
	scope.Link
	first place
	later atomic.Pointer[place] // set by Reset
}

type place struct {
	once sync.Once
	read *logRead
}

// Reset implements [scope.State]. The scope's next load asks for another read.
func (s *Standing) Reset() { s.later.Store(&place{}) }

// Close implements [scope.State].
func (*Standing) Close() {}

// CaughtUp reports whether this instance has applied every invalidation that
// returned before the scope opened. The read is asked for at the scope's first
// need, so a scope that waits for a subscription's event asks after the event.
func (k *Keeper) CaughtUp(ctx context.Context, driver scope.Driver, s *Standing) bool {
	if k.Store == nil {
		return true
	}
	at := s.later.Load()
	if at == nil {
		at = &s.first
	}
	at.once.Do(func() { at.read = k.log.nextRead(k.MaxStaleness) })
	return at.read.wait(ctx, driver)
}

// CatchUp is [Keeper.CaughtUp] for every invalidation that has returned by now.
func (k *Keeper) CatchUp(ctx context.Context, driver scope.Driver) bool {
	return k.Store == nil || k.log.nextRead(0).wait(ctx, driver)
}

// logRead is one catch-up, which any number of scopes can share.
type logRead struct {
	began time.Time
	ok    atomic.Bool
	done  chan struct{}
}

func (r *logRead) wait(ctx context.Context, driver scope.Driver) bool {
	return r.ok.Load() || scope.Wait(ctx, driver, r.done) && r.ok.Load()
}

// log applies the store's log to the process layer and the flights.
type log struct {
	keeper *Keeper
	cursor string // belongs to the running reader

	reads, failures, applied, resets atomic.Uint64

	mu      sync.Mutex // guards the fields below
	running bool
	next    *logRead // has not begun
	last    *logRead // the latest that succeeded
}

// nextRead returns a read that has not begun, or one that began within
// maxStaleness. A read that is running cannot be shared:
//
//  1. A's read gets the log as it stands.
//  2. B appends an entity, and its Invalidate returns.
//  3. C opens, shares A's read, and is served the entity's old value.
func (log *log) nextRead(maxStaleness time.Duration) *logRead {
	log.mu.Lock()
	defer log.mu.Unlock()
	if maxStaleness > 0 && log.last != nil {
		if age := time.Since(log.last.began); age < maxStaleness {
			if age > maxStaleness/2 && !log.running {
				log.schedule() // so that steady traffic never waits
			}
			return log.last
		}
	}
	return log.schedule()
}

func (log *log) schedule() *logRead {
	if log.next == nil {
		log.next = &logRead{done: make(chan struct{})}
	}
	if !log.running {
		log.running = true
		log.keeper.Crew.Go(log)
	}
	return log.next
}

// Do implements [work.Job].
func (log *log) Do() {
	for read := log.begin(nil); read != nil; read = log.begin(read) {
		read.began = time.Now()
		read.ok.Store(log.catchUp(read.began))
	}
}

// begin ends the previous read, and returns the next one if any scope waits.
func (log *log) begin(previous *logRead) *logRead {
	log.mu.Lock()
	defer log.mu.Unlock()
	next := log.next
	log.next = nil
	if previous != nil {
		close(previous.done)
		if previous.ok.Load() {
			log.last = previous
		} else if next != nil {
			// Its scopes have waited through one deadline; spare them a second.
			close(next.done)
			next = nil
		}
	}
	log.running = next != nil
	return next
}

// catchUp reads the log to its end. If that takes more than the read deadline
// it fails, and the next catch-up goes on from where this one stopped.
func (log *log) catchUp(began time.Time) bool {
	k := log.keeper
	for {
		cursor := log.cursor // a late call must not see it change
		changes, err := Call(context.Background(), k, k.ReadTimeout, func(ctx context.Context) (cache.Changes, error) {
			return k.Store.Changes(ctx, k.Namespace, cursor)
		})
		if err != nil {
			if Failed(err) {
				log.reads.Add(1)
				log.failures.Add(1)
			}
			return false
		}
		log.apply(changes)
		if !changes.More || time.Since(began) >= k.ReadTimeout {
			log.reads.Add(1)
			return !changes.More
		}
	}
}

func (log *log) apply(changes cache.Changes) {
	k := log.keeper
	if changes.Lost {
		k.Holds.Drop(k.Holds.allKinds())
		if log.cursor != "" {
			log.resets.Add(1)
			k.Crew.Logger.Warn("fanin: the invalidation log was trimmed, lost or rewound; the process layer is dropped")
		}
	}
	if len(changes.Targets) > 0 {
		k.Holds.Drop(changes.Targets)
		log.applied.Add(uint64(len(changes.Targets)))
	}
	log.cursor = changes.Cursor
}

func (log *log) ageMs() *float64 {
	log.mu.Lock()
	defer log.mu.Unlock()
	if log.last == nil {
		return nil
	}
	return new(time.Since(log.last.began).Seconds() * 1000)
}
