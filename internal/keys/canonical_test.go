package keys_test

import (
	"math"
	"math/big"
	"net/netip"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/shopspring/decimal"

	"github.com/fanin-go/fanin/internal/keys"
)

func canonical[K comparable](t *testing.T, p *keys.Plan[K], key K) (K, string) {
	t.Helper()
	key, err := p.Canonical(key)
	if err != nil {
		t.Fatal(err)
	}
	return key, string(p.AppendArgs(append(p.AppendID(nil, &key), ';'), &key))
}

func detached[K comparable](p *keys.Plan[K], key K) K {
	both := []K{key, key}
	if p.Detach(both); both[0] != both[1] {
		panic("equal keys were given different pointers")
	}
	return both[0]
}

// wantGroups checks that keys, and their texts, are equal within a group and only there.
func wantGroups[K comparable](t *testing.T, spelling keys.Spelling, groups ...[]K) {
	t.Helper()
	p, byKey, byText := plan[K](t, spelling), map[K]bool{}, map[string]bool{}
	for i, group := range groups {
		for _, key := range group {
			key, text := canonical(t, p, key)
			again, _ := canonical(t, p, detached(p, key))
			runtime.GC()
			if byKey[key], byKey[again], byText[text] = true, true, true; len(byKey) != i+1 || len(byText) != i+1 {
				t.Fatalf("%T: %d keys and %d texts after %q, want %d", key, len(byKey), len(byText), text, i+1)
			}
		}
	}
}

type argument[T any] struct {
	ID  int `fanin:"id"`
	Arg T
}

func args[T any](values ...T) (all []argument[T]) {
	for _, value := range values {
		all = append(all, argument[T]{1, value})
	}
	return all
}

var east = time.FixedZone("east", 5*3600)

func TestEqualValuesAreOneKey(t *testing.T) {
	now := time.Now()
	micro := now.Truncate(time.Microsecond)
	wantGroups(t, 0, []time.Time{now, now.In(east), micro.Add(999)}, []time.Time{micro.Add(1000)}, []time.Time{{}})
	wantGroups(t, 0, args(&now, new(now.In(east))), args[*time.Time](nil), args(new(time.Time)))
	at := func(hour int, zone *time.Location) time.Time { return time.Date(2027, 1, 5, hour, 0, 0, 0, zone) }
	wantGroups(t, 0,
		args(pgtype.Date{Time: at(0, east), Valid: true}, pgtype.Date{Time: at(23, time.UTC), Valid: true}),
		args(pgtype.Date{}, pgtype.Date{Time: now, InfinityModifier: 1}),
		args(pgtype.Date{InfinityModifier: 1, Valid: true}, pgtype.Date{Time: now, InfinityModifier: 1, Valid: true}))
	wantGroups(t, 0,
		args(pgtype.Timestamp{Time: at(6, east), Valid: true}, pgtype.Timestamp{Time: at(6, time.UTC), Valid: true}),
		args(pgtype.Timestamp{Time: at(1, time.UTC), Valid: true}))
	number := func(n int64, exp int32) pgtype.Numeric {
		return pgtype.Numeric{Int: big.NewInt(n), Exp: exp, Valid: true}
	}
	wantGroups(t, 0, args(number(150, -2), number(15, -1)), args(number(15, 0)), args(number(0, 3), pgtype.Numeric{Valid: true}),
		args(pgtype.Numeric{NaN: true, Valid: true}), args(pgtype.Numeric{}))
	wantGroups(t, 0, args(new(decimal.New(100, 0)), new(decimal.New(1, 2))), args(new(decimal.New(-1, 2))))
	wantGroups(t, 0, []float64{0, math.Copysign(0, -1)}, []float64{1e-300})
	wantGroups(t, 0, args(new(0), new(0)), args(new(1)), args[*int](nil))
	wantGroups(t, 0, args(new([]byte("a\x00")), new([]byte("a\x00"))), args(new([]byte{})), args(new([]byte(nil))), args[*[]byte](nil))
	wantGroups(t, keys.FoldCase|keys.TrimPadding, []*string{new("AB "), new("ab")}, []*string{new("É")}, []*string{new("é")})

	list := func(s ...string) *[]string { return &s }
	wantGroups(t, 0, args(list("a", "b"), list("a", "b")), args(list("b", "a")), args(list("a,b")), args(list(`\N`)),
		args(list("")), args(list("", "")), args(&[]string{}), args(list()), args[*[]string](nil))
	type filter struct {
		After  *int
		Labels []*string
	}
	wantGroups(t, 0, args[*filter](nil), args(&filter{}, &filter{}), args(&filter{Labels: []*string{nil}}),
		args(&filter{new(1), []*string{new("a")}}, &filter{new(1), []*string{new("a")}}))
	wantGroups(t, 0, args[**int](nil), args(new(*int)))
}

func TestACanonicalKeySharesNothingWithItsCaller(t *testing.T) {
	type filter struct {
		Since []*time.Time
		Hash  []byte
	}
	p, since := plan[argument[*filter]](t, 0), time.Unix(1, 5).In(east)
	own := filter{[]*time.Time{new(since)}, []byte("a")}
	key, before := canonical(t, p, argument[*filter]{1, &own})
	if *own.Since[0] != since {
		t.Error("the caller's time was changed")
	}
	for _, f := range []*filter{&own, detached(p, key).Arg} {
		*f.Since[0], f.Hash[0] = time.Time{}, 'b'
	}
	if _, after := canonical(t, p, key); after != before {
		t.Errorf("%q became %q", before, after)
	}
}

func TestPointersAreOneAcrossGoroutinesAndCollections(t *testing.T) {
	p := plan[*string](t, 0)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for i := range 2000 {
				text := string(rune('a' + i%3))
				a, _ := p.Canonical(&text)
				if i%200 == 0 {
					runtime.GC()
				}
				if b, _ := p.Canonical(&text); a != b || *a != text {
					t.Errorf("%q is behind two pointers", text)
					return
				}
			}
		})
	}
	wg.Wait()
}

func TestKeysPastTheLimitsAreRefused(t *testing.T) {
	p := plan[argument[*[]float64]](t, 0)
	for want, list := range map[string][]float64{"limit": make([]float64, 513), "NaN": {math.NaN()}} {
		key := argument[*[]float64]{1, &list}
		if _, err := p.Canonical(key); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if _, err := p.CanonicalID(key); err != nil {
			t.Error(err)
		}
	}
}

func TestNewTextIsPinned(t *testing.T) {
	wantText(t, time.Date(2027, 1, 5, 18, 0, 0, 120000, time.UTC), "2027-01-05T18:00:00.00012", "")
	wantText(t, [2]byte{0, 0xff}, `\\x00ff`, "")
	wantText(t, new(int32(7)), "7", "")
	wantText(t, netip.MustParsePrefix("10.0.0.0/8"), "10.0.0.0/8", "")
	wantText(t, pgtype.Numeric{Int: big.NewInt(15), Exp: -1, Valid: true}, "15e-1", "")
	wantText(t, pgtype.Time{Microseconds: 5, Valid: true}, "5", "")
	wantText(t, pgtype.Interval{Microseconds: 1, Days: 2, Months: 3, Valid: true}, "1,2,3,true", "")
}

func TestTextThatNamesNoOneKeyIsRefused(t *testing.T) {
	for text, id := range map[string]keys.ID{
		`\x00ff`:                 plan[string](t, 0).ID(),
		"05/01/2027":             plan[time.Time](t, 0).ID(),
		"2027-02-30":             plan[time.Time](t, 0).ID(),
		"2027-01-05 18:00:00":    plan[pgtype.Date](t, 0).ID(),
		"2027-01-05 18:00:00+00": plan[pgtype.Timestamp](t, 0).ID(),
		`a\000`:                  plan[[2]byte](t, 0).ID(),
		"1":                      plan[*[]int](t, 0).ID(),
		"0.1":                    plan[float32](t, 0).ID(),
		"":                       plan[pgtype.Numeric](t, 0).ID(),
	} {
		if got, err := id.Parse([]string{text}); err == nil {
			t.Errorf("%q names the %v %q", text, id.Types, got)
		}
	}
}

func TestAKeyWithoutPointersStaysOnTheStack(t *testing.T) {
	type key struct {
		Name string `fanin:"id"`
		At   time.Time
	}
	p, text := plan[key](t, 0), make([]byte, 0, 64)
	if n := testing.AllocsPerRun(10, func() {
		k, _ := p.Canonical(key{"a", time.Unix(1, 0)})
		if p.Cacheable(p.Fold(k)) {
			text = p.AppendArgs(p.AppendID(text[:0], &k), &k)
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
