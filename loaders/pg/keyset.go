package pg

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
)

// order is a sort of a connection.
type order struct {
	columns sortColumns
	// mark tells its cursors from those of another order.
	mark uint32
}

type sortColumn struct {
	name             string
	desc, nullsFirst bool
}

type sortColumns []sortColumn

// maxSortColumns lets a cursor's NULLs be the bits of a [bound].
const maxSortColumns = 16

// parseOrder reads the list of an ORDER BY.
func parseOrder(list string) (*order, error) {
	o := &order{}
	for _, item := range lex(list).items() {
		if len(item) == 0 || !identifier.MatchString(item[0].text) {
			return nil, errOrder(list)
		}
		c, next := sortColumn{name: item[0].text, desc: item.is(1, "desc")}, 1
		if item.is(next, "asc", "desc") {
			next++
		}
		if c.nullsFirst = c.desc; item.is(next, "nulls") && item.is(next+1, "first", "last") {
			c.nullsFirst, next = item.is(next+1, "first"), next+2
		}
		if o.columns = append(o.columns, c); next < len(item) || len(o.columns) > maxSortColumns {
			return nil, errOrder(list)
		}
	}
	o.mark = crc32.ChecksumIEEE([]byte(o.columns.String()))
	return o, nil
}

func errOrder(list string) error {
	return fmt.Errorf(`pg: the order %q must list up to %d of the query's output columns, as "created_at desc nulls last, id" does; `+
		"to sort by an expression, select it under a name", list, maxSortColumns)
}

// String is the list of an ORDER BY.
func (cs sortColumns) String() string {
	items := make([]string, len(cs))
	for i, c := range cs {
		direction, nulls := "asc", "last"
		if c.desc {
			direction = "desc"
		}
		if c.nullsFirst {
			nulls = "first"
		}
		items[i] = fmt.Sprintf("fanin_rows.%s %s nulls %s", c.name, direction, nulls)
	}
	return strings.Join(items, ", ")
}

func (cs sortColumns) reversed() sortColumns {
	cs = slices.Clone(cs)
	for i, c := range cs {
		cs[i].desc, cs[i].nullsFirst = !c.desc, !c.nullsFirst
	}
	return cs
}

// bound is what a statement's text depends on in a cursor.
type bound struct {
	set   bool
	nulls uint16
}

func boundOf(values []*string) bound {
	b := bound{set: values != nil}
	for i, value := range values {
		if value == nil {
			b.nulls |= 1 << i
		}
	}
	return b
}

func (b bound) null(column int) bool { return b.nulls>>column&1 == 1 }

// past returns disjoint conditions that together hold for the rows after a cursor,
// whose values are the columns of fanin_key with a prefix. Each is one range of an
// index. An OR is not, and a comparison of rows is wrong for NULLs and mixed orders.
func (cs sortColumns) past(b bound, prefix string) (ranges []string) {
	if !b.set {
		return []string{"true"}
	}
	tied := ""
	for i, c := range cs {
		column, value := "fanin_rows."+c.name, fmt.Sprint("fanin_key.", prefix, i)
		if b.null(i) {
			if c.nullsFirst {
				ranges = append(ranges, tied+column+" is not null")
			}
			tied += column + " is null and "
			continue
		}
		beyond := " > "
		if c.desc {
			beyond = " < "
		}
		if ranges = append(ranges, tied+column+beyond+value); !c.nullsFirst {
			ranges = append(ranges, tied+column+" is null")
		}
		tied += column + " = " + value + " and "
	}
	if ranges == nil {
		return []string{"false"}
	}
	return ranges
}

// shape is what the keys of one statement have in common. A page is read from its
// near cursor towards its far one. A total has no order.
type shape struct {
	order     *order
	backward  bool
	near, far bound
}

// The places of a row that a page's statement returns.
const (
	behindPage = "behind"
	inPage     = "in"
	pastPage   = "past"
)

// pageSQL returns, for each key, one row more than its size from the near cursor on,
// and the list's first row if that is behind the cursor. The last column has the
// row's place and then its sort values. After the parameters of q come the sizes,
// and an array for each of the cursors' values that is not NULL.
func pageSQL[K comparable](q keyQuery[K], s shape, maxSize int) string {
	columns, parameter := s.order.columns, q.parameters+1
	if s.backward {
		columns = columns.reversed()
	}
	q.unnest(fmt.Sprintf("$%d::int8[]", parameter), "fanin_size")
	bind := func(b bound, prefix string) {
		for i, c := range columns {
			if b.set && !b.null(i) {
				parameter++
				// The branch that is never planned gives the parameter its column's type.
				q.unnest(fmt.Sprintf("case when false then array(select fanin_rows.%s from (%s) fanin_rows) else $%d end", c.name, q.unbound, parameter), fmt.Sprint(prefix, i))
			}
		}
	}
	bind(s.near, "fanin_near")
	bind(s.far, "fanin_far")
	ranges := columns.past(s.near, "fanin_near")
	pastNear, shortOfFar := strings.Join(ranges, " or "), strings.Join(columns.reversed().past(s.far, "fanin_far"), " or ")

	const size = "fanin_key.fanin_size + 1"
	top := func(query, condition, limit string) string {
		return fmt.Sprintf("(select * from (%s) fanin_rows where %s order by %v limit %s)", query, condition, columns, limit)
	}
	scans := make([]string, len(ranges))
	for i, condition := range ranges {
		// A limit that the planner cannot see makes it prefer the index, even if most
		// lists are short. One that it can keeps its estimate below what turns JIT on.
		scans[i] = top(top(q.query, condition, size), "true", strconv.Itoa(maxSize+1))
	}
	body := strings.Join(scans, "\nunion all ")
	if s.near.set {
		body = fmt.Sprintf("%s\nunion all select * from %s fanin_rows where (%s) is not true", top(body, "true", size), top(top(q.query, "true", size), "true", "1"), pastNear)
	}
	place := fmt.Sprintf("case when (%s) is not true then '%s' when %s then '%s' else '%s' end", pastNear, behindPage, shortOfFar, inPage, pastPage)
	for _, c := range columns {
		// JSON's text does not depend on DateStyle.
		place += fmt.Sprintf(", pg_catalog.to_json(fanin_rows.%s) #>> '{}'", c.name)
	}
	return q.join("fanin_rows.*, array["+place+"] as fanin_place", body, "fanin_rows") + "\norder by fanin_key.ordinality, " + columns.String()
}

func totalSQL[K comparable](q keyQuery[K]) string {
	return q.join("fanin_rows.value", "select count(*) from ("+q.query+") fanin_rows", "fanin_rows(value)")
}
