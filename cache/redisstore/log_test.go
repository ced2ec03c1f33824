package redisstore

import (
	"slices"
	"strings"
	"testing"

	"github.com/fanin-go/fanin/cache"
	"github.com/redis/go-redis/v9"
)

// logSuite holds what every deployment must do with the log.
var logSuite = map[string]func(*testing.T, *fixture){
	"the log lists every level of target once": func(_ *testing.T, f *fixture) {
		cursor := f.wantLost("")
		targets := []cache.Target{{Name: "user", ID: "7"}, {Level: cache.Kind, Name: "post"}, {Name: "tag", ID: "\x00"}, {Level: cache.Partition, Name: "{}"}}
		f.instance(f.client).invalidate(targets...)
		f.wantChanges(f.wantChanges(cursor, targets...))
	},
	"a first read skips the past": func(_ *testing.T, f *fixture) {
		f.invalidate(users(seven)...)
		f.wantLost("")
		f.wantLost("not a cursor")
	},
	"a long stretch comes in pages": func(t *testing.T, f *fixture) {
		cursor := f.wantLost("")
		keys := ids(3 * pageSize)
		for i := range keys {
			keys[i].ID += strings.Repeat("x", entrySize/2)
		}
		f.invalidate(users(keys...)...)
		if page := f.changes(cursor); !page.More || len(page.Targets) != pageSize-1 {
			t.Fatalf("the first page has %d targets, and More is %v", len(page.Targets), page.More)
		}
		f.wantChanges(cursor, users(keys...)...)
	},
	"the log is capped": func(t *testing.T, f *fixture) {
		cursor := f.wantLost("")
		_, err := f.client.Pipelined(t.Context(), func(pipe redis.Pipeliner) error {
			for range logLength + 500 {
				_ = pipe.Process(t.Context(), newAppend(t.Context(), f.logKey(), newEntry()))
			}
			return nil
		})
		must(t, err)
		if n := f.client.XLen(t.Context(), f.logKey()).Val(); n < logLength || n > logLength+100 {
			t.Fatalf("the log has %d entries", n)
		}
		f.wantLost(cursor)
	},
	"a trimmed log is lost": func(_ *testing.T, f *fixture) {
		cursor := f.wantLost("")
		f.invalidate(users(seven)...)
		f.do("xtrim", f.logKey(), "maxlen", 1)
		f.wantLost(cursor)
	},
	"a deleted log is lost each time": func(_ *testing.T, f *fixture) {
		cursor := f.wantLost("")
		for range 2 {
			f.invalidate(users(seven)...)
			f.do("del", f.logKey())
			cursor = f.wantLost(cursor)
		}
	},
	"a rewound log is lost, even if it reuses the entry's id": func(_ *testing.T, f *fixture) {
		f.invalidate(users(seven)...)
		cursor := f.wantLost("")
		id, _, _ := strings.Cut(cursor, " ")
		f.do("del", f.logKey())
		f.do("xadd", f.logKey(), id, entryField, encodeEntries(users(seven))[0])
		f.wantLost(cursor)
	},
	"an unreadable entry is a loss, once": func(_ *testing.T, f *fixture) {
		cursor := f.wantLost("")
		for _, entry := range [][2]string{{"e", "\x02nonce..."}, {"e", "\x01nonce...k\x05a"}, {"other", "field"}} {
			f.do("xadd", f.logKey(), "*", entry[0], entry[1])
			cursor = f.wantLost(cursor)
		}
	},
	"a target too large for the log is a loss": func(_ *testing.T, f *fixture) {
		cursor := f.wantLost("")
		f.invalidate(cache.Target{Level: cache.Partition, Name: strings.Repeat("x", maxTargetSize+1)})
		f.wantLost(cursor)
	},
	"tokens are deleted before the log is appended": func(t *testing.T, f *fixture) {
		rec, primaries := f.record()
		var order []string
		for _, trip := range rec.during(func() { f.invalidate(users(ids(50)...)...) }) {
			order = append(order, trip[0].Name())
		}
		if want := append(slices.Repeat([]string{"del"}, primaries), "xadd"); !slices.Equal(order, want) {
			t.Fatalf("the round trips were %v, want %v", order, want)
		}
	},
	"a failed command is an error": func(t *testing.T, f *fixture) {
		cursor := f.wantLost("")
		f.do("set", f.logKey(), "not a stream")
		_, err := f.store.Changes(t.Context(), f.space.Namespace, cursor)
		wantError(t, err, "WRONGTYPE")
		f.invalidate(users(seven)...) // which clears the way for a new log
		f.wantLost(cursor)
	},
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got the error %v, want one with %q", err, part)
		}
	}
}
