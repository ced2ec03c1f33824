package pg

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/jackc/pgx/v5/pgconn"
)

var (
	errUnset     = errors.New("a shared loader would find no rows, and may cache that")
	readsSetting = regexp.MustCompile(`(?i)current_setting\s*\(\s*'(\w+\.[\w.]+)'`)
)

const underPolicySQL = `select pg_catalog.to_json(exists(select from pg_catalog.pg_policy where pg_catalog.row_security_active(polrelid)))`

// unsetSetting finds a table whose policy lets no row through, because it compares
// with a setting that has no value. A policy with an alternative or a default may
// be meant for such readers.
func unsetSetting(ctx context.Context, conn *pgconn.PgConn, plan *node, tables map[string]table) (refusal, err error) {
	// A table that only an outer join or a subquery reads leaves the other rows.
	for todo := []*node{plan}; len(todo) > 0 && plan != nil; todo = todo[1:] {
		scan := todo[0]
		if scan.Join == "Inner" || scan.Join == "Semi" || len(scan.inputs) == 1 {
			todo = append(todo, scan.inputs...)
		} else if scan.Join == "Left" || scan.Join == "Anti" {
			todo = append(todo, scan.inputs[0])
		} else if scan.Join == "Right" {
			todo = append(todo, scan.inputs[1])
		} else if scan.Join == "" && len(scan.inputs) > 1 && scan.inputs[0].parentAlias() == scan.inputs[1].parentAlias() {
			todo = append(todo, scan.inputs[0]) // the partitions of one table
		}
		if table := tables[scan.Alias]; !table.Policy || !table.Active {
			continue
		}
		for _, term := range scan.terms {
			text := term.text
			for _, subplan := range term.subplans {
				for step := range subplan.all() {
					for _, value := range step.values {
						text += " " + value.text
					}
				}
			}
			routines, err := routinesOf(ctx, conn, lex(text).calls(), everyRoutine)
			if err != nil {
				return nil, err
			}
			for _, r := range routines {
				text += "\n" + r.Body
				if r.Config != "" {
					text += "\nset_config"
				}
			}
			setting := readsSetting.FindStringSubmatch(text)
			if all := lex(text); setting == nil || !all.has("=") || all.has("or", "coalesce", "case", "if", "is", "not", "exception", "union", "set_config", "<", ">") {
				continue
			}
			var value string
			if err := queryJSON(ctx, conn, &value, "select pg_catalog.to_json(pg_catalog.current_setting($1, true))", []byte(setting[1])); err != nil {
				return nil, err
			}
			if value == "" {
				return fmt.Errorf("%w: the row-level security of table %s.%s reads %q, which is not set; use loaders.PartitionBy with pg.SetPartition(%[4]q), "+
					"or connect as a role that may read the rows", errUnset, scan.Schema, scan.Table, setting[1]), nil
			}
		}
	}
	return nil, nil
}
