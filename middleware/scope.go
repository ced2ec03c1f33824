// Package middleware connects loaders to net/http, and so to chi and any other
// router that takes standard middleware. [Scope] opens a scope for each request,
// [Inject] carries an application's loaders, and [Debug] shows a group's state.
package middleware

import (
	"net/http"
	"strings"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/reqscope"
)

// Scope returns middleware that opens a scope for each request, and closes it
// when the handler returns. A scope that is already open is reused.
//
// A request for a websocket or an event stream can last for hours, so its own
// loads are batched but use no memo or cache. Its handler calls [reqscope.Open]
// for each message, as the extension in package graph does.
func Scope(group *loaders.Group) func(http.Handler) http.Handler {
	mustHaveGroup("Scope", group)
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			open := reqscope.Open
			if longLived(r.Header) {
				open = reqscope.OpenStream
			}
			ctx, done := open(r.Context())
			defer done()
			next.ServeHTTP(w, r.WithContext(ctx))
		})
	}
}

// longLived reports a request for a websocket or an event stream. Other
// upgrades do not count: some clients offer h2c with every plain request.
func longLived(h http.Header) bool {
	return mentions(h["Upgrade"], "websocket") || mentions(h["Accept"], "text/event-stream")
}

// mentions reports whether a header's comma-separated lines list token.
func mentions(lines []string, token string) bool {
	for _, line := range lines {
		for item := range strings.SplitSeq(line, ",") {
			name, _, _ := strings.Cut(item, ";")
			if strings.EqualFold(strings.TrimSpace(name), token) {
				return true
			}
		}
	}
	return false
}

func mustHaveGroup(caller string, group *loaders.Group) {
	if group == nil {
		panic("fanin: middleware." + caller + " needs a group from loaders.NewGroup, not nil")
	}
}
