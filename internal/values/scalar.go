package values

import (
	"bytes"
	"errors"
	"reflect"
)

var errOverflow = errors.New("a number does not fit its field")

func scalarCoder(t reflect.Type) coder {
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.Bool:
		return coder{
			encode: func(e *encoder, v reflect.Value) error { return e.EncodeBool(v.Bool()) },
			decode: func(d *decoder, v reflect.Value) error {
				b, err := d.DecodeBool()
				v.SetBool(b)
				return err
			},
		}
	case zero.CanInt():
		return coder{
			encode: func(e *encoder, v reflect.Value) error { return e.EncodeInt(v.Int()) },
			decode: func(d *decoder, v reflect.Value) error {
				n, err := d.DecodeInt64()
				if v.SetInt(n); v.Int() != n {
					return errOverflow
				}
				return err
			},
		}
	case zero.CanUint():
		return coder{
			encode: func(e *encoder, v reflect.Value) error { return e.EncodeUint(v.Uint()) },
			decode: func(d *decoder, v reflect.Value) error {
				n, err := d.DecodeUint64()
				if v.SetUint(n); v.Uint() != n {
					return errOverflow
				}
				return err
			},
		}
	case zero.CanFloat():
		encode := func(e *encoder, v reflect.Value) error { return e.EncodeFloat64(v.Float()) }
		if t.Kind() == reflect.Float32 {
			encode = func(e *encoder, v reflect.Value) error { return e.EncodeFloat32(float32(v.Float())) }
		}
		return coder{encode: encode, decode: func(d *decoder, v reflect.Value) error {
			f, err := d.DecodeFloat64()
			v.SetFloat(f)
			return err
		}}
	case zero.CanComplex():
		return coder{encode: encodeComplex, decode: decodeComplex}
	default:
		return coder{
			encode: func(e *encoder, v reflect.Value) error { return e.EncodeString(v.String()) },
			decode: func(d *decoder, v reflect.Value) error {
				text, err := d.view()
				v.SetString(string(text))
				return err
			},
		}
	}
}

func encodeComplex(e *encoder, v reflect.Value) error {
	return errors.Join(e.EncodeArrayLen(2), e.EncodeFloat64(real(v.Complex())), e.EncodeFloat64(imag(v.Complex())))
}

func decodeComplex(d *decoder, v reflect.Value) error {
	err := d.expectArray(2)
	re, reErr := d.DecodeFloat64()
	im, imErr := d.DecodeFloat64()
	v.SetComplex(complex(re, im))
	return errors.Join(err, reErr, imErr)
}

// encodeBytes writes nil for a nil slice.
func encodeBytes(e *encoder, v reflect.Value) error { return e.EncodeBytes(v.Bytes()) }

func byteSliceCoder() coder {
	return coder{encode: encodeBytes, decode: func(d *decoder, v reflect.Value) error {
		if d.skipNil() {
			return nil
		}
		data, err := d.view()
		v.SetBytes(bytes.Clone(data))
		return err
	}}
}

func byteArrayCoder(length int) coder {
	return coder{encode: encodeBytes, body: length, decode: func(d *decoder, v reflect.Value) error {
		data, err := d.view()
		if err == nil && len(data) != length {
			return errLength
		}
		copy(v.Bytes(), data)
		return err
	}}
}
