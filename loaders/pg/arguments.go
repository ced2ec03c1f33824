package pg

import (
	"database/sql/driver"
	"fmt"
	"reflect"
	"uuid"
)

// isList reports an argument that pgx sends as an array.
func isList(arg any) bool {
	t := reflect.TypeOf(arg)
	return t != nil && t.Kind() == reflect.Slice && t.Elem().Kind() != reflect.Uint8
}

// holdsKeys reports that a query function's argument is the batch, or has several
// of its keys and nothing else, in whatever type.
func holdsKeys[K comparable](a arrays[K], batch []K, arg any) bool {
	if !isList(arg) {
		return false
	}
	if same, ok := arg.([]K); ok && len(same) > 0 && len(same) == len(batch) && &same[0] == &batch[0] {
		return true
	}
	parts := map[string]bool{}
	for i := range batch {
		for _, value := range a.plan.Scalars(&batch[i]) {
			parts[spell(value)], parts[spellPlain(value)] = true, true
		}
		parts[spell(batch[i])] = true
	}
	list := reflect.ValueOf(arg)
	for _, element := range list.Seq2() {
		if !parts[spell(element.Interface())] {
			return false
		}
	}
	return list.Len() > 1
}

// spell writes a value as Postgres would get it, whatever its String method says.
func spell(value any) string {
	if valuer, ok := value.(driver.Valuer); ok && reflect.TypeOf(value).Kind() != reflect.Pointer {
		value, _ = valuer.Value() // one that fails is no key
	}
	return spellPlain(value)
}

func spellPlain(value any) string {
	switch v := reflect.Indirect(reflect.ValueOf(value)); {
	case !v.IsValid():
		return "NULL"
	case v.CanInt():
		return fmt.Sprint(v.Int())
	case v.Kind() == reflect.String:
		return v.String()
	case v.Kind() == reflect.Array && v.CanConvert(reflect.TypeFor[uuid.UUID]()):
		return fmt.Sprint(v.Convert(reflect.TypeFor[uuid.UUID]()))
	case v.CanUint():
		return fmt.Sprint(v.Uint())
	default:
		return fmt.Sprint(v)
	}
}
