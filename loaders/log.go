package loaders

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fanin-go/fanin/cache"
)

// scopeState is one scope's standing with a group's log.
type scopeState struct {
	once sync.Once
	read *logRead
}

func (*scopeState) Reset() {}
func (*scopeState) Close() {}

// caughtUp reports whether this instance has applied every invalidation that
// returned before the scope opened. The read is asked for at the scope's first
// need, so a scope that waits for a subscription's event asks after the event.
func (s *scopeState) caughtUp(ctx context.Context, g *Group) bool {
	if g.config.Store == nil {
		return true
	}
	s.once.Do(func() { s.read = g.log.nextRead(g.config.MaxStaleness) })
	return s.read.wait(ctx)
}

// logRead is one catch-up, which any number of scopes can share.
type logRead struct {
	began time.Time
	ok    atomic.Bool
	done  chan struct{}
}

func (r *logRead) wait(ctx context.Context) bool {
	if !r.ok.Load() {
		select {
		case <-r.done:
		case <-ctx.Done():
		}
	}
	return r.ok.Load()
}

// invalidationLog applies the store's log to the process layer and the flights.
type invalidationLog struct {
	group  *Group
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
func (log *invalidationLog) nextRead(maxStaleness time.Duration) *logRead {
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

func (log *invalidationLog) schedule() *logRead {
	if log.next == nil {
		log.next = &logRead{done: make(chan struct{})}
	}
	if !log.running {
		log.running = true
		go log.run()
	}
	return log.next
}

func (log *invalidationLog) run() {
	for read := log.begin(nil); read != nil; read = log.begin(read) {
		read.began = time.Now()
		read.ok.Store(log.catchUp(read.began))
	}
}

// begin ends the previous read, and returns the next one if any scope waits.
func (log *invalidationLog) begin(previous *logRead) *logRead {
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
func (log *invalidationLog) catchUp(began time.Time) bool {
	g := log.group
	for {
		cursor := log.cursor // a late call must not see it change
		changes, err := callStore(g.ctx, g, g.config.ReadTimeout, func(ctx context.Context) (cache.Changes, error) {
			return g.config.Store.Changes(ctx, g.config.Namespace, cursor)
		})
		if err != nil {
			if storeFailed(err) {
				log.reads.Add(1)
				log.failures.Add(1)
			}
			return false
		}
		log.apply(changes)
		if !changes.More || time.Since(began) >= g.config.ReadTimeout {
			log.reads.Add(1)
			return !changes.More
		}
	}
}

func (log *invalidationLog) apply(changes cache.Changes) {
	g := log.group
	if changes.Lost {
		g.process.DropAll()
		if log.cursor != "" {
			log.resets.Add(1)
			g.logger.Warn("fanin: the invalidation log was trimmed, lost or rewound; the process layer is dropped")
		}
	}
	if len(changes.Targets) > 0 {
		g.process.Drop(changes.Targets)
		log.applied.Add(uint64(len(changes.Targets)))
	}
	log.cursor = changes.Cursor
}

func (log *invalidationLog) stats() LogStats {
	stats := LogStats{Reads: log.reads.Load(), Errors: log.failures.Load(), Applied: log.applied.Load(), Resets: log.resets.Load()}
	log.mu.Lock()
	defer log.mu.Unlock()
	if log.last != nil {
		stats.AgeMs = new(milliseconds(time.Since(log.last.began)))
	}
	return stats
}
