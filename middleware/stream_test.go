package middleware_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/loadertest"
	"github.com/fanin-go/fanin/middleware"
	"github.com/fanin-go/fanin/reqscope"
)

const urqlAccepts = "application/graphql-response+json, application/graphql+json, application/json, text/event-stream, multipart/mixed"

// fetchNumbers returns a function that gives the number of the fetch that
// answered its load.
func fetchNumbers(t *testing.T, group *loaders.Group, options loaders.Options) func(context.Context) int64 {
	var fetches atomic.Int64
	loader := loaders.New(group, "number", loaders.Func(func(context.Context, []string) (map[string]int64, error) {
		return map[string]int64{"a": fetches.Add(1)}, nil
	}), options)
	return func(ctx context.Context) int64 {
		n, err := loader.Load(ctx, "a")
		if err != nil {
			t.Error(err)
		}
		return n
	}
}

func TestAcceptingAnEventStreamCostsNoCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		group := loadertest.NewGroup(t, loaders.Config{})
		load := fetchNumbers(t, group, loaders.Options{Share: loaders.Public, ProcessTTL: time.Hour})
		var inner context.Context
		h := scoped(group, func(ctx context.Context) {
			inner = ctx
			if n := load(ctx); n != 1 {
				t.Errorf("the value is from fetch %d", n)
			}
		})
		get(t.Context(), h, "Accept", urqlAccepts)
		get(t.Context(), h, "Accept", urqlAccepts)
		if scopeOf(inner) != nil {
			t.Error("the scope was left open")
		}
	})
}

func TestTheMemoLastsUntilTheResponseStreams(t *testing.T) {
	const memoized, streamed = "[1 1 1 1 1 1 1]", "[1 1 2 3 4 5 5]"
	for name, c := range map[string]struct {
		contentType string
		respond     func(http.ResponseWriter)
		want        string
	}{
		"JSON":      {"application/json", func(w http.ResponseWriter) { w.WriteHeader(http.StatusOK); fmt.Fprint(w, "{") }, memoized},
		"header":    {"text/event-stream", func(w http.ResponseWriter) { w.WriteHeader(http.StatusOK) }, streamed},
		"write":     {"text/event-stream; charset=utf-8", func(w http.ResponseWriter) { fmt.Fprint(w, ":\n\n") }, streamed},
		"flush":     {"multipart/mixed", func(w http.ResponseWriter) { w.(http.Flusher).Flush() }, streamed},
		"control":   {"", func(w http.ResponseWriter) { _ = http.NewResponseController(w).Flush() }, streamed},
		"hijack":    {"", func(w http.ResponseWriter) { _, _, _ = w.(http.Hijacker).Hijack() }, streamed},
		"long wait": {"text/event-stream", func(http.ResponseWriter) { time.Sleep(2 * time.Second) }, streamed},
	} {
		synctest.Test(t, func(t *testing.T) {
			group := loadertest.NewGroup(t, loaders.Config{})
			load := fetchNumbers(t, group, loaders.Options{})
			get(t.Context(), middleware.Scope(group)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				ctx := r.Context()
				derived := reqscope.Enable(ctx)
				got := []int64{load(ctx), load(derived)}
				w.Header().Set("Content-Type", c.contentType)
				c.respond(w)
				message, done := reqscope.Open(ctx)
				defer done()
				got = append(got, load(ctx), load(ctx), load(derived), load(message), load(message))
				if fmt.Sprint(got) != c.want {
					t.Errorf("%s: the values are from fetches %v, want %s", name, got, c.want)
				}
			})), "Accept", urqlAccepts)
		})
	}
}

func TestAWatchedResponseKeepsTheServersAbilities(t *testing.T) {
	gone := make(chan struct{})
	server := httptest.NewServer(middleware.Scope(loadertest.NewGroup(t, loaders.Config{}))(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		defer close(gone)
		fmt.Fprint(w, http.NewResponseController(w).SetWriteDeadline(time.Time{}))
		w.(http.Flusher).Flush()
		<-w.(interface{ CloseNotify() <-chan bool }).CloseNotify()
	})))
	defer server.Close()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Accept", urqlAccepts)
	response, err := server.Client().Do(request)
	if err != nil {
		t.Fatal(err)
	}
	got, err := io.ReadAll(io.LimitReader(response.Body, 5))
	_ = response.Body.Close()
	if string(got) != "<nil>" {
		t.Errorf("read %q, %v", got, err)
	}
	<-gone
}
