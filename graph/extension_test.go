package graph_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/99designs/gqlgen/graphql"

	"github.com/fanin-go/fanin/graph"
	"github.com/fanin-go/fanin/internal/scope"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/reqscope"
)

func isOpen(ctx context.Context) bool {
	return scope.From(ctx).Scope != nil
}

func TestQueryUsesTheRequestsScope(t *testing.T) {
	s := newService(t, loaders.Options{})
	ctx, done := reqscope.Open(t.Context())
	defer done()
	s.users.Prime(ctx, 1, &user{Name: "primed"})

	want(t, ask(ctx, s.server, `{user(id:1){name}}`), `{"data":{"user":{"name":"primed"}}}`)
	if !isOpen(ctx) {
		t.Error("the operation closed a scope that it did not open")
	}
}

func TestQueryOpensAndClosesAScopeWithoutTheMiddleware(t *testing.T) {
	s := newService(t, batchesOf(2))
	ask(t.Context(), s.server, `{a:user(id:1){name} b:user(id:2){name}}`)
	s.wantBatches(t, []int{1, 2})
	if isOpen(<-s.contexts) {
		t.Error("the scope is still open")
	}
}

func TestScopeClosesWhenAnotherExtensionPanics(t *testing.T) {
	for _, query := range []string{`{user(id:1){name}}`, `subscription{posted{id}}`} {
		for _, inResponse := range []bool{false, true} {
			s := newService(t, loaders.Options{})
			s.server.SetRecoverFunc(func(_ context.Context, cause any) error { return fmt.Errorf("%v", cause) })
			s.server.AroundOperations(func(ctx context.Context, _ graphql.OperationHandler) graphql.ResponseHandler {
				fail := func(ctx context.Context) *graphql.Response { s.contexts <- ctx; panic("broken") }
				if !inResponse {
					fail(ctx)
				}
				return func(inner context.Context) *graphql.Response {
					if !isOpen(inner) { // gqlgen passes on only the context that reached the executor
						inner = ctx
					}
					return fail(inner)
				}
			})
			ask(t.Context(), s.server, query)
			if isOpen(<-s.contexts) {
				t.Errorf("%s, panic in the response handler %t: the scope is still open", query, inResponse)
			}
		}
	}
}

func TestQueriesPayNothingPerField(t *testing.T) {
	s := newService(t, loaders.Options{})
	ext := graph.Extension(s.group)
	if _, ok := ext.(graphql.FieldInterceptor); ok {
		t.Error("the extension intercepts every field")
	}
	var called atomic.Bool
	s.server.AroundOperations(func(ctx context.Context, next graphql.OperationHandler) graphql.ResponseHandler {
		// The extension's wrappers would panic here, outside any field.
		op := graphql.GetOperationContext(ctx)
		resolve := func(context.Context) (any, error) { called.Store(true); return nil, nil }
		if n := testing.AllocsPerRun(100, func() { _, _ = op.ResolverMiddleware(ctx, resolve) }); n != 0 {
			t.Errorf("a field costs %v allocations", n)
		}
		return next(ctx)
	})
	want(t, ask(t.Context(), s.server, `{__typename}`), `{"data":{"__typename":"Query"}}`)
	if !called.Load() {
		t.Error("the field middleware was not measured")
	}
}

func TestNilGroupFailsAtStartUp(t *testing.T) {
	if err := graph.Extension(nil).Validate(nil); err == nil || !strings.Contains(err.Error(), "NewGroup") {
		t.Errorf("Validate = %v", err)
	}
}

func TestEachWebsocketOperationHasAFreshScope(t *testing.T) {
	s := newService(t, loaders.Options{})
	// An application's own scope around the upgrade lasts as long as the socket.
	start := dial(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, done := reqscope.OpenNew(r.Context())
		defer done()
		s.server.ServeHTTP(w, r.WithContext(ctx))
	}))
	want(t, start(`{user(id:1){name}}`)(), `{"data":{"user":{"name":"user 1"}}}`)
	s.rename(1, "renamed")
	want(t, start(`{user(id:1){name}}`)(), `{"data":{"user":{"name":"renamed"}}}`)
	if isOpen(<-s.contexts) {
		t.Error("the first operation's scope is still open")
	}
}

func TestStreamedOperationsStillUseTheCaches(t *testing.T) {
	for name, over := range map[string]streamer{"websocket": overWebsocket, "sse": overSSE} {
		t.Run(name, func(t *testing.T) {
			s := newService(t, cached)
			for range 2 {
				want(t, over(t, s.handler(), `{user(id:1){name}}`)(), `{"data":{"user":{"name":"user 1"}}}`)
			}
			s.wantBatches(t, []int{1})
		})
	}
}

func TestDeferFlushesEarlyAndSharesOneBatch(t *testing.T) {
	for name, over := range map[string]streamer{"sse": overSSE, "multipart": overMultipart, "websocket": overWebsocket} {
		t.Run(name, func(t *testing.T) {
			s := newService(t, batchesOf(20))
			release := make(chan struct{})
			s.before = func(context.Context) error { <-release; return nil }
			next := over(t, s.handler(), `{posts(authors:`+toJSON(upTo(20))+`){id ... @defer {author{name}}}}`)

			first := next() // while the fetch is held
			ctx := <-s.contexts
			open := isOpen(ctx)
			close(release)
			if !strings.Contains(first, `"hasNext":true`) || !open {
				t.Fatalf("scope open: %t, after the first payload %s", open, first)
			}
			var rest strings.Builder
			for payload := next(); payload != ""; payload = next() {
				rest.WriteString(payload)
			}
			for _, id := range upTo(20) {
				if !strings.Contains(rest.String(), fmt.Sprintf(`"user %d"`, id)) {
					t.Fatalf("author %d is missing from %s", id, &rest)
				}
			}
			s.wantBatches(t, upTo(20))
			if name != "multipart" && isOpen(ctx) { // that one is the middleware's to close
				t.Error("the scope outlived the last payload")
			}
		})
	}
}

func TestScopeClosesWhenPostLeavesDeferredPayloadsUnread(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, loaders.Options{})
		ctx, endRequest := context.WithCancel(t.Context())
		if body := ask(ctx, s.server, `{posts(authors:[1]){... @defer {author{name}}}}`); !strings.Contains(body, `"hasNext":true`) {
			t.Fatalf("nothing was deferred: %s", body)
		}
		endRequest()
		synctest.Wait()
		if isOpen(<-s.contexts) {
			t.Error("the scope is still open")
		}
	})
}

// The schema is generated with a worker_limit of 10. A synctest bubble fails if
// it leaves a goroutine behind.
func TestLongListFinishesUnderAWorkerLimit(t *testing.T) {
	query := `{posts(authors:` + toJSON(upTo(1000)) + `){author{name}}}`
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, loaders.Options{})
		if body := ask(t.Context(), s.handler(), query); strings.Count(body, `"user `) != 1000 || strings.Contains(body, "errors") {
			t.Errorf("body = %.300s", body)
		}
		if got := slices.Sorted(slices.Values(slices.Concat(s.take()...))); !slices.Equal(got, upTo(1000)) {
			t.Errorf("fetched %d keys, want each of 1000 once", len(got))
		}
	})
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, loaders.Options{})
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var fetches atomic.Int64
		s.before = func(ctx context.Context) error {
			if fetches.Add(1) < 30 {
				return nil
			}
			cancel()
			<-ctx.Done()
			return ctx.Err()
		}
		if body := ask(ctx, s.handler(), query); !strings.Contains(body, "context canceled") {
			t.Errorf("body = %.300s", body)
		}
		if n := len(slices.Concat(s.take()...)); n == 0 || n > 300 {
			t.Errorf("fetched %d keys around the cancellation", n)
		}
	})
}

func TestMutationPayloadsShowEachWriteWithoutInvalidation(t *testing.T) {
	for name, opts := range map[string]loaders.Options{"private": {}, "cached": cached} {
		t.Run(name, func(t *testing.T) {
			s := newService(t, opts)
			ask(t.Context(), s.handler(), `{user(id:1){name}}`)
			want(t, ask(t.Context(), s.handler(), `mutation{a:rename(id:1,name:"a"){author{name}} b:rename(id:1,name:"b"){author{name}}}`),
				`{"data":{"a":{"author":{"name":"a"}},"b":{"author":{"name":"b"}}}}`)
		})
	}
}

func TestMutationRootFieldsStartWithAnEmptyMemo(t *testing.T) {
	s := newService(t, loaders.Options{})
	var seen []string
	s.server.AroundRootFields(func(ctx context.Context, next graphql.RootResolver) graphql.Marshaler {
		seen = append(seen, must(s.users.Load(ctx, 1)).Name)
		defer s.rename(1, "changed between")
		return next(ctx)
	})
	ctx, done := reqscope.Open(t.Context())
	defer done()
	s.users.Prime(ctx, 1, &user{Name: "from before"})
	ask(ctx, s.server, `mutation{a:rename(id:1,name:"a"){author{name}} b:rename(id:1,name:"b"){id}}`)
	want(t, toJSON(seen), `["user 1","changed between"]`)
}

func TestFailedMutationDropsTheMemoToo(t *testing.T) {
	s := newService(t, loaders.Options{})
	ctx, done := reqscope.Open(t.Context())
	defer done()
	ask(ctx, s.server, `mutation{rename(id:1,name:"written",fail:true){id}}`)
	want(t, must(s.users.Load(ctx, 1)).Name, "written")
}

func TestMutationPayloadKeepsItsMemo(t *testing.T) {
	s := newService(t, loaders.Options{})
	ask(t.Context(), s.handler(), `mutation{rename(id:1,name:"a"){a:author{name} b:author{name} batchAuthor{name}}}`)
	s.wantBatches(t, []int{1}, []int{1}) // the resolver's, then the payload's
}

func TestUsageIsShownOnlyToThoseAllowed(t *testing.T) {
	type staffKey struct{}
	s := newService(t, cached, graph.WithUsage(func(ctx context.Context) bool { return ctx.Value(staffKey{}) != nil }))
	want(t, ask(t.Context(), s.handler(), `{user(id:1){id}}`), `{"data":{"user":{"id":1}}}`)

	s.server.AroundResponses(func(ctx context.Context, next graphql.ResponseHandler) *graphql.Response {
		graphql.RegisterExtension(ctx, "other", 1)
		return next(ctx)
	})
	want(t, ask(context.WithValue(t.Context(), staffKey{}, true), s.handler(), `{posts(authors:[1,2]){batchAuthor{id}}}`),
		`{"data":{"posts":[{"batchAuthor":{"id":1}},{"batchAuthor":{"id":2}}]},"extensions":{"fanin":{"loaders":[`+
			`{"loader":"user","loads":2,"memoHits":0,"processHits":1,"redisHits":0,"batches":1,"stale":0}]},"other":1}}`)
}
