package pg

import (
	"database/sql"
	"fmt"
	"reflect"

	"github.com/jackc/pgx/v5/pgtype"
)

// planScan is pgx's, which has no way from bytea to a byte array such as a hash.
func planScan(types *pgtype.Map, oid uint32, format int16, target any) pgtype.ScanPlan {
	t := reflect.TypeOf(target)
	for t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if oid != pgtype.ByteaOID || t == nil || t.Kind() != reflect.Array || t.Elem().Kind() != reflect.Uint8 ||
		reflect.PointerTo(t).Implements(reflect.TypeFor[sql.Scanner]()) || reflect.PointerTo(t).Implements(reflect.TypeFor[pgtype.BytesScanner]()) {
		return types.PlanScan(oid, format, target)
	}
	return byteArrayPlan{types.PlanScan(oid, format, new([]byte))}
}

type byteArrayPlan struct{ slice pgtype.ScanPlan }

func (p byteArrayPlan) Scan(src []byte, target any) error {
	var data []byte
	if err := p.slice.Scan(src, &data); err != nil {
		return err
	}
	v := reflect.ValueOf(target).Elem()
	for ; v.Kind() == reflect.Pointer; v = v.Elem() {
		if v.SetZero(); src == nil {
			return nil
		}
		v.Set(reflect.New(v.Type().Elem()))
	}
	if src == nil {
		return fmt.Errorf("cannot scan NULL into %T", target)
	}
	if len(data) != v.Len() {
		return fmt.Errorf("cannot scan %d bytes into %v", len(data), v.Type())
	}
	copy(v.Bytes(), data)
	return nil
}
