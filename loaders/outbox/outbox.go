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
	"time"

	"github.com/fanin-go/fanin/internal/watch"
	"github.com/fanin-go/fanin/loaders"
)

// format is the version of the outbox's tables and of their rows.
const format = 1

// Config declares an [Outbox].
type Config struct {
	// Schema is where the outbox's tables and functions live. It is required,
	// and belongs to one group namespace: a relayed row is gone for all others.
	Schema string
	// Rules say what each table's rows invalidate. A table can have several.
	// [Start] adds those of the loaders that watch tables.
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
	// "*" stands for the tables of that name in every schema.
	Schema string
	// Table and Columns are exact names, without quotes. Columns are in the
	// order of the key's id fields. With none, a write invalidates the whole kind.
	Table   string
	Columns []string
	// Kind is a loader's Options.Kind, which defaults to its name.
	Kind string
	// Partition, in place of Kind, says that the one column names a partition.
	Partition bool
	// Prefix stands before the column's text in the partition's name.
	Prefix string
	// When makes an update count only if it changes Columns or one of these.
	When []string
}

// Rules returns the rules of the group's loaders that watch tables. [Start] needs
// no call of it; a migration's [Outbox.SQL] does.
func Rules(group *loaders.Group) (rules []Rule) {
	for _, loader := range group.Loaders() {
		for _, rule := range loader.Rules {
			rules = append(rules, Rule(rule))
		}
	}
	return rules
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
	given := config.Rules
	config.Rules = nil
	for _, rule := range given {
		rule.Columns, rule.When = slices.Clone(rule.Columns), slices.Compact(slices.Sorted(slices.Values(rule.When)))
		if !slices.ContainsFunc(config.Rules, func(other Rule) bool { return watch.Rule(rule).Equal(watch.Rule(other)) }) {
			config.Rules = append(config.Rules, rule)
		}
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
	if err := watch.CheckName("the Schema", c.Schema); err != nil {
		return err
	}
	if c.MaxRows < 0 || c.MaxPending < 0 || c.Interval < 0 {
		return errors.New("MaxRows, MaxPending and Interval cannot be negative; use zero for the default")
	}
	for i, rule := range c.Rules {
		if err := watch.Rule(rule).Check(); err != nil {
			return fmt.Errorf("rule %d (table %q): %w", i+1, rule.Table, err)
		}
	}
	return nil
}
