package loaders

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fanin-go/fanin/internal/dispatch"
)

// lane holds the flights and queues of the calls that may share a batch: one
// partition of a shared loader, or one scope of a private loader or transaction.
type lane[K comparable, V any] struct {
	loader    *Loader[K, V]
	partition string
	// private lanes belong to one scope, and their fetches see its values.
	private bool
	// refs counts batches and submitters, so that an idle partition costs nothing.
	refs atomic.Int32
	// arrivals and shared describe the current wave, for the pacer.
	arrivals atomic.Uint32
	shared   atomic.Bool

	mu sync.Mutex // guards the fields below, and the lane's flights and batches
	// flights can be joined while their holds are valid. displaced has the
	// revoked ones that are still running behind a successor.
	flights       map[K]*flight[K, V]
	displaced     map[*flight[K, V]]struct{}
	redis, source queue[K, V]
	// inbox has the latest wave's single calls, newest first. They are admitted
	// together when it ends, which spares each caller the work and the stack.
	inbox            *call[K, V]
	first            *scopeState // the wave's first scope
	inboxSize        int
	paced            bool          // the pacer is watching
	queued, reported int           // flights in batches that have not left, and what the counters were told
	room             chan struct{} // closed when a batch leaves a full lane
}

func (l *Loader[K, V]) newLane(partition string, private bool) *lane[K, V] {
	ln := &lane[K, V]{loader: l, partition: partition, private: private}
	ln.redis = queue[K, V]{lane: ln, stage: StageRedis, slots: l.group.redisSlots}
	ln.source = queue[K, V]{lane: ln, stage: StageSource, slots: l.group.sourceSlots}
	return ln
}

// sharedLane returns a partition's lane, which the caller must release.
func (l *Loader[K, V]) sharedLane(partition string) *lane[K, V] {
	if l.public != nil {
		return l.public
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	ln := l.lanes[partition]
	if ln == nil {
		ln = l.newLane(strings.Clone(partition), false)
		l.lanes[ln.partition] = ln
	}
	ln.retain()
	return ln
}

func (ln *lane[K, V]) counted() bool { return !ln.private && ln.partition != "" }

func (ln *lane[K, V]) retain() {
	if ln.counted() {
		ln.refs.Add(1)
	}
}

func (ln *lane[K, V]) release() {
	if !ln.counted() || ln.refs.Add(-1) > 0 {
		return
	}
	l := ln.loader
	l.mu.Lock()
	defer l.mu.Unlock()
	if ln.refs.Load() == 0 && l.lanes[ln.partition] == ln {
		delete(l.lanes, ln.partition)
	}
}

// advance starts the batches that may leave, and has the pacer watch for the
// rest. Whatever changes a queue calls it. It needs ln.mu.
func (ln *lane[K, V]) advance() {
	if redis, source := ln.redis.advance(), ln.source.advance(); redis || source {
		ln.pace()
	}
	if ln.queued != ln.reported {
		ln.loader.counters.queued.Add(int64(ln.queued - ln.reported))
		ln.reported = ln.queued
	}
	if ln.room != nil && ln.queued < ln.loader.options.MaxQueue {
		close(ln.room)
		ln.room = nil
	}
}

// pace keeps the lane and its group alive until the pacer has called Depart.
func (ln *lane[K, V]) pace() {
	if !ln.paced {
		ln.paced = true
		ln.retain()
		ln.loader.group.work.Add(1)
		ln.loader.group.pacer.Watch(ln)
	}
}

// arrive counts a load of m into the wave that the pacer is watching, if any.
func (ln *lane[K, V]) arrive(m *memo[K, V]) {
	if !ln.paced {
		return
	}
	ln.arrivals.Add(1)
	if ln.first == nil {
		ln.first = m.scope
	} else if ln.first != m.scope && m.scope != nil {
		ln.shared.Store(true)
	}
}

// Arrivals implements [dispatch.Wave].
func (ln *lane[K, V]) Arrivals() (uint32, bool) { return ln.arrivals.Load(), ln.shared.Load() }

// Depart implements [dispatch.Wave].
func (ln *lane[K, V]) Depart(reason dispatch.Reason, began time.Time) {
	ln.mu.Lock()
	ln.paced = false
	answered := ln.endWave(reason, began)
	ln.mu.Unlock()
	if len(answered) > 0 {
		go settleAll(answered) // a copy may run a codec, and the pacer must not wait
	}
	ln.release()
	ln.loader.group.finishWork()
}

// endWave admits the inbox, and lets every waiting batch leave.
func (ln *lane[K, V]) endWave(reason dispatch.Reason, began time.Time) []readyCall[K, V] {
	ln.arrivals.Store(0)
	ln.shared.Store(false)
	ln.first = nil
	answered := ln.admitInbox(began)
	for _, q := range [...]*queue[K, V]{&ln.redis, &ln.source} {
		for _, b := range q.waiting {
			// While the slots are busy, a batch may gather the next wave too.
			if q.running < ownSlots || reason == dispatch.Flush {
				b.clear(reason)
			}
		}
	}
	ln.advance()
	return answered
}

// Flush makes the batches that this context's loads would join leave now.
func (l *Loader[K, V]) Flush(ctx context.Context) {
	var at place[K, V]
	if err := l.locate(ctx, 0, &at); err != nil || at.memo == nil {
		return
	}
	at.memo.mu.Lock()
	ln := at.memo.own
	at.memo.mu.Unlock()
	if ln == nil {
		if !l.options.Share.shared {
			return
		}
		ln = l.sharedLane(at.partition)
		defer ln.release()
	}
	ln.mu.Lock()
	answered := ln.endWave(dispatch.Flush, time.Now())
	ln.mu.Unlock()
	settleAll(answered)
}
