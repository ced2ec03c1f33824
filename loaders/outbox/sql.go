package outbox

import (
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/template"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/internal/watch"
)

//go:embed *.sql.tmpl
var templateFiles embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"literal": literal,
	"names":   func(names []string) string { return "array[" + list(names, literal) + "]::name[]" },
	"fields": func(row string, columns []string) string {
		return list(columns, func(column string) string { return row + "." + identifier(column) })
	},
	"id": idOf,
}).ParseFS(templateFiles, "*.sql.tmpl"))

// byteaMark follows the parts of an id that holds bytea. A relay of the first release
// would take the hex for a string key's own text, and miss the entity. With a part
// too many, it invalidates the kind.
const byteaMark = "fanin:bytea"

// idOf returns the expression for the id of a trigger's old or new row.
func idOf(prefix, row string, columns []string) string {
	texts := list(columns, func(column string) string {
		return fmt.Sprintf("concat(%s, %s.%s)", literal(prefix), row, identifier(column))
	})
	types := list(columns, func(column string) string {
		return fmt.Sprintf("pg_typeof(coalesce(%s.%s, null))", row, identifier(column)) // of a domain, the base type
	})
	return fmt.Sprintf("array[%s] || case when 'bytea'::regtype in (%s) then array[%s] end", texts, types, literal(byteaMark))
}

func list(names []string, format func(string) string) string {
	formatted := make([]string, len(names))
	for i, name := range names {
		formatted[i] = format(name)
	}
	return strings.Join(formatted, ", ")
}

// SQL returns one statement that creates the outbox and its triggers, for a
// migration tool. It can be run again, and by several sessions at once. It fails,
// changing nothing, if a rule names a table or a column that it cannot watch.
//
// It never removes a trigger, because an older instance may rely on it.
func (o *Outbox) SQL() string { return o.render("install.sql.tmpl") }

func (o *Outbox) render(name string) string {
	type rule struct {
		Schema, Relation, Prefix             string // as in the Rule
		Table, Function, Name, Counter, Kind string
		Everywhere                           bool
		// A trigger reads the id's columns, and those that an update must change.
		Columns, Read, Compared []string
	}
	data := struct {
		Format, MaxRows                    int
		LeaseMs                            int64
		Schema, Changes, Kinds, Watch, Tag string
		Rules                              []rule
	}{
		Format: format, MaxRows: o.config.MaxRows, LeaseMs: lease.Milliseconds(),
		Schema: o.schema, Changes: o.changes, Kinds: o.kinds, Watch: o.watch, Tag: "fanin",
	}
	for _, r := range o.config.Rules {
		next := rule{
			Schema: r.Schema, Relation: r.Table, Prefix: r.Prefix, Everywhere: r.Schema == watch.AnySchema,
			Table: identifier(r.Table), Name: o.name(r), Function: o.schema + "." + o.name(r),
			Counter: "fanin.rows_" + digest(o.config.Schema, r.Kind), Kind: "null", Columns: r.Columns, Read: slices.Concat(r.Columns, r.When),
		}
		if r.Schema != "" {
			next.Table = identifier(r.Schema) + "." + next.Table
		}
		if !r.Partition {
			next.Kind = literal(r.Kind)
		}
		if len(r.When) > 0 {
			next.Compared = next.Read
		}
		data.Rules = append(data.Rules, next)
	}

	// The bodies hold users' names, so their dollar quotes must be in none.
	for names := fmt.Sprint(o.config); strings.Contains(names, "$"+data.Tag); {
		data.Tag += "_"
	}
	var sql strings.Builder
	if err := templates.ExecuteTemplate(&sql, name, data); err != nil {
		panic(err) // the template is fixed, and a Builder cannot fail
	}
	return sql.String()
}

// DropSQL returns statements that remove the triggers of the outbox's rules. To
// retire some rules, call it on an Outbox that has only those.
func (o *Outbox) DropSQL() string {
	var sql strings.Builder
	for _, rule := range o.config.Rules {
		fmt.Fprintf(&sql, "drop function if exists %[1]s.%[2]s(), %[1]s.%[2]s_mend() cascade;\n", o.schema, o.name(rule))
		// Without a shape, a relay knows that the triggers are gone on purpose.
		fmt.Fprintf(&sql, "do %s;\n", literal(fmt.Sprintf(
			"begin if to_regclass(%s) is not null then update %s set shape = null where rule = '%s'; end if; end",
			literal(o.watch), o.watch, o.name(rule))))
	}
	return sql.String()
}

// Apply runs [Outbox.SQL]. It locks a table only to add a missing trigger. Rather
// than queue the table's writers behind a long transaction, it steps back and
// tries again, for up to a minute. It makes autovacuum give way, and writers go
// on meanwhile.
func (o *Outbox) Apply(ctx context.Context, db *pgxpool.Pool) error {
	const (
		lockTimeout = "55P03"
		patience    = time.Minute
		// The timeout is below Postgres's deadlock_timeout, so that a writer is
		// not the one to be aborted.
		begin = "begin isolation level read committed; set local lock_timeout = '250ms'; set local statement_timeout = 0; set local jit = off"
	)
	if db == nil {
		return errNoPool
	}
	sql := o.SQL()
	for start := time.Now(); ; {
		err := pgx.BeginTxFunc(ctx, db, pgx.TxOptions{BeginQuery: begin}, func(tx pgx.Tx) error {
			return tx.Conn().PgConn().Exec(ctx, sql).Close()
		})
		if err == nil {
			return nil
		}
		if server, ok := errors.AsType[*pgconn.PgError](err); !ok || server.Code != lockTimeout {
			return fmt.Errorf("outbox: apply: %w", err)
		}
		// The longer a table stays locked, the more rarely its writers are held up.
		waited := time.Since(start)
		if waited > patience || !sleep(ctx, min(waited, 2*time.Second)) {
			return fmt.Errorf("outbox: apply: a table stays locked, by a long transaction or a vacuum that does not give way; apply again once it ends: %w", err)
		}
	}
}

// name is that of a rule's function and of its triggers. Rules that differ at all
// have different names, so that no instance's Apply can narrow another's trigger.
func (o *Outbox) name(r Rule) string {
	parts := append([]string{o.config.Schema, r.Schema, r.Table, r.Kind}, r.Columns...)
	if r.Prefix != "" || len(r.When) > 0 {
		parts = append(append(parts, "", r.Prefix), r.When...) // no column has an empty name
	}
	return "fanin_" + digest(parts...)
}

func digest(names ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(names, "\x00")))
	return fmt.Sprintf("%x", sum[:8])
}

func identifier(name string) string { return pgx.Identifier{name}.Sanitize() }

// literal quotes text whatever standard_conforming_strings says.
func literal(text string) string {
	quoted := "'" + strings.ReplaceAll(text, "'", "''") + "'"
	if strings.Contains(text, `\`) {
		return "E" + strings.ReplaceAll(quoted, `\`, `\\`)
	}
	return quoted
}
