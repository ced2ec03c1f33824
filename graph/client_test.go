package graph_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func toJSON[T any](value T) string { return string(must(json.Marshal(value))) }

func newRequest(ctx context.Context, url, query string) *http.Request {
	r := must(http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(toJSON(map[string]string{"query": query}))))
	r.Header.Set("Content-Type", "application/json")
	return r
}

// ask posts a query straight to h, and returns the body.
func ask(ctx context.Context, h http.Handler, query string) string {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, newRequest(ctx, "/", query))
	return w.Body.String()
}

func want(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("\n got %s\nwant %s", got, want)
	}
}

// A streamer starts an operation, and returns a function that reads the next
// payload, or "" after the last.
type streamer func(t *testing.T, h http.Handler, query string) (next func() string)

// listen serves h, and returns a context that bounds the test's reads.
func listen(t *testing.T, h http.Handler) (context.Context, string) {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx, server.URL
}

func openBody(t *testing.T, h http.Handler, accept, query string) io.Reader {
	ctx, url := listen(t, h)
	r := newRequest(ctx, url, query)
	r.Header.Set("Accept", accept)
	resp, err := http.DefaultClient.Do(r)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { resp.Body.Close() })
	return resp.Body
}

func overSSE(t *testing.T, h http.Handler, query string) func() string {
	lines := bufio.NewScanner(openBody(t, h, "text/event-stream", query))
	return func() string {
		for lines.Scan() {
			if payload, ok := strings.CutPrefix(lines.Text(), "data: "); ok {
				return payload
			}
		}
		return ""
	}
}

func overMultipart(t *testing.T, h http.Handler, query string) func() string {
	parts := multipart.NewReader(openBody(t, h, "multipart/mixed", query), "-")
	return func() string {
		part, err := parts.NextPart()
		if err != nil {
			return ""
		}
		return string(bytes.TrimSpace(must(io.ReadAll(part))))
	}
}

func overWebsocket(t *testing.T, h http.Handler, query string) func() string {
	return dial(t, h)(query)
}

// dial opens one websocket, on which start runs operations one after another.
func dial(t *testing.T, h http.Handler) (start func(query string) (next func() string)) {
	type message struct {
		ID      string          `json:"id,omitempty"`
		Type    string          `json:"type"`
		Payload json.RawMessage `json:"payload,omitempty"`
	}
	ctx, url := listen(t, h)
	conn, _, err := websocket.Dial(ctx, url, &websocket.DialOptions{Subprotocols: []string{"graphql-transport-ws"}}) //nolint:bodyclose // the connection owns it
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.CloseNow() })
	send := func(m message) {
		if err := wsjson.Write(ctx, conn, m); err != nil {
			t.Fatal(err)
		}
	}
	send(message{Type: "connection_init"})
	operations := 0
	return func(query string) func() string {
		operations++
		id := toJSON(operations)
		send(message{ID: id, Type: "subscribe", Payload: []byte(toJSON(map[string]string{"query": query}))})
		return func() string {
			for {
				var m message
				if err := wsjson.Read(ctx, conn, &m); err != nil {
					t.Fatal(err)
				}
				if m.ID == id {
					return string(m.Payload)
				}
			}
		}
	}
}
