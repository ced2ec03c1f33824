package values_test

import (
	"encoding/json"
	"fmt"
	"math/big"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/fanin-go/fanin/internal/values"
)

func liveHeap() int {
	// The second collection empties the pools.
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func matchesHeap[V any](t *testing.T, name string, build func(i int) V) {
	t.Helper()
	size := values.Size[V]()
	kept := make([]V, max(4, (2<<20)/size(build(0))))
	before := liveHeap()
	for i := range kept {
		kept[i] = build(i)
	}
	heap, estimate := liveHeap()-before, 0
	for _, v := range kept {
		estimate += size(v)
	}
	ratio := float64(heap) / float64(estimate)
	t.Logf("%s: the heap is %.2f of the estimate", name, ratio)
	// A map that is about to grow takes half of what one that has just grown does.
	if ratio > 1.3 || ratio < 0.45 {
		t.Errorf("%s: estimated %d bytes, and the heap grew by %d", name, estimate, heap)
	}
}

func TestSizeMatchesTheRealHeap(t *testing.T) {
	matchesHeap(t, "rows", someUser)
	matchesHeap(t, "lists", func(int) []*user { return someUsers(70) })
	matchesHeap(t, "spare capacity", func(int) []int64 { return make([]int64, 1, 1000) })
	matchesHeap(t, "large strings", func(int) string { return strings.Repeat("x", 33<<10) })
	matchesHeap(t, "private fields", func(int) *big.Int { return new(big.Int).Lsh(big.NewInt(1), 5000) })
	matchesHeap(t, "cycles", func(int) *tree { return ring() })
	matchesHeap(t, "parsed zones", func(int) time.Time { return must(time.Parse(time.RFC3339, "2024-01-02T03:04:05+05:45")) })
	matchesHeap(t, "documents", func(i int) (document map[string]any) {
		text := fmt.Appendf(nil, `{"id": %d.5, "title": "a title of some length", "tags": ["one", "two", {"deep": true}]}`, i)
		if err := json.Unmarshal(text, &document); err != nil {
			t.Fatal(err)
		}
		return document
	})
	for _, n := range []int{0, 1, 9, 14, 15, 100, 449, 1000, 5000} {
		matchesHeap(t, fmt.Sprint("bytes of ", n+33), func(int) []byte { return make([]byte, n+33) })
		matchesHeap(t, fmt.Sprint("sets of ", n), func(int) map[int]struct{} {
			m := map[int]struct{}{}
			for i := range n {
				m[i] = struct{}{}
			}
			return m
		})
		matchesHeap(t, fmt.Sprint("maps of ", n), func(int) map[int]user {
			m := map[int]user{}
			for i := range n {
				m[i] = user{}
			}
			return m
		})
	}
}

func TestSizeTakesAnyType(t *testing.T) {
	type odd struct {
		Run    func()
		Events chan int
		Any    any
	}
	if got := values.Size[odd]()(odd{func() {}, nil, cyclicDocument()}); got < 300 || got > 1000 {
		t.Errorf("got %d bytes", got)
	}
	if got := values.Size[int]()(7); got != 0 {
		t.Errorf("an int reaches %d bytes", got)
	}
}
