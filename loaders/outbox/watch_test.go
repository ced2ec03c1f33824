package outbox_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/outbox"
)

const relayGrants = "grant usage on schema box to relayer; grant select, insert, update, delete on all tables in schema box to relayer"

// once runs a new relay through its first look at the catalog and until the
// outbox is empty, and returns what it invalidated.
func (s *site) once(pool *pgxpool.Pool) []string {
	s.t.Helper()
	store := &spy{}
	i := s.instance(store)
	defer s.relay(pool, i.group)()
	i.waitForStats(s.t, "a healthy report", func(stats loaders.OutboxStats) bool { return !stats.Failing })
	s.waitUntilEmpty()
	return slices.Compact(store.take())
}

// offline returns a function that runs SQL while no relay does, and checks what
// the next one invalidates. Its role has only the documented grants.
func (s *site) offline() func(sql string, want ...string) {
	pool := connect(s.t, s.as("relayer", relayGrants), "search_path", "elsewhere")
	return func(sql string, want ...string) {
		s.t.Helper()
		s.exec(sql)
		if got := s.once(pool); !slices.Equal(got, want) {
			s.t.Errorf("%s\ninvalidated %q, want %q", sql, got, want)
		}
	}
}

func (s *site) version() (n int) {
	succeed(s.t, s.pool.QueryRow(s.t.Context(), "select current_setting('server_version_num')::int / 10000").Scan(&n))
	return n
}

const partitionedUsers = `create table users (id int8, name text) partition by range (id);
	create table low partition of users for values from (0) to (100)`

func TestChangesToPartitionsInvalidateOnce(t *testing.T) {
	s := newSite(t, partitionedUsers+"; create table high as select 100::int8 id, 'old' as name", withRules(userRule))
	invalidates := s.offline()
	const attach, detach = "alter table users attach partition high for values from (100) to (200);", "alter table users detach partition high;"
	for _, sql := range []string{
		attach, "truncate high", detach + attach, detach, attach, "drop table high",
		"create table high partition of users for values from (100) to (200) partition by range (id)",
		"create table deep partition of high default", "truncate high", "alter table users alter name type text using 'new'",
	} {
		invalidates(sql, "every user")
		invalidates("insert into users values (1)", "user 1")
	}
}

func TestChangesToATableInvalidateOnce(t *testing.T) {
	s := newSite(t, usersTable+"; create type mood as enum ('glad'); alter table users add mood mood", withRules(userRule))
	invalidates := s.offline()
	for _, sql := range []string{
		"alter table users alter name type text using upper(name)",
		"alter table users drop name, add name text",
		"alter table users add other text; alter table users rename name to x; alter table users rename other to name",
		"alter type mood rename value 'glad' to 'sad'",
		"alter table users rename to away; alter table away rename to users",
		"alter table users disable trigger all; delete from users where id = 9; alter table users enable trigger all",
		"create table child () inherits (users)", "truncate child", "alter table child no inherit users",
		"alter table child inherit users", "drop table child",
	} {
		s.exec(sql)
		if got := s.once(s.pool); !slices.Equal(got, []string{"every user"}) {
			t.Errorf("%s\ninvalidated %q", sql, got)
		}
		s.once(s.pool) // sees the triggers that the first has mended
		invalidates("update users set name = 'new' where id = 1", "user 1")
	}
}

func TestMaintenanceInvalidatesNothing(t *testing.T) {
	s := newSite(t, partitionedUsers+"; create table posts (id int8); create table drafts () inherits (posts); drop table drafts",
		withRules(userRule, outbox.Rule{Table: "posts", Columns: []string{"id"}, Kind: "post"}))
	invalidates := s.offline()
	invalidates("insert into users values (1)", "user 1")
	for _, sql := range []string{
		"vacuum", "analyze", "vacuum freeze", "vacuum full", "create index on users (name)", "reindex table low",
		"grant select on users to relayer", "create table other (id int8); truncate other; drop table other", s.outbox.SQL(),
	} {
		invalidates(sql)
	}
}

func TestAKindIsInvalidatedForAsLongAsWritesGoUnrecorded(t *testing.T) {
	s := newUsersSite(t)
	invalidates := s.offline()
	var trigger string
	succeed(t, s.pool.QueryRow(t.Context(), "select min(tgname::text) from pg_trigger where tgrelid = 'users'::regclass").Scan(&trigger))
	for _, sql := range []string{
		"alter table users disable trigger all",
		"alter table users enable replica trigger " + trigger,
		"drop trigger " + trigger + " on users",
		"drop function box." + trigger + " cascade",
		"create table next as table users; alter table users rename to former; alter table next rename to users",
		"create schema attic; alter table users set schema attic; create table users as table attic.users",
	} {
		invalidates(sql, "every user")
		invalidates("update users set name = 'unseen' where id = 1", "every user")
		invalidates(s.outbox.SQL(), "every user")
		invalidates("update users set name = 'seen' where id = 1", "user 1")
	}
	invalidates(s.outbox.DropSQL())
	invalidates(s.outbox.SQL(), "every user")
}

func TestARelayRestoresTriggersThatWereNotTurnedOff(t *testing.T) {
	s := newUsersSite(t)
	invalidates := s.offline()
	for sql, write := range map[string]string{
		"create table child () inherits (users)": "insert into child values (7)",
		"alter table users enable trigger all":   "set local session_replication_role = replica; update users set name = 'new' where id = 7",
	} {
		invalidates(sql, "every user")
		s.once(s.pool) // sees the triggers that the first has mended
		invalidates(write, "user 7")
	}
}

func TestARunningRelaySeesTheCatalogChange(t *testing.T) {
	s, redis := newUsersSite(t), servertest.Redis(t)
	reader := s.instance(newStore(t, redis.Addr))
	s.relay(connect(t, s.as("relayer", relayGrants)), s.instance(newStore(t, redis.Addr)).group)
	reader.name(1)
	for _, step := range [][2]string{
		{"alter table users alter name type text using 'rewritten'", "rewritten"},
		{"alter table users disable trigger all; update users set name = 'off'", "off"},
		{"update users set name = 'still off'", "still off"},
	} {
		s.exec(step[0])
		reader.waitFor(t, 1, step[1])
	}
}

func TestAnOutboxOfTheFirstReleaseIsRelayedAndUpgraded(t *testing.T) {
	released := string(must(os.ReadFile("testdata/format1.sql"))) // for userRule
	s := &site{t: t, url: servertest.Postgres(t), outbox: must(outbox.New(withRules(userRule)))}
	s.pool = connect(t, s.url)
	s.exec(usersTable + ";" + released + "delete from box.fanin_outbox; delete from users where id = 2")
	invalidates := s.offline()
	invalidates("select", "every user", "user 2")

	i := s.instance(&spy{})
	stop := s.relay(s.pool, i.group)
	i.waitForStats(t, "the first look", func(stats loaders.OutboxStats) bool { return stats.Relayed == 1 })
	s.exec("alter table users alter name type text using 'new'")
	i.waitForStats(t, "the rewrite", func(stats loaders.OutboxStats) bool { return stats.Relayed == 2 })
	stop()

	invalidates(s.outbox.SQL(), "every user")
	invalidates("delete from users where id = 3", "user 3") // with no new grant
	invalidates(released+"delete from users where id = 4", "user 4")
}

func TestARuleOnAVirtualColumnIsRefused(t *testing.T) {
	s := newUsersSite(t)
	if s.version() < 18 {
		t.Skip("virtual columns came with Postgres 18")
	}
	const add = "alter table users add twice int8 generated always as (id * 2) "
	s.outbox = must(outbox.New(withRules(outbox.Rule{Table: "users", Columns: []string{"twice"}, Kind: "user"})))
	s.exec(add + "virtual")
	refused(t, s.outbox.Apply(t.Context(), s.pool), "make it a stored generated column")

	invalidates := s.offline()
	invalidates("alter table users drop twice;"+add+"stored;"+s.outbox.SQL(), "every user")
	invalidates("delete from users where id = 3", "user 3", "user 6")
	invalidates("alter table users alter twice set expression as (id * 3)", "every user")
	invalidates("alter table users drop twice;"+add+"virtual", "every user")
	invalidates("select", "every user")
}

func TestAPartitionCanBeAForeignTable(t *testing.T) {
	s := newSite(t, partitionedUsers+"; create table remote (id int8, name text); create extension postgres_fdw", outbox.Config{})
	server := s.pool.Config().ConnConfig
	s.exec(strings.NewReplacer("@host", server.Host, "@db", server.Database, "@user", server.User, "@password", server.Password).Replace(`
		do $$ begin execute format('create server far foreign data wrapper postgres_fdw options (host %L, port %L, dbname %L)',
			'@host', current_setting('port'), '@db'); end $$;
		create user mapping for current_user server far options (user '@user', password '@password');
		create foreign table high partition of users for values from (100) to (200) server far options (table_name 'remote')`))
	s.outbox = must(outbox.New(withRules(userRule)))
	succeed(t, s.outbox.Apply(t.Context(), s.pool))
	invalidates := s.offline()
	invalidates("select", "every user")
	invalidates("insert into users values (1), (101)", "user 1", "user 101")
	invalidates("delete from high", "user 101")
	invalidates(s.outbox.SQL())
}
