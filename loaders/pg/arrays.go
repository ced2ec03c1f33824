package pg

import (
	"database/sql/driver"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/fanin-go/fanin/internal/keys"
	"github.com/fanin-go/fanin/loaders"
)

// arrays writes a batch's keys as one array parameter per part.
//
// Each array is passed in its text form, as a string. That is the one value pgx
// sends for any column type in any exec mode, and never fails to encode: an
// encoding error would print every key, and inside a pgx.Batch would cost the
// connection.
type arrays[K comparable] struct {
	plan *keys.Plan[K]
	// valuer marks the parts whose type has its own idea of its SQL value.
	valuer []bool
}

func newArrays[K comparable](plan *keys.Plan[K]) arrays[K] {
	a := arrays[K]{plan: plan}
	for _, part := range plan.Parts() {
		plain := part.Type.Kind() == reflect.Struct || part.Type == reflect.TypeFor[uuid.UUID]()
		a.valuer = append(a.valuer, !plain && reflect.PointerTo(part.Type).Implements(reflect.TypeFor[driver.Valuer]()))
	}
	return a
}

func (a arrays[K]) of(batch []K) ([]any, error) {
	args := make([]any, 0, len(a.valuer)+1)
	text := make([]byte, 0, 2+8*len(batch))
	for part, valuer := range a.valuer {
		text = append(text[:0], '{')
		for i := range batch {
			if i > 0 {
				text = append(text, ',')
			}
			if a.plan.Null(&batch[i], part) {
				text = append(text, "NULL"...)
				continue
			}
			if !valuer {
				text = a.appendPlain(text, &batch[i], part)
				continue
			}
			value, err := a.value(&batch[i], part)
			if err != nil {
				return nil, fmt.Errorf("%w: %w", errValuer, err)
			}
			text = appendValue(text, value)
		}
		args = append(args, string(append(text, '}')))
	}
	return args, nil
}

func (a arrays[K]) appendPlain(text []byte, key *K, part int) []byte {
	switch a.plan.Parts()[part].Class {
	case keys.Int:
		return strconv.AppendInt(text, a.plan.Int(key, part), 10)
	case keys.Uint:
		return strconv.AppendUint(text, a.plan.Uint(key, part), 10)
	case keys.Bool:
		return strconv.AppendBool(text, a.plan.Bool(key, part))
	case keys.UUID:
		return append(text, uuid.UUID(a.plan.UUID(key, part)).String()...)
	default:
		return appendQuoted(text, a.plan.String(key, part))
	}
}

// value calls the Value method of a copy of the part, whose field may be
// unexported.
func (a arrays[K]) value(key *K, part int) (driver.Value, error) {
	p := a.plan.Parts()[part]
	pointer := reflect.New(p.Type)
	switch v := pointer.Elem(); p.Class {
	case keys.Int:
		v.SetInt(a.plan.Int(key, part))
	case keys.Uint:
		v.SetUint(a.plan.Uint(key, part))
	case keys.Bool:
		v.SetBool(a.plan.Bool(key, part))
	case keys.UUID:
		id := a.plan.UUID(key, part)
		copy(v.Bytes(), id[:])
	default:
		v.SetString(a.plan.String(key, part))
	}
	return pointer.Interface().(driver.Valuer).Value()
}

func appendValue(text []byte, value driver.Value) []byte {
	switch value := value.(type) {
	case nil:
		return append(text, "NULL"...)
	case []byte:
		return fmt.Appendf(text, `"\\x%x"`, value)
	case time.Time:
		return value.AppendFormat(text, time.RFC3339Nano)
	default:
		return appendQuoted(text, fmt.Sprint(value))
	}
}

func appendQuoted(text []byte, s string) []byte {
	text = append(text, '"')
	for i := range len(s) {
		if s[i] == '"' || s[i] == '\\' {
			text = append(text, '\\')
		}
		text = append(text, s[i])
	}
	return append(text, '"')
}

var errNotText = fmt.Errorf("pg: %w: it holds a NUL or invalid UTF-8", loaders.ErrBadKey)

// validate sets aside the keys that no text column can hold.
func (r *reader[K, Row]) validate(batch []K) (good []K, failed failures[K]) {
	for part, p := range r.plan.Parts() {
		if p.Class != keys.String {
			continue
		}
		for i := range batch {
			if !isText(r.plan.String(&batch[i], part)) {
				failed.add(batch[i], errNotText)
			}
		}
	}
	if len(failed) == 0 {
		return batch, nil
	}
	return slices.DeleteFunc(slices.Clone(batch), func(key K) bool { return failed[key] != nil }), failed
}

func isText(s string) bool { return utf8.ValidString(s) && strings.IndexByte(s, 0) < 0 }
