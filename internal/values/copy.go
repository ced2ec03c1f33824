package values

import (
	"context"
	"fmt"
	"reflect"
	"sync"
)

// Plan makes deep copies of a V. It is safe for concurrent use.
type Plan[V any] struct {
	deepen deepenFunc
	walks  sync.Pool // of *copyWalk[V]
}

// deepenFunc turns dst, a shallow copy of src, into a deep one. Both are
// addressable. It is nil for a type whose shallow copy shares nothing mutable.
type deepenFunc func(dst, src reflect.Value, made copies)

// copies maps each reference that may be part of a cycle to its copy.
type copies map[reference]reflect.Value

// copyWalk is pooled, so that taking a V's address costs no allocation.
type copyWalk[V any] struct {
	dst, src V
	made     copies
}

// NewPlan compiles the copy of a V. Its error names a field that cannot be copied.
func NewPlan[V any]() (*Plan[V], error) {
	t := reflect.TypeFor[V]()
	c := copyCompiler{started: map[reflect.Type]*deepenFunc{}, dynamic: &typeCache[deepenFunc]{}}
	p := &Plan[V]{deepen: c.compile(t, rootPath(t))}
	if c.refusal != nil {
		return nil, c.refusal
	}
	p.walks.New = func() any { return &copyWalk[V]{made: copies{}} }
	return p, nil
}

// Copy returns a copy of v that shares no mutable memory with it, private
// fields included. Inside an interface, where the type could not be checked in
// advance, funcs, channels, errors and handles stay shared.
func (p *Plan[V]) Copy(v V) V {
	if p.deepen == nil {
		return v
	}
	w := p.walks.Get().(*copyWalk[V])
	w.dst, w.src = v, v
	p.deepen(reflect.ValueOf(&w.dst).Elem(), reflect.ValueOf(&w.src).Elem(), w.made)
	v = w.dst
	*w = copyWalk[V]{made: emptied(w.made)}
	p.walks.Put(w)
	return v
}

type copyCompiler struct {
	started map[reflect.Type]*deepenFunc
	dynamic *typeCache[deepenFunc]
	// boxed is set for a type met inside an interface, too late to refuse it.
	boxed   bool
	refusal error
}

func (c *copyCompiler) compile(t reflect.Type, path string) deepenFunc {
	if t.Size() == 0 || interned(t) || c.boxed && isHandle(t) {
		return nil
	}
	if known, ok := c.started[t]; ok {
		return *known
	}
	// A type that contains itself gets this forwarder until it is compiled.
	var deepen deepenFunc
	known := deepenFunc(func(dst, src reflect.Value, made copies) { deepen(dst, src, made) })
	c.started[t] = &known
	switch t.Kind() {
	case reflect.Pointer:
		deepen = c.pointer(t, path)
	case reflect.Slice:
		deepen = c.slice(t, path)
	case reflect.Array:
		deepen = deepenEach(c.compile(t.Elem(), path+"[]"))
	case reflect.Map:
		deepen = c.mapping(t, path)
	case reflect.Struct:
		deepen = c.structure(t, path)
	case reflect.Interface:
		deepen = deepenBoxed(c.dynamic)
	case reflect.Func, reflect.Chan, reflect.UnsafePointer:
		if c.refusal == nil {
			c.refusal = fmt.Errorf("%s is a %s, which cannot be copied", path, t.Kind())
		}
	}
	known = deepen
	return deepen
}

// isHandle reports whether t points to something whose identity matters or that
// other goroutines change: a sentinel error, a context, a connection pool.
func isHandle(t reflect.Type) bool {
	if t.Kind() != reflect.Pointer {
		return false
	}
	if t.Implements(reflect.TypeFor[error]()) || t.Implements(reflect.TypeFor[context.Context]()) ||
		t.Implements(reflect.TypeFor[reflect.Type]()) {
		return true
	}
	if !holdsLock(t.Elem()) {
		return false
	}
	for f := range t.Elem().Fields() {
		if f.IsExported() {
			return false
		}
	}
	return true
}

// deepenReference builds the copy of a pointer, slice or map: allocate gives
// dst memory of its own, and fill, if any, completes it.
func deepenReference(t reflect.Type, allocate func(dst, src reflect.Value), fill deepenFunc) deepenFunc {
	remember := mayCycle(t)
	return func(dst, src reflect.Value, made copies) {
		if src.IsNil() {
			return
		}
		if !remember {
			allocate(dst, src)
		} else if earlier, ok := made[referenceOf(src)]; ok {
			dst.Set(earlier)
			return
		} else {
			allocate(dst, src)
			// dst may be a map's reused temporary, so keep its value and not its place.
			made[referenceOf(src)] = reflect.ValueOf(dst.Interface())
		}
		if fill != nil {
			fill(dst, src, made)
		}
	}
}

func (c *copyCompiler) pointer(t reflect.Type, path string) deepenFunc {
	elem := t.Elem()
	var fill deepenFunc
	if deepen := c.compile(elem, path); deepen != nil {
		fill = func(dst, src reflect.Value, made copies) { deepen(dst.Elem(), src.Elem(), made) }
	}
	return deepenReference(t, func(dst, src reflect.Value) {
		p := reflect.New(elem)
		p.Elem().Set(src.Elem())
		dst.Set(p)
	}, fill)
}

func (c *copyCompiler) slice(t reflect.Type, path string) deepenFunc {
	elem := t.Elem()
	fill := deepenEach(c.compile(elem, path+"[]"))
	if fill != nil && elem.Kind() == reflect.Pointer && !mayCycle(elem) {
		fill = deepenRows(elem.Elem(), c.compile(elem.Elem(), path+"[]"))
	}
	empty := reflect.MakeSlice(t, 0, 0)
	return deepenReference(t, func(dst, src reflect.Value) {
		resize(dst, empty, src.Len())
		reflect.Copy(dst, src)
	}, fill)
}

// resize makes v a new non-nil slice of n zero elements. Unlike
// reflect.MakeSlice it does not allocate a header as well.
func resize(v, empty reflect.Value, n int) {
	v.Set(empty)
	v.Grow(n)
	v.SetLen(n)
}

func deepenEach(deepen deepenFunc) deepenFunc {
	if deepen == nil {
		return nil
	}
	return func(dst, src reflect.Value, made copies) {
		for i := range src.Len() {
			deepen(dst.Index(i), src.Index(i), made)
		}
	}
}

// deepenRows copies all the rows of a []*T into one block.
func deepenRows(row reflect.Type, deepen deepenFunc) deepenFunc {
	rows := reflect.SliceOf(row)
	return func(dst, src reflect.Value, made copies) {
		n := src.Len()
		if n == 0 {
			return
		}
		block := reflect.MakeSlice(rows, n, n)
		for i := range n {
			from, to := src.Index(i).Elem(), block.Index(i)
			if !from.IsValid() {
				continue
			}
			to.Set(from)
			if deepen != nil {
				deepen(to, from, made)
			}
			dst.Index(i).Set(to.Addr())
		}
	}
}

func (c *copyCompiler) mapping(t reflect.Type, path string) deepenFunc {
	deepenKey, deepenElem := c.compile(t.Key(), path+"[key]"), c.compile(t.Elem(), path+"[]")
	return deepenReference(t, func(dst, src reflect.Value) {
		dst.Set(reflect.MakeMapWithSize(t, src.Len()))
	}, func(dst, src reflect.Value, made copies) {
		if src.Len() == 0 {
			return
		}
		key, elem := newMapSlot(t.Key(), deepenKey), newMapSlot(t.Elem(), deepenElem)
		for entry := src.MapRange(); entry.Next(); {
			key.src.SetIterKey(entry)
			elem.src.SetIterValue(entry)
			dst.SetMapIndex(key.copy(made), elem.copy(made))
		}
	})
}

// mapSlot is where a map's key or element is copied, since it has no address.
type mapSlot struct {
	dst, src reflect.Value
	deepen   deepenFunc
}

func newMapSlot(t reflect.Type, deepen deepenFunc) mapSlot {
	s := mapSlot{src: reflect.New(t).Elem(), deepen: deepen}
	if deepen != nil {
		s.dst = reflect.New(t).Elem()
	}
	return s
}

func (s mapSlot) copy(made copies) reflect.Value {
	if s.deepen == nil {
		return s.src
	}
	s.dst.Set(s.src)
	s.deepen(s.dst, s.src, made)
	return s.dst
}

func (c *copyCompiler) structure(t reflect.Type, path string) deepenFunc {
	var indexes []int
	var deepens []deepenFunc
	for f := range t.Fields() {
		if deepen := c.compile(f.Type, path+"."+f.Name); deepen != nil {
			indexes, deepens = append(indexes, f.Index[0]), append(deepens, deepen)
		}
	}
	if indexes == nil {
		return nil
	}
	return func(dst, src reflect.Value, made copies) {
		for n, i := range indexes {
			deepens[n](field(dst, i), field(src, i), made)
		}
	}
}

func deepenBoxed(dynamic *typeCache[deepenFunc]) deepenFunc {
	compile := func(t reflect.Type) deepenFunc {
		c := copyCompiler{started: map[reflect.Type]*deepenFunc{}, dynamic: dynamic, boxed: true}
		return c.compile(t, "")
	}
	return func(dst, src reflect.Value, made copies) {
		if src.IsNil() {
			return
		}
		content := src.Elem()
		if deepen := dynamic.get(content.Type(), compile); deepen != nil {
			to := addressable(content)
			deepen(to, addressable(content), made)
			dst.Set(to)
		}
	}
}
