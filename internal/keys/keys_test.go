package keys_test

import (
	"database/sql"
	"errors"
	"math"
	"math/big"
	"strconv"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/fanin-go/fanin/internal/keys"
)

func plan[K comparable](t testing.TB, spelling keys.Spelling) *keys.Plan[K] {
	t.Helper()
	p, err := keys.NewPlan[K](spelling)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func wantText[K comparable](t *testing.T, key K, id, args string) {
	t.Helper()
	p := plan[K](t, keys.Exact)
	if gotID, gotArgs := string(p.AppendID(nil, &key)), string(p.AppendArgs(nil, &key)); gotID != id || gotArgs != args {
		t.Errorf("%#v: id %q and args %q, want %q and %q", key, gotID, gotArgs, id, args)
	}
}

// Instances of different releases name entities to each other by this text.
func TestTextIsPinned(t *testing.T) {
	type named int8
	type page struct {
		First  uint16
		Parent int64 `fanin:"id"`
		Hidden bool
	}
	const id = "6ba7b810-9dad-11d1-80b4-00c04fd430c8"
	wantText(t, named(-3), "-3", "")
	wantText(t, int32(math.MinInt32), "-2147483648", "")
	wantText(t, uint64(math.MaxUint64), "18446744073709551615", "")
	wantText(t, `a,b\{c}`, `a\,b\\{c}`, "")
	wantText(t, uuid.MustParse(id), id, "")
	wantText(t, uuid.NullUUID{UUID: uuid.MustParse(id), Valid: true}, id, "")
	wantText(t, page{First: 10, Parent: 7, Hidden: true}, "7", "10,true")
	wantText(t, struct{ a, b string }{"x", ""}, "x,", "")
}

func refusal[K comparable](spelling keys.Spelling) string {
	if _, err := keys.NewPlan[K](spelling); err != nil {
		return err.Error()
	}
	return "accepted"
}

func TestUnfitTypesAreRefusedByName(t *testing.T) {
	type tree struct{ And *[]tree }
	type tagged struct {
		ID int `fanin:"id"`
	}
	type typo struct {
		ID int `fanin:"ID"`
	}
	for want, got := range map[string]string{
		"complex128 cannot be a key":     refusal[complex128](keys.Exact),
		"field Owner has type interface": refusal[struct{ Owner any }](keys.Exact),
		"field Filter.Tags has type map": refusal[struct {
			Filter *struct{ Tags map[string]int }
		}](keys.Exact),
		"private pointer (big.Int.abs)": refusal[*big.Int](keys.Exact),
		"contains itself":               refusal[tree](keys.Exact),
		"tagged behind a pointer":       refusal[*tagged](keys.Exact),
		"holds nothing":                 refusal[*struct{}](keys.Exact),
		`the only tag is`:               refusal[typo](keys.Exact),
		"holds no string":               refusal[int](keys.FoldCase),
	} {
		if !strings.Contains(got, want) {
			t.Errorf("got %q, want it to say %q", got, want)
		}
	}
}

func TestSpellingAppliesToTheIDOnly(t *testing.T) {
	type key struct {
		Code  string `fanin:"id"`
		Match string
	}
	got, err := plan[key](t, keys.FoldCase|keys.TrimPadding).Canonical(key{"AB  ", "Keep "})
	if want := (key{"ab", "Keep "}); got != want || err != nil {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestKeysWithNoCanonicalForm(t *testing.T) {
	for spelling, key := range map[keys.Spelling]string{
		keys.Exact: strings.Repeat("k", keys.MaxBytes+1), keys.FoldCase: "secret\xff", keys.UUIDText: "secret",
	} {
		if _, err := plan[string](t, spelling).Canonical(key); err == nil || strings.Contains(err.Error(), key[:6]) {
			t.Errorf("spelling %d: got %v, want an error that does not quote the key", spelling, err)
		}
	}
	if _, err := plan[sql.NullInt64](t, keys.Exact).Canonical(sql.NullInt64{}); !errors.Is(err, keys.ErrNull) {
		t.Errorf("got %v, want ErrNull", err)
	}
}

func FuzzText(f *testing.F) {
	type key struct {
		A, B string
		N    int32
	}
	f.Add("a,b", "c", "a", "b,c", int32(1))
	f.Add(`a\`, "b", "a", `\b`, int32(-1))
	f.Add("A ", "", "a", " ", int32(0))
	f.Add("É", "I", "é", "i", int32(0))
	p := plan[key](f, keys.FoldCase|keys.TrimPadding)
	f.Fuzz(func(t *testing.T, a, b, c, d string, n int32) {
		x, errX := p.Canonical(key{a, b, n})
		y, errY := p.Canonical(key{c, d, n})
		if errX != nil || errY != nil {
			return
		}
		textX, textY := string(p.AppendID(nil, &x)), string(p.AppendID(nil, &y))
		if (p.Fold(x) == p.Fold(y)) != (textX == textY) || (x == y) != (textX == textY && string(p.AppendArgs(nil, &x)) == string(p.AppendArgs(nil, &y))) {
			t.Fatalf("%q and %q have the texts %q and %q", x, y, textX, textY)
		}
		if again, err := p.Canonical(x); err == nil && again != x {
			t.Fatalf("%q is respelled a second time, as %q", x, again)
		}
		if strings.HasPrefix(a, `\x`) || strings.HasPrefix(b, `\x`) {
			return // it may be bytea, and then names no one key
		}
		if parsed, err := p.ID().Parse([]string{a, b, strconv.Itoa(int(n))}); parsed != textX || err != nil {
			t.Fatalf("a database's text gives %q, %v; the key gives %q", parsed, err, textX)
		}
	})
}
