package promexport_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/loadertest"
	"github.com/fanin-go/fanin/loaders/promexport"
	"github.com/fanin-go/fanin/reqscope"
)

var echo = loaders.Positional(func(_ context.Context, keys []string) ([]string, []error) { return keys, nil })

func scrape(registry *prometheus.Registry) string {
	w := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return w.Body.String()
}

func ExampleNewCollector() {
	group, err := loaders.NewGroup(loaders.Config{Namespace: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	defer group.Close(context.Background())
	registry := prometheus.NewRegistry()
	registry.MustRegister(promexport.NewCollector(group))

	users := loaders.New(group, "user", echo, loaders.Options{})
	ctx, done := reqscope.Open(context.Background())
	users.LoadMany(ctx, []string{"a", "b", "c"})
	done()

	for line := range strings.Lines(scrape(registry)) {
		if strings.HasPrefix(line, "fanin_source_keys_total") {
			fmt.Print(line)
		}
	}
	// Output: fanin_source_keys_total{group="shop",loader="user"} 3
}

func TestTwoGroupsShareARegistryAndShowNoKeyOrPartition(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	for _, namespace := range []string{"shop", "blog"} {
		group := loadertest.NewGroup(t, loaders.Config{Namespace: namespace})
		registry.MustRegister(promexport.NewCollector(group))
		tenant := loaders.PartitionBy(func(context.Context) (string, error) { return "secret tenant", nil })
		users := loaders.New(group, "user", echo, loaders.Options{Share: tenant})
		ctx, done := reqscope.Open(t.Context())
		for range 3 {
			_, _ = users.Load(ctx, "secret key")
		}
		done()
	}
	text := scrape(registry)
	for _, line := range []string{
		`fanin_hits_total{group="shop",layer="memo",loader="user"} 2`,
		`fanin_batch_size_keys_bucket{group="blog",loader="user",le="1"} 1`,
	} {
		if !strings.Contains(text, line+"\n") {
			t.Errorf("no line %s in\n%s", line, text)
		}
	}
	if strings.Contains(text, "secret") {
		t.Errorf("a key or a partition is in\n%s", text)
	}
	if problems, err := testutil.GatherAndLint(registry); err != nil || len(problems) > 0 {
		t.Errorf("lint: %v, %v", problems, err)
	}
}
