package middleware_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/middleware"
)

// browser shows the debug pages of groups in synctest bubbles, where a minute costs nothing.
type browser struct {
	*servertest.Browser
	url string
	// These are what the server gives next. A bubble's group cannot be called from
	// outside it, so the test calls the handler, and the server passes that on.
	answer, document atomic.Pointer[httptest.ResponseRecorder]
}

// takeOver runs before the page. It holds each poll until the test asks for it, and
// records what a screen reader would be told and what the page's policy refuses.
const takeOver = `
	let scheduled, spoken = [], refused = [];
	const opened = new Promise((resolve) => { window.setTimeout = (poll) => { scheduled = poll; resolve(); }; });
	const nextPoll = () => { const poll = scheduled; scheduled = null; return poll(); };
	addEventListener("securitypolicyviolation", (event) => refused.push(event.violatedDirective));
	new MutationObserver((changes) => {
		const regions = changes.map(({ target }) => (target.closest ? target : target.parentElement)?.closest("[role=alert]"));
		for (const region of new Set(regions)) if (region?.textContent) spoken.push(region.textContent);
	}).observe(document, { subtree: true, childList: true, characterData: true });`

func startBrowser(t *testing.T) *browser {
	t.Helper()
	b := &browser{}
	router := chi.NewRouter() // deep under a prefix
	router.Mount("/admin/v1/debug", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := b.answer.Load()
		if answer == nil {
			panic(http.ErrAbortHandler)
		}
		if !strings.Contains(r.Header.Get("Accept"), "text/html") {
			w.WriteHeader(answer.Code)
			_, _ = w.Write(answer.Body.Bytes())
			return
		}
		document := b.document.Load()
		maps.Copy(w.Header(), document.Header())
		_, _ = w.Write(document.Body.Bytes())
	}))
	router.NotFound(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("the page asked for %s", r.URL) })
	server := httptest.NewServer(router)
	t.Cleanup(server.Close)
	b.url = server.URL + "/admin/v1/debug"

	b.Browser = servertest.OpenBrowser(t)
	b.Call(t, "Page.addScriptToEvaluateOnNewDocument", servertest.Params{"source": takeOver}, nil)
	return b
}

// page is the debug page of a group, in the browser.
type page struct {
	*browser
	t     *testing.T
	group *loaders.Group
	stats loaders.Stats // from the JSON of the last poll
}

// open loads the page, which polls once.
func (b *browser) open(t *testing.T, group *loaders.Group) *page {
	t.Helper()
	p := &page{browser: b, t: t, group: group}
	b.document.Store(get(t.Context(), middleware.Debug(group), "Accept", "text/html"))
	p.ask()
	b.Call(t, "Page.navigate", servertest.Params{"url": b.url}, nil)
	p.eval("opened")
	p.check()
	return p
}

func (p *page) ask() {
	p.t.Helper()
	answer := get(p.t.Context(), middleware.Debug(p.group))
	p.stats = loaders.Stats{}
	if err := json.Unmarshal(answer.Body.Bytes(), &p.stats); err != nil {
		p.t.Fatal(err)
	}
	p.answer.Store(answer)
}

// pollAfter lets time pass in the bubble, and then lets the page poll.
func (p *page) pollAfter(d time.Duration) {
	p.t.Helper()
	time.Sleep(d)
	p.ask()
	p.pollWith(p.answer.Load())
}

// pollWith gives the page's next poll an answer, or with nil a broken connection.
func (p *page) pollWith(answer *httptest.ResponseRecorder) {
	p.t.Helper()
	p.answer.Store(answer)
	p.eval("nextPoll()")
	p.check()
}

var broken = regexp.MustCompile(`NaN|undefined|Infinity|null|secret|<img|\b(10[1-9]|1[1-9]\d|[2-9]\d\d|\d{4,})%`)

func (p *page) check() {
	p.t.Helper()
	if markup := p.eval(`document.querySelector("header").outerHTML + document.querySelector("main").outerHTML`); broken.MatchString(markup) {
		p.t.Errorf("%q is in the page: %s", broken.FindString(markup), markup)
	}
	if refused := p.eval("refused"); refused != "" {
		p.t.Errorf("the page broke its own policy: %s", refused)
	}
}

func (p *page) eval(expression string) string {
	p.t.Helper()
	return p.Eval(p.t, expression)
}

// text returns what is shown in the first element that a selector matches.
func (p *page) text(selector string) string {
	p.t.Helper()
	return strings.Join(strings.Fields(p.eval(fmt.Sprintf("document.querySelector(%q).innerText", selector))), " ")
}

func (p *page) want(selector string, patterns ...string) {
	p.t.Helper()
	text := p.text(selector)
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			p.t.Errorf("no %q in %s: %s", pattern, selector, text)
		}
	}
}

// wantFindings wants exactly these titles, in order.
func (p *page) wantFindings(titles ...string) {
	p.t.Helper()
	if got := p.eval(`[...document.querySelectorAll("#findings strong")].map((title) => title.innerText).join("|")`); got != strings.Join(titles, "|") {
		p.t.Errorf("the findings are %q, want %q", p.text("#findings"), titles)
	}
}

// wantSpoken wants exactly these announcements since the last call.
func (p *page) wantSpoken(announcements ...string) {
	p.t.Helper()
	if got := p.eval(`spoken.splice(0).join("|")`); got != strings.Join(announcements, "|") {
		p.t.Errorf("announced %q, want %q", got, announcements)
	}
}
