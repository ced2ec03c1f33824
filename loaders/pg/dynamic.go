package pg

import (
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/fanin-go/fanin/internal/values"
)

// These are the types of its own that pgx scans into an `any`.
func init() {
	values.Expect(pgtype.Bits{}, pgtype.Box{}, pgtype.Circle{}, pgtype.Hstore{}, pgtype.Infinity, pgtype.Interval{}, pgtype.Line{},
		pgtype.Lseg{}, pgtype.Multirange[pgtype.Range[any]]{}, pgtype.Numeric{}, pgtype.Path{}, pgtype.Point{}, pgtype.Polygon{},
		pgtype.Range[any]{}, pgtype.TID{}, pgtype.Time{}, pgtype.TSVector{})
}
