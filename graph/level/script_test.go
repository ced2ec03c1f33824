package level_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/99designs/gqlgen/graphql"

	rich "github.com/fanin-go/fanin/graph/internal/richgraph"
)

// script is a behaviour in which nothing fails. It has a step for each field or
// directive that does more than answer. A list's keys count from zero.
type script map[string]step

type step func(context.Context, call)

func (s script) step(ctx context.Context, c call) {
	if step := s[c.field]; step != nil {
		step(ctx, c)
	}
}

func (s script) resolve(ctx context.Context, c call) (any, error) {
	s.step(ctx, c)
	return s.value(c), nil
}

// batch gives its step the number of parents as n.
func (s script) batch(ctx context.Context, calls []call) (results []any, _ error) {
	s.step(ctx, call{calls[0].field, calls[0].key, len(calls)})
	for _, c := range calls {
		results = append(results, s.value(c))
	}
	return results, nil
}

func (s script) directive(ctx context.Context, name string, next graphql.Resolver) (any, error) {
	s.step(ctx, call{field: name})
	return next(ctx)
}

func (s script) value(c call) any {
	switch c.field {
	case "label", "echo", "word", "method", "slow":
		return &c.field
	case "mustLabel":
		return c.field
	case "rank":
		return c.key + c.n
	case "things":
		return list(c.key, c.n, s.thing)
	case "edges":
		return list(c.key, 3, func(key int) *rich.Edge { return &rich.Edge{Node: s.thing(key)} })
	case "gadgets":
		return list(c.key, c.n, func(key int) *rich.Gadget {
			return &rich.Gadget{Key: key, Call: func(ctx context.Context, field string) (any, error) { return s.resolve(ctx, call{field, key, 0}) }}
		})
	case "bag":
		return map[string]any{"thing": s.thing(c.key)}
	case "change":
		return &rich.Payload{Thing: s.thing(c.n)}
	}
	return s.thing(c.key)
}

func (s script) thing(key int) *thing {
	return &thing{Key: key, Count: key, Shout: &rich.Shout{Say: func() string {
		s.step(context.Background(), call{"shout", key, 0})
		return "hey"
	}}}
}

func list[T any](parent, n int, item func(key int) T) []T {
	items := make([]T, n)
	for i := range items {
		items[i] = item(parent*n + i)
	}
	return items
}

var lastKey atomic.Int64

func newKey() int { return int(lastKey.Add(1)) }

// loads is the step of a field that loads a key of its own.
func (s *server) loads(ctx context.Context, _ call) { s.load(ctx, newKey()) }

// meet is a step that returns once n calls are in it.
func meet(n int32) step {
	var arrived atomic.Int32
	all := make(chan struct{})
	return func(context.Context, call) {
		if arrived.Add(1) == n {
			close(all)
		}
		<-all
	}
}

// gate returns a step that blocks, and one that ends that.
func gate() (wait, open step) {
	opened := make(chan struct{})
	once := sync.OnceFunc(func() { close(opened) })
	return func(context.Context, call) { <-opened }, func(context.Context, call) { once() }
}

// inBubble runs a test on a new server. Time passes there only while every goroutine
// is blocked, so no load on the machine wakes the watchdog. A deadlock fails the
// test, and so does a goroutine that is left behind.
func inBubble(t *testing.T, test func(t *testing.T, s *server)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newServer(t)) })
}

// unaided is [server.ask] for an operation that must not need the watchdog.
func (s *server) unaided(b behaviour, query string) string {
	s.t.Helper()
	began := time.Now()
	data := s.ask(b, query)
	if waited := time.Since(began); waited > 0 {
		s.t.Errorf("%.200s waited %v for a timer", query, waited)
	}
	return data
}
