package values

import (
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

var (
	listType   = reflect.TypeFor[[]any]()
	objectType = reflect.TypeFor[map[string]any]()
	numberType = reflect.TypeFor[json.Number]()
)

// documentCoder carries an `any` that holds what encoding/json decodes to, and
// fails on anything else. The first byte tells which of those types follows.
func documentCoder(path string) *coder {
	document := &coder{}
	compiler := codecCompiler{started: map[reflect.Type]*coder{}, document: document}
	coders := map[reflect.Type]*coder{}
	for _, t := range []reflect.Type{reflect.TypeFor[bool](), reflect.TypeFor[float64](), reflect.TypeFor[string](), numberType, listType, objectType} {
		coders[t], _ = compiler.compile(t, path) // None of these is refused.
	}
	// A number goes as bytes, to tell it from a string.
	coders[numberType].encode = func(e *encoder, v reflect.Value) error { return e.EncodeBytes([]byte(v.String())) }

	document.encode = func(e *encoder, v reflect.Value) error {
		if v.IsNil() {
			return e.EncodeNil()
		}
		v = v.Elem()
		if t := v.Type(); coders[t] == nil || (t == listType || t == objectType) && v.IsNil() {
			return fmt.Errorf("%s holds a %v that decoding JSON would not give; use a concrete type, or supply Source.Codec", path, t)
		}
		return coders[v.Type()].encode(e, v)
	}
	document.decode = func(d *decoder, v reflect.Value) error {
		code, err := d.PeekCode()
		if err != nil || d.skipNil() {
			return err
		}
		content := reflect.New(documentType(code)).Elem()
		err = coders[content.Type()].decode(d, content)
		v.Set(content)
		return err
	}
	return document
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
