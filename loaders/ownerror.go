package loaders

import (
	"errors"
	"reflect"
	"slices"
	"sync"
)

// ownError returns err for one load. Errors with exported fields get edited, as
// gqlgen does to a *gqlerror.Error, so errors.As must give each load its own.
func ownError(err error) error {
	if err == nil || !editable(err) {
		return err
	}
	return &ownedError{cause: err}
}

// editable reports whether errors.As can find a record in err.
func editable(err error) bool {
	switch e := err.(type) { //nolint:errorlint // This walks the tree.
	case nil, *notFoundError, *TimeoutError:
		return false
	case *maskedError:
		return editable(e.cause)
	case interface{ Unwrap() []error }:
		if slices.ContainsFunc(e.Unwrap(), editable) {
			return true
		}
	}
	return isRecord(reflect.ValueOf(err)) || editable(errors.Unwrap(err))
}

// isRecord reports a pointer to a struct that has only exported fields, which is
// known to survive a copy.
func isRecord(v reflect.Value) bool {
	if v.Kind() != reflect.Pointer || v.Elem().Kind() != reflect.Struct {
		return false
	}
	for field := range v.Elem().Type().Fields() {
		if !field.IsExported() {
			return false
		}
	}
	return true
}

type ownedError struct {
	cause error

	mu     sync.Mutex // guards copies
	copies map[error]reflect.Value
}

func (e *ownedError) Error() string { return e.cause.Error() }
func (e *ownedError) Unwrap() error { return e.cause }

// As gives the same copy each time, since gqlgen edits it in several steps.
func (e *ownedError) As(target any) bool {
	if !errors.As(e.cause, target) {
		return false
	}
	found := reflect.ValueOf(target).Elem()
	original, _ := found.Interface().(error)
	if !isRecord(reflect.ValueOf(original)) {
		return true
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.copies == nil {
		e.copies = map[error]reflect.Value{}
	}
	if _, ok := e.copies[original]; !ok {
		record := reflect.New(reflect.TypeOf(original).Elem())
		for i := range record.Elem().NumField() {
			record.Elem().Field(i).Set(copyContainers(reflect.ValueOf(original).Elem().Field(i), 8))
		}
		e.copies[original] = record
	}
	found.Set(e.copies[original])
	return true
}

// copyContainers copies the maps and slices in v, to a depth that ends a cycle.
func copyContainers(v reflect.Value, depth int) reflect.Value {
	if depth == 0 || v.IsZero() {
		return v
	}
	switch v.Kind() {
	case reflect.Interface:
		return copyContainers(v.Elem(), depth)
	case reflect.Map:
		copied := reflect.MakeMapWithSize(v.Type(), v.Len())
		for key, value := range v.Seq2() {
			copied.SetMapIndex(key, copyContainers(value, depth-1))
		}
		return copied
	case reflect.Slice:
		copied := reflect.MakeSlice(v.Type(), v.Len(), v.Len())
		for i := range v.Len() {
			copied.Index(i).Set(copyContainers(v.Index(i), depth-1))
		}
		return copied
	default:
		return v
	}
}
