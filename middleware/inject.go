package middleware

import (
	"context"
	"fmt"
	"net/http"
	"reflect"
)

type injectKey[T any] struct{}

// Inject returns middleware that puts the application's struct of loaders in
// each request's context, for [Loaders] to find. Declare the loaders once: their
// request state is in the scope, not in the struct.
func Inject[T any](loaders *T) func(http.Handler) http.Handler {
	if loaders == nil {
		panic(fmt.Sprintf("fanin: middleware.Inject was given a nil %T", loaders))
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), injectKey[T]{}, loaders)))
		})
	}
}

// Loaders returns the *T that [Inject] put in the context. It panics if there is
// none, which is a fault in the router's wiring.
func Loaders[T any](ctx context.Context) *T {
	loaders, ok := ctx.Value(injectKey[T]{}).(*T)
	if !ok {
		panic(fmt.Sprintf("fanin: no *%v in this context; add middleware.Inject to the router", reflect.TypeFor[T]()))
	}
	return loaders
}
