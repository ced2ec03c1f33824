package e2e

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
)

func TestFeedGoesFromPostgresToTheProcessAndToRedis(t *testing.T) {
	d := deploy(t)
	first, second := d.start("all"), d.start("all")

	var cold string
	statements := first.statements(func() { cold = first.feed(100, 20) })
	keys := first.total(sourceKeys)
	if got := strings.Count(cold, `"org":{"name":"Org `); got != 80 {
		t.Fatalf("the feed has %d orgs, want 80: %s", got, cold)
	}
	// Six are enough. A machine that is short of cores can split a level.
	if statements > 40 || keys < 190 {
		t.Errorf("a cold feed ran %d statements for %d keys", statements, keys)
	}
	if statements := first.statements(func() { wantIn(t, first.feed(100, 20), cold) }); statements != 0 || first.total(processHits) != keys {
		t.Errorf("a warm feed ran %d statements, with %d process hits for %d keys", statements, first.total(processHits), keys)
	}

	client := redis.NewClient(&redis.Options{Addr: d.redis.Addr})
	defer client.Close()
	servertest.Eventually(t, "the fills have landed", func() bool {
		return strings.Contains(client.Info(t.Context(), "commandstats").Val(), "cmdstat_set:") &&
			uint64(client.DBSize(t.Context()).Val()) >= 2*keys+5 // values, their tokens, four kinds and the log
	})
	if statements := second.statements(func() { wantIn(t, second.feed(100, 20), cold) }); statements != 0 || second.total(redisHits) != keys {
		t.Errorf("a second instance ran %d statements, with %d Redis hits for %d keys", statements, second.total(redisHits), keys)
	}
}

func TestEveryChoiceOfLayersGivesTheSameAnswer(t *testing.T) {
	d := deploy(t)
	want := d.start("none").feed(99_990, 1000)
	if got := strings.Count(want, `"title"`); got != 10 {
		t.Fatalf("got %d posts past the end, want the last 10", got)
	}
	for _, cache := range []string{"process", "redis", "all"} {
		in := d.start(cache)
		for range 2 {
			wantIn(t, in.feed(99_990, 1000), want)
		}
	}
}

func TestTwentyRequestsForOneKeyShareAFlight(t *testing.T) {
	d := deploy(t)
	in := d.start("all")
	unlock := d.lock("users")
	var requests sync.WaitGroup
	for range 20 {
		requests.Go(func() { wantIn(t, in.name(5), "User 5") })
	}
	servertest.Eventually(t, "/debug shows 1 leader and 19 followers", func() bool {
		state := in.stats().Process
		return state.ActiveLeaders == 1 && state.ActiveFollowers == 19 && state.OldestLeaderAgeMs != nil
	})
	unlock()
	requests.Wait()
	_, debug := in.get("/debug")
	wantIn(t, strings.Join(strings.Fields(debug), ""), `"process":{"activeLeaders":0,"activeFollowers":0,"oldestLeaderAgeMs":null}`)
	if reads := in.reads.Load(); reads != 1 {
		t.Errorf("they ran %d statements", reads)
	}
}

func TestCancelledRequestsCostNoConnection(t *testing.T) {
	d := deploy(t)
	in := d.start("none")
	var requests sync.WaitGroup
	for worker := range 25 {
		requests.Go(func() {
			for n := range 20 {
				id := 1000 + worker*20 + n
				if n%5 != 0 {
					wantIn(t, in.name(id), fmt.Sprint("User ", id))
					continue
				}
				// Cancel as soon as some statement has started.
				ctx, cancel := context.WithCancel(t.Context())
				go func(before int64) {
					defer cancel()
					for in.reads.Load() == before && ctx.Err() == nil {
						in.get("/healthz")
					}
				}(in.reads.Load())
				_, _, _ = in.send(ctx, http.MethodGet, fmt.Sprint("/users?ids=", id), nil)
				<-ctx.Done()
			}
		})
	}
	requests.Wait()
	if opened := in.pool.Stat().NewConnsCount(); opened > 4 {
		t.Errorf("a pool of 4 opened %d connections", opened)
	}
}

func TestNotesAreSeenOnlyByTheirOrg(t *testing.T) {
	in := deploy(t).start("all")
	const notes = `{ user(id: 3) { notes { body } } }`
	for range 2 {
		wantIn(t, in.post(notes, "X-Org-ID", "1"), `"notes":[{"body":"Note of org 1 on user 3"}]`)
		wantIn(t, in.post(notes, "X-Org-ID", "02"), `"notes":[{"body":"Note of org 2 on user 3"}]`)
		wantIn(t, in.post(notes, "X-Org-ID", "3"), `"notes":[]`)
		wantIn(t, in.post(notes), "send X-Org-ID")
	}
}

func TestRoutes(t *testing.T) {
	in := deploy(t).start("all")
	for path, want := range map[string]string{
		"/users?ids=3,0,%201,3": `"orgId":758},null,{"id":1,`,
		"/users":                `[]`,
		"/users?ids=1,x":        `"x" is not an id`,
		"/users?ids=" + strings.Repeat("1,", 1001):               "the limit is 1000",
		"/query?query=" + url.QueryEscape(`{user(id:2){email}}`): "user2@example.com",
		"/":         `<a href="/graphiql">`,
		"/graphiql": "GraphiQL",
		"/healthz":  "ok",
		"/metrics":  "fanin_",
	} {
		_, body := in.get(path)
		wantIn(t, body, want)
	}
	_, page := in.get("/debug", "Accept", "text/html")
	wantIn(t, page, "<html")
	if unscoped := in.total(func(l loaders.LoaderStats) uint64 { return l.Unscoped }); unscoped != 0 {
		t.Errorf("%d loads ran outside a scope", unscoped)
	}
}

func TestBadInputIsExplained(t *testing.T) {
	in := deploy(t).start("all")
	for query, want := range map[string]string{
		`{ user(id: 0) { name } }`:                                          `{"data":{"user":null}}`,
		`{ user(id: "abc") { name } }`:                                      "an id is a whole number",
		`{ userByEmail(email: "a\u0000") { name } }`:                        "bad key",
		`{ posts(first: 1001) { id } }`:                                     "first is 1001; use 0 to 1000",
		`{ posts(first: 1) { comments(first: -1) { id } } }`:                "first is -1",
		`{ posts(first: 1000) { comments(first: 1000) { id } } }`:           "exceeds the limit",
		`{ user(id: 1) { org { members(first: 101) { totalCount } } } }`:    "first is 101; use 0 to 100",
		`{ user(id: 1) { org { members(after: "x") { totalCount } } } }`:    "after is not a valid cursor",
		`mutation { tagPost(postId: 1, tagId: 0) { id } }`:                  "no such post or tag",
		"{" + strings.Repeat("__typename ", 10_001) + "}":                   "token limit",
		"{" + strings.Repeat(" ", 1<<20) + "__typename }":                   "too large",
		`mutation { renameUser(id: 0, name: "x") { id } }`:                  "user not found",
		`mutation { renameUser(id: 1, name: "\u0000") { id } }`:             "NUL",
		`mutation { addComment(postId: 0, authorId: 1, body: "x") { id } }`: "no such post or author",
	} {
		wantIn(t, in.post(query), want)
	}
}
