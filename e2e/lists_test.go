package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/fanin-go/fanin/internal/servers/servertest"
)

func TestAClientPagesThroughAnOrgsMembers(t *testing.T) {
	d := deploy(t)
	instances := []*instance{d.start("all"), d.start("all")}
	rows, _ := d.db.Query(t.Context(), `select id::text from fanin_example.users
		where plan = 'pro' and org_id = (select org_id from fanin_example.users where id = 81) order by name, users.id`)
	want := must(pgx.CollectRows(rows, pgx.RowTo[string]))
	var got []string
	for cursor, more := "", true; more; {
		var answer struct {
			Data struct {
				User struct {
					Org struct {
						Members struct {
							TotalCount int
							Edges      []struct{ Node struct{ ID string } }
							PageInfo   struct {
								HasNextPage bool
								EndCursor   string
							}
						}
					}
				}
			}
		}
		must(0, json.Unmarshal([]byte(instances[len(got)%2].query(`{ user(id: 81) { org { members(first: 7, after: %q, plan: "pro") {
			totalCount edges { node { id } } pageInfo { hasNextPage endCursor } } } } }`, cursor)), &answer))
		page := answer.Data.User.Org.Members
		for _, edge := range page.Edges {
			got = append(got, edge.Node.ID)
		}
		if cursor, more = page.PageInfo.EndCursor, page.PageInfo.HasNextPage; page.TotalCount != len(want) || len(got) > len(want) {
			t.Fatalf("the total is %d, with %d read; want %d", page.TotalCount, len(got), len(want))
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestALevelOfListsTakesOneStatementForEachField(t *testing.T) {
	in := deploy(t).start("all")
	const query = `{ posts(after: %d, first: 30) { commentCount tags { name } author { org { members(last: 2) { %s nodes { id } } } } } }`
	in.query(query, 600, "totalCount") // Statements are judged once.
	// The posts, their counts, tags, authors and orgs, the pages, and any totals.
	for i, c := range []struct {
		total string
		want  int64
	}{{"", 6}, {"totalCount", 1}, {"totalCount", 0}} {
		if n := in.statements(func() { in.query(query, 700, c.total) }); n != c.want {
			t.Errorf("query %d took %d statements, want %d", i, n, c.want)
		}
	}
}

// The service has no Invalidate call. tagPost writes on the bare pool.
func TestAClientReadsItsOwnWriteInListsOnAnotherInstance(t *testing.T) {
	d := deploy(t)
	instances := []*instance{d.start("all"), d.start("all")}
	const query = `{ posts(after: 2000, first: 1) { commentCount tags { id } } user(id: 91) { org { members(first: 1) { nodes { name } } } } }`
	for round := range 20 {
		writer, reader, name := instances[round%2], instances[1-round%2], fmt.Sprint("A ", round)
		for _, step := range [][2]string{
			{fmt.Sprintf(`tagPost(postId: 2001, tagId: %d)`, round+1), fmt.Sprintf(`{"id":"%d"}`, round+1)},
			{`addComment(postId: 2001, authorId: 1, body: "new")`, fmt.Sprintf(`"commentCount":%d,`, round+4)},
			{fmt.Sprintf(`renameUser(id: 91, name: %q)`, name), fmt.Sprintf(`[{"name":%q}]`, name)},
		} {
			servertest.Eventually(t, "the lists are cached", func() bool { return reader.statements(func() { reader.query(query) }) == 0 })
			writer.query(`mutation { %s { id } }`, step[0])
			wantIn(t, reader.query(query), step[1])
		}
	}
	wantIn(t, instances[0].query(`mutation { tagPost(postId: 2002, tagId: 1) { tags { name } } }`), "Tag 1")
}

func TestAPostsTagsFollowBothTables(t *testing.T) {
	d := deploy(t)
	in := d.start("all")
	tags := func() string { return in.query(`{ posts(after: 0, first: 1) { tags { name } } }`) }
	for _, step := range [][2]string{
		{`insert into fanin_example.tags values (21, 'new'); insert into fanin_example.post_tags values (1, 21)`, `"new"`},
		{`update fanin_example.tags set name = 'renamed' where id = 21`, `"renamed"`},
		{`delete from fanin_example.tags where id = 21`, `[{"name":"Tag 2"},{"name":"Tag 9"}]`},
	} {
		servertest.Eventually(t, "the tags are cached", func() bool { return in.statements(func() { tags() }) == 0 })
		d.exec(step[0])
		servertest.Eventually(t, "the change shows", func() bool { return strings.Contains(tags(), step[1]) })
	}
}
