package loaders

import (
	"context"
	"log/slog"
	"sync"

	"golang.org/x/time/rate"
)

// Logger returns the group's logger, for adapters. It passes ten records with
// one message at once, and then one a second, so messages must be constants.
func (g *Group) Logger() *slog.Logger { return g.crew.Logger }

// limitedHandler keeps an outage from writing a line per request.
type limitedHandler struct {
	slog.Handler
	limiters *sync.Map // message to *rate.Limiter
}

func (h limitedHandler) Handle(ctx context.Context, record slog.Record) error {
	limiter, ok := h.limiters.Load(record.Message)
	if !ok {
		limiter, _ = h.limiters.LoadOrStore(record.Message, rate.NewLimiter(1, 10))
	}
	if !limiter.(*rate.Limiter).Allow() {
		return nil
	}
	return h.Handler.Handle(ctx, record)
}

func (h limitedHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return limitedHandler{h.Handler.WithAttrs(attrs), h.limiters}
}

func (h limitedHandler) WithGroup(name string) slog.Handler {
	return limitedHandler{h.Handler.WithGroup(name), h.limiters}
}
