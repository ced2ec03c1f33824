package keys

import (
	"database/sql/driver"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"time"
	"unsafe"
)

// class is the sort of thing that a field holds.
type class uint8

// Every value of the classes before text is canonical as it stands.
const (
	signed class = iota
	unsigned
	boolean
	uuidArray
	byteArray
	address  // netip.Addr
	network  // netip.Prefix
	clock    // pgtype.Time
	interval // pgtype.Interval
	text
	float
	instant   // time.Time and pgtype.Timestamptz
	wallClock // pgtype.Timestamp
	date
	numeric
	byteSlice
	pointer
	list
)

// field is a scalar, a pointer or a list, with the structs around it left out.
// Its methods take the address that offset counts from.
type field struct {
	name  string
	class class
	id    bool
	t     reflect.Type
	// valuer is set if the type has its own idea of its SQL value.
	valuer bool
	// These are set if a statement casts the field to bytea, or to date.
	asBytes, asDay bool
	offset, size   uintptr
	// These are the offsets of Valid, InfinityModifier and NaN, or zero.
	valid, infinity, nan uintptr

	// inner has the fields of what a pointer points to, or of a list's element.
	inner []*field
	depth int // the number of pointers and lists around the field
	// canon has the canonical pointers of a field that is in the key itself.
	canon interned
}

func at[T any](base unsafe.Pointer, offset uintptr) *T { return (*T)(unsafe.Add(base, offset)) }

// place is where the walk of a key's type has got to.
type place struct {
	name   string
	offset uintptr
	id     bool
	// around has the pointer and list types that lead here.
	around []reflect.Type
}

func (p place) refuse(t reflect.Type, why string) error {
	if p.name == "" {
		return fmt.Errorf("it %s", why)
	}
	return fmt.Errorf("field %s has type %v, which %s", p.name, t, why)
}

func fieldsOf(t reflect.Type, p place) (fields []*field, err error) {
	f := &field{name: p.name, id: p.id, t: t, offset: p.offset, size: t.Size(), depth: len(p.around)}
	switch kind := t.Kind(); {
	case f.asScalar() || f.asWrapper():
		return []*field{f}, nil
	case kind == reflect.Struct:
		return structFields(t, p)
	case kind != reflect.Pointer && kind != reflect.Slice:
		return nil, p.refuse(t, "is none of a number, a boolean, a string, a time, a byte array, a struct, a pointer, and a list behind a pointer")
	case slices.Contains(p.around, t):
		return nil, p.refuse(t, "contains itself")
	case kind == reflect.Pointer:
		f.class = pointer
	default:
		f.class = list
	}
	f.inner, err = fieldsOf(t.Elem(), place{name: p.name, id: p.id, around: append(slices.Clip(p.around), t)})
	if err == nil && len(f.inner) == 0 {
		err = p.refuse(t, "holds nothing")
	}
	return []*field{f}, err
}

func structFields(t reflect.Type, p place) (fields []*field, err error) {
	for member := range t.Fields() {
		tag := member.Tag.Get("fanin")
		in := place{member.Name, p.offset + member.Offset, p.id || tag == "id", p.around}
		if p.name != "" {
			in.name = p.name + "." + member.Name
		}
		switch kind := member.Type.Kind(); {
		case tag != "" && tag != "id" && tag != "key":
			return nil, fmt.Errorf(`field %s has the tag fanin:%q; the only tag is fanin:"id"`, in.name, tag)
		case tag != "" && len(p.around) > 0:
			return nil, fmt.Errorf("field %s is tagged behind a pointer; hold its struct by value", in.name)
		case member.Name == "_":
			continue
		case !member.IsExported() && (kind == reflect.Pointer || kind == reflect.Slice) && hasBehaviour(t):
			return nil, p.refuse(t, fmt.Sprintf("has methods and a private pointer (%v.%s) that they may rely on; export it, or use the value's text", t, member.Name))
		}
		more, err := fieldsOf(member.Type, in)
		// A generic wrapper around a user's key keeps that key's id.
		if err == nil && tag == "key" && !slices.ContainsFunc(more, func(f *field) bool { return f.id }) {
			in.id = true
			more, err = fieldsOf(member.Type, in)
		}
		if err != nil {
			return nil, err
		}
		fields = append(fields, more...)
	}
	return fields, nil
}

func hasBehaviour(t reflect.Type) bool {
	methods := reflect.PointerTo(t)
	return methods.NumMethod() > 1 || methods.NumMethod() == 1 && !methods.Implements(reflect.TypeFor[fmt.Stringer]())
}

func (f *field) asScalar() (ok bool) {
	f.class, ok = classOf(f.t)
	f.valuer = ok && !is(f.t, "github.com/google/uuid", "UUID") && reflect.PointerTo(f.t).Implements(reflect.TypeFor[driver.Valuer]())
	return ok
}

// The libraries' types are known by name, so that a program need not link them.
var pgtypes = map[string]class{
	"Timestamptz": instant, "Timestamp": wallClock, "Date": date, "Numeric": numeric, "Time": clock, "Interval": interval,
}

func is(t reflect.Type, pkg, name string) bool { return t.PkgPath() == pkg && t.Name() == name }

// asWrapper recognises a struct that stands for one SQL value, in its first field.
func (f *field) asWrapper() (ok bool) {
	t := f.t
	if t.Kind() != reflect.Struct {
		return false
	}
	offsetOf := func(name string) uintptr {
		if member, ok := t.FieldByName(name); ok {
			return f.offset + member.Offset
		}
		return 0
	}
	switch known, isPgtype := pgtypes[t.Name()]; {
	case isPgtype && t.PkgPath() == "github.com/jackc/pgx/v5/pgtype":
		f.class, f.valuer = known, known == clock || known == interval
		f.infinity, f.nan = offsetOf("InfinityModifier"), offsetOf("NaN")
		if known == interval {
			return true // its text has always had Valid as a part
		}
	case is(t, "github.com/shopspring/decimal", "Decimal"):
		f.class = numeric
	case t.NumField() == 2 && t.Field(1).Name == "Valid" && t.Field(1).Type.Kind() == reflect.Bool && t.Field(0).Tag.Get("fanin") == "":
		if f.class, ok = classOf(t.Field(0).Type); !ok {
			return false
		}
	default:
		return false
	}
	f.size, f.valid = t.Field(0).Type.Size(), offsetOf("Valid")
	return f.class != numeric || startsAsDecimal(t)
}

func classOf(t reflect.Type) (class, bool) {
	switch t.Kind() {
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		return signed, true
	case reflect.Uint, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64:
		return unsigned, true
	case reflect.Float32, reflect.Float64:
		return float, true
	case reflect.Bool:
		return boolean, true
	case reflect.String:
		return text, true
	case reflect.Slice:
		return byteSlice, t.Elem() == reflect.TypeFor[byte]()
	case reflect.Array:
		if t.Len() == 16 {
			return uuidArray, t.Elem().Kind() == reflect.Uint8
		}
		return byteArray, t.Elem().Kind() == reflect.Uint8
	case reflect.Struct:
		switch {
		case t.ConvertibleTo(reflect.TypeFor[time.Time]()):
			return instant, true
		case t == reflect.TypeFor[netip.Addr]():
			return address, true
		}
		return network, t == reflect.TypeFor[netip.Prefix]()
	default:
		return 0, false
	}
}

func (f *field) uint(base unsafe.Pointer) uint64 {
	switch f.size {
	case 1:
		return uint64(*at[uint8](base, f.offset))
	case 2:
		return uint64(*at[uint16](base, f.offset))
	case 4:
		return uint64(*at[uint32](base, f.offset))
	default:
		return *at[uint64](base, f.offset)
	}
}

func (f *field) int(base unsafe.Pointer) int64 {
	shift := 64 - 8*f.size
	return int64(f.uint(base)<<shift) >> shift
}

func (f *field) float(base unsafe.Pointer) float64 {
	if f.size == 4 {
		return float64(*at[float32](base, f.offset))
	}
	return *at[float64](base, f.offset)
}

func (f *field) bytes(base unsafe.Pointer) []byte {
	switch f.class {
	case byteSlice:
		return *at[[]byte](base, f.offset)
	case text:
		return []byte(*at[string](base, f.offset))
	}
	return unsafe.Slice(at[byte](base, f.offset), f.size)
}

// target returns what a pointer points to, or a list's first element.
func (f *field) target(base unsafe.Pointer) unsafe.Pointer {
	return *at[unsafe.Pointer](base, f.offset)
}

// length returns the number of elements in a list or behind a pointer.
func (f *field) length(base unsafe.Pointer) int {
	switch {
	case f.class < pointer || f.target(base) == nil:
		return 0
	case f.class == pointer:
		return 1
	}
	return len(*at[[]struct{}](base, f.offset))
}

func (f *field) element(base unsafe.Pointer, i int) unsafe.Pointer {
	return unsafe.Add(f.target(base), uintptr(i)*f.t.Elem().Size())
}

// null reports a wrapper that holds no value, or a nil pointer or slice.
func (f *field) null(base unsafe.Pointer) bool {
	return f.valid != 0 && !*at[bool](base, f.valid) || f.class >= byteSlice && f.target(base) == nil
}

// infinite returns -1, 0 or 1.
func (f *field) infinite(base unsafe.Pointer) int8 {
	if f.infinity == 0 {
		return 0
	}
	return *at[int8](base, f.infinity)
}
