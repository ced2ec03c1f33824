package middleware_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/go-chi/chi/v5"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/middleware"
)

func Example() {
	type appLoaders struct {
		names *loaders.Loader[string, string]
	}
	group, err := loaders.NewGroup(loaders.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer group.Close(context.Background())
	app := &appLoaders{names: loaders.New(group, "name", loaders.Func(func(_ context.Context, ids []string) (map[string]string, error) {
		fmt.Println("fetch", ids)
		return map[string]string{"7": "user 7"}, nil
	}), loaders.Options{})}

	router := chi.NewRouter()
	router.Use(middleware.Scope(group), middleware.Inject(app))
	router.Get("/users/{id}", func(_ http.ResponseWriter, r *http.Request) {
		names := middleware.Loaders[appLoaders](r.Context()).names
		for range 2 { // the second load is answered by the scope
			fmt.Println(names.Load(r.Context(), r.PathValue("id")))
		}
	})

	router.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/users/7", nil))
	// Output:
	// fetch [7]
	// user 7 <nil>
	// user 7 <nil>
}
