package main

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/oteltrace"
	"github.com/fanin-go/fanin/loaders/promexport"
)

// scrapeInterval is short enough for a scrape to fall in every round.
const scrapeInterval = 200 * time.Millisecond

// telemetry samples every request, and throws the spans away at the exporter.
// A peer pays only for its request's span: its loaders are not traced.
type telemetry struct{ provider *sdktrace.TracerProvider }

func newTelemetry(r *rig) *telemetry {
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(tracetest.NewNoopExporter()))
	r.onClose(func() error { return provider.Shutdown(r.ctx) })
	return &telemetry{provider}
}

func (t *telemetry) observer() loaders.Observer { return oteltrace.New(t.provider) }

func (t *telemetry) wrap(s *stack, next http.Handler) http.Handler {
	if s.isFanin() {
		registry := prometheus.NewRegistry()
		registry.MustRegister(promexport.NewCollector(s.group))
		s.repeat(func() {
			time.Sleep(scrapeInterval)
			_, _ = registry.Gather()
		})
	}
	tracer := t.provider.Tracer("bench")
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, span := tracer.Start(r.Context(), "request")
		defer span.End()
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}
