package pg

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// typesSQL gives each type's name and category, and that of its elements, with "u" for uuid.
const typesSQL = `select pg_catalog.json_agg(pg_catalog.json_build_object('Name', t.oid::regtype::text, 'Category', t.typcategory,
	'Element', case e.typname when 'uuid' then 'u' else e.typcategory::text end) order by i)
from pg_catalog.json_array_elements_text($1) with ordinality a(id, i)
join pg_catalog.pg_type t on t.oid = id::oid left join pg_catalog.pg_type e on e.oid = t.typelem`

// misfits has the categories that cannot read a type's text: booleans, dates, enums,
// numbers and UUIDs.
var misfits = map[string]string{"int8": "BDEu", "bool": "DNu", "uuid": "BDEN", "bytea": "BDEN"}

// parametersFit compares a statement's parameters with the key.
func (r *reader[K, Row]) parametersFit(ctx context.Context, conn *pgconn.PgConn, oids []uint32) (faults []error) {
	parts, want := r.plan.Parts(), "an array for each field of the key, from $1"
	passed := len(parts)
	if r.tenancy.bind {
		passed, want = passed+1, want+", and then the partition"
	}
	if len(oids) != passed {
		return []error{fmt.Errorf("its statement has %d parameters, and gets %d for keys of type %v; use %s", len(oids), passed, reflect.TypeFor[K](), want)}
	}
	var types []struct{ Name, Category, Element string }
	arg, err := json.Marshal(oids)
	if err == nil {
		err = queryJSON(ctx, conn, &types, typesSQL, arg)
	}
	if err != nil {
		return []error{err}
	}
	for i, part := range parts {
		switch t, what := types[i], strings.TrimSuffix("the key's "+part.Name, "'s "); {
		case t.Category != "A":
			faults = append(faults, fmt.Errorf("parameter $%d has type %s, and gets an array with %s of each load; write = any($%[1]d), or unnest it", i+1, t.Name, what))
		case t.Name == "bytea[]" && r.plan.NeedsCast(i):
			faults = append(faults, fmt.Errorf("parameter $%d has type bytea[], and %s has type %v, which is sent as text; write $%[1]d::bytea[]", i+1, what, part.Type))
		case t.Element != "" && strings.Contains(misfits[part.SQLType()], t.Element):
			faults = append(faults, fmt.Errorf("parameter $%d has type %s, and %s has type %v; use the column's type, and number the parameters in the order of the key's fields", i+1, t.Name, what, part.Type))
		}
	}
	return faults
}

// columnsFit compares a statement's results with the row.
func (r *reader[K, Row]) columnsFit(types *pgtype.Map, fields []pgconn.FieldDescription) (faults []error) {
	row, err := newScanner[Row](described{types: types, fields: fields}, r.keyOf == nil, r.spare)
	if err != nil {
		return []error{err}
	}
	for i, field := range fields {
		// pgx has no other way to say that it has no plan. The format depends on the exec mode.
		fails := func(format int16) bool {
			return strings.HasSuffix(fmt.Sprintf("%T", planScan(types, field.DataTypeOID, format, row.targets[i])), ".scanPlanFail")
		}
		if row.targets[i] != nil && fails(pgx.TextFormatCode) && fails(types.FormatCodeForOID(field.DataTypeOID)) {
			name := "a type that pgx does not know"
			if t, ok := types.TypeForOID(field.DataTypeOID); ok {
				name = "type " + t.Name
			}
			faults = append(faults, fmt.Errorf("column %s has %s, which does not scan into its field in %v, of type %v; change the field's type, or cast the column",
				field.Name, name, reflect.TypeFor[Row](), reflect.TypeOf(row.targets[i]).Elem()))
		}
	}
	return faults
}

// described is the rows of a statement that has not run.
type described struct {
	pgx.Rows
	types  *pgtype.Map
	fields []pgconn.FieldDescription
}

func (d described) FieldDescriptions() []pgconn.FieldDescription { return d.fields }
func (d described) TypeMap() *pgtype.Map                         { return d.types }
