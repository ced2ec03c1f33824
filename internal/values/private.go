package values

import (
	"errors"
	"go/token"
	"reflect"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
)

// ownModules are the program's modules, as against its dependencies.
var ownModules = sync.OnceValue(func() []string {
	modules := []string{"main", "command-line-arguments"}
	if build, ok := debug.ReadBuildInfo(); ok {
		modules = append(modules, build.Main.Path)
		for _, module := range build.Deps {
			if module.Version == "(devel)" { // in the same workspace
				modules = append(modules, module.Path)
			}
		}
	}
	return modules
})

// isForeign reports whether f is private to a package outside the program's own.
func isForeign(f reflect.StructField) bool {
	return !f.IsExported() && !slices.ContainsFunc(ownModules(), func(module string) bool {
		return strings.HasPrefix(strings.TrimSuffix(f.PkgPath, "_test")+"/", module+"/")
	})
}

// isFrozen reports whether f's package never changes what f refers to.
func isFrozen(f reflect.StructField) bool {
	switch f.PkgPath {
	case "regexp", "github.com/shopspring/decimal", "golang.org/x/text/internal/language/compact":
		return true
	default:
		return false
	}
}

// hidesPointer reports whether f keeps a pointer that only its package sees.
// Its address may be its meaning, as with a sentinel, or it may lead to memory
// that changes, so neither cloning nor sharing it is known to be right. A slice
// or a map cannot be compared, and so is only its contents.
func hidesPointer(f reflect.StructField) bool {
	if !holdsData(f) || f.IsExported() || isFrozen(f) || !isPrivate(f) && f.Type.Kind() == reflect.Struct {
		return false
	}
	return reaches(f.Type, func(t reflect.Type) (found, descend bool) {
		switch t.Kind() {
		case reflect.Pointer, reflect.Interface, reflect.Func, reflect.Chan, reflect.UnsafePointer:
			return !interned(t), false
		default:
			// An exported struct answers for its own fields.
			return false, t.Kind() != reflect.Struct || !token.IsExported(t.Name())
		}
	})
}

func anyField(t reflect.Type, match func(reflect.StructField) bool) bool {
	return t.Kind() == reflect.Struct && slices.ContainsFunc(slices.Collect(t.Fields()), match)
}

// cloneFunc returns a pointer to a deep copy of what a non-nil pointer points to.
type cloneFunc func(pointer reflect.Value) (reflect.Value, error)

// cloner returns the way that t offers to copy it, if its fields cannot be.
func cloner(t reflect.Type) cloneFunc {
	switch {
	case isMessage(t):
		return messageCloner(t)
	case isAPD(t):
		set, _ := reflect.PointerTo(t).MethodByName("Set")
		return func(pointer reflect.Value) (reflect.Value, error) {
			return set.Func.Call([]reflect.Value{reflect.New(t), pointer})[0], nil
		}
	case !interned(t) && anyField(t, func(f reflect.StructField) bool { return isForeign(f) && hidesPointer(f) }):
		if m, ok := ownMarshaler(t); ok {
			return m.clone
		}
	}
	return nil
}

// isAPD matches apd.BigInt, whose Set is deep. One number has several forms in
// memory, so its fields can be neither copied nor compared.
func isAPD(t reflect.Type) bool {
	return t.Name() == "BigInt" && strings.HasPrefix(t.PkgPath(), "github.com/cockroachdb/apd/")
}

// isSealed reports whether no holder of err can change it or what it wraps.
func isSealed(err error) bool {
	v := reflect.ValueOf(err)
	if err == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return true
	}
	if t := v.Type(); t.Kind() == reflect.Pointer || hasPointers(t) && t.Kind() != reflect.String {
		if t = reflect.Indirect(v).Type(); t.Kind() != reflect.Struct || readers(err) < v.NumMethod() ||
			slices.ContainsFunc(reflect.VisibleFields(t), reflect.StructField.IsExported) {
			return false
		}
	}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return !slices.ContainsFunc(joined.Unwrap(), func(err error) bool { return !isSealed(err) })
	}
	return isSealed(errors.Unwrap(err))
}

// readers counts the methods of err that by convention only read. Listing the
// methods by reflection would stop the linker from dropping unused ones.
func readers(err error) (n int) {
	for _, reader := range []reflect.Type{
		reflect.TypeFor[error](), reflect.TypeFor[interface{ Is(error) bool }](),
		reflect.TypeFor[interface{ Unwrap() error }](), reflect.TypeFor[interface{ Unwrap() []error }](),
		reflect.TypeFor[interface{ Timeout() bool }](), reflect.TypeFor[interface{ Temporary() bool }](),
	} {
		if reflect.TypeOf(err).Implements(reader) {
			n++
		}
	}
	return n
}
