// Package coverage decides whether every write to what a loader reads would
// invalidate it, and keeps the loader from caching until that is so.
package coverage

import (
	"context"
	"errors"
)

// Inspector says what a source's statement reads. Its error means that it could
// not find out.
type Inspector func(context.Context, Request) (Reading, error)

// Request says how much an [Inspector] must find out.
type Request struct {
	// Plan asks for the scans. Without it, the database is not asked at all.
	Plan bool
	// Faults asks for all that would fail a load, and Witness is then told of the
	// statements of a query function.
	Faults  bool
	Witness Witness
	// Shared is set for a shared loader, and Folds if its ids ignore case.
	Shared, Folds bool
	// Partition is one that a load has named, if any has.
	Partition string
}

// ErrNeedsPartition is from a statement that has no plan without a real partition.
var ErrNeedsPartition = errors.New("its statement cannot be planned until a load names a partition that the database accepts")

// Reading is what one statement reads.
type Reading struct {
	Scans []Scan
	// Unwatchable explains each thing that it reads which no rule can cover.
	Unwatchable []error
	// Limits names the fields of the key's id that it uses as a limit or an offset.
	Limits []string
	Faults []error
	// Definitions has, by name, the text of each view, function and table's policies that it uses.
	Definitions map[string]string
	// Function is set for a query function, which shows its statements as it runs,
	// and Bypassed once it has returned rows without showing any.
	Function, Bypassed bool
}

// Scan is one use of a table.
type Scan struct {
	// Family is the table, and then those of which it is a partition or a child.
	Family []Table
	// Columns are those that the statement reads.
	Columns []string
	Ties    []Tie
	// Function names the function that reads the table, if one does.
	Function string
}

// Table is the name of a table.
type Table struct {
	// Schema is empty if each partition has its own.
	Schema, Name string
	// Visible is set if the search path finds it.
	Visible bool
}

// Tie says that a row matters only where one of the columns holds a part of the id,
// or names the partition. There are several columns only for an OR.
type Tie struct {
	Part    Part
	Columns []string
}

// Part is a position among the id's fields, or one of the constants.
type Part int

// The parts that are not the id's.
const (
	// Partition is the partition's name.
	Partition Part = -1 - iota
	// Suffix is the partition's name without a prefix.
	Suffix
)

// Witness is told of a query function's statements, before they run.
type Witness interface {
	// Knows reports whether the statement has been seen.
	Knows(sql string) bool
	// Saw calls now, if at all, before it returns.
	Saw(ctx context.Context, sql string, now, later Inspector)
}

// WitnessKey is the key of the [Witness] in the context of a fetch that needs one.
type WitnessKey struct{}
