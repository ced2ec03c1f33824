// Package values copies, weighs, compares and encodes the values that loaders
// cache, so that a value is the same whichever layer served it.
package values

import (
	"reflect"
	"slices"
	"sync"
	"time"
	"unsafe"
)

var (
	timeType     = reflect.TypeFor[time.Time]()
	locationType = reflect.TypeFor[*time.Location]()
	rtypeType    = reflect.TypeOf(timeType)
)

// isTime also matches types declared as time.Time, which lack its marshalers.
func isTime(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t.ConvertibleTo(timeType)
}

// timeAt returns the addressable v, whose type satisfies isTime, as a time.
func timeAt(v reflect.Value) *time.Time {
	return (*time.Time)(unsafe.Pointer(v.UnsafeAddr()))
}

// interned reports whether t refers to immutable memory whose address is part
// of its meaning. That is all that time.Time and the netip types point to.
func interned(t reflect.Type) bool {
	if t.Kind() == reflect.Pointer {
		to := t.Elem()
		return t == locationType || t == rtypeType || to.Size() == 0 || isContext(to) || isDescriptor(to)
	}
	return t.PkgPath() == "unique" || t.PkgPath() == "weak" || isContext(t) || isMessageState(t) || isDescriptor(t)
}

func isContext(t reflect.Type) bool { return t.Kind() == reflect.Struct && t.PkgPath() == "context" }

// field returns field i of the addressable struct v, settable even if private.
func field(v reflect.Value, i int) reflect.Value {
	f := v.Field(i)
	if f.CanSet() {
		return f
	}
	return reflect.NewAt(f.Type(), unsafe.Pointer(f.UnsafeAddr())).Elem()
}

// addressable returns a shallow copy of v that field and timeAt accept.
func addressable(v reflect.Value) reflect.Value {
	c := reflect.New(v.Type()).Elem()
	c.Set(v)
	return c
}

func isLock(t reflect.Type) bool {
	return t == reflect.TypeFor[sync.Mutex]() || t == reflect.TypeFor[sync.RWMutex]()
}

// holdsLock reports whether t is a struct with a mutex of its own.
func holdsLock(t reflect.Type) bool {
	return anyField(t, func(f reflect.StructField) bool { return isLock(f.Type) })
}

// children returns the types that t is directly made of.
func children(t reflect.Type) []reflect.Type {
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return []reflect.Type{t.Elem()}
	case reflect.Map:
		return []reflect.Type{t.Key(), t.Elem()}
	case reflect.Struct:
		var types []reflect.Type
		for f := range t.Fields() {
			types = append(types, f.Type)
		}
		return types
	default:
		return nil
	}
}

func hasPointers(t reflect.Type) bool {
	if t.Kind() == reflect.Struct || t.Kind() == reflect.Array {
		return slices.ContainsFunc(children(t), hasPointers)
	}
	return t.Kind() > reflect.Complex128
}

// reaches reports whether visit finds t, or a type that it descends to from t.
func reaches(t reflect.Type, visit func(reflect.Type) (found, descend bool)) bool {
	seen := map[reflect.Type]bool{}
	for todo := []reflect.Type{t}; len(todo) > 0; todo = todo[1:] {
		next := todo[0]
		found, descend := visit(next)
		if found {
			return true
		}
		if descend && !seen[next] {
			seen[next] = true
			todo = append(todo, children(next)...)
		}
	}
	return false
}

// mayCycle reports whether a value of type t could lead back to itself. Only
// such values pay for remembering where a walk has been.
func mayCycle(t reflect.Type) bool {
	return slices.ContainsFunc(children(t), func(child reflect.Type) bool {
		return reaches(child, func(next reflect.Type) (found, descend bool) {
			return next == t || next.Kind() == reflect.Interface, !interned(next)
		})
	})
}

// reference identifies what a pointer, map or slice refers to.
type reference struct {
	typ     reflect.Type
	address unsafe.Pointer
	length  int
}

func referenceOf(v reflect.Value) reference {
	r := reference{typ: v.Type(), address: v.UnsafePointer()}
	if v.Kind() == reflect.Slice {
		r.length = v.Len()
	}
	return r
}

// emptied readies a walk's map for the next walk. A large one is dropped,
// because clearing it would slow every small walk after it.
func emptied[T any](m map[reference]T) map[reference]T {
	if len(m) > 256 {
		return map[reference]T{}
	}
	clear(m)
	return m
}

// typeCache holds what was compiled for the types met inside interfaces.
type typeCache[T any] struct{ compiled sync.Map }

func (c *typeCache[T]) get(t reflect.Type, compile func(reflect.Type) T) T {
	found, ok := c.compiled.Load(t)
	if !ok {
		found, _ = c.compiled.LoadOrStore(t, compile(t))
	}
	return found.(T)
}

// rootPath names t at the start of a field path, such as "shop.User.Tags[]", or
// "shop.User[].Tags" in a list of users.
func rootPath(t reflect.Type) string {
	for t.Name() == "" && (t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice) {
		t = t.Elem()
	}
	if t.Name() == "" {
		return "value"
	}
	return t.String()
}
