package middleware_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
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

// browser is headless Chromium, driven over its DevTools pipe. It uses no channel or
// timer, so a test can drive it from a synctest bubble, where a minute costs nothing.
type browser struct {
	commands *os.File
	replies  *bufio.Reader
	calls    int
	session  string

	url string
	// These are what the server gives next. A bubble's group cannot be called from
	// outside it, so the test calls the handler, and the server passes that on.
	answer, document atomic.Pointer[httptest.ResponseRecorder]
}

type params = map[string]any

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
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		servertest.Missing(t, err)
	}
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

	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--user-data-dir=" + t.TempDir(), "--remote-debugging-pipe",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // Chromium refuses root otherwise
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, chromium, append(args, "about:blank")...)
	theirCommands, commands := pipe(t)
	replies, theirReplies := pipe(t)
	cmd.ExtraFiles = []*os.File{theirCommands, theirReplies}
	// Wait returns when its helpers have closed this too, and so have left the directory.
	cmd.Stderr, cmd.WaitDelay = &strings.Builder{}, 10*time.Second
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	theirReplies.Close()
	t.Cleanup(func() {
		commands.Close() // which ends it
		if err := cmd.Wait(); err != nil {
			t.Logf("chromium: %v\n%s", err, cmd.Stderr)
		}
	})
	b.commands, b.replies = commands, bufio.NewReader(replies)

	var tab struct{ TargetID, SessionID string }
	b.call(t, "Target.createTarget", params{"url": "about:blank"}, &tab)
	b.call(t, "Target.attachToTarget", params{"targetId": tab.TargetID, "flatten": true}, &tab)
	b.session = tab.SessionID
	b.call(t, "Page.enable", nil, nil)
	b.call(t, "Runtime.enable", nil, nil)
	b.call(t, "Page.addScriptToEvaluateOnNewDocument", params{"source": takeOver}, nil)
	return b
}

func pipe(t *testing.T) (r, w *os.File) {
	t.Helper()
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		r.Close()
		w.Close()
	})
	return r, w
}

// call sends one command and waits for its reply. A script's error fails the test.
func (b *browser) call(t *testing.T, method string, arguments params, result any) {
	t.Helper()
	b.calls++
	command, err := json.Marshal(struct {
		ID      int    `json:"id"`
		Session string `json:"sessionId,omitempty"`
		Method  string `json:"method"`
		Params  params `json:"params,omitempty"`
	}{b.calls, b.session, method, arguments})
	if err == nil {
		_, err = b.commands.Write(append(command, 0))
	}
	for err == nil {
		var line []byte
		if line, err = b.replies.ReadBytes(0); err != nil {
			break
		}
		line = line[:len(line)-1]
		var reply struct {
			ID            int
			Result, Error json.RawMessage
		}
		switch err = json.Unmarshal(line, &reply); {
		case reply.Error != nil || strings.Contains(string(line), `"exceptionDetails"`):
			t.Fatalf("%s: %s", method, line)
		case reply.ID != b.calls:
		case result == nil:
			return
		default:
			if err = json.Unmarshal(reply.Result, result); err == nil {
				return
			}
		}
	}
	t.Fatalf("%s: %v", method, err)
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
	b.call(t, "Page.navigate", params{"url": b.url}, nil)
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

// eval returns an expression's value as text, once its promise has settled.
func (p *page) eval(expression string) string {
	p.t.Helper()
	var reply struct{ Result struct{ Value string } }
	p.call(p.t, "Runtime.evaluate", params{"expression": "Promise.resolve(" + expression + ").then(String)", "awaitPromise": true}, &reply)
	return reply.Result.Value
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

// press presses Tab or Enter.
func (p *page) press(key string) {
	p.t.Helper()
	code := map[string]rune{"Tab": '\t', "Enter": '\r'}[key]
	for _, event := range []string{"keyDown", "keyUp"} {
		p.call(p.t, "Input.dispatchKeyEvent", params{"type": event, "key": key, "windowsVirtualKeyCode": code, "text": string(code)}, nil)
	}
}
