package loaders

import (
	"errors"
	"fmt"
	"net"
	"reflect"
	"strings"
	"sync"
)

// maskedError is a source's error without what would mislead a caller or tell it
// of another. It has no Unwrap, through which errors.Is and As would pass it by.
type maskedError struct {
	cause error
	text  string
	// absence is set if the cause matches a not-found that is not the key's.
	absence *notFoundError
	// redacted is set if the cause's text is not for the caller.
	redacted bool
}

func (e *maskedError) Error() string { return e.text }

func (e *maskedError) Is(target error) bool {
	if e.absence != nil {
		if nested, ok := errors.AsType[*notFoundError](e.cause); e.absence.Is(target) || ok && nested.Is(target) {
			return false
		}
	}
	return errors.Is(e.cause, target)
}

func (e *maskedError) As(target any) bool {
	t := reflect.TypeOf(target).Elem()
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	// gqlgen sends a client any gqlerror that it finds.
	return !(e.redacted && strings.HasSuffix(t.PkgPath(), "/gqlerror")) && errors.As(e.cause, target)
}

// notAbsence returns a failure in a form that cannot be taken for not-found.
func (l *Loader[K, V]) notAbsence(err error) error {
	if !l.matchesNotFound(err) {
		return err
	}
	return &maskedError{cause: err, absence: l.notFound, text: l.errorf("something that the load needs is missing: %s", err.Error()).Error()}
}

// redacted returns an outage's error with a text that can hold no key.
func (l *Loader[K, V]) redacted(err error) error {
	if masked, ok := err.(*maskedError); ok && masked.redacted || !unreachable(err) { //nolint:errorlint // Only the outermost text shows.
		return err
	}
	if _, ours := err.(*TimeoutError); ours { //nolint:errorlint // The same.
		return err
	}
	text := ErrUnavailable.Error()
	if timedOut(err) {
		text = "the source timed out"
	}
	if network, ok := errors.AsType[*net.OpError](err); ok {
		text += ": " + network.Error()
	} else if server, ok := errors.AsType[sqlError](err); ok {
		text += ": SQLSTATE " + server.SQLState()
	}
	return &maskedError{cause: err, redacted: true, text: fmt.Sprintf("fanin: loader %q: %s", l.name, text)}
}

type sqlError interface {
	error
	SQLState() string
}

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
		for _, cause := range e.Unwrap() {
			if editable(cause) {
				return true
			}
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
