// Package watch is what a group, its outboxes and its sources tell each other
// about the tables that are watched.
package watch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// AnySchema is the schema of a rule for the tables of one name in all schemas.
const AnySchema = "*"

// Rule has the fields of outbox.Rule.
type Rule struct {
	Schema    string
	Table     string
	Columns   []string
	Kind      string
	Partition bool
	Prefix    string
	When      []string
}

// Equal reports whether two rules have the same effect.
func (r Rule) Equal(other Rule) bool {
	when := func(r Rule) []string { return slices.Compact(slices.Sorted(slices.Values(r.When))) }
	return r.Schema == other.Schema && r.Table == other.Table && r.Kind == other.Kind && r.Prefix == other.Prefix &&
		slices.Equal(r.Columns, other.Columns) && slices.Equal(when(r), when(other))
}

// Check reports what is wrong with a rule, whatever the database holds.
func (r Rule) Check() error {
	switch {
	case (r.Kind != "") == r.Partition:
		return errors.New("set either Kind or Partition")
	case !isText(r.Kind) || !isText(r.Prefix):
		return errors.New("the Kind or the Prefix holds a NUL or invalid UTF-8")
	case r.Partition && len(r.Columns) != 1:
		return errors.New("a partition is named by one column")
	case !r.Partition && r.Prefix != "":
		return errors.New("a Prefix is for a partition's name; set Partition")
	}
	errs := []error{CheckName("the Table", r.Table)}
	if r.Schema != "" {
		errs = append(errs, CheckName("the Schema", r.Schema))
	}
	for _, column := range slices.Concat(r.Columns, r.When) {
		errs = append(errs, CheckName("a column", column))
	}
	return errors.Join(errs...)
}

// maxIdentifier is the length at which Postgres cuts a name short.
const maxIdentifier = 63

// CheckName refuses what cannot be the name of something in Postgres.
func CheckName(what, name string) error {
	if name == "" || len(name) > maxIdentifier || !isText(name) {
		return fmt.Errorf("%s is %q; a name has 1 to %d bytes of text", what, name, maxIdentifier)
	}
	return nil
}

func isText(s string) bool { return utf8.ValidString(s) && !strings.Contains(s, "\x00") }

// Outbox is an outbox that relays to a group.
type Outbox struct {
	// Rules are the explicit ones and those of the group's loaders.
	Rules []Rule
	// Sync invalidates what every committed row names.
	Sync func(context.Context) error
	// Check reports the rules that do not fit the database.
	Check func(context.Context) error
	// Close, if set, is called when the group closes.
	Close func()
}
