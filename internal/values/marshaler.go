package values

import (
	"bytes"
	stdencoding "encoding"
	"errors"
	"fmt"
	"reflect"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// marshaler is one of the standard pairs of methods that carry private state.
type marshaler struct {
	name        string
	write, read reflect.Type
	marshal     func(pointer any) ([]byte, error)
	unmarshal   func(pointer any, data []byte) error
}

const binaryMarshaler = "binary"

type (
	gobEncoder      interface{ GobEncode() ([]byte, error) }
	gobDecoder      interface{ GobDecode([]byte) error }
	jsonMarshaler   interface{ MarshalJSON() ([]byte, error) }
	jsonUnmarshaler interface{ UnmarshalJSON([]byte) error }
)

func newMarshaler[W, R any](name string, marshal func(W) ([]byte, error), unmarshal func(R, []byte) error) marshaler {
	return marshaler{
		name: name, write: reflect.TypeFor[W](), read: reflect.TypeFor[R](),
		marshal:   func(pointer any) ([]byte, error) { return marshal(pointer.(W)) },
		unmarshal: func(pointer any, data []byte) error { return unmarshal(pointer.(R), data) },
	}
}

// ownMarshaler returns the most exact marshaler of the struct t. One that an
// embedded field has too does not count, since it would drop the other fields.
func ownMarshaler(t reflect.Type) (marshaler, bool) {
	for _, m := range []marshaler{
		newMarshaler(binaryMarshaler, stdencoding.BinaryMarshaler.MarshalBinary, stdencoding.BinaryUnmarshaler.UnmarshalBinary),
		newMarshaler("gob", gobEncoder.GobEncode, gobDecoder.GobDecode),
		newMarshaler("text", stdencoding.TextMarshaler.MarshalText, stdencoding.TextUnmarshaler.UnmarshalText),
		newMarshaler("JSON", jsonMarshaler.MarshalJSON, jsonUnmarshaler.UnmarshalJSON),
	} {
		if declares(t, m.write) && declares(t, m.read) {
			return m, true
		}
	}
	return marshaler{}, false
}

func declares(t, method reflect.Type) bool {
	for f := range t.Fields() {
		if f.Anonymous && (f.Type.Implements(method) || reflect.PointerTo(f.Type).Implements(method)) {
			return false
		}
	}
	return reflect.PointerTo(t).Implements(method)
}

// coder carries a value as its marshaler's bytes, or as false for the zero
// value, which many marshalers cannot give back.
func (m marshaler) coder(t reflect.Type) coder {
	message := isMessage(t) // whose state a concurrent copy may be setting
	return coder{
		encode: func(e *encoder, v reflect.Value) error {
			if !message && v.IsZero() {
				return e.EncodeBool(false)
			}
			data, _, err := m.roundTrip(v.Addr())
			if err != nil {
				return &refusal{reason: m.failure(err), cause: err}
			}
			if data == nil {
				data = []byte{}
			}
			return e.EncodeBytes(data)
		},
		decode: func(d *decoder, v reflect.Value) error {
			if d.skip(msgpcode.False) {
				return nil
			}
			data, err := d.view()
			if err != nil {
				return err
			}
			return m.unmarshal(v.Addr().Interface(), bytes.Clone(data))
		},
	}
}

func (m marshaler) failure(err error) string {
	if errors.Is(err, errExtension) {
		return " holds a protobuf extension, which needs Source.Codec"
	}
	return " does not come back whole from its " + m.name + " marshaler, and needs Source.Codec"
}

// roundTrip reads the bytes back into a new value and compares the two, because
// a marshaler that was written for an API may round a number or leave out a secret.
func (m marshaler) roundTrip(pointer reflect.Value) (data []byte, back reflect.Value, err error) {
	t := pointer.Type().Elem()
	back = reflect.New(t)
	if data, err = m.marshal(pointer.Interface()); err == nil {
		err = m.unmarshal(back.Interface(), bytes.Clone(data))
	}
	if err == nil && !(comparison{}).equal(pointer.Elem(), back.Elem(), false) {
		err = fmt.Errorf("the %s marshaler of %v loses part of the value", m.name, t)
	}
	return data, back, err
}

// clone is a cloneFunc. Copies are made where nothing else would catch a panic.
func (m marshaler) clone(pointer reflect.Value) (clone reflect.Value, err error) {
	t := pointer.Type().Elem()
	if pointer.Elem().IsZero() {
		return reflect.New(t), nil
	}
	defer func() {
		if recover() != nil {
			err = fmt.Errorf("the %s marshaler of %v panicked", m.name, t)
		}
	}()
	_, clone, err = m.roundTrip(pointer)
	return clone, err
}
