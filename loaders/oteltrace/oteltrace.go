// Package oteltrace traces a group's batches with OpenTelemetry.
//
// Each round trip for a batch is one span, and the spans of instrumented pgx and
// Redis clients nest under it. Hits make no span. A span never holds a key, a
// value, a partition or an error's text.
package oteltrace

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/fanin-go/fanin/loaders"
)

// New returns an observer for [loaders.Config].
//
// A batch with one caller is a child of that caller's span. A batch that several
// scopes share belongs to none of their traces: it starts its own, and links to
// each caller's span.
func New(provider trace.TracerProvider) loaders.Observer {
	return observer{provider.Tracer("github.com/fanin-go/fanin/loaders/oteltrace")}
}

type observer struct{ tracer trace.Tracer }

func (o observer) StartBatch(ctx context.Context, batch loaders.BatchInfo) (context.Context, func(error)) {
	attributes := []attribute.KeyValue{
		attribute.String("fanin.loader", batch.Loader),
		attribute.String("fanin.stage", string(batch.Stage)),
		attribute.Int("fanin.keys", batch.Keys),
		attribute.Int("fanin.callers", len(batch.Callers)),
	}
	if batch.Reason != "" {
		attributes = append(attributes, attribute.String("fanin.reason", batch.Reason))
	}
	opts := []trace.SpanStartOption{trace.WithAttributes(attributes...)}
	switch {
	case len(batch.Callers) == 1:
		// Only the span's identity crosses over: a shared fetch must see none of
		// a request's values, its baggage included.
		ctx = trace.ContextWithSpanContext(ctx, trace.SpanContextFromContext(batch.Callers[0]))
	case len(batch.Callers) > 1:
		opts = append(opts, trace.WithNewRoot(), trace.WithLinks(links(batch.Callers)...))
	}

	ctx, span := o.tracer.Start(ctx, "fanin."+string(batch.Stage)+" "+batch.Loader, opts...)
	return ctx, func(err error) {
		if err != nil {
			class := classify(err)
			span.SetAttributes(attribute.String("error.type", class))
			span.SetStatus(codes.Error, class)
		}
		span.End()
	}
}

// links leaves out callers that were not sampled. Their spans are stored
// nowhere, and would use up the SDK's limit on links.
func links(callers []context.Context) []trace.Link {
	var links []trace.Link
	for _, caller := range callers {
		if span := trace.SpanContextFromContext(caller); span.IsSampled() {
			links = append(links, trace.Link{SpanContext: span})
		}
	}
	return links
}

// classify stands in for an error's text, which can quote keys.
func classify(err error) string {
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return "timeout"
	case errors.Is(err, context.Canceled):
		return "canceled"
	case errors.Is(err, loaders.ErrPanic):
		return "panic"
	case errors.Is(err, loaders.ErrUnavailable):
		return "unavailable"
	}
	return "failed"
}
