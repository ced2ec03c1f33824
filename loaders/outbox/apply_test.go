package outbox_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders/outbox"
)

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("the error is %v, want one with %q", err, want)
	}
}

func withRules(rules ...outbox.Rule) outbox.Config { return outbox.Config{Schema: "box", Rules: rules} }

func TestWrongConfigsAreRefused(t *testing.T) {
	id := []string{"id"}
	for want, config := range map[string]outbox.Config{
		"Schema is empty":          {},
		"1 to 63 bytes":            {Schema: strings.Repeat("s", 64)},
		"negative":                 {Schema: "box", Interval: -1},
		"either Kind or Partition": withRules(outbox.Rule{Table: "users", Columns: id}),
		"rule 2":                   withRules(userRule, outbox.Rule{Table: "users", Columns: id, Kind: "user", Partition: true}),
		"set Partition":            withRules(outbox.Rule{Table: "users", Columns: id, Kind: "user", Prefix: "user:"}),
		"one column":               withRules(outbox.Rule{Table: "users", Columns: []string{"a", "b"}, Partition: true}),
		"the Table":                withRules(outbox.Rule{Columns: id, Kind: "user"}),
		"a column":                 withRules(outbox.Rule{Table: "users", Columns: []string{"i\x00d"}, Kind: "user"}),
	} {
		_, err := outbox.New(config)
		refused(t, err, want)
	}
}

func TestWrongRulesFailAtApplyAndChangeNothing(t *testing.T) {
	s := newSite(t, usersTable+"; create view names as table users; alter table users add doc jsonb", outbox.Config{})
	for want, rule := range map[string][2]string{
		`no table "absent"`:       {"absent", "id"},
		"Rule.Schema":             {"public.users", "id"},
		"views cannot be watched": {"names", "id"},
		`no column "ID"`:          {"users", "ID"},
		"cannot be an id":         {"users", "doc"},
	} {
		box := must(outbox.New(withRules(userRule, outbox.Rule{Table: rule[0], Columns: rule[1:], Kind: "user"})))
		refused(t, box.Apply(t.Context(), s.pool), want)
	}
	s.exec("delete from users")
	if n := s.pending(); n != 0 {
		t.Errorf("a failed apply left a trigger, which wrote %d rows", n)
	}
}

func TestInstancesCanApplyAtOnce(t *testing.T) {
	s := &site{t: t, url: servertest.Postgres(t)}
	s.pool = connect(t, s.url, "default_transaction_isolation", "serializable", "pool_max_conns", "6")
	s.exec(usersTable)
	box := must(outbox.New(withRules(userRule, userRule)))
	var instances errgroup.Group
	for range 6 {
		instances.Go(func() error { return box.Apply(t.Context(), s.pool) })
	}
	succeed(t, instances.Wait())
	s.exec(box.SQL()) // as a migration tool would
	s.exec("delete from users where id = 1")
	if n := s.pending(); n != 2 {
		t.Errorf("the outbox has %d rows, want one for the new trigger and one for the write", n)
	}
}

func TestApplyDoesNotHoldUpWriters(t *testing.T) {
	s := newUsersSite(t)
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	long := must(s.pool.Begin(ctx))
	defer func() { _ = long.Rollback(ctx) }()
	must(long.Exec(ctx, "delete from users where id = 1"))
	succeed(t, s.outbox.Apply(ctx, s.pool)) // with nothing to add, it needs no lock

	var applying errgroup.Group
	applying.Go(func() error {
		return must(outbox.New(withRules(outbox.Rule{Table: "users", Columns: []string{"name"}, Kind: "name"}))).Apply(ctx, s.pool)
	})
	servertest.Eventually(t, "Apply to wait", func() bool { return s.exec("select from pg_locks where not granted") > 0 })
	must(s.pool.Exec(ctx, "delete from users where id = 2"))
	succeed(t, long.Commit(ctx))
	succeed(t, applying.Wait())
}

func TestANewerOutboxIsLeftAlone(t *testing.T) {
	s := newUsersSite(t)
	s.exec("comment on table box.fanin_outbox is 'fanin outbox, format 2'")
	refused(t, s.outbox.Apply(t.Context(), s.pool), "format 2")
}

func TestTheDocumentedGrantsAreEnough(t *testing.T) {
	s := newSite(t, usersTable, outbox.Config{})
	s.outbox = must(outbox.New(withRules(userRule)))
	migrator := s.as("migrator", "drop schema box cascade; create schema box authorization migrator; alter table users owner to migrator")
	succeed(t, s.outbox.Apply(t.Context(), connect(t, migrator)))

	relayer := s.as("relayer", "grant usage on schema box to relayer; grant select, insert, update, delete on all tables in schema box to relayer")
	i := s.instance(&spy{})
	s.relay(connect(t, relayer), i.group)
	s.exec("delete from users")
	s.waitUntilEmpty()
}

func TestApplyOutwaitsAutovacuumWhileWritersGoOn(t *testing.T) {
	s := &site{t: t, url: servertest.OwnPostgres(t).URL}
	s.pool = connect(t, s.url)
	s.exec(`create table users (id int8) with (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1, fillfactor = 10);
		insert into users select generate_series(1, 50000); delete from users where id % 2 = 0`)
	s.exec("alter system set autovacuum_naptime = 1")
	s.exec("select pg_reload_conf()")
	s.pool.Reset() // a session that ends reports its statistics
	servertest.Eventually(t, "autovacuum", func() bool {
		return s.exec("select from pg_stat_progress_vacuum where relid = 'users'::regclass") > 0
	})

	var applying errgroup.Group
	applying.Go(func() error { return must(outbox.New(withRules(userRule))).Apply(t.Context(), s.pool) })
	var mode string
	servertest.Eventually(t, "Apply to wait", func() bool {
		return s.pool.QueryRow(t.Context(), "select mode from pg_locks where not granted and relation = 'users'::regclass").Scan(&mode) == nil
	})
	if mode != "ShareUpdateExclusiveLock" {
		t.Fatalf("Apply waits for a %s, behind which writers queue", mode)
	}
	succeed(t, applying.Wait())
}
