package middleware

import (
	"context"
	"crypto/sha256"
	_ "embed" // for the page
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/fanin-go/fanin/loaders"
)

var (
	//go:embed page/index.html
	pageHTML string
	//go:embed page/style.css
	pageStyle string
	//go:embed page/measure.js
	measureScript string
	//go:embed page/findings.js
	findingsScript string
	//go:embed page/view.js
	viewScript string
	//go:embed page/live.js
	liveScript string
)

// probeTimeout keeps a slow store or policy provider from holding up the JSON.
const probeTimeout = 500 * time.Millisecond

// Debug returns a read-only handler that serves the group's [loaders.Stats] as
// JSON, or a live page to a client that accepts HTML. It works under any path,
// and the page needs no other address. It calls [loaders.Group.Probe] first, so that
// an idle instance tells the truth too.
//
// It shows no key, value or partition, but it does show loader names and
// traffic. Mount it where only operators can reach it.
func Debug(group *loaders.Group) http.Handler {
	mustHaveGroup("Debug", group)
	// The page is one document, so that it has no links to break under a prefix.
	script := measureScript + findingsScript + viewScript + liveScript
	page := strings.NewReplacer("/*style*/", pageStyle, "/*script*/", script).Replace(pageHTML)
	policy := "default-src 'none'; script-src " + hashSource(script) + "; style-src " + hashSource(pageStyle) +
		"; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			h.Set("Allow", "GET, HEAD")
			http.Error(w, "this page is read-only", http.StatusMethodNotAllowed)
			return
		}
		h.Set("Cache-Control", "no-store")
		h.Set("Content-Security-Policy", policy)
		h.Set("X-Content-Type-Options", "nosniff")
		h.Add("Vary", "Accept")
		// A write fails only when the client has gone.
		if mentions(r.Header["Accept"], "text/html") {
			h.Set("Content-Type", "text/html; charset=utf-8")
			_, _ = io.WriteString(w, page)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), probeTimeout)
		defer cancel()
		group.Probe(ctx)
		body, err := json.Marshal(group.Stats())
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		h.Set("Content-Type", "application/json")
		_, _ = w.Write(append(body, '\n'))
	})
}

// hashSource names inline text in a Content-Security-Policy. Browsers hash it
// with LF line ends, whatever a checkout on Windows has made of them.
func hashSource(text string) string {
	sum := sha256.Sum256([]byte(strings.ReplaceAll(text, "\r\n", "\n")))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
