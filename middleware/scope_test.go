package middleware_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/fanin-go/fanin/internal/scope"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/loadertest"
	"github.com/fanin-go/fanin/middleware"
	"github.com/fanin-go/fanin/reqscope"
)

var echo = loaders.Positional(func(_ context.Context, keys []string) ([]string, []error) { return keys, nil })

// get sends h a request with headers given as names and values.
func get(ctx context.Context, h http.Handler, headers ...string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Add(headers[i], headers[i+1])
	}
	h.ServeHTTP(w, r)
	return w
}

// scoped returns a handler that calls fn inside the middleware.
func scoped(group *loaders.Group, fn func(context.Context)) http.Handler {
	return middleware.Scope(group)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { fn(r.Context()) }))
}

func scopeOf(ctx context.Context) *scope.Scope {
	return scope.From(ctx).Scope
}

func panicOf(fn func()) (cause string) {
	defer func() { cause = fmt.Sprint(recover()) }()
	fn()
	return ""
}

func TestScopeLastsForTheHandlerEvenIfItPanics(t *testing.T) {
	var inner context.Context
	h := scoped(loadertest.NewGroup(t, loaders.Config{}), func(ctx context.Context) {
		inner = ctx
		panic(scopeOf(ctx) != nil)
	})
	if open := panicOf(func() { get(t.Context(), h) }); open != "true" || scopeOf(inner) != nil {
		t.Errorf("open in the handler: %s; scope afterwards: %v", open, scopeOf(inner))
	}
}

func TestNestedScopeIsReusedAndLeftOpen(t *testing.T) {
	outer, done := reqscope.Open(t.Context())
	defer done()
	var inner *scope.Scope
	get(outer, scoped(loadertest.NewGroup(t, loaders.Config{}), func(ctx context.Context) { inner = scopeOf(ctx) }))
	if inner == nil || inner != scopeOf(outer) {
		t.Errorf("inner scope %p, outer %p", inner, scopeOf(outer))
	}
}

func TestIdleRequestCostsAtMostThreeAllocations(t *testing.T) {
	for _, n := range []int{1, 200} {
		group := loadertest.NewGroup(t, loaders.Config{})
		for i := range n {
			loaders.New(group, fmt.Sprint("loader", i), echo, loaders.Options{})
		}
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set("Accept", "Application/JSON;q=0.9, */*")
		h := middleware.Scope(group)(http.HandlerFunc(func(got http.ResponseWriter, _ *http.Request) {
			if got != w {
				t.Fatal("the ResponseWriter was wrapped")
			}
		}))
		if allocs := testing.AllocsPerRun(1000, func() { h.ServeHTTP(w, r) }); allocs > 3 {
			t.Errorf("%d loaders: %v allocations", n, allocs)
		}
	}
}

func TestLongLivedRequestsHaveNoMemoUntilTheyOpenAScope(t *testing.T) {
	for _, c := range []struct {
		header, value string
		fetches       uint64
	}{
		{"Accept", "application/json", 1},
		{"Upgrade", "h2c", 1},
		{"Upgrade", "WebSocket", 3},
		{"Accept", "text/event-stream", 3},
		{"Accept", "Text/Event-Stream ;q=0.5,", 3},
		{"Accept", "application/json, Text/Event-Stream ;q=0.5", 1},
	} {
		group := loadertest.NewGroup(t, loaders.Config{})
		users := loaders.New(group, "user", echo, loaders.Options{})
		get(t.Context(), scoped(group, func(ctx context.Context) {
			message, done := reqscope.Open(ctx)
			defer done()
			for _, ctx := range []context.Context{ctx, ctx, message, message} {
				_, _ = users.Load(ctx, "a")
			}
		}), c.header, c.value)
		if got := group.Stats().Loaders[0].Batches; got != c.fetches {
			t.Errorf("%s: %s: %d fetches, want %d", c.header, c.value, got, c.fetches)
		}
	}
}

func TestInjectKeepsTypesApart(t *testing.T) {
	type shop struct{ name string }
	type blog struct{ name string }
	h := http.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, middleware.Loaders[shop](r.Context()).name, middleware.Loaders[blog](r.Context()).name)
	}))
	if got := get(t.Context(), middleware.Inject(&shop{"a"})(middleware.Inject(&blog{"b"})(h))).Body.String(); got != "ab" {
		t.Errorf("got %q", got)
	}
}

func TestWrongWiringNamesTheFix(t *testing.T) {
	for want, wrong := range map[string]func(){
		"middleware.Scope needs a group": func() { middleware.Scope(nil) },
		"middleware.Debug needs a group": func() { middleware.Debug(nil) },
		"nil *int":                       func() { middleware.Inject[int](nil) },
		"add middleware.Inject":          func() { middleware.Loaders[int](t.Context()) },
	} {
		if got := panicOf(wrong); !strings.Contains(got, want) {
			t.Errorf("panic = %q, want %q in it", got, want)
		}
	}
}
