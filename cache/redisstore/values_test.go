package redisstore

import (
	"bytes"
	"testing"
	"time"

	"github.com/fanin-go/fanin/cache"
	"github.com/redis/go-redis/v9"
)

// valueSuite holds what every deployment must do with values and tokens.
var valueSuite = map[string]func(*testing.T, *fixture){
	"a fill is served to every instance": func(_ *testing.T, f *fixture) {
		f.wantHits(0, ids(20)...)
		f.cache(ids(10)...)
		f.instance(f.client).wantHits(10, ids(20)...)
	},
	"a batch may be larger than one command": func(_ *testing.T, f *fixture) {
		keys := ids(maxReadKeys/2 + 100)
		f.cache(keys...)
		f.invalidate(users(keys[1:]...)...)
		f.wantHits(1, keys...)
	},
	"empty batches are allowed": func(_ *testing.T, f *fixture) {
		f.cache()
		f.invalidate()
	},
	"ids and arguments may hold any bytes": func(_ *testing.T, f *fixture) {
		var keys []cache.Key
		for _, id := range awkward {
			for _, args := range awkward {
				keys = append(keys, cache.Key{ID: id, Args: args})
			}
		}
		f.cache(keys...)
		f.invalidate(cache.Target{Name: "user", ID: "{"})
		f.wantHits(len(keys)-len(awkward), keys...)
	},
	"a large payload is kept whole": func(t *testing.T, f *fixture) {
		fills := f.fence(seven)
		fills[0].Payload = bytes.Repeat([]byte("\x00\r\n\xff"), 1<<18)
		f.fill(fills)
		if !bytes.Equal(f.read(seven)[0].Payload, fills[0].Payload) {
			t.Fatal("the payload changed")
		}
	},
	"an entity covers every loader, version and partition": func(_ *testing.T, f *fixture) {
		spaces := []*fixture{
			f,
			f.in(func(s *cache.Keyspace) { s.Loader = "profile" }),
			f.in(func(s *cache.Keyspace) { s.Fingerprint = "v2" }),
			f.in(func(s *cache.Keyspace) { s.Partition = "tenant 2" }),
			f.in(func(s *cache.Keyspace) { s.Partition = "" }),
		}
		for _, space := range spaces {
			space.wantHits(0, ids(10)...)
			space.cache(ids(10)...)
		}
		f.invalidate(users(seven)...)
		for _, space := range spaces {
			space.wantHits(0, seven)
			space.wantHits(9, ids(10)...)
		}
	},
	"a kind or a partition covers its own values only": func(_ *testing.T, f *fixture) {
		posts := f.in(func(s *cache.Keyspace) { s.Kind = "post" })
		tenant2 := f.in(func(s *cache.Keyspace) { s.Kind, s.Partition = "post", "tenant 2" })
		for _, space := range []*fixture{f, posts, tenant2} {
			space.cache(ids(10)...)
		}
		f.invalidate(cache.Target{Level: cache.Kind, Name: "user"})
		f.wantHits(0, ids(10)...)
		posts.wantHits(10, ids(10)...)
		f.invalidate(cache.Target{Level: cache.Partition, Name: "tenant 1"})
		posts.wantHits(0, ids(10)...)
		tenant2.wantHits(10, ids(10)...)
	},
	"an absent token is a miss, and a new one revives nothing": func(_ *testing.T, f *fixture) {
		for _, token := range append(sharedKeys(f.space), f.tokenKey(seven)) {
			f.cache(seven)
			f.do("del", token)
			f.wantHits(0, seven)
			f.fence(seven)
			f.wantHits(0, seven)
		}
	},
	"a fill that was fenced before an invalidation is a miss": func(_ *testing.T, f *fixture) {
		late := f.fence(seven)
		f.invalidate(users(seven)...)
		f.fence(seven)
		f.fill(late)
		f.wantHits(0, seven)
	},
	"a second fence keeps the tokens": func(_ *testing.T, f *fixture) {
		f.cache(seven)
		f.instance(f.client).fence(seven, seven)
		f.wantHits(1, seven)
	},
	"a resent mint revives nothing": resentMintRevivesNothing,
	"a fence extends tokens and never shortens them": func(t *testing.T, f *fixture) {
		for _, step := range []struct{ keep, want time.Duration }{{time.Hour, time.Hour}, {3 * time.Hour, 3 * time.Hour}, {time.Second, 3 * time.Hour}} {
			_, err := f.store.Fence(t.Context(), f.space, []cache.Key{seven}, step.keep)
			must(t, err)
			for _, token := range append(sharedKeys(f.space), f.tokenKey(seven)) {
				if left := f.client.PTTL(t.Context(), token).Val(); left > step.want || left < step.want-time.Minute {
					t.Fatalf("after a fence for %v, %s lasts %v, want %v", step.keep, token, left, step.want)
				}
			}
		}
	},
	"an entry tells its age and TTL, and is stored for Keep": func(t *testing.T, f *fixture) {
		fills := f.fence(seven)
		fills[0].Waited = -10 * time.Minute
		f.fill(fills)
		if e := f.read(seven)[0]; e.Age < 10*time.Minute || e.Age > 11*time.Minute || e.TTL != time.Minute {
			t.Fatalf("age %v and TTL %v", e.Age, e.TTL)
		}
		if left := f.client.PTTL(t.Context(), f.valueKey(seven)).Val(); left > time.Hour || left < 59*time.Minute {
			t.Fatalf("the value lasts %v", left)
		}
	},
	"a broken frame or an unknown version is a miss": func(t *testing.T, f *fixture) {
		f.cache(seven)
		good := f.client.Get(t.Context(), f.valueKey(seven)).Val()
		for _, bad := range []string{"", "text", good[:frameHeaderSize-1], "\x02" + good[1:]} {
			f.do("set", f.valueKey(seven), bad)
			f.wantHits(0, seven)
		}
	},
	"scripts survive SCRIPT FLUSH": func(t *testing.T, f *fixture) {
		f.cache(ids(20)...)
		eachPrimary(t, f.client, func(node *redis.Client) { must(t, node.ScriptFlush(t.Context()).Err()) })
		f.cache(ids(40)...)
	},
	"each call is one round trip per node": func(t *testing.T, f *fixture) {
		keys := ids(1000)
		f.cache(keys...)
		cursor := f.wantLost("")
		rec, primaries := f.record()
		want := func(call string, want int, run func()) {
			if got := len(rec.during(run)); got != want {
				t.Errorf("%s took %d round trips, want %d", call, got, want)
			}
		}
		want("Read", primaries, func() { f.wantHits(len(keys), keys...) })
		want("Fence", primaries, func() { f.fence(keys...) })
		want("Changes", 1, func() { f.wantChanges(cursor) })
	},
}

func resentMintRevivesNothing(_ *testing.T, f *fixture) {
	f.cache(ids(20)...) // so that no mint below is a first attempt
	f.invalidate(users(seven)...)
	rec, _ := f.record()
	trips := rec.during(func() { f.cache(seven) })
	f.invalidate(users(seven)...)
	for _, trip := range trips {
		for _, cmd := range trip {
			if cmd.Name() == "evalsha" {
				f.do(cmd.Args()...)
			}
		}
	}
	must(f.t, f.client.Get(f.t.Context(), f.tokenKey(seven)).Err())
	f.wantHits(0, seven)
}
