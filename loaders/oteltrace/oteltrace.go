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
// scopes share is sampled if one of their spans is, and links to those that are.
// It starts a trace of its own, or joins the first sampled caller's if the
// sampler turns a new trace down. If no caller has a span, the sampler decides.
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
	ctx, span := o.start(ctx, "fanin."+string(batch.Stage)+" "+batch.Loader, batch.Callers, trace.WithAttributes(attributes...))
	return ctx, func(err error) {
		if err != nil {
			class := classify(err)
			span.SetAttributes(attribute.String("error.type", class))
			span.SetStatus(codes.Error, class)
		}
		span.End()
	}
}

// start lets only a span's identity cross over from a caller: a shared fetch
// must see none of a request's values, its baggage included.
func (o observer) start(ctx context.Context, name string, callers []context.Context, attributes trace.SpanStartOption) (context.Context, trace.Span) {
	switch len(callers) {
	case 0:
		return o.tracer.Start(ctx, name, attributes)
	case 1:
		return o.tracer.Start(trace.ContextWithSpanContext(ctx, trace.SpanContextFromContext(callers[0])), name, attributes)
	}

	// Spans that were not sampled are stored nowhere, and would use up the SDK's
	// limit on links.
	var links []trace.Link
	var unsampled trace.SpanContext
	for _, caller := range callers {
		if span := trace.SpanContextFromContext(caller); span.IsSampled() {
			links = append(links, trace.Link{SpanContext: span})
		} else if span.IsValid() {
			unsampled = span
		}
	}
	if len(links) == 0 && unsampled.IsValid() {
		// Under no span at all, the clients' spans would start traces.
		ctx = trace.ContextWithSpanContext(ctx, unsampled)
		return ctx, trace.SpanFromContext(ctx)
	}
	rooted, root := o.tracer.Start(ctx, name, attributes, trace.WithNewRoot(), trace.WithLinks(links...))
	if len(links) == 0 || root.SpanContext().IsSampled() {
		return rooted, root
	}
	// The API cannot make a sampler keep a root, but samplers follow a parent.
	root.End()
	return o.tracer.Start(trace.ContextWithSpanContext(ctx, links[0].SpanContext), name, attributes, trace.WithLinks(links...))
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
