package middleware_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fanin-go/fanin/internal/memstore"
	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/loadertest"
)

const (
	allWell = "Nothing needs attention now."
	markup  = `<img src=x onerror="alert(1)">`
)

var (
	public  = loaders.Options{Share: loaders.Public}
	cached  = loaders.Options{Share: loaders.Public, ProcessTTL: time.Hour}
	errDown = errors.New("secret")
)

// TestPage runs each scene on a real group with a fake clock, in one browser.
func TestPage(t *testing.T) {
	b := startBrowser(t)
	scene := func(name string, run func(*testing.T, *browser)) {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { run(t, b) }) })
	}
	scene("healthy", showsAHealthyGroup)
	scene("faults", saysWhatIsWrong)
	for name, setUp := range stuckSetUps {
		scene("stuck/"+name, setUp.namesTheStuckLoader)
		scene("given up/"+name, setUp.seesCallersGiveUp)
	}
	scene("slow is not stuck", takesNoWindowOrImpatientCallerForStuck)
	scene("Redis/light traffic", func(t *testing.T, b *browser) { saysRedisIsDownAndBack(t, b, 1) })
	scene("Redis/heavy traffic", func(t *testing.T, b *browser) { saysRedisIsDownAndBack(t, b, 10) })
	scene("Redis/no traffic", func(t *testing.T, b *browser) { saysRedisIsDownAndBack(t, b, 0) })
	scene("Redis/one failure", takesOneFailureForNoOutage)
	scene("restart", beginsAgainAfterARestart)
	scene("lost contact", putsLostContactFirst)
	scene("idle policy", showsThePolicyOfIdleLoaders)
	scene("N+1/private", func(t *testing.T, b *browser) { blamesOneRequestForAnNPlusOne(t, b, loaders.Options{}) })
	scene("N+1/cached", func(t *testing.T, b *browser) { blamesOneRequestForAnNPlusOne(t, b, cached) })
	scene("N+1/hidden", findsAnNPlusOneInSharedBatchesAndFetches)
	scene("keyboard", givesTheChartToAKeyboard)
	scene("uncached", saysWhyALoaderRunsUncached)
	scene("replicas", saysWhereBatchesWereRead)
}

func newGroup(t *testing.T, config loaders.Config) *loaders.Group {
	config.Namespace, config.Logger = "shop", slog.New(slog.DiscardHandler)
	return loadertest.NewGroup(t, config)
}

func request(group *loaders.Group, fn func(context.Context)) {
	get(context.Background(), scoped(group, fn))
}

func loadOne(group *loaders.Group, l *loaders.Loader[string, string], key string) {
	request(group, func(ctx context.Context) { _, _ = l.Load(ctx, key) })
}

func keysFrom(first, n int) (keys []string) {
	for i := range n {
		keys = append(keys, "secret "+strconv.Itoa(first+i))
	}
	return keys
}

func loadInTurn(ctx context.Context, l *loaders.Loader[string, string], keys []string) {
	for _, key := range keys {
		_, _ = l.Load(ctx, key)
	}
}

// lockedUntil is a source that answers once unlocked is closed.
func lockedUntil(unlocked <-chan struct{}) loaders.Source[string, string] {
	return loaders.Func(func(ctx context.Context, _ []string) (map[string]string, error) {
		select {
		case <-unlocked:
			return nil, nil
		case <-ctx.Done():
			return nil, fmt.Errorf("query: %w", ctx.Err())
		}
	})
}

func showsAHealthyGroup(t *testing.T, b *browser) {
	group := newGroup(t, loaders.Config{})
	users, private := loaders.New(group, "user", echo, cached), loaders.New(group, markup, echo, loaders.Options{})
	loaders.New(group, "unused", echo, loaders.Options{})
	group.ReportExecutor(func() loaders.ExecutorStats { return loaders.ExecutorStats{Operations: 7, FallbackFields: 1} })
	p := b.open(t, group)
	for range 4 {
		request(group, func(ctx context.Context) {
			users.LoadMany(ctx, keysFrom(0, 3))
			private.LoadMany(ctx, keysFrom(0, 3))
		})
		p.pollAfter(time.Second)
	}
	p.wantFindings(allWell)
	p.wantSpoken()
	p.want("body", `fanin shop Live`, `Loads 6/s`, `Fetches 0 pending`, `Capacity 64 MiB Entries 3`, `user public memo process 1 h`,
		`Process 75%`, regexp.QuoteMeta(markup)+` private`, `Mean keys 3 Queued now 0`, `Wait to leave \d`, `last 4 s`,
		`Ran 7 operations\. Left 0 operations and 1 field to gqlgen`)
	if points := p.eval(`document.querySelector("article polygon.process").points.length`); points != "8" {
		t.Errorf("the chart of four polls has %s points", points)
	}
}

func saysWhatIsWrong(t *testing.T, b *browser) {
	group := newGroup(t, loaders.Config{})
	job, once := loaders.New(group, "job", echo, loaders.Options{}), loaders.New(group, "once", echo, loaders.Options{})
	failing := loaders.New(group, "failing", loaders.Func(func(context.Context, []string) (map[string]string, error) {
		return nil, errDown
	}), loaders.Options{})
	_, _ = once.Load(t.Context(), "secret")
	p := b.open(t, group)

	group.ReportOutbox(loaders.OutboxStats{Pending: 12, LagMs: 42_000, Failing: true})
	_, _ = job.Load(t.Context(), "secret")
	loadOne(group, failing, "secret")
	p.pollAfter(time.Second)
	p.wantFindings("The outbox relay is failing.", "The outbox is lagging.", "job is loaded outside a scope.", "failing has had errors.",
		"Earlier: once is loaded outside a scope.")
	p.want("#findings", `has waited 42 s`, `Source errors: 1\.`)
}

// stuckSetUp is one of the ways in which a load can reach its source.
type stuckSetUp struct {
	options                      loaders.Options
	off, redisDown, outsideScope bool
}

var stuckSetUps = map[string]stuckSetUp{
	"cached": {options: cached}, "private": {}, "no TTL": {options: public}, "switched off": {options: cached, off: true},
	"Redis down": {options: cached, redisDown: true}, "no scope": {outsideScope: true},
}

// lock opens the page of a group whose loader "user" waits for unlock.
func (s stuckSetUp) lock(t *testing.T, b *browser) (p *page, load func(context.Context), unlock func()) {
	config := loaders.Config{Policy: loaders.PolicyFunc(func(context.Context, string, string) (loaders.Policy, error) {
		return loaders.Policy{Disabled: s.off}, nil
	})}
	if s.redisDown {
		store := &memstore.Gated{Store: memstore.New()}
		store.CatchUps.Fail(errDown)
		config.Store = store
	}
	group, unlocked := newGroup(t, config), make(chan struct{})
	users := loaders.New(group, "user", lockedUntil(unlocked), s.options)
	loaders.New(group, "post", echo, s.options)
	unlock = sync.OnceFunc(func() { close(unlocked) })
	t.Cleanup(unlock)
	return b.open(t, group), func(ctx context.Context) {
		if load := func(ctx context.Context) { _, _ = users.Load(ctx, "secret") }; s.outsideScope {
			load(ctx)
		} else {
			get(ctx, scoped(group, load))
		}
	}, unlock
}

// wantStuck checks the JSON and the page.
func (p *page) wantStuck(want bool) {
	p.t.Helper()
	if user, post := p.stats.Loaders[0].Fetches, p.stats.Loaders[1].Fetches; user.Stuck != want || post != (loaders.FetchStats{}) {
		p.t.Errorf("user has %+v and post %+v, want user stuck: %v", user, post, want)
	}
	text := p.text("#findings")
	if regexp.MustCompile(`^Loads of user are stuck\.`).MatchString(text) != want || want && regexp.MustCompile(allWell+`|post`).MatchString(text) {
		p.t.Errorf("the findings are %q, want user stuck: %v", text, want)
	}
}

func (s stuckSetUp) namesTheStuckLoader(t *testing.T, b *browser) {
	p, load, unlock := s.lock(t, b)
	for range 20 {
		go load(t.Context())
	}
	p.pollAfter(4 * time.Second)
	p.wantStuck(false)
	p.eval("spoken.splice(0)")
	for range 7 {
		p.pollAfter(time.Second + 10*time.Millisecond)
		p.wantStuck(true)
	}
	p.wantSpoken("Loads of user are stuck.")
	p.want("#findings", `pending, the oldest for 11 s`)
	p.want("#group", `Fetches Stuck Oldest 11 s`)
	if s.options.ProcessTTL > 0 && !s.off && !s.redisDown {
		p.want("#group", `Leaders / followers 1 / 19`)
	}
	unlock()
	p.pollAfter(time.Second)
	p.wantStuck(false)
}

func (s stuckSetUp) seesCallersGiveUp(t *testing.T, b *browser) {
	p, load, unlock := s.lock(t, b)
	impatient, giveUp := context.WithCancel(t.Context())
	time.AfterFunc(3*time.Second, giveUp)
	for range 20 {
		go load(impatient)
	}
	time.Sleep(11 * time.Second)
	p = b.open(t, p.group) // as an operator would, afterwards
	p.wantStuck(true)
	p.want("#findings", `Callers gave up or timed out on \d+ fetch`)
	if user := p.stats.Loaders[0]; user.Fetches.Pending != 0 || user.Fetches.Abandoned == 0 || user.Errors.Source != 0 {
		t.Errorf("the fetches are %+v, and the errors %+v", user.Fetches, user.Errors)
	}
	unlock()
	load(t.Context())
	p.pollAfter(time.Second)
	p.wantStuck(false)
	p.want("#findings", `Earlier: Callers gave up on user\.`)
}

func takesNoWindowOrImpatientCallerForStuck(t *testing.T, b *browser) {
	group := newGroup(t, loaders.Config{})
	users := loaders.New(group, "user", lockedUntil(nil), loaders.Options{})
	windowed := loaders.New(group, "windowed", echo, loaders.Options{Window: 10 * time.Second})
	p := b.open(t, group)
	go loadOne(group, windowed, "secret")
	giveUpAfter := func(d time.Duration) {
		request(group, func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(ctx, d)
			defer cancel()
			_, _ = users.Load(ctx, "secret")
		})
	}
	giveUpAfter(100 * time.Millisecond)
	p.pollAfter(8 * time.Second)
	p.wantFindings("Callers gave up on user.")
	giveUpAfter(3 * time.Second)
	p.pollAfter(time.Second)
	p.wantFindings("Loads of user are stuck.")
	p.pollAfter(61 * time.Second)
	p.wantFindings(allWell, "Earlier: Callers gave up on user.")
}

func saysRedisIsDownAndBack(t *testing.T, b *browser, perSecond int) {
	store := &memstore.Gated{Store: memstore.New()}
	group := newGroup(t, loaders.Config{Store: store})
	users := loaders.New(group, "user", echo, cached)
	p := b.open(t, group)
	p.want("#group", `Redis Up`)

	store.CatchUps.Fail(errDown)
	for range 8 {
		time.Sleep(time.Second)
		for range perSecond {
			loadOne(group, users, "secret")
		}
		p.pollAfter(0)
		p.wantFindings("Redis cannot be reached.")
	}
	p.want("#group", `Redis Down`)
	p.want("#findings", `failed for 7 s`)
	if got := p.stats.Store; got != (loaders.StoreStats{State: "down", ForMs: 7000}) {
		t.Errorf("the store is %+v", got)
	}

	store.CatchUps.Fail(nil)
	for range 3 {
		p.pollAfter(2 * time.Second)
		p.wantFindings("Redis is back.", allWell)
	}
	p.want("#group", `Redis Up`)
	p.want("#findings", `down for 9 s, until 4 s ago`)
	p.wantSpoken("Redis cannot be reached.", "Redis is back. "+allWell)
	p.pollAfter(time.Minute)
	p.wantFindings(allWell, "Earlier: Redis could not be reached.")
}

func takesOneFailureForNoOutage(t *testing.T, b *browser) {
	store := &memstore.Gated{Store: memstore.New()}
	group := newGroup(t, loaders.Config{Store: store})
	users := loaders.New(group, "user", echo, loaders.Options{Share: loaders.Public, RedisTTL: time.Hour, Version: "1"})
	p := b.open(t, group)
	store.CatchUps.Fail(errDown)
	loadOne(group, users, "secret")
	store.CatchUps.Fail(nil)
	store.Reads.Fail(errDown)
	loadOne(group, users, "secret")
	p.pollAfter(time.Second)
	p.wantFindings("The invalidation log could not be read.", "user has had Redis errors.")
	p.want("#group", `Redis Up`)
}

func beginsAgainAfterARestart(t *testing.T, b *browser) {
	start := func() (*loaders.Group, *loaders.Loader[string, string]) {
		group := newGroup(t, loaders.Config{})
		return group, loaders.New(group, "user", echo, loaders.Options{})
	}
	group, users := start()
	for range 3 {
		loadOne(group, users, "secret")
	}
	p := b.open(t, group)
	p.eval(`document.querySelector("[value=recent]").click()`)
	p.pollAfter(time.Second)

	// The new process has more loads than the old had, but fewer batches, for another reason.
	p.group, users = start()
	request(p.group, func(ctx context.Context) { users.LoadMany(ctx, keysFrom(0, 1000)) })
	p.pollAfter(5 * time.Second)
	p.wantFindings(allWell, "The server has restarted, or another instance answers.")
	p.want("article", `0 loads`)
	loadOne(p.group, users, "secret")
	p.pollAfter(time.Second)
	p.want("article", `1 load `, `Source 100%`, `Batches 1 `)
	p.pollAfter(time.Minute)
	p.wantFindings(allWell)
}

func putsLostContactFirst(t *testing.T, b *browser) {
	const lost = "Lost contact with the server."
	group := newGroup(t, loaders.Config{})
	p := b.open(t, group)
	p.want("#loaders", `No loader has been declared`)
	refusal := httptest.NewRecorder()
	refusal.WriteHeader(http.StatusBadGateway)
	for _, answer := range []*httptest.ResponseRecorder{nil, httptest.NewRecorder(), refusal} {
		p.pollWith(answer)
		p.wantFindings(lost)
	}
	p.want("#findings .bad", `HTTP 502`)
	p.want("#status", `Not updating`)
	p.wantSpoken(lost)

	group.ReportOutbox(loaders.OutboxStats{Failing: true})
	p.eval(`getSelection().selectAllChildren(document.querySelector("footer"))`) // which pauses only the figures
	p.pollAfter(time.Second)
	p.wantFindings("The outbox relay is failing.")
	p.pollWith(nil)
	p.wantFindings(lost, "When last heard: The outbox relay is failing.")
}

func showsThePolicyOfIdleLoaders(t *testing.T, b *browser) {
	var off atomic.Bool
	off.Store(true)
	group := newGroup(t, loaders.Config{Policy: loaders.PolicyFunc(func(_ context.Context, loader, partition string) (loaders.Policy, error) {
		if loader == "strict" && partition == "" {
			return loaders.Policy{}, errDown
		}
		return loaders.Policy{Disabled: off.Load()}, nil
	})})
	perTenant := cached
	perTenant.Share = loaders.PartitionBy(func(context.Context) (string, error) { return "secret", nil })
	loaders.New(group, "user", echo, cached)
	loaders.New(group, "note", echo, perTenant)
	strict := loaders.New(group, "strict", echo, perTenant)
	p := b.open(t, group)
	p.want("#loaders", `user public caching off`, `note partitioned caching off`, `strict partitioned memo process 1 h`)
	if !p.stats.Loaders[0].Policy.Disabled {
		t.Errorf("the JSON has %+v", p.stats.Loaders[0].Policy)
	}
	loadOne(group, strict, "secret")
	p.pollAfter(time.Second)
	p.want("#loaders", `strict partitioned caching off`)

	off.Store(false)
	p.pollAfter(time.Second)
	p.want("#loaders", `user public memo process 1 h`, `note partitioned memo process 1 h`, `strict partitioned memo process 1 h`)
	p.wantFindings(allWell)
}

func blamesOneRequestForAnNPlusOne(t *testing.T, b *browser, options loaders.Options) {
	group := newGroup(t, loaders.Config{})
	users := loaders.New(group, "user", echo, options)
	p := b.open(t, group)
	for _, key := range keysFrom(0, 25) {
		loadOne(group, users, key)
	}
	request(group, func(ctx context.Context) {
		for page := range slices.Chunk(keysFrom(100, 60), 3) {
			users.LoadMany(ctx, page)
		}
	})
	get(t.Context(), scoped(group, func(ctx context.Context) { loadInTurn(ctx, users, keysFrom(200, 25)) }), "Accept", "text/event-stream")
	p.pollAfter(time.Second)
	p.wantFindings(allWell)

	request(group, func(ctx context.Context) { loadInTurn(ctx, users, keysFrom(300, 10)) })
	p.pollAfter(time.Second)
	p.wantFindings("user has an N+1.")
	p.want("#findings", `1 request loaded`)
}

func findsAnNPlusOneInSharedBatchesAndFetches(t *testing.T, b *browser) {
	group := newGroup(t, loaders.Config{})
	users := loaders.New(group, "user", echo, loaders.Options{Share: loaders.Public, Window: time.Millisecond})
	tags := loaders.New(group, "tag", echo, loaders.Options{})
	posts := loaders.New(group, "post", loaders.Func(func(ctx context.Context, keys []string) (map[string]string, error) {
		loadInTurn(ctx, tags, keys)
		return nil, nil
	}), loaders.Options{})
	p := b.open(t, group)
	for i := range 3 {
		go request(group, func(ctx context.Context) { loadInTurn(ctx, users, keysFrom(100*i, 10)) })
	}
	request(group, func(ctx context.Context) { posts.LoadMany(ctx, keysFrom(0, 25)) })
	p.pollAfter(time.Second)
	p.wantFindings("user has an N+1.", "tag has an N+1.")
	p.want("#findings", `user has an N\+1\. 3 requests`)
	p.want("article", `Mean keys 3 `)
}

func givesTheChartToAKeyboard(t *testing.T, b *browser) {
	group := newGroup(t, loaders.Config{})
	users := loaders.New(group, "user", echo, loaders.Options{})
	request(group, func(ctx context.Context) { users.LoadMany(ctx, keysFrom(0, 4)) })
	p := b.open(t, group)
	p.Press(t, servertest.Tab, servertest.Tab, servertest.Enter) // past the period
	p.want("details[open]", `Keys Batches 1 0 2 0 3 to 5 1 6 to 10 0 .* over 1000 0$`)

	loadOne(group, users, "secret")
	p.pollAfter(time.Second)
	p.want("details[open]", `Keys Batches 1 1 2 0 3 to 5 1 `)
	if focus := p.eval("document.activeElement.tagName"); focus != "SUMMARY" {
		t.Errorf("after a poll the focus is on %s", focus)
	}

	type property struct{ Value string }
	type node struct{ Role, Name property }
	var tree struct{ Nodes []node }
	p.Call(t, "Accessibility.getFullAXTree", nil, &tree)
	for _, want := range []node{
		{property{"DisclosureTriangle"}, property{"As a table : batch sizes of user"}},
		{property{"columnheader"}, property{"Batches"}}, {property{"rowheader"}, property{"3 to 5"}}, {property{"cell"}, property{"1"}},
	} {
		if !slices.Contains(tree.Nodes, want) {
			t.Errorf("a screen reader gets no %v in %v", want, tree.Nodes)
		}
	}
}

func saysWhyALoaderRunsUncached(t *testing.T, b *browser) {
	group := newGroup(t, loaders.Config{})
	users := loaders.New(group, "user", echo, cached, loaders.Watch("users", "id"))
	loadOne(group, users, "secret")
	p := b.open(t, group)
	p.wantFindings("user runs uncached.")
	p.want("#findings", `could go stale: \S`, regexp.QuoteMeta(p.stats.Loaders[0].Uncached))
	p.want("article", `user public memo runs uncached \d`)

	hostile := httptest.NewRecorder()
	p.stats.UptimeMs, p.stats.Loaders[0].Uncached = 1000, markup
	if err := json.NewEncoder(hostile).Encode(p.stats); err != nil {
		t.Fatal(err)
	}
	p.pollWith(hostile)
	p.want("#findings", regexp.QuoteMeta(markup))
}

func saysWhereBatchesWereRead(t *testing.T, b *browser) {
	group, source := newGroup(t, loaders.Config{}), echo
	reads := loaders.ReadStats{Primary: map[string]uint64{}}
	source.Reads = func() loaders.ReadStats { return reads }
	loaders.New(group, "user", source, loaders.Options{})
	p := b.open(t, group)
	reads.Replica, reads.Primary["mutation"], reads.Primary["behind"] = 100, 50, 2
	p.pollAfter(time.Second)
	p.wantFindings(allWell)
	p.want("article", `Where batches were read Replica 100 Primary: behind 2 Primary: mutation 50`)

	reads.Primary["behind"] = 30
	p.pollAfter(time.Second)
	p.want("#findings", `^A replica of user is out of use\. 30 of 130 batches read the primary instead\. The replica was behind: 30\.$`)
	reads.Replica, reads.Primary["unreachable"] = 1000, 1
	p.pollAfter(time.Second)
	p.want("#findings", `^A replica of user is out of use\..* could not be reached: 1\.$`)
	p.pollAfter(61 * time.Second)
	p.wantFindings(allWell, "Earlier: A replica of user is out of use.")
}
