package values

import (
	"reflect"
	"sync"
	"time"
)

// weighFunc returns the heap bytes that the addressable v reaches. It is nil
// for a type that reaches none.
type weighFunc func(v reflect.Value, seen visited) int

type visited map[reference]struct{}

type sizeWalk[V any] struct {
	value V
	seen  visited
}

// Size returns a function that estimates the heap bytes that a V keeps alive,
// beyond the V itself. Memory that the value reaches twice may count twice.
// Private fields beside a mutex, and the insides of sync and atomic types, are
// left out, because reading them could race.
func Size[V any]() func(v V) int {
	weigh := compileSize(reflect.TypeFor[V](), &typeCache[weighFunc]{})
	if weigh == nil {
		return func(V) int { return 0 }
	}
	walks := &sync.Pool{New: func() any { return &sizeWalk[V]{seen: visited{}} }}
	return func(v V) int {
		w := walks.Get().(*sizeWalk[V])
		w.value = v
		size := weigh(reflect.ValueOf(&w.value).Elem(), w.seen)
		*w = sizeWalk[V]{seen: emptied(w.seen)}
		walks.Put(w)
		return size
	}
}

// block estimates what an allocation of n bytes takes: allocators round a small
// one up a little, and a large one by about an eighth.
func block(n int) int { return (n+15)/16*16 + n/256*32 }

// table estimates a map of n entries of the given width. A hash table is half
// empty when it has just grown, and even a small one has room for a few entries.
func table(n, width int) int {
	const header, overhead, few, widest = 48, 8, 8, 256
	if n == 0 {
		return header
	}
	return header + block(max(2*n*(width+overhead), few*min(width+overhead, widest)))
}

type sizeCompiler struct {
	started map[reflect.Type]*weighFunc
	dynamic *typeCache[weighFunc]
}

func compileSize(t reflect.Type, dynamic *typeCache[weighFunc]) weighFunc {
	return sizeCompiler{map[reflect.Type]*weighFunc{}, dynamic}.compile(t)
}

func (c sizeCompiler) compile(t reflect.Type) weighFunc {
	if isTime(t) {
		return weighTime
	}
	if t.Size() == 0 || interned(t) || t.PkgPath() == "sync" || t.PkgPath() == "sync/atomic" {
		return nil
	}
	if known, ok := c.started[t]; ok {
		return *known
	}
	var weigh weighFunc
	known := weighFunc(func(v reflect.Value, seen visited) int { return weigh(v, seen) })
	c.started[t] = &known
	switch t.Kind() {
	case reflect.String:
		weigh = func(v reflect.Value, _ visited) int { return block(v.Len()) }
	case reflect.Pointer:
		own, elem := block(int(t.Elem().Size())), c.compile(t.Elem())
		weigh = weighReference(t, func(v reflect.Value, seen visited) int { return own + elem.of(v.Elem(), seen) })
	case reflect.Slice:
		width, elems := int(t.Elem().Size()), weighEach(c.compile(t.Elem()))
		weigh = weighReference(t, func(v reflect.Value, seen visited) int {
			return block(v.Cap()*width) + elems.of(v, seen)
		})
	case reflect.Array:
		weigh = weighEach(c.compile(t.Elem()))
	case reflect.Map:
		weigh = c.mapping(t)
	case reflect.Struct:
		weigh = c.structure(t)
	case reflect.Interface:
		weigh = c.boxed()
	}
	known = weigh
	return weigh
}

func (weigh weighFunc) of(v reflect.Value, seen visited) int {
	if weigh == nil {
		return 0
	}
	return weigh(v, seen)
}

// weighTime counts the zone that parsing allocates for each time with an offset
// such as +05:30. Other zones are shared.
func weighTime(v reflect.Value, _ visited) int {
	const fixedZoneBytes = 160
	t := timeAt(v)
	if zone := t.Location(); zone == time.UTC || zone == time.Local || zone.String() != "" {
		return 0
	}
	if _, offset := t.Zone(); offset%3600 == 0 {
		return 0
	}
	return fixedZoneBytes
}

func weighReference(t reflect.Type, weigh weighFunc) weighFunc {
	remember := mayCycle(t)
	return func(v reflect.Value, seen visited) int {
		if v.IsNil() {
			return 0
		}
		if remember {
			if _, ok := seen[referenceOf(v)]; ok {
				return 0
			}
			seen[referenceOf(v)] = struct{}{}
		}
		return weigh(v, seen)
	}
}

func weighEach(weigh weighFunc) weighFunc {
	if weigh == nil {
		return nil
	}
	return func(v reflect.Value, seen visited) (size int) {
		for i := range v.Len() {
			size += weigh(v.Index(i), seen)
		}
		return size
	}
}

func (c sizeCompiler) mapping(t reflect.Type) weighFunc {
	entry, weighKey, weighElem := int(t.Key().Size()+t.Elem().Size()), c.compile(t.Key()), c.compile(t.Elem())
	return weighReference(t, func(v reflect.Value, seen visited) int {
		size := table(v.Len(), entry)
		if v.Len() == 0 || weighKey == nil && weighElem == nil {
			return size
		}
		key, elem := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
		for entry := v.MapRange(); entry.Next(); {
			key.SetIterKey(entry)
			elem.SetIterValue(entry)
			size += weighKey.of(key, seen) + weighElem.of(elem, seen)
		}
		return size
	})
}

func (c sizeCompiler) structure(t reflect.Type) weighFunc {
	var indexes []int
	var weighs []weighFunc
	locked := holdsLock(t)
	for f := range t.Fields() {
		if locked && !f.IsExported() {
			continue
		}
		if weigh := c.compile(f.Type); weigh != nil {
			indexes, weighs = append(indexes, f.Index[0]), append(weighs, weigh)
		}
	}
	if indexes == nil {
		return nil
	}
	return func(v reflect.Value, seen visited) (size int) {
		for n, i := range indexes {
			size += weighs[n](field(v, i), seen)
		}
		return size
	}
}

func (c sizeCompiler) boxed() weighFunc {
	compile := func(t reflect.Type) weighFunc {
		box, weigh := block(int(t.Size())), compileSize(t, c.dynamic)
		switch t.Kind() {
		case reflect.Pointer, reflect.Map, reflect.Chan, reflect.Func, reflect.Bool:
			box = 0 // The interface holds these without an allocation.
		}
		return func(v reflect.Value, seen visited) int {
			if weigh == nil {
				return box
			}
			return box + weigh(addressable(v), seen)
		}
	}
	return func(v reflect.Value, seen visited) int {
		if v.IsNil() {
			return 0
		}
		return c.dynamic.get(v.Elem().Type(), compile)(v.Elem(), seen)
	}
}
