// Package keys takes loader keys apart: it checks a key type once, and then
// gives each key's canonical form, its text and its SQL values.
package keys

import (
	"fmt"
	"reflect"
	"slices"
	"unsafe"
)

// Part is one scalar of a key, and one parameter of a statement.
type Part struct {
	// Name is the field's path, and is empty if the key is a scalar.
	Name string
	// ID reports that the part belongs to the entity's id. Others are arguments.
	ID bool
	// List reports that the part is in a list, so that a key has any number of it.
	List bool
	// Type is the scalar's, without the pointers and lists around it.
	Type reflect.Type

	// path has those pointers and lists, and then the scalar.
	path []*field
}

func (part *Part) scalar() *field { return part.path[len(part.path)-1] }

// Plan describes a key type. Fields are read by offset, because reflection
// would move every key to the heap.
type Plan[K comparable] struct {
	fields                  []*field
	parts                   []Part
	spelling                Spelling
	plain, literal, pointed bool
}

// NewPlan checks that K can be a key.
func NewPlan[K comparable](spelling Spelling) (*Plan[K], error) {
	fields, err := fieldsOf(reflect.TypeFor[K](), place{})
	if err == nil && !slices.ContainsFunc(fields, func(f *field) bool { return f.id }) {
		fields, err = fieldsOf(reflect.TypeFor[K](), place{id: true})
	}
	if err != nil {
		return nil, fmt.Errorf("type %v cannot be a key: %w", reflect.TypeFor[K](), err)
	}
	p := &Plan[K]{fields: fields, parts: partsOf(fields, nil), spelling: spelling, plain: true, literal: spelling == Exact}
	if spelling != Exact && !slices.ContainsFunc(p.parts, func(part Part) bool { return part.ID && part.scalar().class == text }) {
		return nil, fmt.Errorf("a Spelling is set, but the id of key type %v holds no string; remove it", reflect.TypeFor[K]())
	}
	for _, f := range fields {
		p.plain = p.plain && f.valid == 0 && f.class < text
		p.literal = p.literal && f.valid == 0 && f.class <= text
		p.pointed = p.pointed || f.class >= numeric
	}
	return p, nil
}

func partsOf(fields, around []*field) (parts []Part) {
	for _, f := range fields {
		path := append(slices.Clip(around), f)
		if f.inner != nil {
			parts = append(parts, partsOf(f.inner, path)...)
			continue
		}
		inList := slices.ContainsFunc(around, func(f *field) bool { return f.class == list })
		parts = append(parts, Part{Name: f.name, ID: f.id, List: inList, Type: f.t, path: path})
	}
	return parts
}

// Parts returns the key's scalars in field order. Callers must not change them.
func (p *Plan[K]) Parts() []Part { return p.parts }

// Plain reports that every key is valid and canonical as it stands.
func (p *Plan[K]) Plain() bool { return p.plain }

// Literal reports that every valid key is canonical as it stands.
func (p *Plan[K]) Literal() bool { return p.literal }

// HasPointers reports that a key can be edited through a copy of it.
func (p *Plan[K]) HasPointers() bool { return p.pointed }

// HasArgs reports whether one entity can have several keys.
func (p *Plan[K]) HasArgs() bool {
	return slices.ContainsFunc(p.parts, func(part Part) bool { return !part.ID })
}

// Null reports whether a part is NULL.
func (p *Plan[K]) Null(key *K, part int) bool {
	base := unsafe.Pointer(key)
	for _, f := range p.parts[part].path {
		if f.class != pointer || f.null(base) {
			return f.null(base)
		}
		base = f.target(base)
	}
	return false
}

// Cacheable reports whether a write can name the key's entity. It cannot if a
// part of the id is NULL.
func (p *Plan[K]) Cacheable(key K) bool {
	for i := 0; !p.literal && i < len(p.parts); i++ {
		if p.parts[i].ID && p.Null(&key, i) {
			return false
		}
	}
	return true
}
