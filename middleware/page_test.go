package middleware_test

import (
	"context"
	"errors"
	"html"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/go-chi/chi/v5"
	"github.com/redis/go-redis/v9"

	"github.com/fanin-go/fanin/cache/redisstore"
	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/loadertest"
	"github.com/fanin-go/fanin/middleware"
)

// render opens h in headless Chromium, deep under a prefix, and returns the
// page's markup and text after a few polls. It fails on anything in the browser's
// console, which is where a script error or a breach of the policy goes.
func render(t *testing.T, h http.Handler) (markup, text string) {
	t.Helper()
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatal(err)
		}
		t.Skip("chromium is not on PATH")
	}
	router := chi.NewRouter()
	router.Mount("/admin/v1/debug", h)
	router.NotFound(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("the page asked for %s", r.URL) })
	server := httptest.NewServer(router)
	defer server.Close()

	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--user-data-dir=" + t.TempDir(),
		"--enable-logging=stderr", "--virtual-time-budget=4500", "--dump-dom",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // Chromium refuses root otherwise
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	var console strings.Builder
	cmd := exec.CommandContext(ctx, chromium, append(args, server.URL+"/admin/v1/debug")...)
	cmd.Stderr, cmd.WaitDelay = &console, 10*time.Second
	out, err := cmd.Output()
	if err != nil || strings.Contains(console.String(), ":CONSOLE") {
		t.Fatalf("chromium: %v\n%s", err, &console)
	}
	markup = regexp.MustCompile(`(?s)<(script|style)>.*?</(script|style)>`).ReplaceAllString(string(out), "")
	text = html.UnescapeString(strings.Join(strings.Fields(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(markup, " ")), " "))
	if broken := regexp.MustCompile(`NaN|undefined|Infinity|null|secret`).FindString(markup); broken != "" {
		t.Errorf("%q is in the page: %s", broken, markup)
	}
	return markup, text
}

func wantText(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("no %q in: %s", pattern, text)
		}
	}
}

// underLoad returns the debug handler, with a burst of concurrent requests before
// each poll. The browser's clock is virtual, so load in real time would miss it.
func underLoad(group *loaders.Group, request func(context.Context)) http.Handler {
	debug := middleware.Debug(group)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var burst sync.WaitGroup
		for range 8 {
			burst.Go(func() { get(context.Background(), scoped(group, request)) })
		}
		burst.Wait()
		debug.ServeHTTP(w, r)
	})
}

func TestPageShowsAHealthyGroupUnderLoad(t *testing.T) {
	t.Parallel()
	const name = `<img src=x onerror="alert(1)">`
	group := loadertest.NewGroup(t, loaders.Config{Namespace: "shop"})
	cached := loaders.New(group, "user", echo, loaders.Options{Share: loaders.Public, ProcessTTL: time.Hour})
	private := loaders.New(group, name, echo, loaders.Options{})
	loaders.New(group, "unused", echo, loaders.Options{})

	markup, text := render(t, underLoad(group, func(ctx context.Context) {
		keys := []string{"secret 1", "secret 2", "secret 3"}
		cached.LoadMany(ctx, keys)
		private.LoadMany(ctx, keys)
	}))
	wantText(t, text, `fanin shop Live`, `Nothing needs attention`, `Loads [1-9][\d.]*/s`, `0 leaders Followers 0`, `Capacity 64 MiB Entries 3`,
		`user public memo process 1 h`, `Process \d+%`, regexp.QuoteMeta(name)+` private`, `Mean keys 3 Queued now 0`, `Wait to leave \d`, `last [1-9] s`)
	if strings.Contains(markup, "<img") {
		t.Error("a loader's name became markup")
	}
	if !regexp.MustCompile(`<polygon class="process" points="(\S+ ){6}`).MatchString(markup) {
		t.Errorf("no chart has a history: %s", markup)
	}
}

func TestPageSaysWhatIsWrong(t *testing.T) {
	t.Parallel()
	store := miniredis.RunT(t)
	store.SetError("broken")
	client := redis.NewClient(&redis.Options{Addr: store.Addr()})
	defer client.Close()
	failing := loadertest.NewGroup(t, loaders.Config{Namespace: "shop", Store: redisstore.New(client), Logger: slog.New(slog.DiscardHandler)})
	failing.ReportOutbox(loaders.OutboxStats{Pending: 12, LagMs: 42_000, Failing: true})
	remote := loaders.New(failing, "remote", echo, loaders.Options{Share: loaders.Public, RedisTTL: time.Hour, Version: "1"})
	looped := loaders.New(failing, "looped", echo, loaders.Options{})
	job := loaders.New(failing, "job", echo, loaders.Options{})
	_, _ = loaders.New(failing, "once", echo, loaders.Options{}).Load(t.Context(), "secret")

	broken := loaders.New(failing, "broken", loaders.Func(func(context.Context, []string) (map[string]string, error) {
		return nil, errors.New("secret")
	}), loaders.Options{})
	servertest.Eventually(t, "the breaker opens", func() bool {
		get(t.Context(), scoped(failing, func(ctx context.Context) { _, _ = remote.Load(ctx, "secret") }))
		return failing.Stats().Breaker == "open"
	})

	_, text := render(t, underLoad(failing, func(ctx context.Context) {
		for _, key := range []string{"secret 1", "secret 2", "secret 3", "secret 4", "secret 5"} {
			_, _ = looped.Load(ctx, key)
		}
		_, _ = broken.Load(ctx, "secret")
		_, _ = job.Load(context.Background(), "secret")
	}))
	wantText(t, text, `The Redis breaker is (half-)?open`, `outbox relay is failing`, `outbox is lagging\. Its oldest write has waited 42 s`,
		`[^:] looped sends batches of one`, `[^:] job is loaded outside a scope`, `Earlier: once is loaded outside a scope`,
		`broken has had errors\. Source errors: \d`, `invalidation log could not be read`)
}

func TestPageShowsAStuckLeaderAndItsFollowers(t *testing.T) {
	t.Parallel()
	group := loadertest.NewGroup(t, loaders.Config{})
	release := make(chan struct{})
	held := loaders.New(group, "held", loaders.Func(func(context.Context, []string) (map[string]string, error) {
		<-release
		return nil, nil
	}), loaders.Options{Share: loaders.Public, ProcessTTL: time.Hour, SourceTimeout: loaders.NoTimeout})
	var requests sync.WaitGroup
	defer requests.Wait()
	defer close(release)
	for range 20 {
		requests.Go(func() { get(t.Context(), scoped(group, func(ctx context.Context) { _, _ = held.Load(ctx, "secret") })) })
	}
	servertest.Eventually(t, "the leader is five seconds old", func() bool {
		age := group.Stats().Process.OldestLeaderAgeMs
		return age != nil && *age > 5000
	})

	_, text := render(t, middleware.Debug(group))
	wantText(t, text, `A leader is stuck`, `1 leader Followers 19 Oldest leader [\d.]+ (s|min)`)
}

func TestPageSaysWhenItCannotUpdate(t *testing.T) {
	t.Parallel()
	debug := middleware.Debug(loadertest.NewGroup(t, loaders.Config{}))
	var served atomic.Int64
	_, text := render(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if served.Add(1) <= 2 { // the page, and its first poll
			debug.ServeHTTP(w, r)
		}
	}))
	wantText(t, text, `Not updating`, `No loader has been declared`)
}
