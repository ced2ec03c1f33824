package pg

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/fanin-go/fanin/internal/coverage"
)

// maxName is the length at which Postgres cuts a name, and so makes it another's.
const maxName = 63

// schemaLabel gives each schema's statements a text of their own, since their
// types and plans may differ. Traces show it, so it does not name the partition.
func (t tenancy) schemaLabel(partition string) (string, error) {
	if !t.schema {
		return "", nil
	}
	switch name := t.prefix + partition; {
	case len(name) > maxName:
		return "", fmt.Errorf("the name of the partition's schema is longer than Postgres's limit of %d bytes", maxName)
	case strings.HasPrefix(name, "pg_") || name == "information_schema" || name == "$user":
		return "", fmt.Errorf("the partition's schema would be %q, a name that Postgres reserves", name)
	default:
		digest := sha256.Sum256([]byte(name))
		return fmt.Sprintf("\n/* schema %x */", digest[:16]), nil
	}
}

// setPathSQL fails unless the role may use the schema: Postgres would skip it in
// silence. It keeps the schemas that hold extensions, or citext would compare as
// text. Unless it is named, pg_temp comes first.
const setPathSQL = `; select pg_catalog.set_config('search_path', pg_catalog.array_to_string(s::pg_catalog.regnamespace::text || array(
	select pg_catalog.quote_ident(p) from pg_catalog.unnest(pg_catalog.current_schemas(false)) with ordinality path(p, i)
	where p <> 'pg_catalog' and exists(select from pg_catalog.pg_extension join pg_catalog.pg_namespace n on n.oid = extnamespace where nspname = p)
	order by i) || 'pg_temp'::text, ','), true), pg_catalog.to_regclass(s || '.fanin')
from pg_catalog.quote_ident(%s) s`

// ownTablesSQL fails if a name leads to a table that the schema lacks.
const ownTablesSQL = `select pg_catalog.format('%%I.%%I', %s, relname)::pg_catalog.regclass
from pg_catalog.pg_class where oid >= 16384 and oid in (%s); `

func setPath(path string) string {
	return "select pg_catalog.set_config('search_path', " + literal(path) + ", true)"
}

// ownPathKey holds the search_path that a connection had before a fetch changed it.
type ownPathKey struct{ conn *pgx.Conn }

// inSchema runs read with the search_path that the source needs, in conn's
// transaction or else in one of its own. pgx prepares a batch before it runs any
// of it, so the setting cannot travel with the statement. After a failure in
// conn's transaction, the caller must roll back.
func (t tenancy) inSchema(ctx context.Context, conn *pgx.Conn, partition string, read func(context.Context) error) error {
	raw := conn.PgConn()
	idle := raw.TxStatus() == 'I'
	if idle && !t.schema {
		return read(ctx)
	}
	ownPath, nested := ctx.Value(ownPathKey{conn}).(string)
	enter := "select pg_catalog.current_setting('search_path')"
	switch {
	case t.schema:
		enter += t.setSchema(partition) + "; " + t.ownTables(partition, attemptOf(ctx).tableNames())
	case nested: // a tenant's query function loads from a source that is no tenant's
		enter += "; " + setPath(ownPath)
	default:
		return read(ctx)
	}
	if idle {
		enter += "; begin" // it takes in the statements before it, unless they fail
		defer abandon(ctx, raw)
	}
	results, err := raw.Exec(ctx, enter).ReadAll()
	if err != nil {
		return explainSchema(err)
	}
	before := string(results[0].Rows[0][0])
	if !nested {
		ctx = context.WithValue(ctx, ownPathKey{conn}, before)
	}
	if err := read(ctx); err != nil {
		return err
	}

	// A function's tables are known only now. And a statement that waits for a
	// table to be dropped goes on to the next of that name.
	leave := "commit"
	if !idle {
		leave = setPath(before)
	}
	if err := raw.Exec(ctx, t.ownTables(partition, attemptOf(ctx).tableNames())+leave).Close(); err != nil {
		return explainSchema(err)
	}
	return nil
}

func explainSchema(err error) error {
	if server, ok := errors.AsType[*pgconn.PgError](err); ok && server.Code == "42P01" {
		return fmt.Errorf("the statement found a table outside the partition's schema (if all partitions share it, write its schema in the SQL, or name it in pg.SameForAll): %w", err)
	}
	return fmt.Errorf("the partition's schema: %w", err)
}

// abandon rolls back a transaction that is still open. If that fails, the pool
// discards the connection.
func abandon(ctx context.Context, conn *pgconn.PgConn) {
	if conn.TxStatus() != 'I' {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), rollbackTimeout)
		defer cancel()
		_ = conn.Exec(ctx, "rollback").Close()
	}
}

// setSchema returns SQL to follow another statement.
func (t tenancy) setSchema(partition string) string {
	if !t.schema {
		return ""
	}
	return fmt.Sprintf(setPathSQL, literal(t.prefix+partition))
}

// ownTables returns SQL to precede another statement.
func (t tenancy) ownTables(partition string, names []string) string {
	var tables []string
	for _, name := range names {
		if !slices.ContainsFunc(t.common, func(common string) bool { return common == name || strings.HasSuffix(common, "."+name) }) {
			tables = append(tables, "pg_catalog.to_regclass(pg_catalog.quote_ident("+literal(name)+"))")
		}
	}
	if len(tables) == 0 {
		return ""
	}
	return fmt.Sprintf(ownTablesSQL, literal(t.prefix+partition), strings.Join(tables, ", "))
}

const specimenSQL = `select pg_catalog.to_json((select nspname from pg_catalog.pg_namespace n
where pg_catalog.starts_with(nspname, $1) and nspname::text <> $1 and nspname !~ '^(pg_|information_schema$|[$]user$)' and pg_catalog.has_schema_privilege(oid, 'usage')
order by (select count(*) from pg_catalog.json_array_elements_text($3) t join pg_catalog.pg_class on relname = t::name and relnamespace = n.oid) desc,
	nspname::text = $1 || $2 desc, oid
limit 1))`

// specimen returns a partition whose schema stands for all in a check. It prefers
// the one that a load has named, unless that lacks some of the statement's tables.
func (t tenancy) specimen(ctx context.Context, conn *pgconn.PgConn, named, sql string) (string, error) {
	if !isText(named) {
		named = ""
	}
	if t.prefix == "" && named == "" { // any schema might be no tenant's
		return "", coverage.ErrNeedsPartition
	}
	tables, err := json.Marshal(append([]string{}, lex(sql).bareTables()...))
	if err != nil {
		return "", err
	}
	var schema string
	// A nil argument would be NULL.
	if err := queryJSON(ctx, conn, &schema, specimenSQL, append([]byte{}, t.prefix...), append([]byte{}, named...), tables); err != nil {
		return "", err
	}
	if schema == "" {
		return "", coverage.ErrNeedsPartition
	}
	return strings.TrimPrefix(schema, t.prefix), nil
}

// bareTables returns the names of tables that a statement leaves to search_path.
func (ts tokens) bareTables() (names []string) {
	inFrom := map[int]bool{} // by depth
	starts := false          // the next word may name a table
	for i, t := range ts {
		switch {
		case t.text == "(":
			inFrom[t.depth+1] = starts
			continue
		case ts.is(i-1, ".", "as") && !starts:
		case ts.is(i, "only", "lateral"):
			continue
		case ts.is(i, "from", "join", "table", "update", "into") && !ts.is(i-1, "distinct"):
			inFrom[t.depth], starts = true, true
			continue
		case ts.is(i, "select", "with", "values", "where", "group", "window", "order", "set", "returning", "for"):
			inFrom[t.depth] = false
		case starts && identifier.MatchString(t.text) && !ts.is(i+1, "."):
			names = append(names, unquote(t.text))
		}
		starts = t.text == "," && inFrom[t.depth]
	}
	return names
}
