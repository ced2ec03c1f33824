package outbox_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/outbox"
)

func TestWhenSkipsUpdatesOfOtherColumns(t *testing.T) {
	rule := userRule
	rule.When = []string{"name", "doc", "price"}
	s := newSite(t, usersTable+"; alter table users add seen int, add doc json, add price numeric default 1.0", withRules(rule))
	expect := s.watch(nil)
	expect("update users set seen = 1")
	expect("update users set name = name where id = 1")
	expect("update users set name = 'new' where id = 2", "user 2")
	expect(`update users set doc = '{}' where id = 3`, "user 3")
	expect(`update users set doc = '{}' where id = 3`)
	expect("update users set price = 1.00 where id = 4", "user 4")
	expect("update users set id = 500 where id = 5", "user 5", "user 500")
	expect("insert into users values (600); delete from users where id = 6", "user 6", "user 600")
}

func TestARuleWithoutColumnsInvalidatesItsKind(t *testing.T) {
	s := newSite(t, usersTable+"; create table plans (name text, seen int); insert into plans values ('a'), ('b')",
		withRules(outbox.Rule{Table: "plans", Kind: "user", When: []string{"name"}}))
	s.exec("update plans set name = name || 'x'")
	if n := s.pending(); n != 1 {
		t.Errorf("%d rows for one transaction", n)
	}
	s.exec("delete from box.fanin_outbox")
	expect := s.watch(nil)
	expect("update plans set seen = 1")
	expect("delete from plans", "every user")
}

func TestAPrefixBuildsThePartitionsName(t *testing.T) {
	s := newSite(t, usersTable, withRules(outbox.Rule{Table: "users", Columns: []string{"id"}, Partition: true, Prefix: `it's\$fanin$:`}))
	s.watch(nil)("delete from users where id = 7", `partition it's\$fanin$:7`)
}

func TestAnOldInstancesApplyNarrowsNoTrigger(t *testing.T) {
	rules := func(when, prefix string) outbox.Config {
		return withRules(
			outbox.Rule{Table: "users", Columns: []string{"id"}, Kind: "user", When: strings.Fields(when)},
			outbox.Rule{Table: "users", Columns: []string{"id"}, Partition: true, Prefix: prefix, When: []string{"role"}})
	}
	s := newSite(t, usersTable+"; alter table users add email text, add role text", rules("name email", "new:"))
	succeed(t, must(outbox.New(rules("name", "old:"))).Apply(t.Context(), s.pool))
	s.exec("delete from box.fanin_outbox")
	expect := s.watch(nil)
	expect("update users set email = 'a@example.com' where id = 1", "user 1")
	expect("update users set role = 'admin' where id = 1", "partition new:1", "partition old:1")
}

func TestAStarWatchesEverySchemaAndThoseToCome(t *testing.T) {
	tenant := func(name string) string {
		return fmt.Sprintf("create schema %[1]s; create table %[1]s.users (id int8);", name)
	}
	s := newSite(t, tenant("a")+tenant(`"B b"`), withRules(outbox.Rule{Schema: "*", Table: "users", Columns: []string{"id"}, Kind: "user"}))
	s.exec(`insert into a.users values (1); insert into "B b".users values (2)`)
	if n := s.pending(); n != 2 {
		t.Fatalf("%d rows for two writes", n)
	}
	s.exec(tenant("c"))
	i := s.instance(&spy{})
	s.relay(s.pool, i.group)
	i.waitForStats(t, "the new table's trigger", func(loaders.OutboxStats) bool {
		return s.exec("select from pg_trigger where tgrelid = 'c.users'::regclass and tgenabled = 'A'") == 2
	})
}

func TestTimesAndBytesAreWrittenOneWay(t *testing.T) {
	s := newSite(t, "create table events (at timestamptz, day timestamp, hash bytea)",
		withRules(outbox.Rule{Table: "events", Columns: []string{"at", "day", "hash"}, Kind: "event"}))
	s.exec(`begin; set local timezone = 'Asia/Tokyo'; set local datestyle = 'German'; set local bytea_output = 'escape';
		insert into events values ('2020-01-02 12:00:00.5+09', '2020-01-02 03:04:05', '\x00ff'); commit`)
	var id []string
	succeed(t, s.pool.QueryRow(t.Context(), "select new_id from box.fanin_outbox").Scan(&id))
	if got := strings.Join(id, "|"); got != `2020-01-02 03:00:00.5+00|2020-01-02 03:04:05|\x00ff|fanin:bytea` {
		t.Errorf("the id is %s", got)
	}
}

func TestByteaIsMarkedForOlderRelays(t *testing.T) {
	s := newSite(t, "create domain hash as bytea; create table files (hash hash); create table tags (name text)", withRules(
		outbox.Rule{Table: "files", Columns: []string{"hash"}, Kind: "file"},
		outbox.Rule{Table: "tags", Columns: []string{"name"}, Kind: "tag"}))
	s.exec(`insert into files values ('\x00ff'); insert into tags values ('a')`)
	if s.exec("delete from box.fanin_outbox where (kind, cardinality(new_id)) in (('file', 2), ('tag', 1))") != 2 {
		t.Error("a domain over bytea must be marked, and text must not")
	}
	expect := s.watch(func(group *loaders.Group) {
		declareKind[[2]byte](group, "file", loaders.Options{})
		declareKind[string](group, "tag", loaders.Options{})
	})
	expect(`update files set hash = '\x0100'`, `file \\x00ff`, `file \\x0100`)
	expect("insert into tags values ('fanin:bytea')", "every tag")
}

func TestApplyReportsEveryWrongRule(t *testing.T) {
	s := newSite(t, usersTable, outbox.Config{})
	err := must(outbox.New(withRules(
		outbox.Rule{Table: "absent", Kind: "user"},
		outbox.Rule{Table: "users", Columns: []string{"uid"}, Kind: "user", When: []string{"nick"}},
	))).Apply(t.Context(), s.pool)
	for _, want := range []string{`no table "absent"`, `no column "uid"`, `no column "nick"`} {
		refused(t, err, want)
	}
}

func TestAWrongWatchIsRefusedAtDeclaration(t *testing.T) {
	for want, watched := range map[string]loaders.Watched{
		"names 2 columns": loaders.Watch("users", "id", "name"),
		"has none":        loaders.Watch("users", "id").Partition(""),
		"the Table":       loaders.Watch("public."),
		"a column":        loaders.Watch("users", "id").When(""),
	} {
		func() {
			defer func() {
				err, _ := recover().(error)
				refused(t, err, want)
			}()
			loaders.New(newGroup(nil), "user", loaders.NoSource[int64, *user](), loaders.Options{Share: loaders.Public}, watched)
		}()
	}
}
