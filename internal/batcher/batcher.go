// Package batcher gathers keys into batches: it decides when each leaves, how
// many run at once, and how long anyone waits. It knows nothing of caches, memos
// or policy.
//
// A caller adds a key to a [Queue] and gets a [Ticket], which is a batch and a
// position in it. A batch either answers a key or forwards it to another batch,
// and the ticket's holder follows. Retries, dropping keys that nobody wants, and
// the step from one queue to the next are all forwards.
package batcher

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/fanin-go/fanin/internal/scope"
	"github.com/fanin-go/fanin/internal/work"
)

// Batcher is the settings and counters that all the queues of one source share.
type Batcher[K comparable, V any] struct {
	Crew    *work.Crew
	Reserve *Reserve
	// MaxBatch is the most keys in a batch, and MaxQueue how many may wait in
	// one queue for longer than QueueTimeout.
	MaxBatch, MaxQueue int
	QueueTimeout       time.Duration
	// Window, if set, replaces the pacer.
	Window time.Duration
	// Timeout bounds a batch from the end of its window, however long it queues.
	Timeout time.Duration
	// Observed batches know their callers' contexts.
	Observed bool
	Errors   Errors

	Counters Counters
	// took is the time of the latest batch that succeeded, and size its keys.
	took atomic.Int64
	size atomic.Int32
	// failures counts the first tries of several owners that have failed since
	// anything succeeded.
	failures atomic.Int32
}

// Errors makes and judges the errors of batches.
type Errors interface {
	TimedOut(budget time.Duration) error
	QueueFull() error
	// Retryable reports whether one key may have caused a batch's error.
	Retryable(err error) bool
	// Redact returns a batch's error in a form that quotes no key.
	Redact(err error) error
}

// Result is the answer for one key.
type Result[V any] struct {
	Value V
	Err   error
}

// Runner runs the batches of a queue, each on a goroutine of its own. It calls
// [Batch.Land] when it has read its source, and then [Batch.Answer].
type Runner[K comparable, V any] interface {
	Run(b *Batch[K, V])
}

// Caller is whoever adds keys.
type Caller struct {
	Context context.Context
	// Owner tells callers apart that may not see each other's keys. It is not zero.
	Owner  uint64
	Driver scope.Driver
	// Coming is how many keys the caller has left, or zero for a lone key. Until
	// [Caller.Done], the queues that it adds to send only full batches.
	Coming int
	// Outage is set once a list has waited for its source in vain. The rest of its
	// keys may use a cache, but get this error in place of another wait.
	Outage error

	pinned [2]interface{ unpin() }
}

// pin reports whether the queue is new to the caller's list.
func (c *Caller) pin(q interface{ unpin() }) bool {
	isNew := c.pinned[0] != q && c.pinned[1] != q
	if isNew {
		c.pinned[0], c.pinned[1] = q, c.pinned[0]
	}
	return isNew
}

// Done ends a caller's list of keys.
func (c *Caller) Done() {
	for i, q := range c.pinned {
		if c.pinned[i] = nil; q != nil {
			q.unpin()
		}
	}
}

// Load is one key to add.
type Load[K comparable, V any] struct {
	Key K
	// Rider, if set, goes with the key to the batch that runs it.
	Rider Rider
	// Alone, if set, gives the key a batch of its own, which needs no slot.
	Alone *Alone[V]
	// Apart, if set, runs the key once its batch leaves. A queue's keys that are not
	// alone all have one, or none does.
	Apart Apart[V]
	// Overdue is what [Ticket.Join] said of the key's last batch, if anything.
	Overdue time.Duration
	// Distinct promises that no waiting batch has the key. Solo keeps it out of
	// a batch that does.
	Distinct, Solo bool
	// Fresh loads join no batch that is running, and their Apart replaces the key's.
	Fresh bool
}

// Alone is a source for one key.
type Alone[V any] struct {
	Load    func(context.Context) (V, error)
	Timeout time.Duration // zero for the batcher's

	scattered bool
}

// Rider is what a runner needs to know about one load.
type Rider interface {
	// Drop is called, with no lock held, if the key ends without an Answer.
	Drop()
}
