package pg

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/loaders"
)

// Option says how a source passes its loader's partition to Postgres, or which
// replicas it may read.
type Option func(*tenancy)

// BindPartition passes the partition as the parameter after the keys: $2 for a
// scalar key.
func BindPartition() Option {
	return func(t *tenancy) { t.bind = true }
}

// SetPartition puts the partition in a setting, such as "app.tenant", for
// row-level security policies to read with current_setting. The setting lasts
// for the source's statement only. A fetch fails unless such a policy applies.
func SetPartition(setting string) Option {
	return func(t *tenancy) { t.settings = append(t.settings, setting) }
}

// SetSchema reads each partition's tables from the schema whose name is prefix
// and then the partition, through search_path. The setting lasts for the source's
// statements only. A fetch fails if that schema is missing, or lacks a table that
// the SQL names without a schema.
func SetSchema(prefix string) Option {
	return func(t *tenancy) { t.schema, t.prefix = true, prefix }
}

// SameForAll says that tables hold the same rows for every partition, so that
// [SetPartition] needs no policy on them and [SetSchema] no copy of them, or that
// functions need no checking. A name may have its schema. With no names it says so
// of all that the source reads, which then needs no partition.
func SameForAll(tables ...string) Option {
	return func(t *tenancy) { t.common, t.allCommon = append(t.common, tables...), t.allCommon || len(tables) == 0 }
}

// tenancy is a source's options.
type tenancy struct {
	bind     bool
	settings []string
	// schema is set if a partition's tables are in the schema prefix + partition.
	schema bool
	prefix string
	// common names the tables that are the same for all partitions.
	common    []string
	allCommon bool
	replicas  []*pgxpool.Pool
}

const setLocal = "select pg_catalog.set_config($1, $2, true)"

// Only custom settings are allowed: with "role", a partition named "none" would
// become the pool's own user.
var customSetting = regexp.MustCompile(`^[A-Za-z_]\w*(\.[A-Za-z_]\w*)+$`)

func (t tenancy) used() bool { return t.bind || len(t.settings) > 0 || t.schema }

// secured reports that the source relies on row-level security.
func (t tenancy) secured() bool { return len(t.settings) > 0 && !t.allCommon }

func (t tenancy) check(share loaders.Sharing) error {
	if t.used() && !share.Partitioned() {
		return errors.New("pg: BindPartition, SetPartition and SetSchema need a partition; set Options.Share to loaders.PartitionBy(...)")
	}
	for _, setting := range t.settings {
		if !customSetting.MatchString(setting) {
			return fmt.Errorf(`pg: SetPartition(%q) needs a custom setting, whose name has a dot, such as "app.tenant"`, setting)
		}
	}
	return nil
}

// set returns SQL that sets the partition, to follow another statement.
func (t tenancy) set(partition string) string {
	return t.setSettings(partition) + t.setSchema(partition)
}

// literal writes text for SQL that takes no parameters. Hex needs no quoting.
func literal(text string) string {
	return fmt.Sprintf("pg_catalog.convert_from(pg_catalog.decode('%x', 'hex'), 'UTF8')", text)
}

func (t tenancy) setSettings(partition string) (sql string) {
	for _, setting := range t.settings {
		sql += fmt.Sprintf("; select pg_catalog.set_config('%s', %s, true)", setting, literal(partition))
	}
	return sql
}

// around runs read with the partition set in tx, and then
// puts back what was there. After a failure the caller's savepoint does that.
func (t tenancy) around(ctx context.Context, tx pgx.Tx, partition string, read func(context.Context, pgx.Tx) error) error {
	before := make([]*string, len(t.settings))
	for i, setting := range t.settings {
		const swap = "select before, pg_catalog.set_config($1, $2, true) from pg_catalog.current_setting($1, true) before"
		if err := tx.QueryRow(ctx, swap, setting, partition).Scan(&before[i], nil); err != nil {
			return err
		}
	}
	if err := read(ctx, tx); err != nil {
		return err
	}
	for i, setting := range slices.Backward(t.settings) {
		if _, err := tx.Exec(ctx, setLocal, setting, before[i]); err != nil {
			return err
		}
	}
	return nil
}
