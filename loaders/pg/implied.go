package pg

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// impliedSQL names the functions behind the users' operators, casts and aggregates that
// a text may use, given its words and its signs. A plan shows neither which operator of a
// name it means nor every implicit cast, so those count if the text can meet their types.
const impliedSQL = `with recursive words as (
	select word::name from pg_catalog.json_array_elements_text($1) word
), functions as materialized (
	select p.oid, nspname, proname from pg_catalog.pg_proc p join pg_catalog.pg_namespace n on n.oid = pronamespace
	where p.oid >= 16384 and provolatile <> 'i' and prolang not in (12, 13)
), operators as materialized (
	select f.oid, oprname, array[oprleft, oprright] as operands from functions f join pg_catalog.pg_operator on oprcode = f.oid
), casts as materialized (
	select f.oid, castsource, casttarget, castcontext from functions f join pg_catalog.pg_cast on castfunc = f.oid
), types(oid, spelled) as (
	select oid, true from pg_catalog.pg_type
	where typname in (table words) or oid < 16384 and split_part(pg_catalog.format_type(oid, null), ' ', 1)::name in (table words)
	union select unnest(coalesce(proallargtypes, proargtypes::oid[]) || prorettype), false from pg_catalog.pg_proc where proname in (table words)
	union select part.oid, spelled and not field from types join pg_catalog.pg_type t using (oid), lateral (
		values (typelem, false), (typbasetype, false) union all select atttypid, true from pg_catalog.pg_attribute where attrelid = typrelid
	) part(oid, field)
), met as (
	select array(select oid from types where oid >= 16384) as own, array(select oid from types where spelled) as spelled
)
select pg_catalog.json_agg(array[nspname, proname]) from functions where oid in (
	select oid from operators o where case
		when 16384 <= any(operands) and oprname in (select oprname from pg_catalog.pg_operator where oid < 16384) then operands && (select own from met)
		else strpos($2, oprname::text) > 0 end
	union all select oid from casts
	where (16384 > all(array[castsource, casttarget]) or array[castsource, casttarget] && (select own from met))
		and (castcontext <> 'e' or array[casttarget] && (select spelled from met))
	union all select unnest(array[aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn, aggmfinalfn]::oid[])
	from pg_catalog.pg_aggregate join pg_catalog.pg_proc p on p.oid = aggfnoid where p.oid >= 16384 and proname in (table words))`

// reachedBy returns the functions that are not immutable and that a text may run: by name,
// through an operator, a cast or an aggregate, or through another function.
func reachedBy(ctx context.Context, conn *pgconn.PgConn, text tokens) ([]routine, error) {
	for calls := text.calls(); ; {
		routines, err := routinesOf(ctx, conn, calls, func(r routine, _ bool) bool { return !r.Immutable })
		if err != nil {
			return nil, err
		}
		all := text
		for _, r := range routines {
			all = slices.Concat(all, lex(r.Name+";"+r.Body))
		}
		implied, err := impliedBy(ctx, conn, all)
		implied = slices.DeleteFunc(implied, func(c column) bool { return slices.Contains(calls, c) })
		if len(implied) == 0 {
			return routines, err
		}
		calls = slices.Concat(calls, implied)
	}
}

func impliedBy(ctx context.Context, conn *pgconn.PgConn, text tokens) (calls []column, _ error) {
	words, signs := []string{}, strings.Builder{}
	for _, t := range text {
		if identifier.MatchString(t.text) {
			words = append(words, unquote(t.text))
			signs.WriteByte(' ')
		} else {
			signs.WriteString(t.text)
		}
	}
	arg, err := json.Marshal(words)
	if err != nil {
		return nil, err
	}
	var names [][2]string
	err = queryJSON(ctx, conn, &names, impliedSQL, arg, []byte(signs.String()+" "))
	for _, name := range names {
		calls = append(calls, column{name[0], name[1]})
	}
	return calls, err
}
