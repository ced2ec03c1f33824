package redisstore

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fanin-go/fanin/cache"
)

var awkward = []string{"", "a", ":", "a:", ":a", "1:a", "{", "}", "{}", "{a}", "\x00", "\xff\r\n"}

// A change to any of these hides invalidations from instances of other releases.
func TestKeysAndStampsArePinned(t *testing.T) {
	space := cache.Keyspace{Namespace: "shop", Kind: "user", Loader: "byID", Fingerprint: "v1", Partition: "tenant 1"}
	spell := newValueSpeller(space, 1, seven)
	for _, vector := range [][2]string{
		{logKey("shop"), "shop:{shop}log"},
		{namespaceKey("shop"), "shop:{shop}n"},
		{kindKey("shop", "user"), "shop:{shop}k:user"},
		{partitionKey("shop", "tenant 1"), "shop:{Ynt6}p:tenant 1"},
		{spell.token("7"), "shop:{wrNZ}e4:user:7"},
		{spell.token("{a}:\x00"), "shop:{rlpE}e4:user:{a}:\x00"},
		{spell.value(seven), "shop:{wrNZ}vD8SAeTde6NKfI7HbvmSITQ:1:7"},
		{spell.value(cache.Key{ID: "7", Args: "10"}), "shop:{wrNZ}vD8SAeTde6NKfI7HbvmSITQ:1:7:10"},
		{stampOf("0123abcd", "", false), "qFqzAjlXnBU"},
		{stampOf("0123abcd", "3", true), "lq2oiJ0AOH8"},
	} {
		if vector[0] != vector[1] {
			t.Errorf("got %q, want %q", vector[0], vector[1])
		}
	}
}

const pinnedEntry = "\x01nonce..." + "e\x04user" + "i\x017" + "i\x0242" + "k\x04post" + "p\x08tenant 1" + "e\x03tag" + "i\x00"

func TestLogEntryIsPinned(t *testing.T) {
	targets := []cache.Target{
		{Name: "user", ID: "7"}, {Name: "user", ID: "42"}, {Level: cache.Kind, Name: "post"},
		{Level: cache.Partition, Name: "tenant 1"}, {Name: "tag"},
	}
	entry := encodeEntries(targets)[0]
	copy(entry[1:], "nonce...")
	if string(entry) != pinnedEntry {
		t.Errorf("wrote %q", entry)
	}
	if got, ok := appendTargets(nil, pinnedEntry); !ok || !slices.Equal(got, targets) {
		t.Errorf("read %v, %v", got, ok)
	}
}

const pinnedFrame = "\x01" + "\x00\x00\x00\x00\x00\x00\x00\x02" + "\x00\x00\x00\x00\x00\x00\x00\x03" + "\x00\x00\x00\x00\x3b\x9a\xca\x00" + "payload"

func TestFrameIsPinned(t *testing.T) {
	if got := (frame{seal: 2, filledAt: 3, ttl: time.Second, payload: []byte("payload")}).encode(); string(got) != pinnedFrame {
		t.Errorf("wrote %q", got)
	}
}

func TestNoTwoIdentitiesShareAKey(t *testing.T) {
	owners := map[string]string{}
	claim := func(key string, identity ...string) {
		name := fmt.Sprintf("%q", identity)
		// Without the tag, so that the test does not lean on its hash.
		key = key[strings.IndexByte(key, '}'):]
		if other, taken := owners[key]; taken && other != name {
			t.Fatalf("%s and %s share %q", name, other, key)
		}
		owners[key] = name
	}
	claim(logKey("shop"), "log")
	claim(namespaceKey("shop"), "namespace")
	for _, a := range awkward {
		claim(kindKey("shop", a), "kind", a)
		claim(partitionKey("shop", a), "partition", a)
		for _, b := range awkward {
			claim(newSpeller("shop", a).token(b), "entity", a, b)
			for _, space := range []cache.Keyspace{{Kind: a, Loader: b}, {Loader: a, Fingerprint: b}, {Fingerprint: a, Partition: b}} {
				spell := newValueSpeller(space, 1, seven)
				for _, id := range awkward {
					for _, args := range awkward[:6] {
						claim(spell.value(cache.Key{ID: id, Args: args}), "value", space.Kind, space.Loader, space.Fingerprint, space.Partition, id, args)
					}
				}
			}
		}
	}
}

func TestLargeInvalidationsAreChunked(t *testing.T) {
	targets := append(users(ids(10_000)...), cache.Target{Name: "user", ID: strings.Repeat("x", 4096)})
	entries := encodeEntries(targets)
	if got := decodeAll(t, entries); !slices.Equal(got, targets) {
		t.Fatal("the targets changed")
	}
	if len(entries) > 70 {
		t.Errorf("%d entries", len(entries))
	}
	for _, entry := range entries[:len(entries)-1] {
		if len(entry) > entrySize+8 {
			t.Fatalf("an entry has %d bytes", len(entry))
		}
	}
}

func decodeAll(t *testing.T, entries [][]byte) (targets []cache.Target) {
	t.Helper()
	for _, entry := range entries {
		var ok bool
		if targets, ok = appendTargets(targets, string(entry)); !ok {
			t.Fatalf("cannot read %q", entry)
		}
	}
	return targets
}

func FuzzFrame(f *testing.F) {
	f.Add([]byte(pinnedFrame))
	f.Add([]byte(pinnedFrame[:frameHeaderSize-1]))
	f.Fuzz(func(t *testing.T, data []byte) {
		if decoded, ok := decodeFrame(data); ok && !bytes.Equal(decoded.encode(), data) {
			t.Fatalf("%q decodes to %+v", data, decoded)
		}
	})
}

func FuzzLogEntry(f *testing.F) {
	f.Add(pinnedEntry)
	f.Add("\x01nonce...i\x017")
	f.Add("\x01nonce...k\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01")
	f.Fuzz(func(t *testing.T, entry string) {
		targets, ok := appendTargets(nil, entry)
		if ok && len(entry) <= maxTargetSize && !slices.Equal(decodeAll(t, encodeEntries(targets)), targets) {
			t.Fatalf("%q does not survive a round trip", entry)
		}
	})
}
