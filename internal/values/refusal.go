package values

import (
	"errors"
	"slices"
	"strings"
)

// ErrUnknownType reports an encoded `any` whose type this process has yet to meet.
var ErrUnknownType = errors.New("an any holds a type that this process has not met")

// refusal says why a part of a value cannot be copied or encoded.
type refusal struct {
	// reason follows the path, from its first space or step. It quotes no value.
	reason string
	steps  []string // the path to the part, last step first
	cause  error    // from other code, and may quote the value
}

func (r *refusal) in(step string) *refusal {
	r.steps = append(r.steps, step)
	return r
}

// within adds a step to the path of an error that has one.
func within(err error, step string) error {
	if r, ok := err.(*refusal); ok { //nolint:errorlint // coders do not wrap, and this is on every list's path
		r.steps = append(r.steps, step)
	}
	return err
}

func (r *refusal) describe() string {
	steps := slices.Clone(r.steps)
	slices.Reverse(steps)
	return strings.Join(steps, "") + r.reason
}

func (r *refusal) Error() string {
	if r.cause != nil {
		return r.describe() + ": " + r.cause.Error()
	}
	return r.describe()
}

func (r *refusal) Unwrap() error { return r.cause }

// Reason returns what may be logged of a codec's error: the field and why it was
// refused, and nothing of the value.
func Reason(err error) string {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r.describe()
	}
	if errors.Is(err, errTooDeep) || errors.Is(err, errTooLarge) {
		return err.Error()
	}
	return "the codec failed, with an error that may quote the value"
}
