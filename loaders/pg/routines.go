package pg

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// routine is a user's function in Postgres, whose inside a plan does not show.
type routine struct {
	ID                     uint32
	Version                string
	Schema, Name, Language string
	Body                   string
	// Config is its SET clauses.
	Config string
	// Rows is set if it returns a row or a set.
	Rows, Definer, Immutable bool
	Arguments                []struct{ Name, Type string }
}

// named is how a catalog query matches s, a [schema, name] pair, with an object in
// namespace n. $2 is the SET clauses of the function that has the name.
const named = `(n.nspname = s->>0 or s->>0 = '' and (n.nspname = any(pg_catalog.current_schemas(true)) or $2::text ~ 'search_path' and strpos($2, n.nspname) > 0))`

const routinesSQL = `select pg_catalog.json_agg(pg_catalog.json_build_object(
	'ID', p.oid::int8, 'Version', p.xmin::text, 'Schema', nspname, 'Name', proname, 'Language', lanname,
	'Body', case prosrc when '' then substring(pg_catalog.pg_get_functiondef(p.oid) from '\n(?:BEGIN ATOMIC|RETURN)(.*)') else prosrc end,
	'Config', proconfig::text, 'Definer', prosecdef, 'Immutable', provolatile = 'i',
	'Rows', proretset or (select typtype = 'c' or typname = 'record' from pg_catalog.pg_type where oid = prorettype),
	'Arguments', (select json_agg(json_build_object('Name', name, 'Type', type::regtype::text) order by i)
		from unnest(coalesce(proallargtypes, proargtypes::oid[]), proargnames, proargmodes) with ordinality a(type, name, mode, i)
		where coalesce(mode, 'i') in ('i', 'b', 'v'))))
from pg_catalog.json_array_elements($1) s
join pg_catalog.pg_proc p on proname = (s->>1)::name and p.oid >= 16384 and prokind = 'f'
join pg_catalog.pg_language l on l.oid = prolang
join pg_catalog.pg_namespace n on n.oid = pronamespace and ` + named

const aggregatesSQL = `select pg_catalog.json_agg(proname) from pg_catalog.json_array_elements($1) s
join pg_catalog.pg_proc on proname = (s->>1)::name and prokind = 'a'
join pg_catalog.pg_namespace n on n.oid = pronamespace and ` + named

// relationsSQL gives each name as SQL, and whether the role may read it.
const relationsSQL = `select pg_catalog.json_object_agg(pg_catalog.format('%I.%I', nspname, relname), pg_catalog.has_any_column_privilege(c.oid, 'select'))
from pg_catalog.json_array_elements($1) s
join pg_catalog.pg_class c on relname = (s->>1)::name and c.oid >= 16384 and relkind in ('r', 'p', 'v', 'm', 'f')
join pg_catalog.pg_namespace n on n.oid = relnamespace and ` + named

// lookUp runs one of those queries. A name's alias is its schema.
func lookUp[T any](ctx context.Context, conn *pgconn.PgConn, sql string, names []column, config string) (found T, err error) {
	if len(names) == 0 {
		return found, nil
	}
	pairs := make([][2]string, len(names))
	for i, name := range names {
		pairs[i] = [2]string{name.alias, name.name}
	}
	arg, err := json.Marshal(pairs)
	if err == nil {
		err = queryJSON(ctx, conn, &found, sql, arg, []byte(config+" "))
	}
	return found, err
}

// routinesOf returns the routines of some names, and those that they call, as far
// as follow allows.
func routinesOf(ctx context.Context, conn *pgconn.PgConn, names []column, follow func(r routine, nested bool) bool) (all []routine, err error) {
	add := func(names []column, config string, nested bool) error {
		found, err := lookUp[[]routine](ctx, conn, routinesSQL, names, config)
		for _, r := range found {
			if !slices.ContainsFunc(all, func(known routine) bool { return known.ID == r.ID }) && follow(r, nested) {
				all = append(all, r)
			}
		}
		return err
	}
	err = add(names, "", false)
	for i := 0; i < len(all) && err == nil; i++ {
		err = add(lex(all[i].Body).calls(), all[i].Config, true)
	}
	return all, err
}

func everyRoutine(routine, bool) bool { return true }

func (r routine) isSQL() bool { return r.Language == "sql" || r.Language == "plpgsql" }

// rowCalls returns the calls whose results are the step's rows.
func (n *node) rowCalls() tokens {
	if n.Type == "ProjectSet" {
		return lex(strings.Join(n.Output, ", "))
	}
	return lex(n.Call)
}

// results returns the queries whose rows the routine returns. In each, its
// arguments have become parameters.
func (r routine) results() (queries []string) {
	body := lex(r.Body)
	for i := range body {
		starts := r.Language == "sql" && (i == 0 || body.is(i-1, ";")) ||
			body.is(i-2, "return") && body.is(i-1, "query") || body.is(i-3, "for") && body.is(i-1, "in") && strings.Contains(strings.ToLower(r.Body), "return next")
		if !r.isSQL() || !starts || !body.is(i, "select", "with", "(") {
			continue
		}
		var sql strings.Builder
		done := body[i].start
		for j := i; j < len(body) && !body.is(j, ";", "loop"); j++ {
			t := body[j]
			sql.WriteString(r.Body[done:t.start])
			text := r.Body[t.start:t.end]
			for n, arg := range r.Arguments {
				if t.parameter() == n+1 || unquote(t.text) == arg.Name && !body.is(j-1, ".", "as") && !body.is(j+1, ".", "(") {
					text = fmt.Sprintf("($%d::%s)", n+1, arg.Type)
				}
			}
			sql.WriteString(text)
			done = t.end
		}
		if r.Language == "sql" {
			queries = nil // only the last one counts
		}
		queries = append(queries, sql.String())
	}
	return queries
}

// maxCallDepth ends the judging of routines that call themselves.
const maxCallDepth = 4

// mixesInside says what is wrong with the routines to which a plan passes the
// whole of a parameter.
func mixesInside(ctx context.Context, conn *pgconn.PgConn, plan *node, parameter, depth int) (refusal, err error) {
	for step := range plan.all() {
		calls := step.rowCalls()
		for i := range calls {
			if !calls.isCall(i) || depth == maxCallDepth || plan.correlated(step) {
				continue
			}
			args := calls.inside(i + 1).items()
			position := slices.IndexFunc(args, func(arg tokens) bool { return expression{tokens: arg}.uses(parameter) })
			if position < 0 {
				continue
			}
			overloads, err := lookUp[[]routine](ctx, conn, routinesSQL, []column{calls.name(i)}, "")
			if err != nil {
				return nil, err
			}
			// The plan does not say which one is called, so all must be wrong.
			for _, r := range overloads {
				if len(r.Arguments) != len(args) || !strings.HasSuffix(r.Arguments[position].Type, "[]") {
					continue
				}
				if refusal, err = r.mixes(ctx, conn, position+1, depth+1); refusal == nil {
					break
				}
				refusal = fmt.Errorf("in function %s.%s, %w", r.Schema, r.Name, refusal)
			}
			if refusal != nil || err != nil {
				return refusal, err
			}
		}
	}
	return nil, nil
}

// mixes judges the routine's queries as statements, given the keys' argument.
func (r routine) mixes(ctx context.Context, conn *pgconn.PgConn, argument, depth int) (refusal, err error) {
	for _, sql := range r.results() {
		text := lex(sql)
		// Postgres cannot prepare a statement that skips a parameter.
		var all []string
		for n, arg := range r.Arguments {
			all = append(all, fmt.Sprintf("$%d::%s", n+1, arg.Type))
		}
		sql = fmt.Sprintf("with fanin as (select %s) select * from (%s) result", strings.Join(all, ", "), sql)
		err := withPlan(ctx, conn, text.planning(), sql, func(plan *node) error {
			tables, err := tablesOf(ctx, conn, plan)
			if err == nil {
				refusal, err = mixesAnywhere(ctx, conn, text, plan, tables, argument, depth)
			}
			return err
		})
		if _, unplanned := errors.AsType[*pgconn.PgError](err); unplanned && !unavailable(err) {
			// It uses a variable. Outside a loop, that cannot be one key after another.
			body := lex(r.Body)
			if text.limitsAllRows() && !body.has("loop") && text.some(func(i int) bool { return text.is(i-3, "any") && text[i].parameter() == argument }) {
				return errLimit, nil
			}
		} else if refusal != nil || err != nil {
			return refusal, err
		}
	}
	return nil, nil
}
