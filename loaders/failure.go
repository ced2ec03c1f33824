package loaders

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/fanin-go/fanin/internal/work"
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
	hidden := e.redacted && strings.HasSuffix(t.PkgPath(), "/gqlerror")
	return !hidden && errors.As(e.cause, target)
}

// notAbsence returns a failure in a form that cannot be taken for not-found.
func (l *Loader[K, V]) notAbsence(err error) error {
	if !l.matchesNotFound(err) {
		return err
	}
	return &maskedError{cause: err, absence: l.notFound, text: l.errorf("something that the load needs is missing: %s", err.Error()).Error()}
}

// batchErrors makes and judges the errors of a loader's batches.
type batchErrors struct {
	loader  string
	options *Options
}

func (e batchErrors) TimedOut(budget time.Duration) error {
	return &TimeoutError{Loader: e.loader, Budget: budget}
}

func (e batchErrors) QueueFull() error {
	return fmt.Errorf("fanin: loader %q: %w: %d keys have waited for %v", e.loader, ErrQueueFull, e.options.MaxQueue, e.options.QueueTimeout)
}

func (batchErrors) Retryable(err error) bool {
	return !unreachable(err) && !errors.Is(err, ErrPanic) && !errors.Is(err, ErrClosed)
}

// Redact returns an error whose text can hold no key.
func (e batchErrors) Redact(err error) error {
	if errors.Is(err, ErrPanic) {
		return fmt.Errorf("fanin: %w", ErrPanic)
	}
	text := "the source keeps failing"
	if work.TimedOut(err) {
		text = "the source timed out"
	} else if unreachable(err) {
		text = ErrUnavailable.Error()
	}
	if network, ok := errors.AsType[*net.OpError](err); ok {
		text += ": " + network.Error()
	} else if server, ok := errors.AsType[sqlError](err); ok {
		text += ": SQLSTATE " + server.SQLState()
	}
	return &maskedError{cause: err, redacted: true, text: fmt.Sprintf("fanin: loader %q: %s", e.loader, text)}
}

// allowsStale never accepts an error that is the source's real answer,
// whatever the loader's predicate says.
func (l *Loader[K, V]) allowsStale(err error) bool {
	if missing, ok := errors.AsType[*maskedError](err); ok && missing.absence != nil || errors.Is(err, ErrBadKey) || errors.Is(err, fs.ErrPermission) {
		return false
	}
	if sql, ok := errors.AsType[sqlError](err); ok && slices.ContainsFunc(refusalStates, func(prefix string) bool { return strings.HasPrefix(sql.SQLState(), prefix) }) {
		return false
	}
	if l.options.StaleIf != nil {
		return l.options.StaleIf(err)
	}
	return unreachable(err)
}

// refusalStates are the SQLSTATEs of invalid data, a violated constraint,
// failed authorization and a missing privilege.
var refusalStates = []string{"22", "23", "28", "42501"}

type sqlError interface {
	error
	SQLState() string
}
