package middleware_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/loadertest"
	"github.com/fanin-go/fanin/middleware"
)

func TestDebugServesJSONWithNoKeyValueOrPartition(t *testing.T) {
	group := loadertest.NewGroup(t, loaders.Config{})
	tenant := loaders.PartitionBy(func(context.Context) (string, error) { return "secret tenant", nil })
	users := loaders.New(group, "user", echo, loaders.Options{Share: tenant, ProcessTTL: time.Minute})
	get(t.Context(), scoped(group, func(ctx context.Context) { _, _ = users.Load(ctx, "secret key") }))

	for _, accept := range []string{"", "*/*", "application/json"} {
		w := get(t.Context(), middleware.Debug(group), "Accept", accept)
		var stats loaders.Stats
		if err := json.Unmarshal(w.Body.Bytes(), &stats); err != nil || w.Header().Get("Content-Type") != "application/json" {
			t.Fatalf("Accept %q: %v in %v %s", accept, err, w.Header(), w.Body)
		}
		if l := stats.Loaders[0]; l.Name != "user" || l.SourceKeys != 1 || strings.Contains(w.Body.String(), "secret") {
			t.Errorf("Accept %q: body = %s", accept, w.Body)
		}
	}
}

func TestDebugPageIsLockedDown(t *testing.T) {
	w := get(t.Context(), middleware.Debug(loadertest.NewGroup(t, loaders.Config{})), "Accept", "text/html,application/xhtml+xml,*/*;q=0.8")
	for header, want := range map[string]string{
		"Content-Type": "text/html", "Content-Security-Policy": "default-src 'none'", "Vary": "Accept", "Cache-Control": "no-store",
	} {
		if got := w.Header().Get(header); !strings.HasPrefix(got, want) || strings.Contains(got, "unsafe") {
			t.Errorf("%s = %q", header, got)
		}
	}
}

func TestDebugIsReadOnly(t *testing.T) {
	h := middleware.Debug(loadertest.NewGroup(t, loaders.Config{}))
	for method, want := range map[string]int{http.MethodHead: http.StatusOK, http.MethodPost: http.StatusMethodNotAllowed, http.MethodDelete: http.StatusMethodNotAllowed} {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(method, "/", nil))
		if w.Code != want {
			t.Errorf("%s: status %d, want %d", method, w.Code, want)
		}
	}
}
