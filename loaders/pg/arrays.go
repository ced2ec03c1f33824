package pg

import (
	"errors"
	"fmt"
	"slices"

	"github.com/fanin-go/fanin/internal/keys"
	"github.com/fanin-go/fanin/loaders"
)

// arrays writes a batch's keys as one array parameter per part.
//
// Each array is passed in its text form, as a string. That is the one value pgx
// sends for any column type in any exec mode, and never fails to encode: an
// encoding error would print every key, and inside a pgx.Batch would cost the
// connection.
type arrays[K comparable] struct{ plan *keys.Plan[K] }

func newArrays[K comparable](plan *keys.Plan[K]) arrays[K] { return arrays[K]{plan} }

// noteCasts tells the plan the type that each parameter is cast to.
func noteCasts[K comparable](plan *keys.Plan[K], text tokens) {
	for i, token := range text {
		if n := token.parameter(); n > 0 && n <= len(plan.Parts()) && text.is(i+1, ":") && i+3 < len(text) {
			plan.Cast(n-1, text[i+3].text)
		}
	}
}

func (a arrays[K]) of(batch []K) (args []any, err error) {
	args = make([]any, 0, len(a.plan.Parts())+1)
	text := make([]byte, 0, 2+8*len(batch))
	for part := range a.plan.Parts() {
		text = append(text[:0], '{')
		for i := range batch {
			if i > 0 {
				text = append(text, ',')
			}
			if text, err = a.plan.AppendElement(text, &batch[i], part); err != nil {
				return nil, fmt.Errorf("%w: %w", errValuer, err)
			}
		}
		args = append(args, string(append(text, '}')))
	}
	return args, nil
}

var errNotText = fmt.Errorf("pg: %w: %w; for bytea, cast the parameter to it or use a *[]byte", loaders.ErrBadKey, keys.ErrNotText)

// validate sets aside the keys that their parameters cannot hold.
func (r *reader[K, Row]) validate(batch []K) (good []K, failed failures[K]) {
	var text []byte
	for part := range r.plan.Parts() {
		for i := 0; i < len(batch) && r.plan.MayRefuse(part); i++ {
			var err error
			if text, err = r.plan.AppendElement(text[:0], &batch[i], part); errors.Is(err, keys.ErrNotText) {
				failed.add(batch[i], errNotText)
			} else if errors.Is(err, keys.ErrNotDay) {
				failed.add(batch[i], fmt.Errorf("pg: %w: %w", loaders.ErrBadKey, err))
			}
		}
	}
	if len(failed) == 0 {
		return batch, nil
	}
	return slices.DeleteFunc(slices.Clone(batch), func(key K) bool { return failed[key] != nil }), failed
}

func isText(s string) bool { return keys.IsText(s) }
