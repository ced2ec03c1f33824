package keys

import (
	"bytes"
	"math/big"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"unsafe"
	"weak"
)

// Detach gives canonical keys pointers of their own, for code that may write through
// them. Among these keys, == on a field still compares what it points to.
func (p *Plan[K]) Detach(keys []K) {
	for _, f := range p.fields {
		if f.class < numeric {
			continue
		}
		copies := map[unsafe.Pointer]unsafe.Pointer{}
		for i := range keys {
			base := unsafe.Pointer(&keys[i])
			shared := f.target(base)
			if copies[shared] == nil {
				f.detach(base)
				copies[shared] = f.target(base)
			}
			*at[unsafe.Pointer](base, f.offset) = copies[shared]
		}
	}
}

// detach replaces what a field refers to with a deep copy.
func (f *field) detach(base unsafe.Pointer) {
	switch n := f.length(base); {
	case f.null(base):
	case f.class == text:
		s := at[string](base, f.offset)
		*s = strings.Clone(*s)
	case f.class == byteSlice:
		*at[[]byte](base, f.offset) = bytes.Clone(f.bytes(base))
	case f.class == numeric && f.target(base) != nil:
		d := at[decimal](base, f.offset)
		d.digits = new(big.Int).Set(d.digits)
	case f.class == pointer:
		own := reflect.New(f.t.Elem())
		own.Elem().Set(reflect.NewAt(f.t.Elem(), f.target(base)).Elem())
		*at[unsafe.Pointer](base, f.offset) = own.UnsafePointer()
	case f.class == list:
		own := reflect.MakeSlice(f.t, n, n)
		reflect.Copy(own, reflect.SliceAt(f.t.Elem(), f.target(base), n))
		*at[[]struct{}](base, f.offset) = unsafe.Slice((*struct{})(own.UnsafePointer()), n)
	}
	for i := range f.length(base) {
		for _, in := range f.inner {
			in.detach(f.element(base, i))
		}
	}
}

// intern makes == compare what a field points to, which nothing else may hold.
func (f *field) intern(base unsafe.Pointer) {
	if f.class >= numeric && f.target(base) != nil {
		name := f.appendText(make([]byte, 0, 64), base, Exact)
		*at[*byte](base, f.offset) = f.canon.first(string(name), (*byte)(f.target(base)))
	}
}

// interned has one pointer for each value, by its text, for as long as any key
// holds it. Package unique does that only for comparable types known when compiling.
type interned struct{ byText sync.Map }

func (in *interned) first(name string, candidate *byte) *byte {
	for {
		entry, known := in.byText.Load(name)
		if !known {
			if entry, known = in.byText.LoadOrStore(name, weak.Make(candidate)); !known {
				runtime.AddCleanup(candidate, func(entry any) { in.byText.CompareAndDelete(name, entry) }, entry)
			}
		}
		if held := entry.(weak.Pointer[byte]).Value(); held != nil {
			runtime.KeepAlive(candidate)
			return held
		}
		in.byText.CompareAndDelete(name, entry)
	}
}
