package coherence

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fanin-go/fanin/cache"
)

const (
	// downAfter is how many calls in a row must fail. The breaker is no guide: it
	// forgets its counts, and so stays closed under light traffic.
	downAfter = 3
	// probeEvery is how long a good read of the log stands in for a probe.
	probeEvery = time.Second
)

// health says whether the store answers.
type health struct {
	// well is set while the last call succeeded, so that the next need not lock.
	well atomic.Bool

	mu       sync.Mutex // guards the fields below, and changes to well
	state    string     // "up", "down", or "" before either is known
	since    time.Duration
	failures int           // in a row
	first    time.Duration // when the first of them began
	outage   time.Duration // the length of the last one that has ended
}

// note takes the outcome of a call that began at the given time.
func (k *Keeper) note(began time.Duration, err error) {
	h := &k.health
	answered := err == nil || errors.Is(err, cache.ErrRefused)
	if answered && h.well.Load() || !answered && excluded(err) {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.well.Store(answered); answered {
		if h.failures = 0; h.state != "up" {
			now := k.Crew.Now()
			if h.state == "down" {
				h.outage = now - h.since
			}
			h.state, h.since = "up", now
		}
		return
	}
	if h.failures++; h.failures == 1 {
		h.first = began
	}
	if h.state != "down" && (h.failures >= downAfter || errors.Is(err, errBreakerOpen)) {
		h.state, h.since = "down", h.first
	}
}

// Health has the fields of loaders.StoreStats.
type Health struct {
	State               string
	ForMs, LastOutageMs float64
}

// Health returns what calls have shown of the store.
func (k *Keeper) Health() Health {
	if k.Store == nil {
		return Health{State: "none"}
	}
	h := &k.health
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.state == "" {
		return Health{State: "unknown"}
	}
	return Health{h.state, (k.Crew.Now() - h.since).Seconds() * 1000, h.outage.Seconds() * 1000}
}

// Probe reads the log as a scope would, until it is clear whether the store answers.
func (k *Keeper) Probe(ctx context.Context) {
	for range downAfter {
		if k.Store == nil || k.log.nextRead(probeEvery).wait(ctx, nil) || ctx.Err() != nil || k.Health().State == "down" {
			return
		}
	}
}
