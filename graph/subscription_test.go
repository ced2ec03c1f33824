package graph_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"

	"github.com/99designs/gqlgen/graphql"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/reqscope"
)

// eachDispatch runs test on each way in which gqlgen can deliver an event. The
// query asks for the name of each post's author.
func eachDispatch(t *testing.T, opts loaders.Options, test func(t *testing.T, s *service, query string)) {
	for _, c := range []struct {
		name, field string
		plain       bool
	}{
		{"no event contexts in the schema", "posted", true},
		{"field with an event context", "postedWithContext", false},
		{"field beside one with an event context", "posted", false},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newService(t, opts)
			if c.plain { // hides the optional interface by which gqlgen chooses
				s.serve(struct{ graphql.ExecutableSchema }{s.schema()})
			}
			test(t, s, `subscription{posts:`+c.field+`{author{name}}}`)
		})
	}
}

func TestEachEventIsFreshAndBatched(t *testing.T) {
	for name, over := range map[string]streamer{"websocket": overWebsocket, "sse": overSSE} {
		t.Run(name, func(t *testing.T) {
			eachDispatch(t, batchesOf(2), func(t *testing.T, s *service, query string) {
				next := over(t, s.handler(), query)
				for i := range 3 {
					s.wantEvent(t, next, i)
				}
			})
		})
	}
}

// wantEvent renames user 1, publishes posts by users 1 and 2, and checks the payload.
func (s *service) wantEvent(t *testing.T, next func() string, n int) {
	t.Helper()
	name := fmt.Sprint("name ", n)
	s.rename(1, name)
	s.events <- []*post{{AuthorID: 1}, {AuthorID: 2}}
	want(t, next(), `{"data":{"posts":[{"author":{"name":"`+name+`"}},{"author":{"name":"user 2"}}]}}`)
	s.wantBatches(t, []int{1, 2})
}

func TestMemoryIsFlatOverTenThousandEvents(t *testing.T) {
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	s := newService(t, batchesOf(2))
	next := overWebsocket(t, s.handler(), `subscription{posts:posted{author{name}}}`)
	var warm int64
	for i := range 10_000 {
		if i == 1000 {
			warm = heap()
		}
		s.wantEvent(t, next, i)
	}
	// Keeping only each event's scope would take twice this.
	if growth := heap() - warm; growth > 9000*32 {
		t.Errorf("the heap grew by %d bytes", growth)
	}
}

func TestLoadBeforeAnEventArrivesDoesNotAgeIt(t *testing.T) {
	s := newService(t, loaders.Options{})
	s.serve(struct{ graphql.ExecutableSchema }{s.schema()})
	waiting := make(chan context.Context, 2)
	s.server.AroundResponses(func(ctx context.Context, next graphql.ResponseHandler) *graphql.Response {
		_, _ = s.users.Load(ctx, 1)
		waiting <- ctx
		return next(ctx)
	})
	next := overSSE(t, s.handler(), `subscription{posted{author{name}}}`)
	ctx := <-waiting
	s.rename(1, "renamed")
	s.events <- []*post{{AuthorID: 1}}
	want(t, next(), `{"data":{"posted":[{"author":{"name":"renamed"}}]}}`)
	if isOpen(ctx) {
		t.Error("the event's scope is still open")
	}
}

func TestSubscriptionResolversGoroutineHasNoMemo(t *testing.T) {
	eachDispatch(t, cached, func(t *testing.T, s *service, query string) {
		overWebsocket(t, s.handler(), query)
		ctx := <-s.contexts
		for _, name := range []string{"first", "second"} {
			s.rename(1, name)
			want(t, must(s.users.Load(ctx, 1)).Name, name)
		}
		scoped, done := reqscope.Open(ctx)
		done()
		if isOpen(scoped) {
			t.Error("reqscope.Open in the goroutine reused the stream's scope")
		}
		if n := s.group.Stats().Loaders[0].Unscoped; n > 0 {
			t.Errorf("%d loads were counted as outside a scope", n)
		}
	})
}

func TestSubscriptionsScopeClosesWithItsStream(t *testing.T) {
	s := newService(t, loaders.Options{})
	next := overWebsocket(t, s.handler(), `subscription{posted{id}}`)
	ctx := <-s.contexts
	s.events <- nil
	next()
	open := isOpen(ctx)
	close(s.events)
	if last := next(); last != "" || !open || isOpen(ctx) {
		t.Errorf("last payload %q; open before it %t, and after %t", last, open, isOpen(ctx))
	}
}

// A write notifies at its commit, and is invalidated some time later.
func TestEventShowsAWriteThatIsNotYetInvalidated(t *testing.T) {
	eachDispatch(t, cached, func(t *testing.T, s *service, query string) {
		next := overWebsocket(t, s.handler(), query)
		stream := <-s.contexts
		ask(t.Context(), s.handler(), `{user(id:1){name}}`)
		for _, name := range []string{"first", "second"} {
			s.rename(1, name)
			s.events <- []*post{{AuthorID: 1}}
			want(t, next(), `{"data":{"posts":[{"author":{"name":"`+name+`"}}]}}`)
			message, done := reqscope.Open(stream)
			want(t, must(s.users.Load(message, 1)).Name, name)
			done()
		}
	})
}
