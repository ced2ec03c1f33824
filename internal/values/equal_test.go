package values_test

import (
	"math"
	"math/big"
	"reflect"
	"testing"
	"time"

	"github.com/fanin-go/fanin/internal/values"
)

func TestEqual(t *testing.T) {
	now, other := time.Now(), ring()
	other.Next.Label = "other"
	for name, c := range map[string]struct {
		a, b any
		want bool
	}{
		"NaN":                 {math.NaN(), math.NaN(), true},
		"a monotonic reading": {now, now.Round(0), true},
		"two forms of zero":   {new(big.Int), new(big.Int).Sub(big.NewInt(1), big.NewInt(1)), true},
		"pointer keys":        {map[*int]int{new(1): 2}, map[*int]int{new(1): 2}, true},
		"cycles":              {ring(), ring(), true},
		"different cycles":    {ring(), other, false},
		"another offset":      {now.UTC(), now.In(time.FixedZone("", 60)), false},
		"nil and empty":       {[]int(nil), []int{}, false},
		"a private field":     {account{secret: "a"}, account{secret: "b"}, false},
		"another type":        {1, 1.0, false},
		"another key":         {map[string]int{"a": 0}, map[string]int{"b": 0}, false},
	} {
		if got := values.Equal(c.a, c.b); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestEqualNoticesAChangeInAnyField(t *testing.T) {
	for seed := range uint64(30) {
		want, donor := randomRow(seed), reflect.ValueOf(randomRow(seed+1000)).Elem()
		for f, value := range donor.Fields() {
			if !f.IsExported() {
				continue
			}
			changed := *want
			reflect.ValueOf(&changed).Elem().FieldByIndex(f.Index).Set(value)
			if got := values.Equal(&changed, want); got != reflect.DeepEqual(&changed, want) {
				t.Errorf("seed %d, field %s: got %v", seed, f.Name, got)
			}
		}
	}
}
