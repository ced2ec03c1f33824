package values

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"reflect"
)

// layoutVersion changes whenever [Codec] would misread older bytes, or those
// bytes may hold wrong values.
const layoutVersion = 2

// Fingerprint identifies the shape of a V: its types' names and kinds, and its
// fields' names, order and tags. It is the same in every build.
func Fingerprint[V any]() string {
	hash := sha256.New()
	fmt.Fprint(hash, layoutVersion)
	describe(hash, reflect.TypeFor[V](), map[reflect.Type]int{})
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

func describe(w io.Writer, t reflect.Type, seen map[reflect.Type]int) {
	if n, ok := seen[t]; ok {
		fmt.Fprintf(w, "(#%d)", n)
		return
	}
	seen[t] = len(seen)
	fmt.Fprintf(w, "(%q %s", t.Name(), t.Kind())
	defer fmt.Fprint(w, ")")
	// The insides of these belong to a release of Go or protobuf, and are never encoded.
	if isTime(t) || interned(t) {
		return
	}
	switch t.Kind() {
	case reflect.Array:
		fmt.Fprint(w, t.Len())
	case reflect.Struct:
		if isMessage(t) {
			fmt.Fprint(w, "protobuf")
		} else if m, ok := ownMarshaler(t); ok {
			fmt.Fprint(w, m.name)
		}
		for f := range t.Fields() {
			fmt.Fprintf(w, " %s %q", f.Name, f.Tag)
		}
	}
	for _, child := range children(t) {
		describe(w, child, seen)
	}
}
