package pg

import (
	"reflect"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// spareColumns returns a test for the columns that a statement's star brings and
// Row has no field for, such as one that a migration has added. It is nil for a
// statement without a star.
func spareColumns[Row any](text tokens) func(pgconn.FieldDescription) bool {
	depth := len(text)
	for i, t := range text {
		if text.is(i, "select") {
			depth = min(depth, t.depth)
		}
	}
	var items []string // the last word of each item of the outermost lists
	inList := false
	for i, t := range text {
		if t.depth != depth {
			continue
		}
		if inList = inList || text.is(i, "select"); inList && text.is(i+1, ",", "from") {
			items, inList = append(items, unquote(t.text)), text.is(i+1, ",") || text.is(i, "distinct")
		}
	}
	if !slices.Contains(items, "*") {
		return nil
	}
	return func(column pgconn.FieldDescription) bool {
		return !slices.Contains(items, column.Name) && lacksField[Row](column)
	}
}

func lacksField[Row any](column pgconn.FieldDescription) bool {
	// An unexported field of that name is a mistake.
	if slices.ContainsFunc(reflect.VisibleFields(reflect.TypeFor[Row]()), func(f reflect.StructField) bool {
		return !f.IsExported() && !f.Anonymous && f.Tag.Get("db") != "-" && strings.EqualFold(f.Name, strings.ReplaceAll(column.Name, "_", ""))
	}) {
		return false
	}
	_, err := pgx.RowToAddrOfStructByNameLax[Row](&targetProbe{fields: []pgconn.FieldDescription{column}})
	return err != nil
}
