package released_test

import (
	"slices"
	"testing"

	"github.com/fanin-go/fanin/internal/servers/servertest"
)

var (
	// ruled are the loaders that both versions have rules for.
	ruled = []string{"int", "string", "struct", "tenant"}
	// common adds one whose column only the current version can watch.
	common = slices.Concat(ruled, []string{"bytea"})
	// all are the loaders of a current peer under -watch.
	all = slices.Concat(common, []string{"newInt", "newTenant", "newWhole"})
)

const update = `update things set value = gen_random_uuid() where row_number = 1`

// writes make every shape of row that an outbox holds, and can be repeated.
var writes = []struct {
	name, sql string
	everyRow  bool
}{
	{name: "an update", sql: update},
	{name: "an insert", sql: `insert into things select *, gen_random_uuid() from keys where row_number = 3`},
	{name: "a delete", sql: `delete from things where row_number = 1`},
	{name: "a change of id", sql: `update things set (row_number, n, name, token, active, day, digest, tenant) =
		(select * from keys where row_number = 1) where row_number = 3`},
	{name: "more than MaxRows", everyRow: true, sql: `do $$ begin for i in 1..11 loop ` + update + `; end loop;
		update things set value = gen_random_uuid(); end $$`},
	{name: "a truncation", everyRow: true, sql: `truncate things`},
	{name: "a refill", everyRow: true, sql: `insert into things select *, gen_random_uuid() from keys where row_number < 3`},
}

func (d *deployment) pending() (n int) {
	must(0, d.db.QueryRow(d.t.Context(), `select count(*) from shop_outbox.fanin_outbox`).Scan(&n))
	return n
}

func (d *deployment) awaitRelayed() {
	d.t.Helper()
	servertest.Eventually(d.t, "the outbox is empty", func() bool { return d.pending() == 0 })
}

// drain runs a relay until the outbox is empty.
func (p *peer) drain(command string) {
	p.t.Helper()
	if p.pending() == 0 {
		p.t.Fatal("no row is pending")
	}
	p.do(command)
	p.awaitRelayed()
	p.do("stop")
}

// readers says which loaders of each peer the triggers cover.
type readers map[*peer][]string

func (r readers) warm() {
	for p, loaders := range r {
		p.warm(loaders...)
	}
}

func (r readers) wantFresh(after string) {
	for p, loaders := range r {
		p.wantFresh(after, loaders...)
	}
}

// eachWrite checks that relay brings each write to every reader.
func (d *deployment) eachWrite(r readers, relay func()) {
	for _, write := range writes {
		r.warm()
		d.exec(write.sql)
		relay()
		for p := range r {
			if !write.everyRow {
				p.wantCached(write.name, bystander, ruled...)
			}
		}
		r.wantFresh(write.name)
	}
}

// deployReleased returns a released peer that has installed its outbox, and has no relay running.
func deployReleased(t *testing.T) (*deployment, *peer) {
	d := deploy(t)
	released := d.start("released")
	released.do("apply")
	released.drain("relay")
	return d, released
}

func TestACurrentRelayTakesTheReleasedOutbox(t *testing.T) {
	d, released := deployReleased(t)
	current := d.start("current")
	both := readers{released: ruled, current: ruled}
	// A relay with rules begins by invalidating their kinds, which would hide a lost row.
	d.eachWrite(both, func() { current.drain("relay bare") })

	current = d.start("current")
	both[current] = ruled
	both.warm()
	d.exec(update)
	current.do("relay")
	d.awaitRelayed()
	both.wantFresh("a relay with rules")
	d.eachWrite(both, d.awaitRelayed)
}

func TestStartUpgradesTheReleasedOutbox(t *testing.T) {
	d, released := deployReleased(t)
	released.warm(ruled...)
	for _, write := range writes {
		d.exec(write.sql)
	}
	current := d.start("current", "-watch")
	current.do("start")
	d.awaitRelayed()
	both := readers{released: common, current: all}
	both.wantFresh("the upgrade")
	d.eachWrite(both, d.awaitRelayed)

	// A released instance that restarts puts its own functions back.
	released.do("apply")
	d.eachWrite(both, d.awaitRelayed)
}

func TestAReleasedRelayTakesTheCurrentOutbox(t *testing.T) {
	d := deploy(t)
	released, current := d.start("released"), d.start("current", "-watch")
	current.do("apply")
	current.drain("relay") // which also lists its partitioned kinds for other relays
	d.eachWrite(readers{released: common, current: all}, func() { released.drain("relay") })
}
