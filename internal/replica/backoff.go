package replica

import (
	"sync"
	"time"
)

const (
	minRest = 10 * time.Millisecond
	// A replica is probed beside the reads, but a source that fails on replicas
	// can only be tried again with a read, and so rests for longer.
	maxReplicaRest = time.Second
	maxSourceRest  = 30 * time.Second
)

// backoff is a rest that doubles until a read succeeds. The zero value is not resting.
type backoff struct {
	mu     sync.Mutex // guards the fields
	cause  outcome    // served, unless it is resting
	length time.Duration
	until  time.Time
}

// state says why it is resting. Once the rest is over, one caller gets the trial,
// and the next rest begins in case that fails.
func (b *backoff) state(longest time.Duration) (cause outcome, trial bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if trial = b.cause != served && time.Now().After(b.until); trial {
		b.extend(longest)
	}
	return b.cause, trial
}

func (b *backoff) extend(longest time.Duration) {
	b.length = min(max(2*b.length, minRest), longest)
	b.until = time.Now().Add(b.length)
}

// fail begins a rest of at least the time that the failure has wasted, times ten.
func (b *backoff) fail(cause outcome, wasted, longest time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.cause == served || wasted > 0 {
		b.length = max(b.length, 5*wasted)
		b.extend(longest)
	}
	b.cause = cause
}

// resume ends the rest, but the next will be longer unless a read succeeds first.
func (b *backoff) resume() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cause = served
}

func (b *backoff) forgive() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cause, b.length = served, 0
}
