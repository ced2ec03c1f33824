package values

import (
	"fmt"
	"maps"
	"reflect"
)

// coder carries one type. Values are addressable, and decode is given a zero one.
type coder struct {
	encode func(*encoder, reflect.Value) error
	decode func(*decoder, reflect.Value) error
	// body is the fewest bytes that follow a value's first byte.
	body int
}

type codecCompiler struct {
	started map[reflect.Type]*coder
	zones   *zones
}

func newCodecCompiler() *codecCompiler {
	return &codecCompiler{started: map[reflect.Type]*coder{}, zones: &zones{}}
}

func (c *codecCompiler) compile(t reflect.Type, path string) (*coder, error) {
	if known, ok := c.started[t]; ok {
		return known, nil
	}
	compiled := &coder{}
	c.started[t] = compiled
	var err error
	switch t.Kind() {
	case reflect.Pointer:
		*compiled, err = c.pointer(t, path)
	case reflect.Slice:
		*compiled, err = c.slice(t, path)
	case reflect.Array:
		*compiled, err = c.array(t, path)
	case reflect.Map:
		*compiled, err = c.mapping(t, path)
	case reflect.Struct:
		*compiled, err = c.structure(t, path)
	case reflect.Interface:
		if *compiled = documentCoder(); t.NumMethod() > 0 {
			err = fmt.Errorf("%s is an interface with methods, which may hold more than data", path)
		}
	case reflect.Func, reflect.Chan, reflect.UnsafePointer:
		err = fmt.Errorf("%s is a %s, which cannot be encoded", path, t.Kind())
	default:
		*compiled = scalarCoder(t)
	}
	return compiled, err
}

// nilable adds nil to a coder of pointers, slices or maps, whose decode must
// call enter once.
func nilable(present coder) coder {
	return coder{
		encode: func(e *encoder, v reflect.Value) error {
			if v.IsNil() {
				return e.EncodeNil()
			}
			if err := e.enter(); err != nil {
				return err
			}
			err := present.encode(e, v)
			e.depth--
			return err
		},
		decode: func(d *decoder, v reflect.Value) error {
			if d.skipNil() {
				return nil
			}
			err := present.decode(d, v)
			d.depth--
			return err
		},
	}
}

func (c *codecCompiler) pointer(t reflect.Type, path string) (coder, error) {
	target := t.Elem()
	elem, err := c.compile(target, path)
	// An array of one tells a pointer to nil from a nil pointer.
	wrap := target.Kind() == reflect.Pointer || target.Kind() == reflect.Slice || target.Kind() == reflect.Map
	return nilable(coder{
		encode: func(e *encoder, v reflect.Value) error {
			if wrap {
				if err := e.EncodeArrayLen(1); err != nil {
					return err
				}
			}
			return elem.encode(e, v.Elem())
		},
		decode: func(d *decoder, v reflect.Value) error {
			if wrap {
				if err := d.expectArray(1); err != nil {
					return err
				}
			}
			if err := d.enter(1, elem.body); err != nil {
				return err
			}
			v.Set(reflect.New(target))
			return elem.decode(d, v.Elem())
		},
	}), err
}

func (c *codecCompiler) slice(t reflect.Type, path string) (coder, error) {
	if t.Elem().Kind() == reflect.Uint8 {
		return byteSliceCoder(), nil
	}
	elem, err := c.compile(t.Elem(), path+"[]")
	empty := reflect.MakeSlice(t, 0, 0)
	return nilable(coder{
		encode: elem.encodeEach,
		decode: func(d *decoder, v reflect.Value) error {
			n, err := d.DecodeArrayLen()
			if err != nil {
				return err
			}
			if err := d.enter(n, 1+elem.body); err != nil {
				return err
			}
			resize(v, empty, n)
			return elem.decodeEach(d, v)
		},
	}), err
}

func (c *codecCompiler) array(t reflect.Type, path string) (coder, error) {
	if t.Elem().Kind() == reflect.Uint8 {
		return byteArrayCoder(t.Len()), nil
	}
	elem, err := c.compile(t.Elem(), path+"[]")
	return coder{
		encode: elem.encodeEach,
		decode: func(d *decoder, v reflect.Value) error {
			if err := d.expectArray(v.Len()); err != nil {
				return err
			}
			return elem.decodeEach(d, v)
		},
		body: t.Len() * (1 + elem.body),
	}, err
}

func (c *coder) encodeEach(e *encoder, list reflect.Value) error {
	err := e.EncodeArrayLen(list.Len())
	for i := 0; err == nil && i < list.Len(); i++ {
		err = c.encode(e, list.Index(i))
	}
	return within(err, "[]")
}

func (c *coder) decodeEach(d *decoder, list reflect.Value) (err error) {
	for i := 0; err == nil && i < list.Len(); i++ {
		err = c.decode(d, list.Index(i))
	}
	return err
}

func (c *codecCompiler) mapping(t reflect.Type, path string) (coder, error) {
	if reaches(t.Key(), func(t reflect.Type) (found, descend bool) {
		return t.Kind() == reflect.Interface, t.Kind() != reflect.Pointer
	}) {
		return coder{}, fmt.Errorf("%s[key] holds an interface, so a decoded key may not be comparable", path)
	}
	keys, err := c.compile(t.Key(), path+"[key]")
	if err != nil {
		return coder{}, err
	}
	elems, err := c.compile(t.Elem(), path+"[]")
	return nilable(coder{
		encode: func(e *encoder, v reflect.Value) error {
			err := e.EncodeMapLen(v.Len())
			key, elem := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
			for entry := v.MapRange(); err == nil && entry.Next(); {
				key.SetIterKey(entry)
				elem.SetIterValue(entry)
				if err = keys.encode(e, key); err == nil {
					err = elems.encode(e, elem)
				}
			}
			return within(err, "[]")
		},
		decode: func(d *decoder, v reflect.Value) error {
			n, err := d.DecodeMapLen()
			if err != nil {
				return err
			}
			if err := d.enter(n, 2+keys.body+elems.body); err != nil {
				return err
			}
			v.Set(reflect.MakeMapWithSize(t, n))
			if n == 0 {
				return nil
			}
			key, elem := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
			for range n {
				key.SetZero()
				elem.SetZero()
				if err := keys.decode(d, key); err != nil {
					return err
				}
				if err := elems.decode(d, elem); err != nil {
					return err
				}
				v.SetMapIndex(key, elem)
			}
			return nil
		},
	}), err
}

// isPrivate reports whether f holds state that only its own package may read.
// An embedded struct of a private type does not: its fields are promoted.
func isPrivate(f reflect.StructField) bool {
	t := f.Type
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return !f.IsExported() && (!f.Anonymous || t.Kind() != reflect.Struct)
}

func holdsData(f reflect.StructField) bool { return f.Name != "_" && f.Type.Size() > 0 }

func (c *codecCompiler) structure(t reflect.Type, path string) (coder, error) {
	if isTime(t) {
		return c.zones.coder(), nil
	}
	if isMessage(t) {
		return messageMarshaler(t).coder(t), nil
	}
	m, marshals := ownMarshaler(t)
	for f := range t.Fields() {
		if !holdsData(f) || !isPrivate(f) {
			continue
		}
		if marshals {
			return m.coder(t), nil
		}
		return coder{}, fmt.Errorf("%s.%s is private, and %v has no binary, gob, text or JSON marshaler and unmarshaler of its own", path, f.Name, t)
	}
	before := maps.Clone(c.started)
	compiled, err := c.fields(t, path)
	if err != nil && m.name == binaryMarshaler {
		// Such as url.URL, whose private state is one level down.
		c.started = before
		return m.coder(t), nil
	}
	return compiled, err
}

func (c *codecCompiler) fields(t reflect.Type, path string) (coder, error) {
	var indexes []int
	var coders []*coder
	body := 0
	for f := range t.Fields() {
		if !holdsData(f) {
			continue
		}
		compiled, err := c.compile(f.Type, path+"."+f.Name)
		if err != nil {
			return coder{}, err
		}
		indexes, coders = append(indexes, f.Index[0]), append(coders, compiled)
		body += 1 + compiled.body
	}
	return coder{
		encode: func(e *encoder, v reflect.Value) error {
			err := e.EncodeArrayLen(len(indexes))
			for n := 0; err == nil && n < len(indexes); n++ {
				if err = coders[n].encode(e, field(v, indexes[n])); err != nil {
					err = within(err, "."+t.Field(indexes[n]).Name)
				}
			}
			return err
		},
		decode: func(d *decoder, v reflect.Value) error {
			err := d.expectArray(len(indexes))
			for n := 0; err == nil && n < len(indexes); n++ {
				err = coders[n].decode(d, field(v, indexes[n]))
			}
			return err
		},
		body: body,
	}, nil
}
