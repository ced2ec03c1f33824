package values_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net/netip"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"
	"unique"

	"github.com/jackc/pgx/v5"
	"golang.org/x/text/language"

	"github.com/fanin-go/fanin/internal/values"
)

func copyOf[V any](v V) V { return must(must(values.NewPlan[V]()).Copy(v)) }

// scribble overwrites everything that a caller can reach from v.
func scribble(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		if n, ok := reflect.TypeAssert[*big.Int](v); ok && n != nil {
			clear(n.Bits())
		} else if !v.IsNil() {
			scribble(v.Elem())
		}
	case reflect.Struct:
		if d, ok := reflect.TypeAssert[decimal](v); ok {
			scribble(reflect.ValueOf(d.digits))
		}
		for f, value := range v.Fields() {
			if f.IsExported() {
				scribble(value)
			}
		}
	case reflect.Slice, reflect.Array, reflect.Map:
		for _, elem := range v.Seq2() {
			scribble(elem)
		}
		if v.Kind() == reflect.Map {
			v.Clear()
		}
	}
	if v.CanSet() {
		v.SetZero()
	}
}

func TestEditingACopyLeavesTheOriginal(t *testing.T) {
	plan := must(values.NewPlan[*row]())
	for seed := range uint64(300) {
		original := randomRow(seed)
		scribble(reflect.ValueOf(must(plan.Copy(original))))
		if !reflect.DeepEqual(original, randomRow(seed)) {
			t.Fatalf("seed %d: the original changed", seed)
		}
	}
}

func TestAppendingToACopyLeavesTheOriginal(t *testing.T) {
	original := make([]int, 0, 4)
	if grown := append(copyOf(original), 1); original[:1][0] == grown[0] {
		t.Error("the copy shares the original's spare capacity")
	}
}

func TestCopyKeepsCycles(t *testing.T) {
	original := ring()
	root := copyOf(original)
	if root == original || root.Next == original.Next || root.Next.Next != root ||
		root.Children[0] != root || root.ByName["root"] != root || root.ByName["next"] != root.Next {
		t.Errorf("got %p %+v from %p %+v", root, root, original, original)
	}
	document := cyclicDocument()
	copied := copyOf(document)
	if !values.Equal(copied, document) {
		t.Error("the cyclic document changed")
	}
	copied["list"].([]any)[1].(map[string]any)["new"] = true
	if copied["new"] != true || document["new"] != nil {
		t.Error("the cycle does not lead back to the copy")
	}
}

func TestCopyKeepsIdentities(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	original := []any{
		io.EOF, ctx, time.Now(), netip.MustParseAddr("fe80::1%eth0"), reflect.TypeFor[int](),
		fmt.Errorf("reading: %w", errors.Join(io.EOF, context.DeadlineExceeded, syscall.EPIPE)), pgx.ErrNoRows,
		time.Local, unique.Make("name"), language.MustParse("de-CH-1996"),
	}
	for i, got := range copyOf(original) {
		if got != original[i] {
			t.Errorf("the copy of a %T is not == to it", got)
		}
	}
}

func TestPlanRefusesFuncsAndChannels(t *testing.T) {
	type job struct{ Steps []struct{ Done chan int } }
	if _, err := values.NewPlan[*job](); err == nil || !strings.Contains(err.Error(), "job.Steps[].Done is a chan") {
		t.Errorf("got %v", err)
	}
}

func someUsers(n int) []*user {
	users := make([]*user, n)
	for i := range users {
		users[i] = someUser(i)
	}
	return users
}

// fewestAllocations allows for the race detector, under which pools drop items.
func fewestAllocations(f func()) float64 {
	fewest := testing.AllocsPerRun(1, f)
	for range 50 {
		fewest = min(fewest, testing.AllocsPerRun(1, f))
	}
	return fewest
}

func TestHitsAllocateLittle(t *testing.T) {
	one, many, codec := must(values.NewPlan[*user]()), must(values.NewPlan[[]*user]()), must(values.NewCodec[*user]())
	users := someUsers(100)
	encoded := must(codec.Marshal(users[0]))
	for name, c := range map[string]struct {
		run  func()
		most float64
	}{
		"copying a row":    {func() { must(one.Copy(users[0])) }, 1},
		"copying 100 rows": {func() { must(many.Copy(users)) }, 3},
		"decoding a row":   {func() { must(codec.Unmarshal(encoded)) }, 3},
	} {
		if got := fewestAllocations(c.run); got > c.most {
			t.Errorf("%s: %v allocations, want at most %v", name, got, c.most)
		}
	}
}
