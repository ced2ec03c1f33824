package oteltrace_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/loadertest"
	"github.com/fanin-go/fanin/loaders/oteltrace"
	"github.com/fanin-go/fanin/reqscope"
)

// tracing is a provider that keeps its spans.
type tracing struct {
	*sdktrace.TracerProvider
	exporter *tracetest.InMemoryExporter
}

func newTracing() tracing {
	exporter := tracetest.NewInMemoryExporter()
	return tracing{sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter)), exporter}
}

// step makes a span as an instrumented database client would.
func (tr tracing) step(ctx context.Context, name string) {
	_, span := tr.Tracer("client").Start(ctx, name)
	span.End()
}

func (tr tracing) source() loaders.Source[string, string] {
	return loaders.Positional(func(ctx context.Context, keys []string) ([]string, []error) {
		if baggage.FromContext(ctx).Len() > 0 {
			tr.step(ctx, "baggage")
		}
		tr.step(ctx, "query")
		return keys, nil
	})
}

// request opens a span with baggage, and a scope.
func (tr tracing) request(t *testing.T) context.Context {
	bag, err := baggage.Parse("viewer=7")
	if err != nil {
		t.Fatal(err)
	}
	ctx, _ := tr.Tracer("server").Start(baggage.ContextWithBaggage(t.Context(), bag), "request")
	ctx, done := reqscope.Open(ctx)
	t.Cleanup(done)
	return ctx
}

// spans closes the group, so that every batch has ended, and returns the spans by name.
func (tr tracing) spans(t *testing.T, group *loaders.Group) map[string]tracetest.SpanStub {
	if err := group.Close(t.Context()); err != nil {
		t.Fatal(err)
	}
	spans := map[string]tracetest.SpanStub{}
	for _, span := range tr.exporter.GetSpans() {
		spans[span.Name] = span
	}
	return spans
}

func wantChild(t *testing.T, child tracetest.SpanStub, parent trace.SpanContext) {
	t.Helper()
	if !parent.IsValid() || child.Parent.SpanID() != parent.SpanID() {
		t.Errorf("span %q has parent %v, want %v", child.Name, child.Parent.SpanID(), parent.SpanID())
	}
}

func ExampleNew() {
	provider := newTracing()
	group, err := loaders.NewGroup(loaders.Config{Observer: oteltrace.New(provider)})
	if err != nil {
		log.Fatal(err)
	}
	users := loaders.New(group, "user", provider.source(), loaders.Options{})

	ctx, done := reqscope.Open(context.Background())
	users.LoadMany(ctx, []string{"a", "b"})
	done()
	if err := group.Close(ctx); err != nil {
		log.Fatal(err)
	}
	for _, span := range provider.exporter.GetSpans() {
		fmt.Println(span.Name)
	}
	// Output:
	// query
	// fanin.source user
}

func TestLoneCallersBatchIsItsChild(t *testing.T) {
	for name, share := range map[string]loaders.Sharing{"private": {}, "public": loaders.Public} {
		t.Run(name, func(t *testing.T) {
			tr := newTracing()
			group := loadertest.NewGroup(t, loaders.Config{Observer: oteltrace.New(tr)})
			ctx := tr.request(t)
			loaders.New(group, "user", tr.source(), loaders.Options{Share: share}).LoadMany(ctx, []string{"a", "b"})

			spans := tr.spans(t, group)
			wantChild(t, spans["fanin.source user"], trace.SpanContextFromContext(ctx))
			wantChild(t, spans["query"], spans["fanin.source user"].SpanContext)
			if _, saw := spans["baggage"]; saw != (name == "private") {
				t.Errorf("the fetch saw the request's baggage: %t", saw)
			}
		})
	}
}

func TestSharedBatchLinksToItsSampledCallers(t *testing.T) {
	tr := newTracing()
	group := loadertest.NewGroup(t, loaders.Config{Observer: oteltrace.New(tr)})
	users := loaders.New(group, "user", tr.source(), loaders.Options{Share: loaders.Public, MaxBatch: 3, Window: time.Minute})
	a, b := tr.request(t), tr.request(t)
	untraced, done := reqscope.Open(t.Context())
	defer done()
	for _, wait := range []func() (string, error){users.LoadThunk(a, "a"), users.LoadThunk(untraced, "c"), users.LoadThunk(b, "b")} {
		if _, err := wait(); err != nil {
			t.Fatal(err)
		}
	}

	spans := tr.spans(t, group)
	batch := spans["fanin.source user"]
	if batch.Parent.IsValid() || len(batch.Links) != 2 {
		t.Fatalf("parent %v, links %v; want a root with two links", batch.Parent, batch.Links)
	}
	for _, caller := range []context.Context{a, b} {
		if !slices.ContainsFunc(batch.Links, func(l sdktrace.Link) bool { return l.SpanContext.Equal(trace.SpanContextFromContext(caller)) }) {
			t.Error("a caller has no link")
		}
	}
	wantChild(t, spans["query"], batch.SpanContext)
}

func TestFailedSpanHasAClassAndNoKey(t *testing.T) {
	for class, cause := range map[string]error{
		"failed": errors.New("syntax"), "timeout": context.DeadlineExceeded, "unavailable": loaders.ErrUnavailable, "panic": nil,
	} {
		t.Run(class, func(t *testing.T) {
			tr := newTracing()
			group := loadertest.NewGroup(t, loaders.Config{Observer: oteltrace.New(tr), Logger: slog.New(slog.DiscardHandler)})
			users := loaders.New(group, "user", loaders.Func(func(_ context.Context, keys []string) (map[string]string, error) {
				if cause == nil {
					panic(keys)
				}
				return nil, fmt.Errorf("key %s: %w", keys[0], cause)
			}), loaders.Options{})
			_, _ = users.Load(tr.request(t), "secret")

			span := tr.spans(t, group)["fanin.source user"]
			if span.Status != (sdktrace.Status{Code: codes.Error, Description: class}) {
				t.Errorf("status = %v", span.Status)
			}
			if text := fmt.Sprintf("%+v", span); strings.Contains(text, "secret") {
				t.Errorf("the key is in %s", text)
			}
		})
	}
}

func TestSharedBatchIsSampledIfACallerIs(t *testing.T) {
	always, never := sdktrace.ParentBased(sdktrace.AlwaysSample()), sdktrace.ParentBased(sdktrace.NeverSample())
	const sampled, unsampled, untraced = 's', 'u', '-'
	for _, c := range []struct {
		sampler sdktrace.Sampler
		callers string
		want    bool
	}{
		{always, "uu", false}, {always, "-u", false}, {always, "us", true}, {always, "--", true},
		{never, "uu", false}, {never, "u-s", true}, {never, "ss", true}, {never, "--", false},
	} {
		exporter := tracetest.NewInMemoryExporter()
		tr := tracing{sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter), sdktrace.WithSampler(c.sampler)), exporter}
		group := loadertest.NewGroup(t, loaders.Config{Observer: oteltrace.New(tr)})
		users := loaders.New(group, "user", tr.source(), loaders.Options{Share: loaders.Public, MaxBatch: len(c.callers), Window: time.Minute})
		var wait func() (string, error)
		for i, caller := range c.callers {
			span := trace.SpanContext{}.WithTraceID(trace.TraceID{1, byte(i)}).WithSpanID(trace.SpanID{1})
			switch caller {
			case sampled, unsampled:
				span = span.WithTraceFlags(span.TraceFlags().WithSampled(caller == sampled))
			case untraced:
				span = trace.SpanContext{}
			}
			ctx, done := reqscope.Open(trace.ContextWithSpanContext(t.Context(), span))
			t.Cleanup(done)
			wait = users.LoadThunk(ctx, fmt.Sprint(i))
		}
		if _, err := wait(); err != nil {
			t.Fatal(err)
		}

		spans := tr.spans(t, group)
		batch, traced := spans["fanin.source user"]
		_, nested := spans["query"]
		if traced != c.want || nested != c.want || len(batch.Links) != strings.Count(c.callers, "s") {
			t.Errorf("callers %s under %s: batch %t, query %t, %d links", c.callers, c.sampler.Description(), traced, nested, len(batch.Links))
		}
	}
}
