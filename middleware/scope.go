// Package middleware connects loaders to net/http, and so to chi and any other
// router that takes standard middleware. [Scope] opens a scope for each request,
// [Inject] carries an application's loaders, and [Debug] shows a group's state.
package middleware

import (
	"context"
	"net/http"
	"strings"

	"github.com/fanin-go/fanin/internal/scope"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/reqscope"
)

// Scope returns middleware that opens a scope for each request, and closes it
// when the handler returns. A scope that is already open is reused.
//
// A request for a websocket or an event stream can last for hours, so its own
// loads are batched but use no memo or cache. Its handler calls [reqscope.Open]
// for each message, as the extension in package graph does.
//
// A request that accepts an event stream among other types is an ordinary one
// until its response begins as an event stream, is flushed or is hijacked, or
// for one second if none of that happens.
func Scope(group *loaders.Group) func(http.Handler) http.Handler {
	mustHaveGroup("Scope", group)
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			events, others := search(r.Header["Accept"], eventStream)
			open := reqscope.Open
			switch {
			// Other upgrades do not count: some clients offer h2c with every request.
			case mentions(r.Header["Upgrade"], "websocket"), events && !others:
				open = openStream
			case events:
				serveUndecided(next, w, r)
				return
			}
			ctx, done := open(r.Context())
			defer done()
			next.ServeHTTP(w, r.WithContext(ctx))
		})
	}
}

func openStream(ctx context.Context) (context.Context, func()) {
	return scope.Open(ctx, scope.Streaming)
}

const eventStream = "text/event-stream"

// mentions reports whether a header's comma-separated lines list token.
func mentions(lines []string, token string) bool {
	found, _ := search(lines, token)
	return found
}

// search is mentions, and also reports whether the lines list anything else.
func search(lines []string, token string) (found, others bool) {
	for _, line := range lines {
		for item := range strings.SplitSeq(line, ",") {
			name, _, _ := strings.Cut(item, ";")
			if name = strings.TrimSpace(name); strings.EqualFold(name, token) {
				found = true
			} else if name != "" {
				others = true
			}
		}
	}
	return found, others
}

func mustHaveGroup(caller string, group *loaders.Group) {
	if group == nil {
		panic("fanin: middleware." + caller + " needs a group from loaders.NewGroup, not nil")
	}
}
