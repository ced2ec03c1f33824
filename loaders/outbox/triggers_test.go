package outbox_test

import (
	"context"
	"database/sql/driver"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/outbox"
)

func TestEverySortOfWriteIsRecorded(t *testing.T) {
	s := newSite(t, usersTable+`; create table posts (id serial, author int8 references users on delete cascade on update set null)`,
		outbox.Config{Rules: []outbox.Rule{userRule, {Table: "posts", Columns: []string{"author"}, Kind: "posts"}}})
	invalidates := s.watch(func(g *loaders.Group) { declareKind[int64](g, "posts", loaders.Options{}) })

	invalidates("insert into users values (101)", "user 101")
	invalidates("update users set name = 'new' where id < 3", "user 1", "user 2")
	invalidates("update users set id = 102 where id = 101", "user 101", "user 102")
	invalidates("delete from users where id = 102", "user 102")
	invalidates("update users set name = 'none' where false")
	invalidates("insert into users values (3), (103) on conflict (id) do update set name = 'upserted'", "user 103", "user 3")
	invalidates("begin; update users set name = 'undone' where id = 1; rollback")
	invalidates("insert into posts (author) values (null)")
	invalidates("update posts set author = 4", "posts 4")
	invalidates("update users set id = 104 where id = 4", "posts 4", "user 104", "user 4")
	invalidates("update posts set author = 5", "posts 5")
	invalidates("delete from users where id = 5", "posts 5", "user 5")
	must(s.pool.CopyFrom(t.Context(), pgx.Identifier{"users"}, []string{"id"}, pgx.CopyFromRows([][]any{{201}, {202}})))
	invalidates("select", "user 201", "user 202")
	invalidates("truncate users cascade", "every posts", "every user")
}

func TestAWritersRoleAndSettingsDoNotMatter(t *testing.T) {
	s := newSite(t, usersTable+"; create table days (id serial, day date)",
		outbox.Config{Rules: []outbox.Rule{userRule, {Table: "days", Columns: []string{"day"}, Kind: "day"}}})
	invalidates := s.watch(func(g *loaders.Group) { declareKind[string](g, "day", loaders.Options{}) })
	s.as("writer", "grant all on users to writer")

	invalidates("set local role writer; update users set name = 'new' where id = 1", "user 1")
	invalidates(`create schema own; create function own.concat(int8) returns text language sql as 'select ''9''';
		set local search_path = own, pg_catalog; update public.users set name = 'new' where id = 2`, "user 2")
	invalidates("set local session_replication_role = replica; update users set name = 'new' where id = 3", "user 3")
	invalidates("set transaction isolation level serializable; update users set name = 'new' where id = 4; reset all; delete from users where id = 5", "user 4", "user 5")
	invalidates("set local datestyle = 'German'; insert into days values (default, '2024-02-29'); select 1 / (lastval() = 1)::int", "day 2024-02-29")
}

func TestIDsTakeTheKindsSpelling(t *testing.T) {
	type pair struct {
		Name string
		Flag bool
	}
	s := newSite(t, "create extension citext; create table things (email citext, code char(5), uid text, flag bool)", outbox.Config{Rules: []outbox.Rule{
		{Table: "things", Columns: []string{"email"}, Kind: "email"},
		{Table: "things", Columns: []string{"code"}, Kind: "code"},
		{Table: "things", Columns: []string{"uid"}, Kind: "uid"},
		{Table: "things", Columns: []string{"email", "flag"}, Kind: "pair"},
		{Table: "things", Columns: []string{"flag"}, Kind: "undeclared"},
	}})
	invalidates := s.watch(func(g *loaders.Group) {
		declareKind[string](g, "email", loaders.Options{Spelling: loaders.FoldCase})
		declareKind[string](g, "code", loaders.Options{Spelling: loaders.TrimPadding})
		declareKind[string](g, "uid", loaders.Options{Spelling: loaders.UUIDText})
		declareKind[pair](g, "pair", loaders.Options{})
	})
	invalidates("insert into things values ('One@Example.com', 'ab', 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11')",
		"code ab", "email one@example.com", "uid a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")
	invalidates("insert into things values ('A,b', null, 'no uuid', true)", `email a\,b`, "every uid", "every undeclared", `pair A\,b,true`)
}

// publicID is "usr_7" in the program, and 7 in the database.
type publicID string

func (id publicID) Value() (driver.Value, error) { return strings.TrimPrefix(string(id), "usr_"), nil }

func TestAnIDWithAValueMethodInvalidatesItsKind(t *testing.T) {
	s := newSite(t, usersTable, outbox.Config{Rules: []outbox.Rule{{Table: "users", Columns: []string{"id"}, Kind: "account"}}})
	invalidates := s.watch(func(g *loaders.Group) { declareKind[publicID](g, "account", loaders.Options{}) })
	invalidates("delete from users where id = 7", "every account")
}

func TestPartitionedAndInheritedTablesAreCovered(t *testing.T) {
	s := newSite(t, `create table users (id int8, name text) partition by range (id);
		create table low partition of users for values from (0) to (100);
		create table staff (id int8); create table interns () inherits (staff)`,
		outbox.Config{Rules: []outbox.Rule{userRule, {Table: "staff", Columns: []string{"id"}, Kind: "user"}}})
	invalidates := s.offline()

	invalidates("insert into users values (1)", "user 1")
	invalidates("insert into low values (2)", "user 2")
	invalidates(`create table high partition of users for values from (100) to (200);
		set local session_replication_role = replica; insert into high values (101)`, "every user", "user 101")
	invalidates("update users set id = 102 where id = 2", "user 102", "user 2")
	invalidates("truncate low", "every user")
	invalidates("insert into interns values (7)", "user 7")
	invalidates("delete from staff", "user 7")

	succeed(t, s.outbox.Apply(t.Context(), s.pool))
	invalidates("select", "every user")
	invalidates("truncate high", "every user")
}

func TestALargeTransactionInvalidatesItsKind(t *testing.T) {
	s := newSite(t, usersTable, outbox.Config{MaxRows: 3, Rules: []outbox.Rule{userRule}})
	s.exec("insert into users select generate_series(101, 20000)")
	if n := s.pending(); n != 4 {
		t.Fatalf("the outbox has %d rows, want 4", n)
	}
	s.exec("delete from box.fanin_outbox")

	invalidates := s.watch(nil)
	invalidates("update users set name = 'new' where id <= 4", "every user")
	invalidates("update users set name = 'new' where id <= 3", "user 1", "user 2", "user 3")
	invalidates("begin; savepoint s; delete from users; rollback to s; delete from users where id = 9; commit", "user 9")
}

func TestAColumnCanNameAPartition(t *testing.T) {
	s := newSite(t, "create table members (viewer text)",
		outbox.Config{MaxRows: 3, Rules: []outbox.Rule{{Table: "members", Columns: []string{"viewer"}, Partition: true}}})
	partitioned := loaders.Options{Share: loaders.PartitionBy(func(context.Context) (string, error) { return "a", nil })}

	// Another release has a kind that the working relay does not.
	other := s.instance(&spy{})
	declareKind[int64](other.group, "report", partitioned)
	stop := s.relay(s.pool, other.group)
	other.waitForStats(t, "the relay to start", func(loaders.OutboxStats) bool { return true })
	stop()

	invalidates := s.watch(func(g *loaders.Group) { declareKind[int64](g, "note", partitioned) })
	invalidates("insert into members values ('a'), (''), (null)", "partition a")
	invalidates("update members set viewer = 'b' where viewer = 'a'", "partition a", "partition b")
	invalidates("insert into members select 'c' from generate_series(1, 9)", "every note", "every report", "partition c")
	invalidates("truncate members", "every note", "every report")
}

func TestLaterChangesToATableNeverFailAWrite(t *testing.T) {
	s := newUsersSite(t)
	invalidates := s.offline()
	invalidates("alter table users rename to people", "every user")
	invalidates("delete from people where id = 1", "user 1")
	invalidates("alter table people rename id to number; delete from people where number = 2", "every user")
	invalidates("alter table people drop number; insert into people values ('new')", "every user")
	invalidates(s.outbox.DropSQL() + "insert into people values ('unwatched'); truncate people")
}

func TestNamesAreQuoted(t *testing.T) {
	const odd = `A "b" 'c' \ %s $1 $fanin$ $fanin_rule$;` + "\n--"
	name := pgx.Identifier{odd}.Sanitize()
	s := newUsersSite(t)
	s.exec(strings.ReplaceAll("create schema @; create table @.@ (@ int8)", "@", name))
	s.outbox = must(outbox.New(outbox.Config{Schema: odd, Rules: []outbox.Rule{{Schema: odd, Table: odd, Columns: []string{odd}, Kind: odd}}}))
	succeed(t, s.outbox.Apply(t.Context(), connect(t, s.url, "standard_conforming_strings", "off")))
	s.exec("drop table box.fanin_outbox; create view box.fanin_outbox as table " + name + ".fanin_outbox; delete from box.fanin_outbox")

	invalidates := s.watch(func(g *loaders.Group) { declareKind[int64](g, odd, loaders.Options{}) })
	invalidates("insert into "+name+"."+name+" values (7)", odd+" 7")
}
