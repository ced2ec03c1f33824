package service

import (
	_ "embed" // for the front page
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/99designs/gqlgen/graphql/playground"
	"github.com/go-chi/chi/v5"
	chimiddleware "github.com/go-chi/chi/v5/middleware"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"

	"github.com/fanin-go/fanin/example-server/api"
	"github.com/fanin-go/fanin/example-server/data"
	fanin "github.com/fanin-go/fanin/graph"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/promexport"
	"github.com/fanin-go/fanin/middleware"
)

func routes(group *loaders.Group, store *data.Store, feed *data.Feed) http.Handler {
	router := chi.NewRouter()
	router.Use(chimiddleware.Recoverer, viewer, middleware.Scope(group))
	router.Handle("/query", api.NewHandler(group, store, feed))
	router.Get("/users", users(group, store))
	router.Get("/", front)
	router.Get("/graphiql", playground.Handler("fanin", "/query"))

	// A public service serves these on a port that only operators reach.
	metrics := prometheus.NewRegistry()
	metrics.MustRegister(promexport.NewCollector(group), collectors.NewGoCollector())
	router.Handle("/metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}))
	router.Mount("/debug", middleware.Debug(group))
	router.Get("/healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	return router
}

//go:embed front.html
var frontPage []byte

// front serves a page that needs no internet, which GraphiQL does.
func front(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_, _ = w.Write(frontPage) // it fails only if the client has gone
}

// viewer stands in for authentication: it believes the X-Org-ID header.
func viewer(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if header := r.Header.Get("X-Org-ID"); header != "" {
			org, err := strconv.ParseInt(header, 10, 64)
			if err != nil {
				http.Error(w, "X-Org-ID is not an org's id", http.StatusBadRequest)
				return
			}
			r = r.WithContext(data.WithViewerOrg(r.Context(), strconv.FormatInt(org, 10)))
		}
		next.ServeHTTP(w, r)
	})
}

// users is a plain handler. Its goroutines' loads still leave as one batch.
func users(group *loaders.Group, store *data.Store) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ids, err := parseIDs(strings.Join(r.URL.Query()["ids"], ","))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		found := make([]*data.User, len(ids))
		var loads errgroup.Group
		for i, id := range ids {
			loads.Go(func() (err error) {
				found[i], err = fanin.Nullable(store.Users.Load(r.Context(), id))
				return err
			})
		}
		if err := loads.Wait(); err != nil {
			if r.Context().Err() == nil {
				group.Logger().Error("loading users failed", "error", err)
			}
			http.Error(w, "the database failed", http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(found) // it fails only if the client has gone
	}
}

const maxIDs = 1000

func parseIDs(list string) ([]int64, error) {
	var ids []int64
	for text := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || r == ' ' }) {
		id, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return nil, fmt.Errorf("ids: %.40q is not an id; send a list such as ids=1,2,3", text)
		}
		if ids = append(ids, id); len(ids) > maxIDs {
			return nil, fmt.Errorf("ids: the limit is %d", maxIDs)
		}
	}
	return ids, nil
}
