package pg

import (
	"context"
	"fmt"

	"github.com/fanin-go/fanin/loaders"
)

// Connection is a page of a parent's rows, with the fields of a Relay connection.
type Connection[Row any] struct {
	Edges    []Edge[Row]
	PageInfo PageInfo

	count func(context.Context) (*Page[Row], error)
}

// Edge is a row, and its place in the page's sort.
type Edge[Row any] struct {
	Node   *Row
	Cursor string
}

// PageInfo says whether there are rows on either side of a page. The cursors of an
// empty page are nil.
type PageInfo struct {
	HasPreviousPage, HasNextPage bool
	StartCursor, EndCursor       *string
}

// Nodes returns the rows of the edges.
func (c *Connection[Row]) Nodes() []*Row {
	nodes := make([]*Row, len(c.Edges))
	for i, edge := range c.Edges {
		nodes[i] = edge.Node
	}
	return nodes
}

// TotalCount loads the number of rows on all pages. It is batched, cached and
// invalidated as a page is.
func (c *Connection[Row]) TotalCount(ctx context.Context) (int, error) {
	if c.count == nil { // made by hand
		return len(c.Edges), nil
	}
	page, err := c.count(ctx)
	if err != nil {
		return 0, err
	}
	return page.Total, nil
}

// PageKey is the key of a [Pages] loader. Its id is that of Of, so invalidating
// PageKey{Of: parent} covers every page and the total.
type PageKey[K comparable] struct {
	Of   K `fanin:"key"`
	Sort string
	// Size is -1 for the default.
	Size          int
	Backward      bool
	After, Before string
	// Total asks for the number of rows in place of a page.
	Total bool
}

// Page is the value of a [Pages] loader.
type Page[Row any] struct {
	Edges    []Edge[Row]
	PageInfo PageInfo
	// Total is set only if the key asks for it.
	Total int
}

// LoadPage is the body of a connection's resolver. sort is a name in [Paging.Sorts],
// or empty. Arguments that it refuses give an error for the client, which matches
// [loaders.ErrBadKey].
func LoadPage[K comparable, Row any, Sort ~string, Int int | int32 | int64](ctx context.Context, pages *loaders.Loader[PageKey[K], *Page[Row]],
	of K, sort Sort, first *Int, after *string, last *Int, before *string,
) (*Connection[Row], error) {
	key := PageKey[K]{Of: of, Sort: string(sort), Size: -1}
	if after != nil {
		key.After = *after
	}
	if before != nil {
		key.Before = *before
	}
	size := first
	if key.Backward = last != nil || first == nil && key.After == "" && key.Before != ""; key.Backward {
		size = last
	}
	switch {
	case first != nil && last != nil:
		return nil, key.refuse("first and last cannot be used together")
	case size != nil && *size < 0:
		return nil, key.refuse("%s is %d; it cannot be negative", key.sizeName(), *size)
	case max(len(key.After), len(key.Before)) > maxCursor:
		return nil, key.refuse("the cursor is longer than the limit of %d bytes", maxCursor)
	case size != nil:
		key.Size = int(*size)
	}
	page, err := pages.Load(ctx, key)
	if err != nil {
		return nil, err
	}
	return &Connection[Row]{page.Edges, page.PageInfo, func(ctx context.Context) (*Page[Row], error) {
		return pages.Load(ctx, PageKey[K]{Of: of, Total: true})
	}}, nil
}

func (k PageKey[K]) sizeName() string {
	if k.Backward {
		return "last"
	}
	return "first"
}

func (k PageKey[K]) refuse(format string, args ...any) error {
	return &pageError[K]{k, fmt.Sprintf(format, args...)}
}

// pageError holds its key, since a loader takes equal errors for all of a batch's
// keys to be a failure of the source.
type pageError[K comparable] struct {
	key  PageKey[K]
	text string
}

func (e *pageError[K]) Error() string { return e.text }
func (e *pageError[K]) Unwrap() error { return loaders.ErrBadKey }
