package batcher

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/fanin-go/fanin/internal/scope"
)

// Apart is the source of one key, for a source that waits for other batches. Such
// keys gather as usual. Then each runs by itself, in no slot, so that none can wait
// for its own batch. Their loads must use the driver, which keeps them in step.
type Apart[V any] func(context.Context, scope.Driver) (V, error)

// boardApart notes a key's source. Keys that computations ask for stay in their
// cohort, which then knows that those are about to go on.
func (b *Batch[K, V]) boardApart(slot int32, c *Caller, load *Load[K, V]) {
	r := b.rarely()
	if int(slot) == len(r.apart) {
		r.apart = append(r.apart, load.Apart)
	} else if load.Fresh {
		r.apart[slot] = load.Apart
	}
	if r.cohort == nil {
		r.cohort, _ = c.Driver.(*cohort)
	}
}

// scatter forwards each key to a batch of its own. It releases the queue's lock.
func (b *Batch[K, V]) scatter() {
	r, slots := b.rare, b.wantedSlots()
	group := r.cohort
	if group == nil {
		group = &cohort{waiting: map[<-chan struct{}]int{}}
	}
	group.count(nil, len(slots))
	b.queue.Batcher.Counters.Left(b.reason, len(slots), b.departed-b.opened)
	for _, slot := range slots {
		source := r.apart[slot]
		next := b.queue.open(1, &Alone[V]{scattered: true, Load: func(ctx context.Context) (V, error) { return source(ctx, group) }})
		next.reason, next.rarely().origin, next.rare.cohort = b.reason, b, group
		b.move(slot, Ticket[K, V]{next, next.push(b.keys.keys[slot])})
	}
	r.apart = nil
	b.moveVisits()
	for _, slot := range slots {
		r.next[slot].Batch.start(nil)
	}
	b.vacate()
	b.end(context.Canceled, landed)
}

// Origin returns the batch in which the key gathered, if it runs apart, and else b.
func (b *Batch[K, V]) Origin() *Batch[K, V] {
	if b.alone != nil && b.alone.scattered {
		return b.rare.origin
	}
	return b
}

// AwaitPeers waits, for a key that ran apart, until the others of its cohort have
// ended or wait for a load. A driver would take each answer for a whole level.
func (t Ticket[K, V]) AwaitPeers(ctx context.Context, driver scope.Driver) {
	if t, _ = t.Follow(); t.Batch.Origin() != t.Batch && driver != t.Batch.rare.cohort {
		if rest := t.Batch.rare.cohort.nextRest(); rest != nil {
			driver.Wait(ctx, rest)
		}
	}
}

// A computation that waits for something other than a load looks as if it ran. So a
// cohort looks every lookEvery, and gives up on it if the process is idle, or at
// the latest after maxLooks in which none has stopped.
const lookEvery, maxLooks = time.Millisecond, 10

// cohort is the [scope.Driver] of keys that run apart. It sends their waves when
// each has ended or waits for a load.
type cohort struct {
	mu      sync.Mutex // guards the fields below; no lock is taken under it
	running int
	waiting map[<-chan struct{}]int
	held    []scope.Wave
	rest    rest // among held, or nil
	timer   *time.Timer
	looks   int
}

// rest is closed when the cohort sends its waves.
type rest chan struct{}

func (r rest) Send() { close(r) }

// nextRest returns nil if the cohort is at rest now.
func (c *cohort) nextRest() rest {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.rest == nil && (c.running > 0 || c.waking()) {
		c.rest = make(rest)
		c.hold(c.rest)
	}
	return c.rest
}

// Hold implements [scope.Driver].
func (c *cohort) Hold(wave scope.Wave) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hold(wave)
	return true
}

func (c *cohort) hold(wave scope.Wave) {
	if len(c.held) == 0 {
		c.looks, c.timer = 0, time.AfterFunc(lookEvery, c.look)
	}
	if !slices.Contains(c.held, wave) {
		c.held = append(c.held, wave)
	}
}

// Wait implements [scope.Driver].
func (c *cohort) Wait(ctx context.Context, done <-chan struct{}) {
	c.count(done, -1)
	scope.Wait(ctx, nil, done)
	c.count(done, 1)
}

// count notes that n computations begin to run, or end their wait for done.
func (c *cohort) count(done <-chan struct{}, n int) {
	c.mu.Lock()
	if c.running += n; done != nil {
		if c.waiting[done] -= n; c.waiting[done] == 0 {
			delete(c.waiting, done)
		}
	}
	if n < 0 {
		c.looks = 0
	}
	c.sendIf(n < 0 && c.running <= 0 && len(c.held) > 0 && !c.waking())
}

// waking reports whether a wait has ended whose computation has not yet said so.
func (c *cohort) waking() bool {
	for done := range c.waiting {
		select {
		case <-done:
			return true
		default:
		}
	}
	return false
}

func (c *cohort) look() {
	c.mu.Lock()
	c.looks++
	due := c.looks >= maxLooks || Quiet()
	if !due && len(c.held) > 0 {
		c.timer.Reset(lookEvery)
	}
	c.sendIf(due)
}

// sendIf releases the lock.
func (c *cohort) sendIf(due bool) {
	var waves []scope.Wave
	if due {
		waves, c.held, c.rest = c.held, nil, nil
		c.timer.Stop()
	}
	c.mu.Unlock()
	for _, wave := range waves {
		wave.Send()
	}
}
