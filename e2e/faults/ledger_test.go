package faults

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/fanin-go/fanin/loaders"
)

const (
	instances = 3
	tenants   = 4
	ids       = 64
	// A row is absent at every version that this divides.
	absentEvery = 8
)

// table is a table and its kind. Every tenant has the same ids.
type table int

const (
	products table = iota // public: only tenant 0 has rows
	accounts
	// Only orders have the outbox, whose second invalidation would hide a race
	// that the first had lost.
	orders
	tables
)

func (t table) String() string { return [...]string{"products", "accounts", "orders"}[t] }

// address names a row.
type address struct {
	table      table
	tenant, id int
}

func (a address) String() string { return fmt.Sprintf("%v %d of tenant %d", a.table, a.id, a.tenant) }

// row is the value of every loader.
type row struct {
	Origin     string // the table
	Tenant, ID int
	Version    int64
}

// ledger is the history, kept in memory that all processes share, so that its
// order depends on no clock. It keeps what a later read can be judged by: two
// numbers a row, however long the run.
type ledger struct {
	rows [tables][tenants][ids]bounds
	// outages is odd while Postgres is down.
	outages atomic.Int64
	// replyDelay is the longest that a reply from Postgres is held.
	replyDelay atomic.Int64
	// While crowded is set, everyone reads and writes the same few rows.
	crowded atomic.Bool
	// While lazyCommits is set, a commit does not wait for its WAL to be flushed.
	lazyCommits, lateCopies atomic.Bool
	counts                  [instances][counters]atomic.Int64
}

// bounds are the versions that a scope may see if it opens now.
type bounds struct {
	// floor is the newest version whose invalidation is known to be complete, and
	// ceiling the newest that a writer has begun to write.
	floor, ceiling atomic.Int64
}

func (b *bounds) raiseFloor(version int64) {
	for floor := b.floor.Load(); floor < version && !b.floor.CompareAndSwap(floor, version); {
		floor = b.floor.Load()
	}
}

// counter is something that each instance counts.
type counter int

const (
	scopes counter = iota
	reads
	absentReads
	excusedReads
	writesBegun
	entityWrites
	kindWrites
	partitionWrites
	failedWrites
	memoHits
	processHits
	redisHits
	sourceKeys
	followers
	composedHits
	composedFollowers
	replicaBatches
	behindBatches
	unreachableBatches
	uncachedLoaders // despite their TTLs
	logErrors
	logResets
	dials
	slowTrips
	copiesSent
	overtaken  // rows that were invalidated while a fetch held them
	clockError // in seconds
	heapPeak   // in bytes
	counters
)

func (c counter) String() string {
	return [counters]string{
		scopes: "scopes", reads: "reads", absentReads: "reads of an absent row", excusedReads: "reads that failed while Postgres was down",
		writesBegun: "writes begun", entityWrites: "entity invalidations", kindWrites: "kind invalidations", partitionWrites: "partition invalidations",
		failedWrites: "writes or invalidations that reported an error",
		memoHits:     "memo hits", processHits: "process hits", redisHits: "Redis hits", sourceKeys: "keys from Postgres", followers: "followers",
		composedHits: "hits on values made from others", composedFollowers: "followers of such values",
		replicaBatches: "batches from the replica", behindBatches: "batches from the primary, with the replica behind",
		unreachableBatches: "batches from the primary, with the replica down",
		logErrors:          "failed catch-ups", logResets: "lost logs", overtaken: "rows invalidated during their fetch",
	}[c]
}

// openLedger maps the file for the life of the process, or until unmap.
func openLedger(path string) (l *ledger, unmap func(), err error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	const size = unsafe.Sizeof(ledger{})
	if err := file.Truncate(int64(size)); err != nil {
		return nil, nil, err
	}
	memory, err := syscall.Mmap(int(file.Fd()), 0, int(size), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	if err != nil {
		return nil, nil, err
	}
	return (*ledger)(unsafe.Pointer(&memory[0])), func() { _ = syscall.Munmap(memory) }, nil
}

func (l *ledger) at(a address) *bounds { return &l.rows[a.table][a.tenant][a.id] }

func (l *ledger) delayReply() {
	if longest := l.replyDelay.Load(); longest > 0 {
		time.Sleep(rand.N(time.Duration(longest)))
	}
}

func (l *ledger) total(of ...counter) (sum int64) {
	for i := range l.counts {
		for _, c := range of {
			sum += l.counts[i][c].Load()
		}
	}
	return sum
}

// The promises that a read can break.
var (
	errStale   = errors.New("stale read")
	errForeign = errors.New("foreign value")
	errFailed  = errors.New("failed read")
)

// errOutage marks the failure of a fetch that ran while Postgres was down.
var errOutage = errors.New("during an outage")

// judge checks one read, given the row's floor before the scope opened and its
// ceiling after the read.
func judge(a address, floor, ceiling int64, got *row, err error) error {
	switch {
	case errors.Is(err, errOutage):
	case errors.Is(err, loaders.ErrNotFound):
		if ceiling-ceiling%absentEvery < floor {
			return fmt.Errorf("%w: %v was not found, but exists in versions %d to %d", errStale, a, floor, ceiling)
		}
	case err != nil:
		return fmt.Errorf("%w: %v: %w", errFailed, a, err)
	case got == nil || got.Origin != a.table.String() || got.Tenant != a.tenant || got.ID != a.id || got.Version > ceiling:
		return fmt.Errorf("%w: %v, at version %d or below, gave %+v", errForeign, a, ceiling, got)
	case got.Version < floor:
		return fmt.Errorf("%w: %v gave version %d, after %d was invalidated", errStale, a, got.Version, floor)
	}
	return nil
}

func TestJudgeNamesEachBrokenPromise(t *testing.T) {
	for _, c := range []struct {
		name           string
		floor, ceiling int64
		got            *row
		err, want      error
	}{
		{"current", 3, 4, &row{"accounts", 1, 7, 3}, nil, nil},
		{"old", 3, 4, &row{"accounts", 1, 7, 2}, nil, errStale},
		{"never written", 3, 4, &row{"accounts", 1, 7, 5}, nil, errForeign},
		{"another tenant's", 3, 4, &row{"accounts", 2, 7, 3}, nil, errForeign},
		{"another id's", 3, 4, &row{"accounts", 1, 6, 3}, nil, errForeign},
		{"another table's", 3, 4, &row{"orders", 1, 7, 3}, nil, errForeign},
		{"absent", 7, 8, nil, loaders.ErrNotFound, nil},
		{"absent no more", 9, 15, nil, loaders.ErrNotFound, errStale},
		{"failed", 3, 4, nil, loaders.ErrUnavailable, errFailed},
		{"failed in an outage", 3, 4, nil, errOutage, nil},
	} {
		if err := judge(address{accounts, 1, 7}, c.floor, c.ceiling, c.got, c.err); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", c.name, err, c.want)
		}
	}
}
