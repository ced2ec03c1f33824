package coherence

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/work"
)

var (
	errBreakerOpen = errors.New("the circuit breaker is open")
	errSameStall   = errors.New("the stall has been counted")
)

// briefStall is how long calls may time out before each one counts.
const briefStall = 250 * time.Millisecond

// breaker keeps a dead store from costing each request its deadline. While it is
// open, one call a second tries the store.
type breaker struct {
	*gobreaker.TwoStepCircuitBreaker[struct{}]

	// mu guards the times of a run of timeouts: its first, the last that counted,
	// and its last.
	mu                   sync.Mutex
	first, counted, last time.Duration
}

func (b *breaker) init(logger *slog.Logger, readTimeout time.Duration) {
	b.TwoStepCircuitBreaker = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:  time.Second,
		Interval: max(2*time.Second, 20*min(readTimeout, time.Hour)), // counts start again this often
		ReadyToTrip: func(counts gobreaker.Counts) bool {
			return counts.ConsecutiveFailures >= 5 ||
				// One dead node of a cluster fails only some of the calls.
				counts.TotalFailures >= 10 && counts.TotalFailures*5 >= counts.Requests
		},
		IsExcluded: excluded,
		OnStateChange: func(_ string, _, to gobreaker.State) {
			switch to {
			case gobreaker.StateOpen:
				logger.Warn("fanin: the store is failing; loads skip the shared layers")
			case gobreaker.StateClosed:
				logger.Info("fanin: the store is back")
			}
		},
	})
}

// excluded errors are no sign of a failing store.
func excluded(err error) bool {
	return errors.Is(err, errSameStall) || errors.Is(err, work.ErrClosed) || errors.Is(err, work.ErrPanic) || errors.Is(err, cache.ErrRefused)
}

// sameStall reports a timeout that overlapped one which has counted. One pause of
// the store times out every call that it catches, and is still one failure.
func (b *breaker) sameStall(began, now time.Duration) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.last == 0 || began > b.last+briefStall {
		b.first = now
	}
	if b.last = now; began < b.counted && now < b.first+briefStall {
		return true
	}
	b.counted = now
	return false
}

// Breaker returns "closed", "half-open" or "open", or "none" without a store.
func (k *Keeper) Breaker() string {
	if k.Store == nil {
		return "none"
	}
	return k.breaker.State().String()
}

// Call calls the store through the breaker, for at most timeout. fn should do
// nothing else, since its time counts against the store.
func Call[T any](ctx context.Context, k *Keeper, timeout time.Duration, fn func(context.Context) (T, error)) (value T, err error) {
	done, err := k.breaker.Allow()
	if err != nil {
		if errors.Is(err, gobreaker.ErrOpenState) {
			k.note(k.Crew.Now(), errBreakerOpen)
		}
		return value, errBreakerOpen
	}
	began := k.Crew.Now()
	value, err = work.Await(ctx, k.Crew, timeout, fn)
	outcome := err
	if err != nil && work.TimedOut(err) && k.breaker.sameStall(began, k.Crew.Now()) {
		outcome = errSameStall
	}
	done(outcome)
	k.note(began, outcome)
	if Failed(err) {
		k.Crew.Logger.Warn("fanin: a call to the store failed", "error", err)
	}
	return value, err
}

// Failed reports whether an error from [Call] is the store's.
func Failed(err error) bool {
	return err != nil && !errors.Is(err, errBreakerOpen) && !errors.Is(err, work.ErrClosed)
}
