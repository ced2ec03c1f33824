package keys

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strings"
	"time"
	"unsafe"
)

// MaxBytes is the most text, and bytes of lists, that one key may hold.
const MaxBytes = 4 << 10

// ErrNull reports a key whose whole id is NULL, which no row can match.
var ErrNull = errors.New("the key is NULL")

var errTooLong = fmt.Errorf("it is longer than the limit of %d bytes", MaxBytes)

// Canonical returns the one form of all the keys that no database tells apart
// from key. Equal values are behind the same pointer, which is not the caller's
// and must not be written through. Its errors never quote the key.
func (p *Plan[K]) Canonical(key K) (K, error) {
	if !p.literal {
		return p.settle(key)
	}
	size := 0
	for _, f := range p.fields {
		if f.class == text {
			size += len(*at[string](unsafe.Pointer(&key), f.offset))
		}
	}
	if size > MaxBytes {
		return key, errTooLong
	}
	return key, nil
}

func (p *Plan[K]) settle(key K) (K, error) {
	base, size := unsafe.Pointer(&key), 0
	for _, f := range p.fields {
		if size += f.weigh(base); size > MaxBytes {
			return key, errTooLong
		}
		if f.class == pointer {
			f.detach(base)
		}
		if err := f.settle(base, p.spelling); err != nil {
			return key, err
		}
		f.intern(base)
	}
	for i := range p.parts {
		if p.parts[i].ID && !p.Null(&key, i) {
			return key, nil
		}
	}
	return key, ErrNull
}

// CanonicalID is [Plan.Canonical] for a key whose arguments do not matter, and
// so may have any length.
func (p *Plan[K]) CanonicalID(key K) (K, error) {
	for _, f := range p.fields {
		if !f.id {
			f.clear(unsafe.Pointer(&key))
		}
	}
	return p.Canonical(key)
}

// Clone returns a canonical key with strings of its own, so that keeping it does
// not keep the request that they were cut from.
func (p *Plan[K]) Clone(key K) K {
	for _, f := range p.fields {
		if f.class == text {
			s := at[string](unsafe.Pointer(&key), f.offset)
			*s = strings.Clone(*s)
		}
	}
	return key
}

// weigh returns what a field counts towards MaxBytes. It stops once that is passed.
func (f *field) weigh(base unsafe.Pointer) (size int) {
	switch {
	case f.null(base):
	case f.class == text:
		return len(*at[string](base, f.offset))
	case f.class == byteSlice:
		return len(f.bytes(base))
	case f.class == numeric:
		return at[decimal](base, f.offset).weigh()
	case f.class == list:
		size = f.length(base) * int(min(f.t.Elem().Size(), 8))
	}
	for i := 0; i < f.length(base) && size <= MaxBytes; i++ {
		for _, in := range f.inner {
			size += in.weigh(f.element(base, i))
		}
	}
	return size
}

// settle makes a field's value canonical. It writes through pointers.
func (f *field) settle(base unsafe.Pointer, spelling Spelling) error {
	switch {
	case f.null(base):
		f.clear(base)
	case f.class == text && f.id && spelling != Exact:
		s := at[string](base, f.offset)
		canonical, err := spelling.apply(*s)
		if err != nil {
			return err
		}
		*s = canonical
	case f.class == float && math.IsNaN(f.float(base)):
		return errors.New("it holds a NaN")
	case f.class == float && f.float(base) == 0: // or -0
		f.clear(base)
	case f.class >= instant && f.class <= date:
		f.settleTime(base)
	case f.class == numeric:
		return f.settleDecimal(base)
	}
	for i := range f.length(base) {
		for _, in := range f.inner {
			if err := in.settle(f.element(base, i), spelling); err != nil {
				return err
			}
		}
	}
	return nil
}

// clear zeroes a field's value, so that all NULLs are one key.
func (f *field) clear(base unsafe.Pointer) {
	switch f.class {
	case text:
		*at[string](base, f.offset) = ""
	case instant, wallClock, date:
		*at[time.Time](base, f.offset) = time.Time{}
	case numeric:
		d := at[decimal](base, f.offset)
		d.digits, d.exponent = nil, 0
	case pointer:
		*at[unsafe.Pointer](base, f.offset) = nil
	case byteSlice, list:
		*at[[]byte](base, f.offset) = nil
	case address:
		*at[netip.Addr](base, f.offset) = netip.Addr{}
	case network:
		*at[netip.Prefix](base, f.offset) = netip.Prefix{}
	default:
		clear(f.bytes(base))
	}
	if f.infinity != 0 {
		*at[int8](base, f.infinity) = 0
	}
	if f.nan != 0 {
		*at[bool](base, f.nan) = false
	}
}
