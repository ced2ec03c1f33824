package outbox_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/outbox"
)

func siteAt(t *testing.T, url, tables string) *site {
	s := &site{t: t, url: url, pool: connect(t, url), outbox: must(outbox.New(withRules(userRule)))}
	s.exec(tables + ";" + s.outbox.SQL() + "delete from box.fanin_outbox")
	return s
}

func TestASubscriberKeepsNoBacklogAndStaysFresh(t *testing.T) {
	server := servertest.OwnPostgres(t)
	must(connect(t, server.URL).Exec(t.Context(), "alter system set wal_level = logical"))
	succeed(t, server.Restart())
	publisher := siteAt(t, must(server.NewDatabase()), usersTable)
	subscriber := siteAt(t, must(server.NewDatabase()), usersTable)
	publisher.exec("create publication everything for all tables")
	publisher.exec("select pg_create_logical_replication_slot('copy', 'pgoutput')")
	subscriber.exec(fmt.Sprintf("create subscription copy connection '%s' publication everything with (create_slot = false, copy_data = false)", publisher.url))
	replicate := func(name string) {
		publisher.exec("update users set name = $1 where id = 1", name)
		servertest.Eventually(t, "the write to arrive", func() bool { return subscriber.exec("select from users where name = $1", name) > 0 })
	}

	for id := range 100 {
		publisher.exec("update users set name = 'new' where id = $1", id)
	}
	replicate("first")
	if n := subscriber.pending(); n != 1 && subscriber.version() < 16 {
		t.Errorf("the subscriber holds %d rows, and scans them for each deletion", n)
	}
	publisher.once(publisher.pool)
	publisher.exec("alter table users disable trigger all")
	replicate("second")
	if n := subscriber.pending(); n != 1 {
		t.Errorf("the subscriber holds %d rows, want one for the kind", n)
	}
	if got := subscriber.once(subscriber.pool); !slices.Equal(got, []string{"every user"}) {
		t.Errorf("the subscriber's first relay invalidated %q", got)
	}

	// Both sides' relays register the same kind, which must not stop the worker.
	const register = "insert into box.fanin_partitioned_kinds values ('note')"
	subscriber.exec(register)
	publisher.exec(register)
	store := &spy{}
	subscriber.relay(subscriber.pool, subscriber.instance(store).group)
	servertest.Eventually(t, "a write to be relayed by its id", func() bool {
		publisher.exec("update users set name = 'third' where id = 1")
		return slices.Contains(store.take(), "user 1")
	})
}

func TestARelayRefusesAStandby(t *testing.T) {
	server := servertest.OwnPostgres(t)
	s := siteAt(t, server.URL, usersTable)
	running := s.instance(&spy{})
	s.relay(s.pool, running.group)
	running.waitForStats(t, "a healthy report", func(stats loaders.OutboxStats) bool { return !stats.Failing })

	var directory string
	succeed(t, s.pool.QueryRow(t.Context(), "show data_directory").Scan(&directory))
	succeed(t, os.WriteFile(filepath.Join(directory, "standby.signal"), nil, 0o666))
	succeed(t, os.Chmod(filepath.Join(directory, "standby.signal"), 0o666)) // the server may run as another user
	succeed(t, server.Restart())
	s.pool.Reset()

	late := s.instance(&spy{})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- s.outbox.Relay(ctx, s.pool, late.group) }()
	servertest.Eventually(t, "the relay to end or report", func() bool { return len(result) > 0 || late.group.Stats().Outbox != nil })
	cancel()
	refused(t, <-result, "on a standby")

	// One that has worked waits for the failover to end.
	running.waitForStats(t, "the failure to show", func(stats loaders.OutboxStats) bool { return stats.Failing })
	s.exec("select pg_promote()")
	s.exec("delete from users where id = 1")
	s.waitUntilEmpty()
}
