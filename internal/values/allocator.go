package values

import (
	"math/bits"
	"reflect"
	"runtime/metrics"
	"slices"
)

// allocator models what the Go heap really spends. It is the runtime's size
// classes, in ascending order.
type allocator []int

func newAllocator() allocator {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs-by-size:bytes"}}
	metrics.Read(sample)
	// Each inner boundary of this histogram is one more than a size class.
	bounds := sample[0].Value.Float64Histogram().Buckets
	var classes allocator
	for _, bound := range bounds[1 : len(bounds)-1] {
		classes = append(classes, int(bound)-1)
	}
	return classes
}

// block returns the bytes that an allocation of n takes.
func (a allocator) block(n int, pointers bool) int {
	const page, headerFrom, header = 8192, 512, 8
	if n == 0 {
		return 0
	}
	withHeader := n
	if pointers && n > headerFrom {
		withHeader += header
	}
	if class, _ := slices.BinarySearch(a, withHeader); class < len(a) {
		return a[class]
	}
	return (n + page - 1) / page * page
}

func (a allocator) object(t reflect.Type) int { return a.block(int(t.Size()), hasPointers(t)) }

// mapBytes returns the size of a map of type t by its length. A map is tables
// of groups of eight slots, and doubles when it is seven eighths full.
func (a allocator) mapBytes(t reflect.Type) func(length int) int {
	const header, tableHeader, groupSlots, tableSlots, maxInline = 48, 40, 8, 1024, 128
	slot, outside, pointers := 0, 0, false
	for _, part := range children(t) {
		if part.Size() > maxInline {
			outside += a.object(part)
			part = reflect.PointerTo(part)
		}
		// A zero-sized element is padded.
		slot += max(int(part.Size()), 1)
		pointers = pointers || hasPointers(part)
	}
	align := max(t.Key().Align(), t.Elem().Align())
	group := 8 + groupSlots*((slot+align-1)/align*align)
	return func(length int) int {
		size := header + length*outside
		if length <= groupSlots {
			return size + min(length, 1)*a.block(group, pointers)
		}
		slots := 1 << bits.Len(uint(length*8/7-1))
		perTable := min(slots, tableSlots)
		return size + slots/perTable*(tableHeader+a.block(perTable/groupSlots*group, pointers))
	}
}

func hasPointers(t reflect.Type) bool {
	if t.Kind() == reflect.Struct || t.Kind() == reflect.Array {
		return slices.ContainsFunc(children(t), hasPointers)
	}
	return t.Kind() > reflect.Complex128
}
