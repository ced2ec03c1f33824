package graph_test

import (
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/fanin-go/fanin/cache/redisstore"
	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/loadertest"
	"github.com/fanin-go/fanin/loaders/pg"
)

func TestMain(m *testing.M) { servertest.Main(m) }

// instance returns a group on the Redis at addr.
func instance(t *testing.T, addr string) *loaders.Group {
	client := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { client.Close() })
	return loadertest.NewGroup(t, loaders.Config{
		Namespace: "test", Store: redisstore.New(client), ReadTimeout: time.Minute, WriteTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler),
	})
}

func TestEventsAndOperationsSeeAnotherInstancesWrite(t *testing.T) {
	pool := must(pgxpool.New(t.Context(), servertest.Postgres(t)))
	t.Cleanup(pool.Close)
	must(pool.Exec(t.Context(), `create table users (id bigint primary key, name text not null); insert into users values (1, 'first')`))
	addr := servertest.Redis(t).Addr
	declare := func(group *loaders.Group) *loaders.Loader[int, *user] {
		return loaders.New(group, "user", pg.One(pool, `select id, name from users where id = any($1)`, func(u *user) int { return u.ID }),
			loaders.Options{Share: loaders.Public, ProcessTTL: time.Hour, RedisTTL: time.Hour})
	}
	writer := declare(instance(t, addr))
	s := &service{group: instance(t, addr), events: make(chan []*post), contexts: make(chan context.Context, 100)}
	s.users = declare(s.group)
	s.serve(s.schema())

	nextEvent := overSSE(t, s.handler(), `subscription{posted{author{name}}}`)
	start := dial(t, s.handler())
	readers := []func(name string){
		func(name string) {
			s.events <- []*post{{AuthorID: 1}}
			want(t, nextEvent(), `{"data":{"posted":[{"author":{"name":"`+name+`"}}]}}`)
		},
		func(name string) { want(t, start(`{user(id:1){name}}`)(), `{"data":{"user":{"name":"`+name+`"}}}`) },
	}
	for round, name := range []string{"a", "b", "c", "d"} {
		// The subscription is already waiting for its next event.
		must(pool.Exec(t.Context(), `update users set name = $1`, name))
		if err := writer.Invalidate(t.Context(), 1); err != nil {
			t.Fatal(err)
		}
		readers[round%2](name)
		readers[1-round%2](name)
		readers[1](name)
	}
	if l := s.group.Stats().Loaders[0]; l.Batches != 8 {
		t.Errorf("%d statements for 4 writes; want one for each event, and one for each pair of queries", l.Batches)
	}
}

func TestResponseSaysWhenItUsedStaleData(t *testing.T) {
	s := newServiceIn(instance(t, servertest.Redis(t).Addr),
		loaders.Options{Share: loaders.Public, RedisTTL: 50 * time.Millisecond, StaleFor: time.Hour, Version: "1"})
	var down atomic.Bool
	s.before = func(context.Context) error {
		if down.Load() {
			return loaders.ErrUnavailable
		}
		return nil
	}
	const query, data = `{user(id:1){name}}`, `{"data":{"user":{"name":"user 1"}}`
	want(t, ask(t.Context(), s.handler(), query), data+`}`)
	<-s.contexts

	down.Store(true)
	servertest.Eventually(t, "the value has expired and is served stale", func() bool {
		defer func() { <-s.contexts }()
		return ask(t.Context(), s.handler(), query) == data+`,"extensions":{"fanin":{"stale":true}}}`
	})

	// An event fails before it shows a value from before its write.
	next := overSSE(t, s.handler(), `subscription{postedWithContext{author{name}}}`)
	s.events <- []*post{{AuthorID: 1}}
	if payload := next(); strings.Contains(payload, "user 1") {
		t.Errorf("payload %s", payload)
	}
}
