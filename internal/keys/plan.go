// Package keys takes loader keys apart: it checks a key type once, and then
// gives each key's canonical spelling and its text.
package keys

import (
	"fmt"
	"reflect"
	"slices"
	"unsafe"
)

// Class is the sort of scalar that a part holds.
type Class uint8

// The classes of a [Part].
const (
	Int Class = iota
	Uint
	Bool
	String
	UUID
)

// Part is one scalar of a key.
type Part struct {
	// Name is the field's path, and is empty if the key is a scalar.
	Name  string
	Class Class
	// ID reports that the part belongs to the entity's id. Others are arguments.
	ID   bool
	Type reflect.Type

	offset, size uintptr
	// valid is the offset of a nullable wrapper's Valid field, else zero.
	valid uintptr
}

// Plan describes a key type. Parts are read by offset, because reflection
// would move every key to the heap.
type Plan[K comparable] struct {
	parts    []Part
	spelling Spelling
	plain    bool
}

// NewPlan checks that K can be a key.
func NewPlan[K comparable](spelling Spelling) (*Plan[K], error) {
	p := &Plan[K]{spelling: spelling}
	if err := p.add(reflect.TypeFor[K](), "", 0, false); err != nil {
		return nil, err
	}
	identify(p.parts)
	if spelling != Exact && !slices.ContainsFunc(p.parts, func(part Part) bool { return part.ID && part.Class == String }) {
		return nil, fmt.Errorf("a Spelling is set, but the id of key type %v holds no string; remove it", reflect.TypeFor[K]())
	}
	p.plain = !slices.ContainsFunc(p.parts, func(part Part) bool { return part.Class == String || part.valid != 0 })
	return p, nil
}

// identify makes all of a key's parts its id, unless some are tagged.
func identify(parts []Part) {
	if !slices.ContainsFunc(parts, func(part Part) bool { return part.ID }) {
		for i := range parts {
			parts[i].ID = true
		}
	}
}

func (p *Plan[K]) add(t reflect.Type, name string, offset uintptr, id bool) error {
	if class, ok := classOf(t); ok {
		p.parts = append(p.parts, Part{Name: name, Class: class, ID: id, Type: t, offset: offset, size: t.Size()})
		return nil
	}
	if t.Kind() != reflect.Struct {
		where := ""
		if name != "" {
			where = fmt.Sprintf(": field %s has type %v", name, t)
		}
		return fmt.Errorf("type %v cannot be a key%s; use integers, strings, UUIDs, or a struct of them, by value", reflect.TypeFor[K](), where)
	}
	if t.NumField() == 2 && t.Field(1).Name == "Valid" && t.Field(1).Type.Kind() == reflect.Bool && t.Field(0).Tag.Get("fanin") == "" {
		if class, ok := classOf(t.Field(0).Type); ok {
			p.parts = append(p.parts, Part{
				Name: name, Class: class, ID: id, Type: t,
				offset: offset, size: t.Field(0).Type.Size(), valid: offset + t.Field(1).Offset,
			})
			return nil
		}
	}
	if name != "" {
		name += "."
	}
	for field := range t.Fields() {
		tag := field.Tag.Get("fanin")
		if tag != "" && tag != "id" && tag != "key" {
			return fmt.Errorf(`key field %s has the tag fanin:%q; the only tag is fanin:"id"`, name+field.Name, tag)
		}
		if field.Name == "_" {
			continue
		}
		before := len(p.parts)
		if err := p.add(field.Type, name+field.Name, offset+field.Offset, id || tag == "id"); err != nil {
			return err
		}
		if tag == "key" { // a generic wrapper around a user's key, whose id it keeps
			identify(p.parts[before:])
		}
	}
	return nil
}

func classOf(t reflect.Type) (Class, bool) {
	switch t.Kind() {
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		return Int, true
	case reflect.Uint, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64:
		return Uint, true
	case reflect.Bool:
		return Bool, true
	case reflect.String:
		return String, true
	case reflect.Array:
		return UUID, t.Len() == 16 && t.Elem().Kind() == reflect.Uint8
	default:
		return 0, false
	}
}

// Parts returns the key's scalars in field order. Callers must not change them.
func (p *Plan[K]) Parts() []Part { return p.parts }

// Nullable reports whether a part can be NULL.
func (p *Plan[K]) Nullable() bool {
	return slices.ContainsFunc(p.parts, func(part Part) bool { return part.valid != 0 })
}

// HasArgs reports whether one entity can have several keys.
func (p *Plan[K]) HasArgs() bool {
	return slices.ContainsFunc(p.parts, func(part Part) bool { return !part.ID })
}

func at[T, K any](key *K, offset uintptr) *T {
	return (*T)(unsafe.Add(unsafe.Pointer(key), offset))
}

// Int returns a part of class [Int].
func (p *Plan[K]) Int(key *K, part int) int64 {
	shift := 64 - 8*p.parts[part].size
	return int64(p.Uint(key, part)<<shift) >> shift
}

// Uint returns a part of class [Uint].
func (p *Plan[K]) Uint(key *K, part int) uint64 {
	switch offset := p.parts[part].offset; p.parts[part].size {
	case 1:
		return uint64(*at[uint8](key, offset))
	case 2:
		return uint64(*at[uint16](key, offset))
	case 4:
		return uint64(*at[uint32](key, offset))
	default:
		return *at[uint64](key, offset)
	}
}

// Bool returns a part of class [Bool].
func (p *Plan[K]) Bool(key *K, part int) bool { return *at[bool](key, p.parts[part].offset) }

// String returns a part of class [String].
func (p *Plan[K]) String(key *K, part int) string { return *at[string](key, p.parts[part].offset) }

// UUID returns a part of class [UUID].
func (p *Plan[K]) UUID(key *K, part int) [16]byte { return *at[[16]byte](key, p.parts[part].offset) }
