package pg

import (
	"context"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/fanin-go/fanin/internal/keys"
)

// pageRow is a row of a page's statement, or a total.
type pageRow[Row any] struct {
	Edge[Row]
	place string
	total int
}

// readShapes runs one statement for each shape among the keys.
func (p *pager[K, Row]) readShapes(ctx context.Context, batch []PageKey[K], partition string) (found result[PageKey[K], pageRow[Row]], err error) {
	requests := make([]pageRequest[K], len(batch))
	for i, key := range batch {
		if requests[i], err = p.request(key); err != nil {
			return found, err
		}
	}
	for shape, group := range keys.GroupBy(requests, func(r pageRequest[K]) shape { return r.shape }) {
		args, err := p.arguments(group, partition)
		if err != nil {
			return found, err
		}
		s := statement[PageKey[K], pageRow[Row]]{reader: p.reader, sql: p.sql(shape)}
		var part result[PageKey[K], pageRow[Row]]
		if err := s.send(ctx, partition, args, func(rows pgx.Rows) (err error) {
			part, err = scanPages[K, Row](rows, group, p.spare)
			return err
		}); err != nil {
			return found, err
		}
		found.rows, found.keys, found.broken = append(found.rows, part.rows...), append(found.keys, part.keys...), append(found.broken, part.broken...)
	}
	return found, nil
}

func (p *pager[K, Row]) sql(s shape) string {
	if s.order == nil {
		return totalSQL(p.query)
	}
	return pageSQL(p.query, s, p.maxSize)
}

// arguments returns those of the statement for keys of one shape.
func (p *pager[K, Row]) arguments(group []pageRequest[K], partition string) ([]any, error) {
	parents := make([]K, len(group))
	for i, r := range group {
		parents[i] = r.key.Of
	}
	args, err := p.query.arrays.of(parents)
	if p.tenancy.bind {
		args = append(args, partition)
	}
	if err != nil || group[0].key.Total {
		return args, err
	}
	array := func(element func(r *pageRequest[K]) string) {
		text := []byte{'{'}
		for i := range group {
			text = append(keys.AppendQuoted(text, element(&group[i])), ',')
		}
		args = append(args, string(text[:len(text)-1])+"}")
	}
	array(func(r *pageRequest[K]) string { return strconv.Itoa(r.size) })
	for i, value := range group[0].near {
		if value != nil {
			array(func(r *pageRequest[K]) string { return *r.near[i] })
		}
	}
	for i, value := range group[0].far {
		if value != nil {
			array(func(r *pageRequest[K]) string { return *r.far[i] })
		}
	}
	return args, nil
}

func scanPages[K comparable, Row any](rows pgx.Rows, group []pageRequest[K], spare func(pgconn.FieldDescription) bool) (found result[PageKey[K], pageRow[Row]], err error) {
	defer rows.Close()
	order := group[0].shape.order
	var node *scanner[Row]
	for rows.Next() {
		var position int
		row := &pageRow[Row]{}
		if order == nil {
			if err := rows.Scan(&position, &row.total); err != nil {
				return found, err
			}
			found.rows, found.keys = append(found.rows, row), append(found.keys, group[position-1].key)
			continue
		}
		fields, raw := rows.FieldDescriptions(), rows.RawValues()
		last := len(raw) - 1
		if node == nil {
			if node, err = newScanner[Row](leadingColumns{rows, fields[:last]}, true, spare); err != nil {
				return found, err
			}
		}
		var place []*string
		if err := rows.TypeMap().Scan(fields[last].DataTypeOID, fields[last].Format, raw[last], &place); err != nil {
			return found, err
		}
		_, cause := node.scan(raw[:last])
		key := group[node.position-1].key
		if row.place = *place[0]; cause != nil && row.place == inPage {
			found.broken = append(found.broken, brokenRow[PageKey[K]]{key, true, cause})
			continue
		}
		row.Node, row.Cursor = new(*node.scratch), order.cursor(place[1:])
		found.rows, found.keys = append(found.rows, row), append(found.keys, key)
	}
	return found, rows.Err()
}

// leadingColumns hides the columns that are no part of a Row.
type leadingColumns struct {
	pgx.Rows
	fields []pgconn.FieldDescription
}

func (c leadingColumns) FieldDescriptions() []pgconn.FieldDescription { return c.fields }
