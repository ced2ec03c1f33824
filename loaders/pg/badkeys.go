package pg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"reflect"
	"sync/atomic"

	"github.com/fanin-go/fanin/internal/replica"
	"github.com/fanin-go/fanin/internal/scope"
	"github.com/fanin-go/fanin/loaders"
)

// These bound a search in which nothing succeeds, after which the fault is put
// down to the statement. One bad row costs one misread for each level of halving.
const (
	maxRefusals      = 64
	misreadsPerLevel = 4
)

// fetch reads a batch's rows, and sets aside the keys that Postgres refuses
// or whose rows cannot be scanned.
func (r *reader[K, Row]) fetch(ctx context.Context, batch loaders.Batch[K]) (found result[K, Row], failed failures[K], err error) {
	s := search[K, Row]{reader: r, batch: batch, statements: scope.Statements(ctx)}
	if !isText(batch.Partition) && r.tenancy.used() {
		return found, nil, errors.New("pg: the partition's name holds a NUL or invalid UTF-8")
	}
	if s.schemaLabel, err = r.tenancy.schemaLabel(batch.Partition); err != nil {
		return found, nil, explain[K](ctx, err)
	}
	good, failed := r.validate(batch.Keys)
	if len(good) == 0 {
		return found, failed, nil
	}
	s.failed = failed
	if err := s.run(ctx, good); err != nil {
		return found, nil, explain[K](ctx, err)
	}
	return s.found, s.failed, nil
}

// search halves a batch that failed on a value or a row until each bad key is
// alone. An error is kept only from a statement with one key, or with none,
// since it may quote the keys or their rows.
type search[K comparable, Row any] struct {
	reader *reader[K, Row]
	batch  loaders.Batch[K]
	found  result[K, Row]
	failed failures[K]
	// refusals and misreads count the statements that failed on a value and on a row.
	refusals, misreads int
	// accepted and scanned are set once some keys, and some row, were good.
	accepted, scanned bool
	// refusedBy has the connections on which a statement has failed on a value.
	refusedBy map[*server]bool

	schemaLabel string
	statements  *atomic.Uint64
	lease       *replica.Lease // set while a replica is tried
}

func (s *search[K, Row]) run(ctx context.Context, keys []K) error {
	cause := s.tryRouted(ctx, keys)
	switch {
	case blamesRow(cause):
	case blamesValue(cause):
		if _, err := s.readSettled(ctx, []K{}, nil); err != nil {
			return err
		}
	default:
		return cause
	}
	return s.split(ctx, keys, cause)
}

// try keeps the rows of some keys, unless it cannot tell which of them failed.
func (s *search[K, Row]) try(ctx context.Context, keys []K) error {
	found, err := s.readAsked(ctx, keys)
	if err != nil {
		return err
	}
	s.accepted, s.scanned = true, s.scanned || len(found.rows) > 0
	if err := s.blame(found.broken, keys); err != nil {
		return err
	}
	if s.found.rows == nil {
		s.found = found
		return nil
	}
	s.found.rows = append(s.found.rows, found.rows...)
	s.found.keys = append(s.found.keys, found.keys...)
	return nil
}

// blame fails each broken row's key, or returns the error of a row without one.
func (s *search[K, Row]) blame(broken []brokenRow[K], keys []K) error {
	if len(broken) == 0 {
		return nil
	}
	causes := make(map[K]error, len(keys))
	for _, key := range keys {
		causes[s.filed(key)] = nil
	}
	for _, row := range broken {
		key := s.filed(row.key)
		earlier, asked := causes[key]
		if !row.known || !asked {
			return row.cause
		}
		causes[key] = cmp.Or(earlier, row.cause)
	}
	for key, cause := range causes {
		if cause != nil {
			s.failed.add(key, rowError[Row](cause))
		}
	}
	return nil
}

// filed returns the spelling under which the source returns a key's rows.
func (s *search[K, Row]) filed(key K) K {
	if s.reader.keyOf == nil {
		return key
	}
	return s.batch.Canonical(key)
}

func (s *search[K, Row]) split(ctx context.Context, keys []K, cause error) error {
	switch row := blamesRow(cause); {
	case len(keys) == 1 && row:
		s.failed.add(keys[0], rowError[Row](cause))
		return nil
	case len(keys) == 1:
		s.failed.add(keys[0], fmt.Errorf("pg: %w: %w", loaders.ErrBadKey, cause))
		return nil
	case row && !s.scanned && s.misreads >= misreadsPerLevel*bits.Len(uint(len(s.batch.Keys))):
		err := fmt.Errorf("pg: no row that was tried scans into %v (%s); load one key to see its error", reflect.TypeFor[Row](), category(cause))
		for _, key := range keys {
			s.failed.add(key, err)
		}
		return nil
	case !row && !s.accepted && s.refusals >= maxRefusals:
		return fmt.Errorf("the statement failed on a value (%s) for every set of keys that was tried; load one key to see the error", category(cause))
	}
	middle := len(keys) / 2
	halves := [2][]K{keys[:middle:middle], keys[middle:]}
	var causes [2]error
	for i, half := range halves {
		switch causes[i] = s.try(ctx, half); {
		case blamesRow(causes[i]):
			s.misreads++
		case blamesValue(causes[i]):
			s.refusals++
		case causes[i] != nil:
			return causes[i]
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
