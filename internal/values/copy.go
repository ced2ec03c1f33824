package values

import (
	"errors"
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
type deepenFunc func(dst, src reflect.Value, made copies) *refusal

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

// Copy returns a copy of v that shares no mutable memory with it. It fails on
// what NewPlan could not see: an interface's content, or a marshaler's result.
func (p *Plan[V]) Copy(v V) (V, error) {
	if p.deepen == nil {
		return v, nil
	}
	w := p.walks.Get().(*copyWalk[V])
	w.dst, w.src = v, v
	refused := p.deepen(reflect.ValueOf(&w.dst).Elem(), reflect.ValueOf(&w.src).Elem(), w.made)
	v = w.dst
	*w = copyWalk[V]{made: emptied(w.made)}
	p.walks.Put(w)
	if refused != nil {
		var none V
		return none, refused.in(rootPath(reflect.TypeFor[V]()))
	}
	return v, nil
}

type copyCompiler struct {
	started map[reflect.Type]*deepenFunc
	dynamic *typeCache[deepenFunc]
	refusal error // the first
}

// refuse fails the plan. Inside an interface it is too late for that, so the
// result fails each value in which the part is set.
func (c *copyCompiler) refuse(path, format string, args ...any) deepenFunc {
	reason := " " + fmt.Sprintf(format, args...)
	if c.refusal == nil {
		c.refusal = errors.New(path + reason)
	}
	return func(_, src reflect.Value, _ copies) *refusal {
		if src.IsZero() {
			return nil
		}
		return &refusal{reason: reason}
	}
}

func (c *copyCompiler) compile(t reflect.Type, path string) deepenFunc {
	if t.Size() == 0 || interned(t) || t == reflect.TypeFor[sync.Once]() {
		return nil
	}
	if known, ok := c.started[t]; ok {
		return *known
	}
	// A type that contains itself gets this forwarder until it is compiled.
	var deepen deepenFunc
	known := deepenFunc(func(dst, src reflect.Value, made copies) *refusal { return deepen(dst, src, made) })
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
		deepen = c.refuse(path, "is a %s, which cannot be copied", t.Kind())
	}
	known = deepen
	return deepen
}

// deepen is the deepenFunc of the cloned type, or of a pointer to it.
func (clone cloneFunc) deepen(dst, src reflect.Value, _ copies) *refusal {
	inline := src.Kind() != reflect.Pointer
	if inline {
		src = src.Addr()
	} else if src.IsNil() {
		return nil
	}
	made, err := clone(src)
	if err != nil {
		return &refusal{reason: " cannot be copied: " + err.Error()}
	}
	if inline {
		made = made.Elem()
	}
	dst.Set(made)
	return nil
}

// deepenReference builds the copy of a pointer, slice or map: allocate gives
// dst memory of its own, and fill, if any, completes it.
func deepenReference(t reflect.Type, allocate func(dst, src reflect.Value), fill deepenFunc) deepenFunc {
	remember := mayCycle(t)
	return func(dst, src reflect.Value, made copies) *refusal {
		if src.IsNil() {
			return nil
		}
		if !remember {
			allocate(dst, src)
		} else if earlier, ok := made[referenceOf(src)]; ok {
			dst.Set(earlier)
			return nil
		} else {
			allocate(dst, src)
			// dst may be a map's reused temporary, so keep its value and not its place.
			made[referenceOf(src)] = reflect.ValueOf(dst.Interface())
		}
		if fill == nil {
			return nil
		}
		return fill(dst, src, made)
	}
}

func (c *copyCompiler) pointer(t reflect.Type, path string) deepenFunc {
	elem := t.Elem()
	if clone := cloner(elem); clone != nil {
		return clone.deepen
	}
	var fill deepenFunc
	if deepen := c.compile(elem, path); deepen != nil {
		fill = func(dst, src reflect.Value, made copies) *refusal { return deepen(dst.Elem(), src.Elem(), made) }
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
	if fill != nil && elem.Kind() == reflect.Pointer && !mayCycle(elem) && cloner(elem.Elem()) == nil {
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
	return func(dst, src reflect.Value, made copies) *refusal {
		for i := range src.Len() {
			if refused := deepen(dst.Index(i), src.Index(i), made); refused != nil {
				return refused.in("[]")
			}
		}
		return nil
	}
}

// deepenRows copies all the rows of a []*T into one block.
func deepenRows(row reflect.Type, deepen deepenFunc) deepenFunc {
	rows := reflect.SliceOf(row)
	return func(dst, src reflect.Value, made copies) *refusal {
		n := src.Len()
		if n == 0 {
			return nil
		}
		block := reflect.MakeSlice(rows, n, n)
		for i := range n {
			from, to := src.Index(i).Elem(), block.Index(i)
			if !from.IsValid() {
				continue
			}
			to.Set(from)
			if deepen != nil {
				if refused := deepen(to, from, made); refused != nil {
					return refused.in("[]")
				}
			}
			dst.Index(i).Set(to.Addr())
		}
		return nil
	}
}

func (c *copyCompiler) mapping(t reflect.Type, path string) deepenFunc {
	deepenKey, deepenElem := c.compile(t.Key(), path+"[key]"), c.compile(t.Elem(), path+"[]")
	return deepenReference(t, func(dst, src reflect.Value) {
		dst.Set(reflect.MakeMapWithSize(t, src.Len()))
	}, func(dst, src reflect.Value, made copies) *refusal {
		if src.Len() == 0 {
			return nil
		}
		key, elem := newMapSlot(t.Key(), deepenKey), newMapSlot(t.Elem(), deepenElem)
		for entry := src.MapRange(); entry.Next(); {
			key.src.SetIterKey(entry)
			elem.src.SetIterValue(entry)
			if refused := key.copy(made); refused != nil {
				return refused.in("[key]")
			}
			if refused := elem.copy(made); refused != nil {
				return refused.in("[]")
			}
			dst.SetMapIndex(key.dst, elem.dst)
		}
		return nil
	})
}

// mapSlot is where a map's key or element is copied, since it has no address.
type mapSlot struct {
	dst, src reflect.Value
	deepen   deepenFunc
}

func newMapSlot(t reflect.Type, deepen deepenFunc) mapSlot {
	s := mapSlot{src: reflect.New(t).Elem(), deepen: deepen}
	if s.dst = s.src; deepen != nil {
		s.dst = reflect.New(t).Elem()
	}
	return s
}

func (s mapSlot) copy(made copies) *refusal {
	if s.deepen == nil {
		return nil
	}
	s.dst.Set(s.src)
	return s.deepen(s.dst, s.src, made)
}

func (c *copyCompiler) structure(t reflect.Type, path string) deepenFunc {
	if isLock(t) {
		return func(dst, _ reflect.Value, _ copies) *refusal {
			dst.SetZero() // Nobody would unlock the copy.
			return nil
		}
	}
	if clone := cloner(t); clone != nil {
		return clone.deepen
	}
	fields := c.fields(t, path)
	// An opaque type of the program's own may have sentinels too, so its
	// marshaler goes first. It may not expect a cycle, or carry everything.
	m, ok := ownMarshaler(t)
	if !ok || fields == nil || !anyField(t, hidesPointer) || anyField(t, reflect.StructField.IsExported) || mayCycle(t) {
		return fields
	}
	return func(dst, src reflect.Value, made copies) *refusal {
		if cloneFunc(m.clone).deepen(dst, src, made) == nil {
			return nil
		}
		return fields(dst, src, made)
	}
}

func (c *copyCompiler) fields(t reflect.Type, path string) deepenFunc {
	var indexes []int
	var deepens []deepenFunc
	locked := holdsLock(t)
	for f := range t.Fields() {
		var deepen deepenFunc
		switch path := path + "." + f.Name; {
		case !holdsData(f) || isFrozen(f):
		case isForeign(f) && locked:
			deepen = c.refuse(path, "is private to %v, which has a lock and so may be in use", t)
		case isForeign(f) && hidesPointer(f):
			deepen = c.refuse(path, "holds a pointer that is private to %v, which offers no way to copy it", t)
		default:
			deepen = c.compile(f.Type, path)
		}
		if deepen != nil {
			indexes, deepens = append(indexes, f.Index[0]), append(deepens, deepen)
		}
	}
	if indexes == nil {
		return nil
	}
	return func(dst, src reflect.Value, made copies) *refusal {
		for n, i := range indexes {
			if refused := deepens[n](field(dst, i), field(src, i), made); refused != nil {
				return refused.in("." + t.Field(i).Name)
			}
		}
		return nil
	}
}

func deepenBoxed(dynamic *typeCache[deepenFunc]) deepenFunc {
	compile := func(t reflect.Type) deepenFunc {
		c := copyCompiler{started: map[reflect.Type]*deepenFunc{}, dynamic: dynamic}
		return c.boxed(t)
	}
	return func(dst, src reflect.Value, made copies) *refusal {
		if src.IsNil() {
			return nil
		}
		content := src.Elem()
		if deepen := dynamic.get(content.Type(), compile); deepen != nil {
			to := addressable(content)
			if refused := deepen(to, addressable(content), made); refused != nil {
				return refused.in(".(" + content.Type().String() + ")")
			}
			dst.Set(to)
		}
		return nil
	}
}

// boxed compiles an interface's content, which may be a handle rather than data.
func (c *copyCompiler) boxed(t reflect.Type) deepenFunc {
	switch {
	case t.Kind() != reflect.Pointer || interned(t):
	case t.Implements(reflect.TypeFor[error]()):
		return func(_, src reflect.Value, _ copies) *refusal {
			if err, _ := reflect.TypeAssert[error](src); isSealed(err) {
				return nil
			}
			return &refusal{reason: " is an error that its holder can change, and errors.Is would not match a copy"}
		}
	case holdsLock(t.Elem()) && !anyField(t.Elem(), reflect.StructField.IsExported):
		return c.refuse("", "has a lock and only private fields, and so may be in use")
	}
	return c.compile(t, "")
}
