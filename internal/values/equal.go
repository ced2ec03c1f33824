package values

import (
	"math"
	"math/big"
	"reflect"
	"time"
)

// Equal reports whether a caller could not tell a from b. It differs from
// reflect.DeepEqual where that would report a false mismatch: NaN equals NaN,
// times are compared by instant and offset, protobuf messages as protobuf does,
// a lock's state does not count, and in private fields, such as a big.Int's
// digits, an empty slice or map equals a nil one.
func Equal[V any](a, b V) bool {
	return comparison{}.equal(reflect.ValueOf(&a).Elem(), reflect.ValueOf(&b).Elem(), false)
}

// comparison holds the pairs already under comparison, which ends cycles.
type comparison map[[2]reference]bool

// equal compares two addressable values of one type.
func (c comparison) equal(a, b reflect.Value, private bool) bool {
	switch a.Kind() {
	case reflect.Float32, reflect.Float64:
		return sameFloat(a.Float(), b.Float())
	case reflect.Complex64, reflect.Complex128:
		x, y := a.Complex(), b.Complex()
		return sameFloat(real(x), real(y)) && sameFloat(imag(x), imag(y))
	case reflect.Func:
		return a.UnsafePointer() == b.UnsafePointer()
	case reflect.Struct:
		return c.equalStructs(a, b, private)
	case reflect.Array:
		return c.equalElems(a, b, private)
	case reflect.Interface:
		if a.IsNil() || b.IsNil() {
			return a.IsNil() == b.IsNil()
		}
		return a.Elem().Type() == b.Elem().Type() && c.equal(addressable(a.Elem()), addressable(b.Elem()), private)
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return c.equalReferences(a, b, private)
	default:
		return a.Equal(b)
	}
}

func sameFloat(a, b float64) bool { return a == b || math.IsNaN(a) && math.IsNaN(b) }

func (c comparison) equalStructs(a, b reflect.Value, private bool) bool {
	t := a.Type()
	if isTime(t) {
		x, y := timeAt(a), timeAt(b)
		_, xOffset := x.Zone()
		_, yOffset := y.Zone()
		return x.Equal(*y) && xOffset == yOffset
	}
	switch {
	case isLock(t):
		return true
	case isMessage(t):
		return equalMessages(a, b)
	case isAPD(t):
		return a.Addr().MethodByName("Cmp").Call([]reflect.Value{b.Addr()})[0].IsZero()
	}
	if x, ok := reflect.TypeAssert[*big.Float](a.Addr()); ok {
		// Equal floats can have mantissas of different lengths.
		y, _ := reflect.TypeAssert[*big.Float](b.Addr())
		return x.Cmp(y) == 0 && x.Prec() == y.Prec()
	}
	for f := range t.Fields() {
		if f.Name != "_" && !c.equal(field(a, f.Index[0]), field(b, f.Index[0]), private || isPrivate(f)) {
			return false
		}
	}
	return true
}

func (c comparison) equalReferences(a, b reflect.Value, private bool) bool {
	if a.IsNil() || b.IsNil() {
		return a.IsNil() == b.IsNil() || private && a.Kind() != reflect.Pointer && a.Len() == b.Len()
	}
	pair := [2]reference{referenceOf(a), referenceOf(b)}
	if pair[0] == pair[1] || c[pair] {
		return true
	}
	if x, ok := reflect.TypeAssert[*time.Location](a); ok {
		// The rest of a location is loaded on first use.
		y, _ := reflect.TypeAssert[*time.Location](b)
		return x.String() == y.String() && Equal(time.Unix(0, 0).In(x), time.Unix(0, 0).In(y))
	}
	if a.Kind() == reflect.Pointer && interned(a.Type()) {
		return a.Type().Elem().Size() == 0
	}
	c[pair] = true
	var equal bool
	switch a.Kind() {
	case reflect.Pointer:
		equal = c.equal(a.Elem(), b.Elem(), private)
	case reflect.Slice:
		equal = a.Len() == b.Len() && c.equalElems(a, b, private)
	default:
		equal = a.Len() == b.Len() && c.equalEntries(a, b, private)
	}
	c[pair] = equal
	return equal
}

func (c comparison) equalElems(a, b reflect.Value, private bool) bool {
	if a.Type().Elem().Kind() == reflect.Uint8 {
		return string(a.Bytes()) == string(b.Bytes())
	}
	for i := range a.Len() {
		if !c.equal(a.Index(i), b.Index(i), private) {
			return false
		}
	}
	return true
}

func (c comparison) equalEntries(a, b reflect.Value, private bool) bool {
	for key, elem := range a.Seq2() {
		if other := b.MapIndex(key); other.IsValid() {
			if !c.equal(addressable(elem), addressable(other), private) {
				return false
			}
		} else if key.Type().Kind() == reflect.String || !c.hasEntry(b, addressable(key), addressable(elem), private) {
			return false
		}
	}
	return true
}

// hasEntry searches for keys that equal each other without being ==, such as
// times, pointers and NaN.
func (c comparison) hasEntry(m, key, elem reflect.Value, private bool) bool {
	for k, e := range m.Seq2() {
		if c.equal(key, addressable(k), private) && c.equal(elem, addressable(e), private) {
			return true
		}
	}
	return false
}
