package pg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/loaders"
)

// Paging says how a connection is sorted, and how long its pages are.
type Paging struct {
	// OrderBy lists output columns of the query, as in "created_at desc, id desc".
	// Together they must be unique among a parent's rows.
	OrderBy string
	// Sorts has other such lists, under the names that clients choose them by.
	Sorts map[string]string
	// DefaultSize is 20 and MaxSize is 100, unless they are set.
	DefaultSize, MaxSize int
}

// Pages returns the source of a Relay connection, for [LoadPage]. The query is that
// of a [List], without its ORDER BY. An index on the parent's column and then those
// of a sort lets a page be read without the rest of the list.
func Pages[K comparable, Row any](db *pgxpool.Pool, sql string, paging Paging, options ...Option) loaders.Source[PageKey[K], *Page[Row]] {
	p := &pager[K, Row]{reader: newReader[PageKey[K], pageRow[Row]](db, options), orders: map[string]*order{}}
	p.invalid = cmp.Or(p.invalid, p.declare(sql, paging, options))
	source := sourceOf(p.reader, p.pages)
	source.Inspect = p.whole.inspect
	return source
}

// pager is a source of pages.
type pager[K comparable, Row any] struct {
	*reader[PageKey[K], pageRow[Row]]
	// whole stands for all the statements in checks: it has their tables and columns.
	whole                *reader[K, Row]
	query                keyQuery[K]
	orders               map[string]*order
	defaultSize, maxSize int
}

func (p *pager[K, Row]) declare(sql string, paging Paging, options []Option) (err error) {
	if p.query, err = newKeyQuery[K](sql, options); err != nil {
		return err
	}
	if text := p.query.text; text.limitsAllRows() || text.some(func(i int) bool { return text[i].depth == 0 && text.is(i, "order") && text.is(i+1, "by") }) {
		return errors.New("pg: the query of Pages takes no ORDER BY or LIMIT; set Paging.OrderBy")
	}
	p.maxSize = cmp.Or(paging.MaxSize, max(100, paging.DefaultSize))
	p.defaultSize = cmp.Or(paging.DefaultSize, min(20, p.maxSize))
	if p.defaultSize < 1 || p.defaultSize > p.maxSize || p.maxSize > 1_000_000 {
		return errors.New("pg: Paging's sizes must be from 1 to 1,000,000, and DefaultSize at most MaxSize")
	}
	lists := map[string]string{}
	if maps.Copy(lists, paging.Sorts); paging.OrderBy != "" {
		lists[""] = paging.OrderBy
	}
	if len(lists) == 0 {
		return errors.New(`pg: Pages needs an order; set Paging.OrderBy, such as "created_at desc, id desc"`)
	}
	var columns sortColumns
	for _, name := range slices.Sorted(maps.Keys(lists)) {
		if p.orders[name], err = parseOrder(lists[name]); err != nil {
			return err
		}
		columns = append(columns, p.orders[name].columns...)
	}
	p.whole = newStatement[K, Row](p.db, p.query.join("fanin_rows.*", p.query.query, "fanin_rows")+"\norder by "+columns.String(), true, options)
	p.fingerprint = fmt.Sprintf("%s %q %d %d", p.whole.fingerprint, lists, p.defaultSize, p.maxSize)
	starred := spareColumns[Row](p.query.text) // only the user's star counts
	// A column may be there only to sort by.
	p.spare = func(column pgconn.FieldDescription) bool {
		return starred != nil && starred(column) ||
			slices.ContainsFunc(columns, func(c sortColumn) bool { return unquote(c.name) == column.Name }) && lacksField[Row](column)
	}
	p.whole.spare = p.spare
	p.scans, p.read = true, p.readSifted
	return p.whole.invalid
}

// pageRequest is a key that has been checked.
type pageRequest[K comparable] struct {
	key       PageKey[K]
	shape     shape
	size      int
	near, far []*string
}

func (p *pager[K, Row]) request(key PageKey[K]) (r pageRequest[K], err error) {
	if r.key, r.size = key, key.Size; key.Total {
		return r, nil
	}
	if r.size < 0 {
		r.size = p.defaultSize
	}
	order := p.orders[key.Sort]
	switch {
	case r.size > p.maxSize:
		return r, key.refuse("%s is %d; use 0 to %d", key.sizeName(), r.size, p.maxSize)
	case order == nil:
		return r, key.refuse("there is no sort %.40q; use one of %q", key.Sort, slices.Sorted(maps.Keys(p.orders)))
	}
	if r.near, err = order.values(key.After); err != nil {
		return r, key.refuse("after %v", err)
	}
	if r.far, err = order.values(key.Before); err != nil {
		return r, key.refuse("before %v", err)
	}
	if key.Backward {
		r.near, r.far = r.far, r.near
	}
	r.shape = shape{order, key.Backward, boundOf(r.near), boundOf(r.far)}
	return r, nil
}

func (p *pager[K, Row]) pages(ctx context.Context, batch loaders.Batch[PageKey[K]]) (map[PageKey[K]]*Page[Row], error) {
	var failed failures[PageKey[K]]
	var requests []pageRequest[K]
	asked := batch.Keys
	batch.Keys = nil
	for _, key := range asked {
		if r, err := p.request(key); err != nil {
			failed.add(key, err)
		} else {
			requests, batch.Keys = append(requests, r), append(batch.Keys, key)
		}
	}
	found, refused, err := p.fetch(ctx, batch)
	if err != nil {
		return nil, err
	}
	for key, err := range refused {
		failed.add(key, err)
	}
	rows := make(map[PageKey[K]][]*pageRow[Row], len(requests))
	for i, key := range found.keys {
		rows[key] = append(rows[key], found.rows[i])
	}
	pages := make(map[PageKey[K]]*Page[Row], len(requests))
	for _, r := range requests {
		if pages[r.key], err = newPage(r, rows[r.key]); err != nil {
			failed.add(r.key, err)
		}
	}
	return without(pages, failed)
}

var errTie = errors.New("pg: two of a parent's rows are equal in all columns of the order, so paging would skip one; end the order with a unique column, such as the id")

// newPage takes the rows of [pageSQL], or the one of [totalSQL].
func newPage[K comparable, Row any](r pageRequest[K], rows []*pageRow[Row]) (*Page[Row], error) {
	page := &Page[Row]{Edges: make([]Edge[Row], 0, len(rows))}
	behind, ahead := &page.PageInfo.HasPreviousPage, &page.PageInfo.HasNextPage
	if r.key.Backward {
		behind, ahead = ahead, behind
	}
	for i, row := range rows {
		switch {
		case r.key.Total:
			page.Total = row.total
		case row.place == forgedCursor:
			return nil, r.key.refuse("after or before %v", errNoCursor)
		case i > 0 && row.Cursor == rows[i-1].Cursor:
			return nil, errTie
		case row.place == behindPage:
			*behind = true
		case row.place == pastPage || len(page.Edges) == r.size:
			*ahead = true
		default:
			page.Edges = append(page.Edges, row.Edge)
		}
	}
	if r.key.Backward {
		slices.Reverse(page.Edges)
	}
	if n := len(page.Edges); n > 0 {
		page.PageInfo.StartCursor, page.PageInfo.EndCursor = new(page.Edges[0].Cursor), new(page.Edges[n-1].Cursor)
	}
	return page, nil
}
