package e2e

import (
	"bufio"
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/99designs/gqlgen/client"

	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
)

// unannounced writes, and takes back what that put in the outbox.
func (d *deployment) unannounced(sql string) {
	d.exec(sql + "; delete from fanin_example.fanin_outbox where age(xmin) <= 0")
}

func TestAReadAfterAWriteOnAnotherInstanceIsNeverStale(t *testing.T) {
	d := deploy(t)
	instances := []*instance{d.start("all"), d.start("all")}
	// These readers keep flights and fills racing with the writes.
	var done atomic.Bool
	var readers sync.WaitGroup
	for _, in := range instances {
		readers.Go(func() {
			for !done.Load() {
				in.name(11)
			}
		})
	}
	for version := range 200 {
		writer, reader, name := instances[version%2], instances[1-version%2], fmt.Sprint("version ", version)
		wantIn(t, writer.query(`mutation { renameUser(id: 11, name: %q) { name } }`, name), name)
		if got := reader.name(11); got != name {
			t.Errorf("read %q after writing %q", got, name)
		}
	}
	done.Store(true)
	readers.Wait()
	if instances[0].total(processHits) == 0 {
		t.Error("nothing was cached")
	}
}

func TestANewCommentReachesEveryPageSize(t *testing.T) {
	d := deploy(t)
	writer, reader := d.start("all"), d.start("all")
	const pages = `{ posts(after: 20, first: 1) { a: comments(first: 4) { body } b: comments { body } c: comments(first: 1) { body } } }`
	reader.query(pages)
	writer.query(`mutation { addComment(postId: 21, authorId: 1, body: "new") { id } }`)
	if got := reader.query(pages); strings.Count(got, `"new"`) != 2 || strings.Count(got, `"body"`) != 9 {
		t.Errorf("got %s", got)
	}
}

func TestOutsideWritesReachEveryInstance(t *testing.T) {
	d := deploy(t)
	instances := []*instance{d.start("all"), d.start("all")}
	for _, in := range instances {
		in.feed(50_000, 1)
	}
	d.exec(`
		update fanin_example.posts set title = 'changed' where id = 50001;
		update fanin_example.comments set body = 'changed' where id = 150001;
		with author as (
			update fanin_example.users set name = 'changed'
			where id = (select author_id from fanin_example.posts where id = 50001) returning org_id
		) update fanin_example.orgs set name = 'changed' where id = (table author)`)
	for _, in := range instances {
		servertest.Eventually(t, "all four changes show", func() bool {
			return strings.Count(in.feed(50_000, 1), `"changed"`) == 4
		})
	}
}

func TestLookUpByEmailFollowsTheEmailAndTheRow(t *testing.T) {
	d := deploy(t)
	writer, reader := d.start("all"), d.start("all")
	byEmail := func(email string) string { return reader.query(`{ userByEmail(email: %q) { id name } }`, email) }
	wantIn(t, byEmail(" User31@Example.COM"), `"name":"User 31"`)
	wantIn(t, byEmail("moved@example.com"), "null")

	writer.query(`mutation { renameUser(id: 31, name: "renamed") { id } }`)
	wantIn(t, byEmail("user31@example.com"), `"name":"renamed"`)

	d.exec(`update fanin_example.users set email = 'moved@example.com' where id = 31;
		update fanin_example.users set email = 'user31@example.com' where id = 32`)
	servertest.Eventually(t, "both addresses have moved", func() bool {
		return strings.Contains(byEmail("MOVED@example.com"), `"id":"31"`) && strings.Contains(byEmail("USER31@example.com"), `"id":"32"`)
	})
}

func TestSubscriptionEventsAreFreshAcrossInstances(t *testing.T) {
	d := deploy(t)
	writer, reader := d.start("all"), d.start("all")
	const subscription = `subscription { commentAdded(postId: 41) { body author { name } } }`
	for transport, subscribe := range map[string]func() (next func() string){
		"SSE": func() func() string {
			request := must(http.NewRequestWithContext(t.Context(), http.MethodPost, reader.url+"/query", bytes.NewReader(operation(subscription))))
			request.Header = http.Header{"Accept": {"text/event-stream"}, "Content-Type": {"application/json"}}
			lines := bufio.NewScanner(must(httpClient.Do(request)).Body) //nolint:bodyclose // It ends with the test's context.
			return func() string {
				for lines.Scan() && !strings.HasPrefix(lines.Text(), "data:") {
					continue
				}
				return lines.Text()
			}
		},
		"websocket": func() func() string {
			stream := client.New(reader.handler, client.Path("/query")).Websocket(subscription)
			t.Cleanup(func() { _ = stream.Close() })
			return func() string {
				var event map[string]any
				return fmt.Sprint(stream.Next(&event), event)
			}
		},
	} {
		next, events := subscribe(), make(chan string, 1000)
		go func() {
			for t.Context().Err() == nil && len(events) < cap(events) {
				events <- next()
			}
		}()
		comment := func(body string) {
			writer.query(`mutation { addComment(postId: 41, authorId: 42, body: %q) { id } }`, body)
		}
		servertest.Eventually(t, "the subscription stands", func() bool { comment("probe"); return len(events) > 0 })
		for round := range 4 {
			servertest.Eventually(t, "the author is cached", func() bool { return reader.statements(func() { reader.name(42) }) == 0 })
			name, body := fmt.Sprint(transport, " name ", round), fmt.Sprint(transport, " comment ", round)
			if round%2 == 0 {
				// An event can overtake the invalidation of its write. This one has none.
				d.unannounced("update fanin_example.users set name = '" + name + "' where id = 42")
			} else {
				writer.query(`mutation { renameUser(id: 42, name: %q) { id } }`, name)
			}
			comment(body)
			event := "probe"
			servertest.Eventually(t, "an event follows the probes", func() bool {
				for len(events) > 0 && strings.Contains(event, "probe") {
					event = <-events
				}
				return !strings.Contains(event, "probe")
			})
			wantIn(t, event, body)
			wantIn(t, event, name)
		}
	}
}

func TestRedisOutagesCostOnlySpeed(t *testing.T) {
	d := deploy(t)
	in := d.start("all", func(c *loaders.Config) { c.ReadTimeout, c.WriteTimeout = 250*time.Millisecond, 250*time.Millisecond })
	cached := func() bool { return in.statements(func() { in.name(51) }) == 0 }
	for _, outage := range []struct {
		name       string
		begin, end func()
	}{
		{"refusing", d.redis.Kill, func() { must(0, d.redis.Restart()) }},
		{"frozen", d.redis.Freeze, d.redis.Thaw},
	} {
		servertest.Eventually(t, "the user is cached", cached)
		before := in.stats().Log
		outage.begin()
		in.query(`mutation { renameUser(id: 51, name: %q) { id } }`, outage.name)
		servertest.Eventually(t, "the breaker opens", func() bool {
			wantIn(t, in.name(51), outage.name)
			wantIn(t, in.name(52), "User 52") // user 51 skips Redis until its retry
			return in.stats().Breaker == "open"
		})
		if log := in.stats().Log; log.Errors == before.Errors || log.FailedInvalidations == before.FailedInvalidations {
			t.Errorf("%s: the failures were not counted: %+v", outage.name, log)
		}
		outage.end()
		servertest.Eventually(t, "caching resumes", cached)
		wantIn(t, in.name(51), outage.name)
	}
}
