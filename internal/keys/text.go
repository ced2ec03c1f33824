package keys

import (
	"encoding/hex"
	"net/netip"
	"strconv"
	"time"
	"unsafe"
	"uuid"
)

// The text of an id is its parts joined by commas, with commas and backslashes
// escaped, and \N for NULL. It does not depend on Go types, so that a deploy that widens an
// int32, or turns a string into a UUID, still names the same entity.

// AppendID appends the text of a canonical key's id.
func (p *Plan[K]) AppendID(out []byte, key *K) []byte {
	return appendFields(out, p.fields, unsafe.Pointer(key), true, p.spelling)
}

// AppendArgs appends the text that tells one entity's keys apart: the arguments,
// and the id's own spelling if it is not the folded one.
func (p *Plan[K]) AppendArgs(out []byte, key *K) []byte {
	out = appendFields(out, p.fields, unsafe.Pointer(key), false, Exact)
	if p.Fold(*key) != *key {
		p.respell(*key, func(own string) string {
			out = appendEscaped(append(out, ','), own)
			return own
		})
	}
	return out
}

func appendFields(out []byte, fields []*field, base unsafe.Pointer, id bool, spelling Spelling) []byte {
	first := true
	for _, f := range fields {
		if f.id != id {
			continue
		}
		if !first {
			out = append(out, ',')
		}
		first = false
		if f.class == signed && f.valid == 0 { // the commonest, without two calls
			out = strconv.AppendInt(out, f.int(base), 10)
		} else {
			out = f.appendText(out, base, spelling)
		}
	}
	return out
}

func (f *field) appendText(out []byte, base unsafe.Pointer, spelling Spelling) []byte {
	switch {
	case f.class == pointer && f.null(base): // a fetch can tell which of several pointers is nil
		return strconv.AppendInt(append(out, '\\'), int64(f.depth), 10)
	case f.null(base):
		return append(out, `\N`...)
	}
	switch f.class {
	case text:
		return appendEscaped(out, spelling.fold(*at[string](base, f.offset)))
	case pointer:
		return appendFields(out, f.inner, f.target(base), f.id, spelling)
	case list:
		out = append(out, `\[`...)
		for i := range f.length(base) {
			out = append(appendFields(out, f.inner, f.element(base, i), f.id, spelling), ',')
		}
		return append(out, `\]`...)
	case address:
		return appendEscaped(out, at[netip.Addr](base, f.offset).String())
	default:
		return f.appendScalar(out, base)
	}
}

// appendScalar appends a value as both a key's text and, but for times, an SQL array have it.
func (f *field) appendScalar(out []byte, base unsafe.Pointer) []byte {
	switch sign := f.infinite(base); {
	case f.nan != 0 && *at[bool](base, f.nan):
		return append(out, "nan"...)
	case sign < 0:
		return append(out, "-infinity"...)
	case sign > 0:
		return append(out, "infinity"...)
	}
	switch f.class {
	case signed, clock:
		return strconv.AppendInt(out, f.int(base), 10)
	case unsigned:
		return strconv.AppendUint(out, f.uint(base), 10)
	case boolean:
		return strconv.AppendBool(out, *at[bool](base, f.offset))
	case uuidArray:
		return append(out, at[uuid.UUID](base, f.offset).String()...)
	case byteArray, byteSlice:
		return hex.AppendEncode(append(out, `\\x`...), f.bytes(base))
	case float:
		return strconv.AppendFloat(out, f.float(base), 'g', -1, 8*int(f.size))
	case numeric:
		return at[decimal](base, f.offset).appendTo(out)
	case network:
		return append(out, at[netip.Prefix](base, f.offset).String()...)
	case interval:
		v := at[struct {
			microseconds int64
			days, months int32
			valid        bool
		}](base, f.offset)
		for _, n := range [...]int64{v.microseconds, int64(v.days), int64(v.months)} {
			out = append(strconv.AppendInt(out, n, 10), ',')
		}
		return strconv.AppendBool(out, v.valid)
	default:
		return at[time.Time](base, f.offset).AppendFormat(out, timeLayout)
	}
}

func appendEscaped(out []byte, s string) []byte {
	for i := range len(s) {
		if s[i] == ',' || s[i] == '\\' {
			out = append(out, '\\')
		}
		out = append(out, s[i])
	}
	return out
}
