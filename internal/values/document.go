package values

import (
	"encoding/json"
	"reflect"
	"sync"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

var (
	listType   = reflect.TypeFor[[]any]()
	objectType = reflect.TypeFor[map[string]any]()
	numberType = reflect.TypeFor[json.Number]()
)

// documentCoder carries an `any`. What encoding/json decodes to is told by its
// first byte, and any other type by a tag.
func documentCoder() coder {
	return coder{
		encode: func(e *encoder, v reflect.Value) error {
			if v.IsNil() {
				return e.EncodeNil()
			}
			v = v.Elem()
			t := v.Type()
			if c := jsonCoders()[t]; c != nil && (t != listType && t != objectType || !v.IsNil()) {
				return c.encode(e, v)
			}
			if err := encodeTagged(e, v); err != nil {
				return within(err, ".("+t.String()+")")
			}
			return nil
		},
		decode: func(d *decoder, v reflect.Value) error {
			code, err := d.PeekCode()
			if err != nil || d.skipNil() {
				return err
			}
			if d.skip(tagged) {
				return decodeTagged(d, v)
			}
			content := reflect.New(documentType(code)).Elem()
			err = jsonCoders()[content.Type()].decode(d, content)
			v.Set(content)
			return err
		},
	}
}

// sharedJSONCoders are made on first use, since they hold an `any` themselves.
var sharedJSONCoders struct {
	sync.Once
	byType map[reflect.Type]*coder
}

func jsonCoders() map[reflect.Type]*coder {
	sharedJSONCoders.Do(func() {
		compiler, coders := newCodecCompiler(), map[reflect.Type]*coder{}
		for _, t := range []reflect.Type{reflect.TypeFor[bool](), reflect.TypeFor[float64](), reflect.TypeFor[string](), numberType, listType, objectType} {
			coders[t], _ = compiler.compile(t, "") // None of these is refused.
		}
		// A number goes as bytes, to tell it from a string.
		coders[numberType].encode = func(e *encoder, v reflect.Value) error { return e.EncodeBytes([]byte(v.String())) }
		sharedJSONCoders.byType = coders
	})
	return sharedJSONCoders.byType
}

func documentType(code byte) reflect.Type {
	switch {
	case code == msgpcode.True || code == msgpcode.False:
		return reflect.TypeFor[bool]()
	case code == msgpcode.Double:
		return reflect.TypeFor[float64]()
	case msgpcode.IsString(code):
		return reflect.TypeFor[string]()
	case msgpcode.IsBin(code):
		return numberType
	case msgpcode.IsFixedArray(code) || code == msgpcode.Array16 || code == msgpcode.Array32:
		return listType
	default:
		return objectType
	}
}
