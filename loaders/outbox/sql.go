package outbox

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"strings"
	"text/template"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

//go:embed install.sql.tmpl
var installText string

var install = template.Must(template.New("install").Funcs(template.FuncMap{"literal": literal}).Parse(installText))

// SQL returns one statement that creates the outbox and its triggers, for a
// migration tool. It can be run again, and by several sessions at once. It fails,
// changing nothing, if a rule names a table or a column that it cannot watch.
//
// It never removes a trigger, because an older instance may rely on it.
func (o *Outbox) SQL() string {
	type rule struct {
		Table, Function, Name, Counter, Kind string
		Columns, QuotedColumns               []string
	}
	data := struct {
		Format, MaxRows        int
		Schema, Changes, Kinds string
		Rules                  []rule
	}{Format: format, MaxRows: o.config.MaxRows, Schema: o.schema, Changes: o.changes, Kinds: o.kinds}
	for _, r := range o.config.Rules {
		next := rule{
			Table: identifier(r.Table), Name: o.name(r), Function: o.schema + "." + o.name(r),
			Counter: "fanin.rows_" + digest(o.config.Schema, r.Kind), Kind: "null", Columns: r.Columns,
		}
		if r.Schema != "" {
			next.Table = identifier(r.Schema) + "." + next.Table
		}
		if !r.Partition {
			next.Kind = literal(r.Kind)
		}
		for _, column := range r.Columns {
			next.QuotedColumns = append(next.QuotedColumns, identifier(column))
		}
		data.Rules = append(data.Rules, next)
	}

	// The bodies hold users' names, so their dollar quotes must be in none.
	tag := "fanin"
	for names := fmt.Sprint(o.config); strings.Contains(names, "$"+tag); {
		tag += "_"
	}
	var sql strings.Builder
	if err := install.Execute(&sql, map[string]any{"Tag": tag, "Outbox": data}); err != nil {
		panic(err) // the template is fixed, and a Builder cannot fail
	}
	return sql.String()
}

// DropSQL returns statements that remove the triggers of the outbox's rules. To
// retire some rules, call it on an Outbox that has only those.
func (o *Outbox) DropSQL() string {
	var sql strings.Builder
	for _, rule := range o.config.Rules {
		fmt.Fprintf(&sql, "drop function if exists %s.%s() cascade;\n", o.schema, o.name(rule))
	}
	return sql.String()
}

// Apply runs [Outbox.SQL]. It locks a table only to add a missing trigger. Rather
// than queue the table's writers behind a long transaction, it steps back and
// tries again, for up to a minute.
func (o *Outbox) Apply(ctx context.Context, db *pgxpool.Pool) error {
	const (
		lockTimeout = "55P03"
		patience    = time.Minute
		// The timeout is below Postgres's deadlock_timeout, so that a writer is
		// not the one to be aborted.
		begin = "begin isolation level read committed; set local lock_timeout = '250ms'"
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
		server, ok := errors.AsType[*pgconn.PgError](err)
		if !ok || server.Code != lockTimeout || time.Since(start) > patience || !sleep(ctx, 250*time.Millisecond) {
			return fmt.Errorf("outbox: apply: %w", err)
		}
	}
}

// name is that of a rule's function and of its triggers.
func (o *Outbox) name(r Rule) string {
	return "fanin_" + digest(append([]string{o.config.Schema, r.Schema, r.Table, r.Kind}, r.Columns...)...)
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
