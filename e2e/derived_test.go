package e2e

import (
	"strings"
	"testing"

	"github.com/fanin-go/fanin/internal/servers/servertest"
)

func TestAPermissionTakesOneStatementForEachTable(t *testing.T) {
	for cache, again := range map[string]int64{"all": 0, "none": 3} {
		in := deploy(t).start(cache)
		const query = `{ posts(after: %d, first: 105) { editableBy(userId: 7) } }`
		in.query(query, 600) // Statements are judged once.
		// The posts and their users. With no cache, the permission loads the posts again.
		// A machine that stalls can split a batch, so each try takes new posts.
		after := 600
		servertest.Eventually(t, "-cache "+cache+" takes no statement too many", func() bool {
			after += 300
			run := func() { in.query(query, after) }
			cold := in.statements(run)
			return cold == max(2, again) && in.statements(run) == again
		})
	}
}

func TestAPermissionIsRevokedByAWriteToAnyRowThatItRead(t *testing.T) {
	d := deploy(t)
	in := d.start("all")
	const user, post = 200_001, 5001
	defer func() { must(d.db.Exec(t.Context(), `delete from fanin_example.users where id = $1`, user)) }()
	for _, step := range []struct{ write, want string }{
		{`select $1::int8`, "false"},
		{`insert into fanin_example.users select $1, 'New', 'new@example.com', 'pro', org_id
			from fanin_example.users where id = (select author_id from fanin_example.posts where id = 5001)`, "true"},
		{`update fanin_example.users set plan = 'free' where id = $1`, "false"},
	} {
		must(d.db.Exec(t.Context(), step.write, user))
		servertest.Eventually(t, "a cached "+step.want, func() (is bool) {
			return in.statements(func() {
				is = strings.Contains(in.query(`{ posts(after: %d, first: 1) { editableBy(userId: %d) } }`, post-1, user), step.want)
			}) == 0 && is
		})
	}
}
