package keys

import (
	"database/sql/driver"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"time"
	"unicode/utf8"
	"unsafe"
)

// ErrNotText reports a string that no text column can hold.
var ErrNotText = errors.New("it holds a NUL or invalid UTF-8")

// ErrNotDay reports a time that a date would round, to a day that may not be the
// caller's, and to an entity that is not the key's.
var ErrNotDay = errors.New("it holds a time for a date, and that is not midnight in UTC; use a pgtype.Date")

// IsText reports whether a text column can hold s.
func IsText(s string) bool { return utf8.ValidString(s) && strings.IndexByte(s, 0) < 0 }

// AppendElement appends a part of a canonical key as an element of a Postgres
// array literal. A list is one element, which holds the list's own literal.
// It fails with ErrNotText or ErrNotDay, or with the error of a Value method.
func (p *Plan[K]) AppendElement(out []byte, key *K, part int) ([]byte, error) {
	return appendElement(out, p.parts[part].path, unsafe.Pointer(key))
}

// Scalars returns the values of the key's parts that are neither NULL nor in a list.
func (p *Plan[K]) Scalars(key *K) (values []any) {
	for i, part := range p.parts {
		if part.List || p.Null(key, i) {
			continue
		}
		base := unsafe.Pointer(key)
		for _, f := range part.path[:len(part.path)-1] {
			base = f.target(base)
		}
		values = append(values, reflect.NewAt(part.Type, unsafe.Add(base, part.scalar().offset)).Elem().Interface())
	}
	return values
}

var sqlTypes = map[class]string{signed: "int8", unsigned: "int8", boolean: "bool", uuidArray: "uuid", byteArray: "bytea", byteSlice: "bytea"}

// SQLType returns the type of a part's elements, which is text for a list and
// wherever the Go type does not say what the column is.
func (part *Part) SQLType() string {
	switch f := part.scalar(); {
	case f.asBytes:
		return "bytea"
	case !part.List && !f.valuer && sqlTypes[f.class] != "":
		return sqlTypes[f.class]
	}
	return "text"
}

// Cast notes, before the plan is used, the type that a statement casts a part to.
func (p *Plan[K]) Cast(part int, sqlType string) {
	f := p.parts[part].scalar()
	f.asBytes = f.asBytes || sqlType == "bytea" && p.NeedsCast(part) && !p.parts[part].List
	f.asDay = f.asDay || sqlType == "date" && f.class == instant && !f.valuer
}

// NeedsCast reports a part that may be meant for bytea, but is sent as text.
func (p *Plan[K]) NeedsCast(part int) bool {
	f := p.parts[part].scalar()
	return (f.class == text || f.class == uuidArray) && !f.valuer && !f.asBytes
}

// MayRefuse reports whether a part can give ErrNotText or ErrNotDay.
func (p *Plan[K]) MayRefuse(part int) bool {
	f := p.parts[part].scalar()
	return f.class == text || f.asDay
}

func appendElement(out []byte, path []*field, base unsafe.Pointer) (_ []byte, err error) {
	f := path[0]
	switch {
	case f.null(base):
		return append(out, "NULL"...), nil
	case f.valuer:
		return f.appendValue(out, base)
	case f.asBytes:
		return hex.AppendEncode(append(out, `\\x`...), f.bytes(base)), nil
	case f.asDay && at[time.Time](base, f.offset).Truncate(24*time.Hour) != *at[time.Time](base, f.offset):
		return out, ErrNotDay
	}
	switch f.class {
	case pointer:
		return appendElement(out, path[1:], f.target(base))
	case list:
		literal := []byte{'{'}
		for i := range f.length(base) {
			if i > 0 {
				literal = append(literal, ',')
			}
			if literal, err = appendElement(literal, path[1:], f.element(base, i)); err != nil {
				return out, err
			}
		}
		return appendChecked(out, string(append(literal, '}')))
	case text:
		return appendChecked(out, *at[string](base, f.offset))
	case address:
		return appendChecked(out, at[netip.Addr](base, f.offset).String())
	case instant, wallClock, date:
		if f.infinite(base) == 0 {
			return append(appendSQLTime(append(out, '"'), *at[time.Time](base, f.offset), f.class), '"'), nil
		}
	}
	return f.appendScalar(out, base), nil
}

// appendValue calls the Value method of a copy of the field.
func (f *field) appendValue(out []byte, base unsafe.Pointer) ([]byte, error) {
	own := reflect.New(f.t)
	own.Elem().Set(reflect.NewAt(f.t, unsafe.Add(base, f.offset)).Elem())
	value, err := own.Interface().(driver.Valuer).Value()
	if err != nil {
		return out, err
	}
	switch value := value.(type) {
	case nil:
		return append(out, "NULL"...), nil
	case []byte:
		return fmt.Appendf(out, `"\\x%x"`, value), nil
	case time.Time:
		return value.AppendFormat(out, time.RFC3339Nano), nil
	default:
		return appendChecked(out, fmt.Sprint(value))
	}
}

func appendChecked(out []byte, s string) ([]byte, error) {
	if !IsText(s) {
		return out, ErrNotText
	}
	return AppendQuoted(out, s), nil
}

// AppendQuoted appends text as an element of a Postgres array literal.
func AppendQuoted(out []byte, s string) []byte {
	out = append(out, '"')
	for i := range len(s) {
		if s[i] == '"' || s[i] == '\\' {
			out = append(out, '\\')
		}
		out = append(out, s[i])
	}
	return append(out, '"')
}
