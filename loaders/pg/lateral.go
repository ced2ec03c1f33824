package pg

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/internal/keys"
	"github.com/fanin-go/fanin/loaders"
)

// List returns a source of the rows of a query that is written for one key, and
// runs once for a batch. $1 is the key, or $1, $2 and so on are a struct key's
// fields. One that is no integer, boolean or UUID needs a cast: $2::text.
//
// A row need not hold its key, as in a join through a link table:
//
//	select t.id, t.name from post_tags l join tags t on t.id = l.tag_id
//	where l.post_id = $1 order by t.name
func List[K comparable, Row any](db *pgxpool.Pool, sql string, options ...Option) loaders.Source[K, []*Row] {
	r := newLateral[K, Row](db, sql, "fanin_rows", options)
	return lists(r, func(_ loaders.Batch[K], found result[K, Row], i int) K { return found.keys[i] })
}

// Scalar is [List] for a query of one value, such as a count or an exists. A NULL,
// or no row, gives the zero value.
//
//	select count(*) from comments where post_id = $1
func Scalar[K comparable, V any](db *pgxpool.Pool, sql string, options ...Option) loaders.Source[K, V] {
	r := newLateral[K, scalar[V]](db, sql, "fanin_rows(value)", options)
	source := sourceOf(r, func(ctx context.Context, batch loaders.Batch[K]) (map[K]V, error) {
		found, failed, err := r.fetch(ctx, batch)
		if err != nil {
			return nil, err
		}
		values := make(map[K]V, len(found.rows))
		for i, row := range found.rows {
			var value V
			if row.Value != nil {
				value = *row.Value
			}
			before := len(values)
			if values[found.keys[i]] = value; len(values) == before {
				failed.add(found.keys[i], errTwoValues)
			}
		}
		return without(values, failed)
	})
	source.Empty = func() (zero V) { return zero }
	return source
}

type scalar[V any] struct{ Value *V }

// misfit stands in for the scanner's error, which would speak of this type's fields.
func (scalar[V]) misfit() error {
	return errors.New("the query of a Scalar must select one column; for more, use a struct and List")
}

var errTwoValues = errors.New("pg: the query of a Scalar returned several rows for one key; use an aggregate, or List")

// newLateral returns a reader that runs a query for each key. Postgres can only
// loop over such a join, so each key's rows keep their order.
func newLateral[K comparable, Row any](db *pgxpool.Pool, sql, alias string, options []Option) *reader[K, Row] {
	q, err := newKeyQuery[K](sql, options)
	if err != nil {
		return &reader[K, Row]{invalid: err}
	}
	r := newStatement[K, Row](db, q.join("fanin_rows.*", q.query, alias), true, options)
	r.spare = spareColumns[Row](q.text) // only the user's star counts
	return r
}

// keyQuery is a query for one key, rewritten for a lateral join with a batch's keys.
type keyQuery[K comparable] struct {
	arrays arrays[K]
	text   tokens
	// query reads the key from the columns of fanin_key; unbound has NULLs instead.
	query, unbound string
	// unnested are the arrays that make fanin_key, and columns their names.
	unnested, columns []string
	// parameters counts those of the key and the partition.
	parameters int
}

func newKeyQuery[K comparable](sql string, options []Option) (q keyQuery[K], err error) {
	plan, err := keys.NewPlan[K](keys.Exact)
	if err != nil {
		return q, err
	}
	q.arrays, q.text = newArrays(plan), lex(sql)
	noteCasts(plan, q.text)
	if !q.text.isQuery() {
		return q, errors.New("pg: the SQL must be one query, such as select count(*) from posts where author_id = $1")
	}
	if last := len(q.text) - 1; q.text.is(last, ";") {
		q.text = q.text[:last]
	}
	var t tenancy
	for _, option := range options {
		option(&t)
	}
	parts := len(plan.Parts())
	if q.parameters = parts; t.bind {
		q.parameters++
	}
	for n := 1; n <= q.parameters; n++ {
		if !q.text.has(fmt.Sprint("$", n)) {
			return q, fmt.Errorf("pg: the SQL never uses $%d; its parameters are the key's fields, in order, and then any BindPartition", n)
		}
	}
	for part := range parts {
		q.unnest(fmt.Sprintf("$%d::%s[]", part+1, q.typeOf(part)), fmt.Sprint("fanin_", part+1))
	}
	from := 0
	for i, token := range q.text {
		n := token.parameter()
		if n > q.parameters {
			return q, fmt.Errorf("pg: the SQL uses $%d, which is no field of the key", n)
		}
		if n == 0 || n > parts {
			continue
		}
		if err := q.checkUse(i, n); err != nil {
			return q, err
		}
		q.query += sql[from:token.start] + "fanin_key." + q.columns[n-1]
		q.unbound += sql[from:token.start] + "null::" + q.typeOf(n-1)
		from = token.end
	}
	rest := sql[from:q.text[len(q.text)-1].end]
	q.query, q.unbound = q.query+rest, q.unbound+rest
	return q, nil
}

func (q *keyQuery[K]) typeOf(part int) string { return q.arrays.plan.Parts()[part].SQLType() }

// checkUse insists on a cast for text, which would otherwise make a citext or
// char(n) column compare as text.
func (q *keyQuery[K]) checkUse(i, n int) error {
	switch cast, text := q.text.is(i+1, ":"), q.typeOf(n-1) == "text"; {
	case !cast && text:
		return fmt.Errorf("pg: $%d needs a cast to its column's type wherever it is used, such as $%[1]d::text", n)
	case !text && q.text.is(i-1, "(") && q.text.is(i-2, "any"):
		return fmt.Errorf("pg: this source's SQL is written for one key; write = $%d in place of = any($%[1]d)", n)
	}
	return nil
}

func (q *keyQuery[K]) unnest(array, column string) {
	q.unnested, q.columns = append(slices.Clip(q.unnested), array), append(slices.Clip(q.columns), column)
}

// join returns the statement that runs body for each key.
func (q *keyQuery[K]) join(selected, body, alias string) string {
	return fmt.Sprintf("select fanin_key.ordinality, %s\nfrom unnest(%s) with ordinality fanin_key(%s)\ncross join lateral (\n%s\n) %s",
		selected, strings.Join(q.unnested, ", "), strings.Join(q.columns, ", "), body, alias)
}
