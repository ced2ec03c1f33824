package values_test

import (
	"io/fs"
	"math/big"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/fanin-go/fanin/internal/values"
)

func freesItsBatch[V any](t *testing.T, name string, take func(batch []row) V) {
	t.Helper()
	build := func() []row { return []row{*randomRow(1), *randomRow(2), *randomRow(3)} }
	batch := build()
	block, kept := weak.Make(&batch[0]), values.Detach[V]()(take(batch))
	if runtime.GC(); block.Value() != nil {
		t.Errorf("%s keeps its batch alive", name)
	}
	if !reflect.DeepEqual(kept, take(build())) {
		t.Errorf("%s became %+v", name, kept)
	}
}

func TestADetachedValueFreesItsBatch(t *testing.T) {
	type list []row
	freesItsBatch(t, "a row", func(batch []row) *row { return &batch[1] })
	freesItsBatch(t, "no row", func([]row) *row { return nil })
	freesItsBatch(t, "a range", func(batch []row) list { return batch[1:2:2] })
	freesItsBatch(t, "an empty range", func(batch []row) []row { return batch[1:1] })
	freesItsBatch(t, "a nil list", func([]row) []row { return nil })
	freesItsBatch(t, "pointers", func(batch []row) []*row { return []*row{&batch[0], nil, &batch[1], &batch[2]}[1:3] })
}

func TestDetachLeavesItsArgumentAlone(t *testing.T) {
	first := someUser(1)
	list := []*user{first}
	if got := values.Detach[[]*user]()(list); list[0] != first || got[0] == first {
		t.Errorf("%p is now %p, and was detached as %p", first, list[0], got[0])
	}
}

func TestDetachLeavesWhatDependsOnItsAddress(t *testing.T) {
	type with[T any] struct{ Field [1]T }
	for name, moves := range map[string]bool{
		"a plain value": values.Detach[user]() != nil,
		"a mutex":       values.Detach[*with[sync.Mutex]]() != nil,
		"a once":        values.Detach[[]with[sync.Once]]() != nil,
		"an atomic":     values.Detach[*with[atomic.Int32]]() != nil,
		"a builder":     values.Detach[*with[strings.Builder]]() != nil,
		"a message":     values.Detach[*wrapperspb.StringValue]() != nil,
		"an error":      values.Detach[*fs.PathError]() != nil,
		"a location":    values.Detach[*time.Location]() != nil,
		"a handle":      values.Detach[*big.Int]() != nil,
	} {
		if moves {
			t.Errorf("%s is moved", name)
		}
	}
	detach, root, leaf := values.Detach[*tree](), ring(), &tree{Label: "leaf"}
	if detach(root) != root || detach(leaf) == leaf {
		t.Error("only a row without links may move")
	}
	family := make([]tree, 2)
	family[1].Next = &family[0]
	if got := values.Detach[[]tree]()(family); got[1].Next != &got[0] {
		t.Error("a link leads out of its list")
	}
}
