package loaders

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/fanin-go/fanin/cache"
)

var errBreakerOpen = errors.New("the circuit breaker is open")

// newBreaker returns the breaker that keeps a dead store from costing each
// request its deadline. While it is open, one call a second tries the store.
func newBreaker(logger *slog.Logger, readTimeout time.Duration) *gobreaker.TwoStepCircuitBreaker[struct{}] {
	return gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:  time.Second,
		Interval: max(2*time.Second, 20*min(readTimeout, time.Hour)), // counts start again this often
		ReadyToTrip: func(counts gobreaker.Counts) bool {
			return counts.ConsecutiveFailures >= 5 ||
				// One dead node of a cluster fails only some of the calls.
				counts.TotalFailures >= 10 && counts.TotalFailures*5 >= counts.Requests
		},
		IsExcluded: func(err error) bool {
			return errors.Is(err, ErrClosed) || errors.Is(err, ErrPanic) || errors.Is(err, cache.ErrRefused)
		},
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

// callStore calls the store through the breaker, for at most timeout.
func callStore[T any](ctx context.Context, g *Group, timeout time.Duration, fn func(context.Context) (T, error)) (value T, err error) {
	done, err := g.breaker.Allow()
	if err != nil {
		return value, errBreakerOpen
	}
	value, err = await(ctx, g, timeout, fn)
	done(err)
	if storeFailed(err) {
		g.logger.Warn("fanin: a call to the store failed", "error", err)
	}
	return value, err
}

func storeFailed(err error) bool {
	return err != nil && !errors.Is(err, errBreakerOpen) && !errors.Is(err, ErrClosed)
}

// useStore is [callStore] for one stage of a loader's batch.
func useStore[K comparable, V, T any](ctx context.Context, l *Loader[K, V], info BatchInfo, timeout time.Duration, fn func(context.Context) (T, error)) (T, error) {
	value, err := callStore(ctx, l.group, timeout, func(ctx context.Context) (T, error) {
		return observe(ctx, l.group, info, fn)
	})
	switch {
	case !storeFailed(err):
	case timedOut(err):
		l.counters.redisTimeouts.Add(1)
	default:
		l.counters.redisErrors.Add(1)
	}
	return value, err
}
