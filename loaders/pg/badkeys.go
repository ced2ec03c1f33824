package pg

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/fanin-go/fanin/internal/keys"
	"github.com/fanin-go/fanin/loaders"
)

// maxFruitless is how many parts of a batch may fail, with none succeeding,
// before the fault is put down to the statement.
const maxFruitless = 64

var errNotText = fmt.Errorf("pg: %w: it holds a NUL or invalid UTF-8", loaders.ErrBadKey)

// fetch reads a batch's rows, and sets aside the keys that Postgres refuses.
func (r *reader[K, Row]) fetch(ctx context.Context, batch loaders.Batch[K]) (found result[K, Row], failed failures[K], err error) {
	if !isText(batch.Partition) && r.tenancy.used() {
		return found, nil, errors.New("pg: the partition's name holds a NUL or invalid UTF-8")
	}
	good, failed := r.validate(batch.Keys)
	if len(good) == 0 {
		return found, failed, nil
	}
	found, err = r.readSettled(ctx, good, batch.Partition)
	if blamesValue(err) {
		s := search[K, Row]{reader: r, partition: batch.Partition, failed: failed}
		err = s.run(ctx, good, err)
		found, failed = s.found, s.failed
	}
	if err != nil {
		return found, nil, explain[K](ctx, err)
	}
	return found, failed, nil
}

// readSettled reads again if the schema has changed since the statement was judged.
func (r *reader[K, Row]) readSettled(ctx context.Context, keys []K, partition string) (found result[K, Row], err error) {
	for range 3 {
		if found, err = r.read(ctx, keys, partition); !errors.Is(err, errChanged) {
			break
		}
		r.verdicts.forget()
	}
	return found, err
}

// validate sets aside the keys that no text column can hold.
func (r *reader[K, Row]) validate(batch []K) (good []K, failed failures[K]) {
	for part, p := range r.plan.Parts() {
		if p.Class != keys.String {
			continue
		}
		for i := range batch {
			if !isText(r.plan.String(&batch[i], part)) {
				failed.add(batch[i], errNotText)
			}
		}
	}
	if len(failed) == 0 {
		return batch, nil
	}
	return slices.DeleteFunc(slices.Clone(batch), func(key K) bool { return failed[key] != nil }), failed
}

func isText(s string) bool { return utf8.ValidString(s) && strings.IndexByte(s, 0) < 0 }

// search halves a batch that failed on a value until each bad key is alone. An
// error is kept only from a statement with one key, or with none, since it may
// quote them.
type search[K comparable, Row any] struct {
	*reader[K, Row]
	partition string
	found     result[K, Row]
	failed    failures[K]
	fruitless int
	succeeded bool
}

func (s *search[K, Row]) run(ctx context.Context, batch []K, cause error) error {
	if _, err := s.readSettled(ctx, []K{}, s.partition); err != nil {
		return err
	}
	return s.split(ctx, batch, cause)
}

func (s *search[K, Row]) split(ctx context.Context, batch []K, cause error) error {
	if len(batch) == 1 {
		s.failed.add(batch[0], fmt.Errorf("pg: %w: %w", loaders.ErrBadKey, cause))
		return nil
	}
	if !s.succeeded && s.fruitless >= maxFruitless {
		return fmt.Errorf("the statement failed on a value (%s) for every set of keys that was tried; load one key to see the error", category(cause))
	}
	middle := len(batch) / 2
	halves := [2][]K{batch[:middle:middle], batch[middle:]}
	var causes [2]error
	for i, half := range halves {
		found, err := s.readSettled(ctx, half, s.partition)
		switch {
		case err == nil:
			s.succeeded = true
			s.found.rows = append(s.found.rows, found.rows...)
			s.found.keys = append(s.found.keys, found.keys...)
		case blamesValue(err):
			s.fruitless++
			causes[i] = err
		default:
			return err
		}
	}
	for i, half := range halves {
		if causes[i] == nil {
			continue
		}
		if err := s.split(ctx, half, causes[i]); err != nil {
			return err
		}
	}
	return nil
}
