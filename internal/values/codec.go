package values

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"sync"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

const (
	// maxDepth bounds nesting, so that neither a cyclic value nor hostile bytes
	// can overflow the stack.
	maxDepth = 10_000
	// maxOutput stops a cyclic value with large fields before maxDepth would.
	maxOutput = 8 * MaxBytes
)

var (
	errTooDeep  = fmt.Errorf("the value is cyclic, or nested more than %d deep", maxDepth)
	errTooLarge = fmt.Errorf("the value is cyclic, or encodes to more than %d bytes", maxOutput)
	errLength   = errors.New("a length does not fit the type or the bytes left")
)

// Codec encodes a V as MessagePack, with each struct as an array of its fields;
// [Fingerprint] guards the shape. It is safe for concurrent use.
//
// The library reads and writes the wire format, but its own reflection is not
// used: that obeys tags, flattens embedded structs, prefers lossy marshalers and
// drops time zones, and can be changed only for the whole process.
type Codec[V any] struct {
	root     *coder
	encoders sync.Pool // of *encoding[V]
	decoders sync.Pool // of *decoding[V]
}

type encoding[V any] struct {
	to    encoder
	value V
}

type decoding[V any] struct {
	from  decoder
	value V
}

// NewCodec compiles the encoding of a V. Its error names a field that cannot be
// carried faithfully.
func NewCodec[V any]() (*Codec[V], error) {
	t := reflect.TypeFor[V]()
	root, err := newCodecCompiler().compile(t, rootPath(t))
	if err != nil {
		return nil, fmt.Errorf("%w; change the type, or supply Source.Codec", err)
	}
	c := &Codec[V]{root: root}
	c.encoders.New = func() any {
		e := &encoding[V]{}
		e.to.Encoder = msgpack.NewEncoder(&e.to.output)
		return e
	}
	c.decoders.New = func() any {
		d := &decoding[V]{}
		d.from.Decoder = msgpack.NewDecoder(&d.from.input)
		return d
	}
	return c, nil
}

// Marshal encodes v. It fails rather than return bytes that would decode to
// something else.
func (c *Codec[V]) Marshal(v V) ([]byte, error) {
	pooled := c.encoders.Get().(*encoding[V])
	e := &pooled.to
	pooled.value, e.depth = v, 0
	if err := c.root.encode(e, reflect.ValueOf(&pooled.value).Elem()); err != nil {
		return nil, within(err, rootPath(reflect.TypeFor[V]()))
	}
	if e.output.Len() > MaxBytes {
		return e.output.Bytes(), nil
	}
	encoded := bytes.Clone(e.output.Bytes())
	var zero V
	pooled.value = zero
	e.output.Reset()
	c.encoders.Put(pooled)
	return encoded, nil
}

// Unmarshal decodes what Marshal returned. The value shares no memory with data.
func (c *Codec[V]) Unmarshal(data []byte) (V, error) {
	pooled := c.decoders.Get().(*decoding[V])
	d := &pooled.from
	d.input.Reset(data)
	d.data, d.unclaimed, d.depth = data, len(data), 0
	err := c.root.decode(d, reflect.ValueOf(&pooled.value).Elem())
	if err == nil && d.input.Len() > 0 {
		err = fmt.Errorf("%d bytes follow the value", d.input.Len())
	}
	var zero V
	v := pooled.value
	pooled.value, d.data = zero, nil
	d.input.Reset(nil)
	c.decoders.Put(pooled)
	if err != nil {
		return zero, fmt.Errorf("decoding a %v: %w", reflect.TypeFor[V](), err)
	}
	return v, nil
}

type encoder struct {
	*msgpack.Encoder
	output bytes.Buffer
	depth  int
}

// enter is called for each pointer, slice and map; the caller restores depth.
func (e *encoder) enter() error {
	if e.depth++; e.depth > maxDepth {
		return errTooDeep
	}
	if e.output.Len() > maxOutput {
		return errTooLarge
	}
	return nil
}

type decoder struct {
	*msgpack.Decoder
	input bytes.Reader // the library reads this without buffering
	data  []byte
	depth int
	// unclaimed is the input that no allocation has been justified by yet.
	unclaimed int
}

// enter is called before allocating n things that each take at least the given
// bytes of input; the caller restores depth. No byte justifies two allocations,
// so memory stays in proportion to the input, whatever lengths that claims.
func (d *decoder) enter(n, each int) error {
	if d.depth++; d.depth > maxDepth {
		return errTooDeep
	}
	if n < 0 || each > 0 && n > d.unclaimed/each {
		return errLength
	}
	d.unclaimed -= n * each
	return nil
}

// skip consumes the next byte if it is the given code.
func (d *decoder) skip(code byte) bool {
	if d.input.Len() == 0 || d.data[len(d.data)-d.input.Len()] != code {
		return false
	}
	_, _ = d.input.ReadByte()
	return true
}

func (d *decoder) skipNil() bool { return d.skip(msgpcode.Nil) }

func (d *decoder) expectArray(want int) error {
	n, err := d.DecodeArrayLen()
	if err == nil && n != want {
		return errLength
	}
	return err
}

// view returns the next string or bytes, in the input's own memory.
func (d *decoder) view() ([]byte, error) {
	n, err := d.DecodeBytesLen()
	if err != nil {
		return nil, err
	}
	rest := d.data[len(d.data)-d.input.Len():]
	if n < 0 || n > len(rest) {
		return nil, errLength
	}
	d.input.Reset(rest[n:])
	return rest[:n:n], nil
}
