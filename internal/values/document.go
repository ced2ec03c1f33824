package values

import (
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// documentCoder carries an `any` that holds what encoding/json decodes to, and
// fails on anything else. A json.Number goes as bytes, to tell it from a string.
func documentCoder(path string) *coder {
	return &coder{
		encode: func(e *encoder, v reflect.Value) error { return e.document(v.Interface(), path) },
		decode: func(d *decoder, v reflect.Value) error {
			document, err := d.document()
			if document != nil {
				v.Set(reflect.ValueOf(document))
			}
			return err
		},
	}
}

func (e *encoder) document(document any, path string) error {
	switch v := document.(type) {
	case nil:
		return e.EncodeNil()
	case bool:
		return e.EncodeBool(v)
	case float64:
		return e.EncodeFloat64(v)
	case string:
		return e.EncodeString(v)
	case json.Number:
		return e.EncodeBytes([]byte(v))
	case []any:
		if v != nil {
			return e.documentList(v, path)
		}
	case map[string]any:
		if v != nil {
			return e.documentObject(v, path)
		}
	}
	return fmt.Errorf("%s holds a %T that decoding JSON would not give; use a concrete type, or supply Source.Codec", path, document)
}

func (e *encoder) documentList(list []any, path string) error {
	if err := e.enter(); err != nil {
		return err
	}
	err := e.EncodeArrayLen(len(list))
	for i := 0; err == nil && i < len(list); i++ {
		err = e.document(list[i], path)
	}
	e.depth--
	return err
}

func (e *encoder) documentObject(object map[string]any, path string) error {
	if err := e.enter(); err != nil {
		return err
	}
	if err := e.EncodeMapLen(len(object)); err != nil {
		return err
	}
	for name, member := range object {
		if err := e.EncodeString(name); err != nil {
			return err
		}
		if err := e.document(member, path); err != nil {
			return err
		}
	}
	e.depth--
	return nil
}

func (d *decoder) document() (any, error) {
	code, err := d.PeekCode()
	switch {
	case err != nil || d.skipNil():
		return nil, err
	case code == msgpcode.True || code == msgpcode.False:
		return d.DecodeBool()
	case code == msgpcode.Double:
		return d.DecodeFloat64()
	case msgpcode.IsString(code):
		text, err := d.view()
		return string(text), err
	case msgpcode.IsBin(code):
		text, err := d.view()
		return json.Number(text), err
	case msgpcode.IsFixedArray(code) || code == msgpcode.Array16 || code == msgpcode.Array32:
		return d.documentList()
	default:
		return d.documentObject()
	}
}

func (d *decoder) documentList() ([]any, error) {
	n, err := d.DecodeArrayLen()
	if err != nil {
		return nil, err
	}
	if err := d.enter(n, 1); err != nil {
		return nil, err
	}
	list := make([]any, n)
	for i := 0; err == nil && i < n; i++ {
		list[i], err = d.document()
	}
	d.depth--
	return list, err
}

func (d *decoder) documentObject() (map[string]any, error) {
	n, err := d.DecodeMapLen()
	if err != nil {
		return nil, err
	}
	if err := d.enter(n, 2); err != nil {
		return nil, err
	}
	object := make(map[string]any, n)
	for range n {
		name, err := d.view()
		if err != nil {
			return nil, err
		}
		if object[string(name)], err = d.document(); err != nil {
			return nil, err
		}
	}
	d.depth--
	return object, nil
}
