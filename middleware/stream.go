package middleware

import (
	"bufio"
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/fanin-go/fanin/reqscope"
)

// undecidedFor bounds the age of the memo of a handler that waits for its first
// event before it sends its headers.
const undecidedFor = time.Second

// serveUndecided serves a request that may be answered with a stream or not. It
// has an ordinary scope until its response turns out to be long-lived.
func serveUndecided(next http.Handler, w http.ResponseWriter, r *http.Request) {
	ctx := &undecided{Context: r.Context()}
	var closeStream func()
	ctx.stream, closeStream = openStream(r.Context())
	defer closeStream()
	ctx.request, ctx.closeRequest = reqscope.OpenNew(r.Context())
	defer ctx.closeRequest()
	defer time.AfterFunc(undecidedFor, ctx.startStreaming).Stop()
	next.ServeHTTP(&streamWatcher{ResponseWriter: w, ctx: ctx}, r.WithContext(ctx))
}

// undecided is a context whose scope can become that of a stream.
type undecided struct {
	context.Context
	request, stream context.Context
	closeRequest    func()
	streaming       atomic.Bool
}

func (u *undecided) Value(key any) any {
	if u.streaming.Load() {
		return u.stream.Value(key)
	}
	return u.request.Value(key)
}

func (u *undecided) startStreaming() {
	u.streaming.Store(true)
	u.closeRequest() // a context from reqscope.Disable or Enable still points to it
}

// streamWatcher notices the start of a stream. It has the optional methods
// itself, because gqlgen and others assert them and never call Unwrap.
type streamWatcher struct {
	http.ResponseWriter
	ctx   *undecided
	wrote bool
}

func (w *streamWatcher) checkType() {
	if !w.wrote && mentions(w.Header()["Content-Type"], eventStream) {
		w.ctx.startStreaming()
	}
}

func (w *streamWatcher) WriteHeader(status int) {
	w.checkType()
	w.ResponseWriter.WriteHeader(status)
}

func (w *streamWatcher) Write(body []byte) (int, error) {
	w.checkType()
	w.wrote = true
	return w.ResponseWriter.Write(body)
}

func (w *streamWatcher) Flush() { _ = w.FlushError() }

func (w *streamWatcher) FlushError() error {
	w.ctx.startStreaming()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *streamWatcher) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.ctx.startStreaming()
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

// CloseNotify is deprecated in net/http, but older streaming code asserts it.
func (w *streamWatcher) CloseNotify() <-chan bool {
	gone := make(chan bool, 1)
	context.AfterFunc(w.ctx.Context, func() { gone <- true })
	return gone
}

func (w *streamWatcher) Unwrap() http.ResponseWriter { return w.ResponseWriter }
