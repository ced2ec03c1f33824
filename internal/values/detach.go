package values

import (
	"reflect"
	"slices"
	"sync"
)

// Detach returns a function that moves a value out of the block that its batch
// was read into, as by &rows[i] or rows[a:b], so that it keeps only itself alive.
// It moves a struct behind a pointer, a slice, and the structs behind a slice's
// pointers, but nothing that those refer to. What may depend on its address
// stays where it is. The function is nil if no V can be moved.
func Detach[V any]() func(V) V {
	var detach func(reflect.Value)
	switch t := reflect.TypeFor[V](); t.Kind() {
	case reflect.Pointer:
		detach = detachRow(t)
	case reflect.Slice:
		detach = detachList(t)
	}
	if detach == nil {
		return nil
	}
	return func(v V) V {
		if value := reflect.ValueOf(&v).Elem(); !value.IsNil() {
			detach(value)
		}
		return v
	}
}

// detachRow moves what a pointer of type t points to.
func detachRow(t reflect.Type) func(reflect.Value) {
	if t.Kind() != reflect.Pointer {
		return nil
	}
	// A pointer to anything but a record may be a handle or a sentinel.
	row := t.Elem()
	if !anyField(row, isVisible) || t.Implements(reflect.TypeFor[error]()) || isPinned(row) {
		return nil
	}
	linked := linkedRows(row)
	return func(v reflect.Value) {
		if !v.IsNil() && !linked(v.Elem()) {
			v.Set(addressable(v.Elem()).Addr())
		}
	}
}

func detachList(t reflect.Type) func(reflect.Value) {
	if isPinned(t.Elem()) {
		return nil
	}
	linked, row := linkedRows(t.Elem()), detachRow(t.Elem())
	return func(v reflect.Value) {
		n := v.Len()
		for i := 0; t.Elem().Kind() == reflect.Struct && i < n; i++ {
			if linked(v.Index(i)) {
				return
			}
		}
		list := reflect.MakeSlice(t, n, n)
		reflect.Copy(list, v)
		for i := 0; row != nil && i < n; i++ {
			row(list.Index(i))
		}
		v.Set(list)
	}
}

// isVisible reports whether f is exported, or promotes a field that is.
func isVisible(f reflect.StructField) bool {
	return f.IsExported() || f.Anonymous && anyField(f.Type, isVisible)
}

// isPinned reports whether a t may not work at another address: it holds a
// lock or an atomic, or another module's pointer, which may lead back to it.
func isPinned(t reflect.Type) bool {
	return reaches(t, func(t reflect.Type) (found, descend bool) {
		if interned(t) && !isMessageState(t) || t.Kind() != reflect.Struct {
			return false, t.Kind() == reflect.Array
		}
		return t.PkgPath() == "sync/atomic" || isMessageState(t) || reflect.PointerTo(t).Implements(reflect.TypeFor[sync.Locker]()) ||
			anyField(t, func(f reflect.StructField) bool { return isForeign(f) && hidesPointer(f) }), true
	})
}

// linkedRows returns a test of whether a row refers to rows of its own type,
// such as children that point back at it.
func linkedRows(row reflect.Type) func(reflect.Value) bool {
	var links []int
	if row.Kind() == reflect.Struct {
		for f := range row.Fields() {
			if reaches(f.Type, func(t reflect.Type) (found, descend bool) { return t == row, !interned(t) }) {
				links = append(links, f.Index[0])
			}
		}
	}
	return func(v reflect.Value) bool {
		return slices.ContainsFunc(links, func(i int) bool { return !v.Field(i).IsZero() })
	}
}
