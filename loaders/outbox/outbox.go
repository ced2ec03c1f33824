// Package outbox lets Postgres drive invalidation. Triggers record the ids of
// changed rows in a table, in the writer's own transaction, and a relay turns
// those records into invalidations, at least once. So a write is covered
// wherever it comes from, and even if its writer crashes after the commit.
// The relay also watches the catalog, for the changes that fire no trigger.
package outbox

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// format is the version of the outbox's tables and of their rows.
const format = 1

// maxIdentifier is the length at which Postgres cuts a name short.
const maxIdentifier = 63

// Config declares an [Outbox].
type Config struct {
	// Schema is where the outbox's tables and functions live. It is required,
	// and belongs to one group namespace: a relayed row is gone for all others.
	Schema string
	// Rules say what each table's rows invalidate. A table can have several.
	Rules []Rule
	// MaxRows is how many changes to one kind a transaction records, before it
	// invalidates the whole kind instead. The default is 1,000.
	MaxRows int
	// MaxPending is how many rows may wait, as when Redis is down, before a
	// relay folds them into one per kind. The default is 50,000.
	MaxPending int
	// Interval is how often an idle relay looks for rows. The default is 20 ms.
	Interval time.Duration
	// SingleProcess promises that only one process caches these tables. A group
	// without a store needs it, since its invalidations reach no other.
	SingleProcess bool
}

// Rule says that some columns of a table are the id of a kind, or the name of a
// partition. A write invalidates what they held before it and after it.
type Rule struct {
	// Schema is the table's. If empty, the search path at apply time decides.
	Schema string
	// Table and Columns are exact names, without quotes. Columns are in the
	// order of the key's id fields.
	Table   string
	Columns []string
	// Kind is a loader's Options.Kind, which defaults to its name.
	Kind string
	// Partition, in place of Kind, says that the one column names a partition.
	Partition bool
}

// Outbox is a checked [Config]. It is safe for concurrent use.
type Outbox struct {
	config Config
	// These are quoted.
	schema, changes, kinds, watch string
}

// New checks config. Whether its tables and columns exist is checked when the
// SQL is applied.
func New(config Config) (*Outbox, error) {
	if err := config.check(); err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}
	config.MaxRows = cmp.Or(config.MaxRows, 1000)
	config.MaxPending = cmp.Or(config.MaxPending, 50_000)
	config.Interval = cmp.Or(config.Interval, 20*time.Millisecond)
	config.Rules = slices.Clone(config.Rules)
	for i := range config.Rules {
		config.Rules[i].Columns = slices.Clone(config.Rules[i].Columns)
	}
	schema := identifier(config.Schema)
	return &Outbox{
		config: config, schema: schema,
		changes: schema + ".fanin_outbox", kinds: schema + ".fanin_partitioned_kinds", watch: schema + ".fanin_watch",
	}, nil
}

func (c *Config) check() error {
	if c.Schema == "" {
		return errors.New(`the Schema is empty; name one for this service alone, such as "shop_outbox"`)
	}
	if err := checkName("the Schema", c.Schema); err != nil {
		return err
	}
	if c.MaxRows < 0 || c.MaxPending < 0 || c.Interval < 0 {
		return errors.New("MaxRows, MaxPending and Interval cannot be negative; use zero for the default")
	}
	for i, rule := range c.Rules {
		if err := rule.check(); err != nil {
			return fmt.Errorf("rule %d (table %q): %w", i+1, rule.Table, err)
		}
	}
	return nil
}

func (r Rule) check() error {
	switch {
	case (r.Kind != "") == r.Partition:
		return errors.New("set either Kind or Partition")
	case !isText(r.Kind):
		return errors.New("the Kind holds a NUL or invalid UTF-8")
	case len(r.Columns) == 0:
		return errors.New("it has no Columns")
	case r.Partition && len(r.Columns) > 1:
		return errors.New("a partition is named by one column")
	}
	errs := []error{checkName("the Table", r.Table)}
	if r.Schema != "" {
		errs = append(errs, checkName("the Schema", r.Schema))
	}
	for _, column := range r.Columns {
		errs = append(errs, checkName("a column", column))
	}
	return errors.Join(errs...)
}

func checkName(what, name string) error {
	if name == "" || len(name) > maxIdentifier || !isText(name) {
		return fmt.Errorf("%s is %q; a name has 1 to %d bytes of text", what, name, maxIdentifier)
	}
	return nil
}

func isText(s string) bool { return utf8.ValidString(s) && !strings.Contains(s, "\x00") }
