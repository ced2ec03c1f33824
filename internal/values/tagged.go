package values

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"reflect"
	"sync"
	"time"
	"uuid"
)

// tagged comes before a type's tag and its value. MessagePack never uses this
// byte, so a release that knows no tags fails on it, and does not misread.
const tagged = 0xc1

// boxedType is a type that has been met in an `any`.
type boxedType struct {
	t reflect.Type
	// tag is a digest of the type's name and shape, and the same in every build.
	tag   uint64
	coder func() (*coder, error)
}

var (
	boxedTypes typeCache[*boxedType]
	boxedByTag sync.Map // uint64 → *boxedType
)

// Expect lets values of the samples' types be decoded from an `any`. Go cannot
// find a type by name, so any other is a miss until this process has encoded one.
func Expect(samples ...any) {
	for _, sample := range samples {
		boxedTypeOf(reflect.TypeOf(sample))
	}
}

func init() {
	Expect(0, int8(0), int16(0), int32(0), int64(0), uint(0), uint8(0), uint16(0), uint32(0), uint64(0), float32(0),
		[]byte{}, [16]byte{}, []string{}, []any{}, map[string]any{}, json.RawMessage{}, uuid.UUID{},
		time.Time{}, time.Duration(0), netip.Addr{}, netip.Prefix{}, net.HardwareAddr{})
}

func boxedTypeOf(t reflect.Type) *boxedType {
	return boxedTypes.get(t, func(t reflect.Type) *boxedType {
		hash := sha256.New()
		describe(hash, t, map[reflect.Type]int{})
		reaches(t, func(t reflect.Type) (found, descend bool) {
			fmt.Fprintf(hash, "%q", t.PkgPath())
			return false, !isTime(t) && !interned(t)
		})
		b := &boxedType{t: t, tag: binary.BigEndian.Uint64(hash.Sum(nil))}
		b.coder = sync.OnceValues(func() (*coder, error) {
			switch first, _ := boxedByTag.Load(b.tag); {
			case first.(*boxedType).t != t:
				return nil, &refusal{reason: " has the name and shape of another type"}
			case t.Kind() == reflect.Pointer && t.Implements(reflect.TypeFor[error]()):
				return nil, &refusal{reason: " is an error, and errors.Is would not match a copy"}
			}
			return newCodecCompiler().compile(t, "")
		})
		boxedByTag.LoadOrStore(b.tag, b)
		return b
	})
}

func encodeTagged(e *encoder, v reflect.Value) error {
	b := boxedTypeOf(v.Type())
	c, err := b.coder()
	if err != nil {
		return &refusal{reason: err.Error()}
	}
	if err := e.enter(); err != nil {
		return err
	}
	e.output.WriteByte(tagged)
	if err = e.EncodeUint64(b.tag); err == nil {
		err = c.encode(e, addressable(v))
	}
	e.depth--
	return err
}

func decodeTagged(d *decoder, v reflect.Value) error {
	tag, err := d.DecodeUint64()
	if err != nil {
		return err
	}
	known, ok := boxedByTag.Load(tag)
	if !ok {
		return ErrUnknownType
	}
	b := known.(*boxedType)
	c, err := b.coder()
	if err != nil {
		return err
	}
	if err := d.enter(1, 1+c.body); err != nil {
		return err
	}
	content := reflect.New(b.t).Elem()
	err = c.decode(d, content)
	v.Set(content)
	d.depth--
	return err
}
