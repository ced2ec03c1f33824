package servertest_test

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/fanin-go/fanin/internal/servers/servertest"
)

func TestPostgresKeepsItsDataOverARestart(t *testing.T) {
	server := servertest.OwnPostgres(t)
	run := func(url, sql string) {
		conn, err := pgx.Connect(t.Context(), url)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close(t.Context())
		if _, err := conn.Exec(t.Context(), sql); err != nil {
			t.Fatal(err)
		}
	}
	run(server.URL, "create table kept ()")
	if err := server.Restart(); err != nil {
		t.Fatal(err)
	}
	run(servertest.PgBouncer(t, server.URL), "table kept")
}

func TestADroppedReplyLeavesItsCommandDone(t *testing.T) {
	proxy := servertest.Proxy(t, servertest.Redis(t).Addr)
	client := redis.NewClient(&redis.Options{Addr: proxy.Addr, MaxRetries: -1})
	defer client.Close()
	first := client.Incr(t.Context(), "n").Val()
	proxy.DropReplies()
	lost := client.Incr(t.Context(), "n").Err()
	proxy.Restore()
	if last := client.Incr(t.Context(), "n").Val(); first != 1 || lost == nil || last != 3 {
		t.Errorf("got %d, %v and %d; want 1, an error and 3", first, lost, last)
	}
}
