package values_test

import (
	"bytes"
	"fmt"
	"math"
	"math/big"
	"net/netip"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/fanin-go/fanin/internal/values"
)

func TestRandomRowsAreTheSameFromEveryLayer(t *testing.T) {
	codec, plan := must(values.NewCodec[*row]()), must(values.NewPlan[*row]())
	for seed := range uint64(500) {
		want := randomRow(seed)
		for layer, got := range map[string]*row{"Redis": throughRedis(t, codec, want), "process": must(plan.Copy(want))} {
			if !reflect.DeepEqual(got, want) || !values.Equal(got, want) {
				t.Fatalf("seed %d from %s:\n got %+v\nwant %+v", seed, layer, got, want)
			}
		}
	}
}

func TestRowIsIdenticalUnderANonUTCZone(t *testing.T) {
	if _, offset := time.Now().Zone(); offset == 0 {
		t.Skip("this platform ignores TZ")
	}
	type post struct {
		Local, UTC time.Time
		ID         int64
		Null       *string
		Tags       []string
		Hash       string `json:"-"`
	}
	now := time.Unix(1_700_000_000, 123_456_789)
	want := post{now, now.UTC(), 1<<53 + 1, nil, []string{}, "kept"}
	for _, got := range []post{throughRedis(t, must(values.NewCodec[post]()), want), copyOf(want)} {
		if !reflect.DeepEqual(got, want) || got.Local != want.Local || got.UTC != want.UTC {
			t.Errorf("got %#v, want %#v", got, want)
		}
	}
}

func carried[V any](t *testing.T, want V) {
	t.Helper()
	for _, got := range []V{throughRedis(t, must(values.NewCodec[V]()), want), copyOf(want)} {
		if fmt.Sprint(got) != fmt.Sprint(want) || !values.Equal(got, want) {
			t.Errorf("%T: got %v, want %v", want, got, want)
		}
	}
}

func TestUnusualValuesAreCarried(t *testing.T) {
	var zero pgtype.Numeric
	if err := zero.Scan("0.00"); err != nil {
		t.Fatal(err)
	}
	carried(t, zero)
	carried(t, []float64{math.NaN(), math.Copysign(0, -1)})
	carried(t, float32(math.NaN()))
	carried(t, map[float64]int{math.NaN(): 1})
	carried(t, big.NewRat(-1, 3))
	carried(t, new(big.Float).SetPrec(200).SetFloat64(1.5))
	carried(t, netip.MustParsePrefix("192.0.2.0/24"))
	carried(t, someURL())
	carried(t, account{name: "user 7"})
	carried(t, time.Date(200_000, 1, 1, 0, 0, 0, 0, time.UTC))
	carried(t, []struct{}{{}, {}})
	carried(t, []any{nil, "text"})
	carried(t, (*user)(nil))
	carried(t, strings.Repeat("compressible ", 10_000))
}

func refusal[V any]() error {
	_, err := values.NewCodec[V]()
	return err
}

func TestCodecRefusesWhatItCannotCarry(t *testing.T) {
	type (
		hook    struct{ Run func() }
		hooked  struct{ Hooks map[string][]*hook }
		piped   struct{ Events chan int }
		boxed   struct{ Payload error }
		named   struct{ Names []fmt.Stringer }
		private struct{ count int }
		// The promoted marshalers would drop note.
		promoted struct {
			time.Time
			note string
		}
	)
	_, _ = private{count: 1}, promoted{note: ""}
	for path, err := range map[string]error{
		"hooked[].Hooks[][].Run is a func": refusal[[]*hooked](),
		"piped.Events is a chan":           refusal[piped](),
		"boxed.Payload is an interface":    refusal[boxed](),
		"value[key] holds an interface":    refusal[map[any]int](),
		"named.Names[] is an interface":    refusal[named](),
		"private.count is private":         refusal[*private](),
		"promoted.note is private":         refusal[promoted](),
	} {
		if err == nil || !strings.Contains(err.Error(), path) || !strings.Contains(err.Error(), "Source.Codec") {
			t.Errorf("got %v, want %q and the fix", err, path)
		}
	}
}

func marshalError[V any](v V) error {
	_, err := must(values.NewCodec[V]()).Marshal(v)
	return err
}

func TestMarshalFailsRatherThanChangeAValue(t *testing.T) {
	heavy := &tree{Label: strings.Repeat("x", 1<<20)}
	heavy.Next = heavy
	for _, c := range []struct {
		err  error
		want string
	}{
		{marshalError(account{"user 7", "secret"}), "loses part of the value"},
		{marshalError(map[string]any{"list": []any{func() {}}}), "value[][].(func()) is a func"},
		{marshalError(ring()), "cyclic"},
		{marshalError(heavy), "cyclic"},
		{marshalError(cyclicDocument()), "cyclic"},
	} {
		if c.err == nil || !strings.Contains(c.err.Error(), c.want) {
			t.Errorf("got %v, want %q", c.err, c.want)
		}
	}
}

func allocatedBy(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func refusedCheaply[V any](t *testing.T, data []byte) {
	t.Helper()
	codec := must(values.NewCodec[V]())
	allocated := allocatedBy(func() {
		if _, err := codec.Unmarshal(data); err == nil {
			t.Errorf("%v: decoded % .8x", reflect.TypeFor[V](), data)
		}
	})
	if allocated > 8<<20 {
		t.Errorf("%v: allocated %d bytes for %d of input", reflect.TypeFor[V](), allocated, len(data))
	}
}

func TestFalseLengthsAreRefusedBeforeAllocating(t *testing.T) {
	type nest []nest
	huge := func(code byte) []byte { return []byte{code, 0x01, 0xff, 0xff, 0xff, 0} }
	refusedCheaply[[]int64](t, huge(0xdd))
	refusedCheaply[[]any](t, append([]byte{0x91}, huge(0xdd)...))
	refusedCheaply[map[int]int](t, huge(0xdf))
	refusedCheaply[string](t, huge(0xdb))
	refusedCheaply[[]byte](t, huge(0xc6))
	// Each length is below the size of the input, but their sum is not.
	refusedCheaply[nest](t, bytes.Repeat([]byte{0xdc, 0x10, 0x00}, 5000))
	refusedCheaply[[][4096]byte](t, append([]byte{0xdc, 0x40, 0x00}, make([]byte, 1<<14)...))
	refusedCheaply[nest](t, append(bytes.Repeat([]byte{0x91}, 20_000), 0x90))
	refusedCheaply[int8](t, []byte{0xcd, 0x01, 0x00})
	refusedCheaply[int](t, []byte{1, 2})
}

func TestEveryTruncationIsAnError(t *testing.T) {
	codec := must(values.NewCodec[*row]())
	encoded := must(codec.Marshal(randomRow(1)))
	for n := range encoded {
		if got, err := codec.Unmarshal(encoded[:n]); err == nil || got != nil {
			t.Fatalf("%d of %d bytes: got %v, %v", n, len(encoded), got, err)
		}
	}
}

func FuzzUnmarshal(f *testing.F) {
	codec := must(values.NewCodec[*row]())
	for seed := range uint64(4) {
		f.Add(must(codec.Marshal(randomRow(seed))))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		v, err := codec.Unmarshal(data)
		if err != nil {
			return
		}
		if again := throughRedis(t, codec, v); !values.Equal(again, v) {
			t.Errorf("got %+v, want %+v", again, v)
		}
	})
}

func TestFingerprintFollowsTheShape(t *testing.T) {
	seen := map[string]int{}
	for i, fingerprint := range []string{
		values.Fingerprint[struct{ A, B int }](),
		values.Fingerprint[struct{ B, A int }](),
		values.Fingerprint[struct{ A, B int32 }](),
		values.Fingerprint[struct{ A, B *int }](),
		values.Fingerprint[struct{ A, B, C int }](),
		values.Fingerprint[struct {
			A, B int `db:"c"`
		}](),
		values.Fingerprint[[]struct{ A [2]int }](),
		values.Fingerprint[[]struct{ A [3]int }](),
		values.Fingerprint[int64](),
		values.Fingerprint[time.Duration](),
		values.Fingerprint[tree](),
		values.Fingerprint[row](),
	} {
		if earlier, ok := seen[fingerprint]; ok {
			t.Errorf("types %d and %d have one fingerprint", earlier, i)
		}
		seen[fingerprint] = i
	}
}

// A change to these bytes needs a new layoutVersion.
func TestStoredFormIsStable(t *testing.T) {
	got := fmt.Sprintf("%s %x", values.Fingerprint[*user](), must(must(values.NewCodec[*user]()).Marshal(someUser(7))))
	const want = "9cef53a5e57336f78f56ebc441823472 9407a6757365722037b17573657237406578616d706c652e636f6d93ce6553f10000c3"
	if got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
