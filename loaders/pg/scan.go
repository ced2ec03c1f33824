package pg

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"unsafe"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/fanin-go/fanin/internal/keys"
)

// scanner reads every row into one scratch value, whose fields are looked up
// once. It scans the raw values itself, since pgx closes the rows at an error.
type scanner[Row any] struct {
	scratch  *Row
	position int64
	fields   []pgconn.FieldDescription
	targets  []any
	plans    []pgtype.ScanPlan
}

// newScanner asks pgx where in a Row each column goes. If spare is not nil, it
// says which columns may go nowhere.
func newScanner[Row any](rows pgx.Rows, positional bool, spare func(pgconn.FieldDescription) bool) (*scanner[Row], error) {
	s := &scanner[Row]{fields: rows.FieldDescriptions()}
	probe := &targetProbe{CollectableRow: rows, fields: s.fields}
	at := -1
	if positional {
		if at = slices.IndexFunc(s.fields, func(f pgconn.FieldDescription) bool { return f.Name == "ordinality" }); at < 0 {
			return nil, errors.New("the statement returns no column named ordinality; select it from unnest(...) with ordinality")
		}
		probe.fields = slices.Delete(slices.Clone(s.fields), at, at+1)
	}
	var err error
	skipped := func(int) bool { return false }
	if s.scratch, err = pgx.RowToAddrOfStructByName[Row](probe); err != nil && spare != nil {
		kept := make([]bool, len(s.fields))
		probe.fields, skipped = nil, func(i int) bool { return !kept[i] }
		for i, f := range s.fields {
			if kept[i] = i != at && !spare(f); kept[i] {
				probe.fields = append(probe.fields, f)
			}
		}
		s.scratch, err = pgx.RowToAddrOfStructByName[Row](probe)
	}
	if err != nil {
		if own, ok := any(new(Row)).(interface{ misfit() error }); ok {
			return nil, own.misfit()
		}
		return nil, fmt.Errorf(`the columns do not match %v (each column needs a field, and each field a column or the tag db:"-"): %w`, reflect.TypeFor[Row](), err)
	}
	s.targets, s.plans = probe.targets, make([]pgtype.ScanPlan, len(s.fields))
	for i, f := range s.fields {
		if i == at {
			s.targets = slices.Insert(s.targets, i, any(&s.position))
		} else if skipped(i) {
			s.targets = slices.Insert(s.targets, i, nil)
			continue
		}
		s.plans[i] = planScan(rows.TypeMap(), f.DataTypeOID, f.Format, s.targets[i])
	}
	return s, nil
}

// targetProbe is a row that keeps the destinations it is asked to scan into.
type targetProbe struct {
	pgx.CollectableRow
	fields  []pgconn.FieldDescription
	targets []any
}

func (p *targetProbe) FieldDescriptions() []pgconn.FieldDescription { return p.fields }

func (p *targetProbe) Scan(targets ...any) error {
	p.targets = targets
	return nil
}

// scan fills the fields that it can. It returns the others, zeroed, and the
// first one's error.
func (s *scanner[Row]) scan(raw [][]byte) (unread []reflect.Value, first error) {
	*s.scratch, s.position = *new(Row), 0
	for i, plan := range s.plans {
		if plan == nil {
			continue
		}
		err := plan.Scan(raw[i], s.targets[i])
		if err == nil {
			continue
		}
		if first == nil {
			first = pgx.ScanArgError{ColumnIndex: i, FieldName: s.fields[i].Name, Err: err}
		}
		field := reflect.ValueOf(s.targets[i]).Elem()
		field.SetZero()
		unread = append(unread, field)
	}
	return unread, first
}

// keyDespite returns the key of a row with unread fields, unless the key is made
// from one of them: then it changes when they do, or the function panics.
func keyDespite[K comparable, Row any](unread []reflect.Value, row *Row, keyOf func(*Row) K, plan *keys.Plan[K]) (key K, known bool) {
	defer func() { _ = recover() }()
	key, _ = plan.Canonical(keyOf(row)) // it may point into the row
	for _, field := range unread {
		vary(field, 4)
	}
	varied, _ := plan.Canonical(keyOf(row))
	return key, varied == key
}

// vary gives the zero v another value in each part, to a depth of pointers.
func vary(v reflect.Value, depth int) {
	switch kind := v.Kind(); {
	case kind == reflect.Struct:
		for _, f := range v.Fields() {
			vary(reflect.NewAt(f.Type(), unsafe.Pointer(f.UnsafeAddr())).Elem(), depth)
		}
	case kind == reflect.Array:
		for i := range v.Len() {
			vary(v.Index(i), depth)
		}
	case kind == reflect.Pointer && depth > 0:
		v.Set(reflect.New(v.Type().Elem()))
		vary(v.Elem(), depth-1)
	case kind == reflect.Slice && depth > 0:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		vary(v.Index(0), depth-1)
	case kind == reflect.Bool:
		v.SetBool(true)
	case reflect.TypeFor[int]().ConvertibleTo(v.Type()): // numbers, strings and any
		v.Set(reflect.ValueOf(int('1')).Convert(v.Type()))
	}
}
