package pg

import (
	"context"
	"encoding/json"

	"github.com/jackc/pgx/v5/pgconn"
)

// table is what the catalog says of a table that a plan scans. The tables that
// it is a partition or a child of count as part of it.
type table struct {
	// Names are its own and its ancestors', with and without their schemas.
	Names   []string
	Columns []string
	// Unique lists the columns of each unique index.
	Unique [][]string
	// Policy is set if a policy hides some rows from readers, when it applies.
	Policy bool
	// Enabled is set if it has row-level security, and Active if that applies to
	// the current role.
	Enabled, Active bool
}

const tablesSQL = `select pg_catalog.json_object_agg(s.key, (
	with recursive family(oid) as (
		select c.oid union select inhparent from pg_catalog.pg_inherits join family on inhrelid = family.oid
	)
	select pg_catalog.json_build_object(
		'Names', array_agg(f.relname::text) || array_agg(fn.nspname || '.' || f.relname),
		'Columns', array(select attname from pg_catalog.pg_attribute where attrelid = c.oid and attnum > 0),
		'Unique', (select json_agg(array(select attname from pg_catalog.pg_attribute where attrelid = c.oid and attnum = any(indkey)))
			from pg_catalog.pg_index where indrelid = c.oid and indisunique and indexprs is null),
		'Policy', bool_or(exists(select from pg_catalog.pg_policy
			where polrelid = f.oid and polcmd in ('r', '*') and pg_catalog.pg_get_expr(polqual, polrelid) <> 'true')),
		'Enabled', bool_or(f.relrowsecurity),
		'Active', bool_or(pg_catalog.row_security_active(f.oid)))
	from family join pg_catalog.pg_class f using (oid) join pg_catalog.pg_namespace fn on fn.oid = f.relnamespace
))
from pg_catalog.json_each($1) s
join pg_catalog.pg_class c on c.relname = (s.value->>1)::name
join pg_catalog.pg_namespace n on n.oid = c.relnamespace
	and (n.nspname = s.value->>0 or s.value->>0 = 'pg_temp' and n.oid = pg_catalog.pg_my_temp_schema())`

// tablesOf returns the tables that a plan scans, by alias.
func tablesOf(ctx context.Context, conn *pgconn.PgConn, plan *node) (tables map[string]table, err error) {
	names := map[string][2]string{}
	for scan := range plan.tables() {
		names[scan.Alias] = [2]string{scan.Schema, scan.Table}
	}
	arg, err := json.Marshal(names)
	if err != nil {
		return nil, err
	}
	err = queryJSON(ctx, conn, &tables, tablesSQL, arg)
	return tables, err
}

// security is what the catalog says of the settings that hold a partition.
type security struct {
	// Readers are the functions that name a setting, or call one that does.
	Readers []string
	// Versions has the row version of each of them, by id.
	Versions map[uint32]string
	// Locked are the relations that the transaction has used, views among them.
	Locked []uint32
	Role   string
	Exempt bool
}

// Objects that users create have ids from 16384. Languages 12 and 13 are compiled.
const securitySQL = `with recursive functions as materialized (
	select oid, xmin::text as version, proname::text as name, lower(pg_catalog.pg_get_functiondef(oid)) as body
	from pg_catalog.pg_proc where oid >= 16384 and prokind = 'f' and prolang not in (12, 13)
), signs(name, sign) as (
	select null::text collate "C", lower('''' || setting || '''') collate "C" from pg_catalog.json_array_elements_text($1) setting
	union select f.name collate "C", lower(f.name) || '(' collate "C" from functions f join signs on strpos(replace(f.body, '"', '') collate "C", sign) > 0
)
select pg_catalog.json_build_object(
	'Readers', array(select name from signs where name is not null),
	'Versions', (select json_object_agg(oid, version) from functions where name collate "C" in (select name from signs)),
	'Locked', array(select distinct c.oid::int8 from pg_catalog.pg_locks join pg_catalog.pg_class c on c.oid = relation
		where pid = pg_catalog.pg_backend_pid() and c.oid >= 16384 and relkind in ('r', 'p', 'v', 'm', 'f')),
	'Role', rolname, 'Exempt', rolsuper or rolbypassrls)
from pg_catalog.pg_roles where rolname = current_user`

func securityOf(ctx context.Context, conn *pgconn.PgConn, settings []string) (s security, err error) {
	names, err := json.Marshal(settings)
	if err != nil {
		return s, err
	}
	err = queryJSON(ctx, conn, &s, securitySQL, names)
	return s, err
}

// stampSQL gives a text that changes with whatever decides which policies apply
// to some relations: their definitions, owners and policies, and the role. Functions
// cannot be locked, so it never repeats unless they have the versions that were judged.
const stampSQL = `select pg_catalog.to_json(pg_catalog.md5(array(
	select row(c.oid, c.xmin, pg_catalog.row_security_active(c.oid), current_user,
		array(select xmin from pg_catalog.pg_policy where polrelid = c.oid order by polname),
		(select row(r.xmin, rolsuper, rolbypassrls) from pg_catalog.pg_rewrite r, pg_catalog.pg_roles o
			where c.relkind = 'v' and ev_class = c.oid and rulename = '_RETURN' and o.oid = c.relowner))
	from pg_catalog.pg_class c where c.oid = any('%s') order by c.oid)::text || (
	select case count(*) when %d then '' else pg_catalog.random()::text end
	from pg_catalog.pg_proc where oid = any('%s') and xmin::text = any('%s'))))::text /* fanin */`
