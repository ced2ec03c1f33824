package pg

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
)

// aliases is what a statement's text says of names that may stand for another
// column. A plan shows such a name, and not what it was given to.
type aliases struct {
	// columns are the names that are given to something.
	columns map[string]bool
	// listed are the tables and subqueries that have a list of names, as in "p(a, b)".
	listed map[string]bool
	// positional is set if columns also take names by position: those of a union's
	// first branch, which a plan may drop, or those of an inlined function's result.
	positional bool
}

// aliasesOf reads a statement together with its views and policies, and the
// functions that its plan may hold.
func aliasesOf(ctx context.Context, conn *pgconn.PgConn, text tokens) (aliases, error) {
	a := aliases{columns: map[string]bool{}, listed: map[string]bool{}}
	inlined, err := routinesOf(ctx, conn, text.calls(), func(r routine, _ bool) bool { return r.Rows && r.Language == "sql" })
	for _, r := range inlined {
		text = slices.Concat(text, lex(";"+r.Body))
	}
	a.positional = len(inlined) > 0 || text.has("union", "intersect", "except")
	for i, t := range text {
		switch name := unquote(t.text); {
		case text.listsNames(i):
			a.listed[name] = true
			for _, c := range text.inside(i + 1).columns() {
				a.columns[c.name] = true
			}
		case text.isCall(i), text.isAlias(i) && !text.repeatsName(i):
			a.columns[name] = true
		}
	}
	return a, err
}

// isAlias reports a word that follows AS, or the end of an expression.
func (ts tokens) isAlias(i int) bool {
	if i == 0 || !identifier.MatchString(ts[i].text) || ts.opensExpression(i) {
		return false
	}
	before := ts[i-1].text
	number := before[0] >= '0' && before[0] <= '9' || ts.is(i-1, ".") && ts[i-1].end < ts[i].start
	return number || ts.is(i-1, ")", "]", "'") || before[0] == '$' || identifier.MatchString(before) && !ts.opensExpression(i-1)
}

// opensExpression reports a reserved word after which a name is used, not given.
func (ts tokens) opensExpression(i int) bool {
	return !ts.is(i-1, ".", "as") && (ts.is(i, "select", "distinct", "from", "where", "on", "using", "and", "or", "not", "in", "having", "case", "when", "then", "else") ||
		ts.is(i, "by") && ts.is(i-1, "group", "order", "partition"))
}

// repeatsName finds the alias of "p.id as id", and not that of "1 + id as id".
func (ts tokens) repeatsName(i int) bool {
	start := i - 2
	if ts.is(start-1, ".") {
		start -= 2
	}
	return ts.is(i-1, "as") && ts.is(i-2, ts[i].text) && ts.is(start-1, "select", ",")
}

// listsNames finds the "p" of "people p(a, b)" and of "with p(a, b) as (...)". It leaves
// out the list after unnest, since a plan has those names for the columns themselves.
func (ts tokens) listsNames(i int) bool {
	if !ts.isCall(i) {
		return false
	}
	names := ts.inside(i + 1)
	if names.some(func(at int) bool { return at%2 == 1 && !names.is(at, ",") }) {
		return false
	}
	if end := i + len(names) + 2; ts.is(end+1, "as") && ts.is(end+2, "(", "materialized", "not") {
		return true
	}
	before := i - 1
	if ts.is(before, "as") {
		before--
	}
	if ts.is(before, ")") {
		for depth := ts[before].depth; before > 0 && (!ts.is(before, "(") || ts[before].depth > depth); {
			before--
		}
		before--
	}
	return ts.isAlias(i) && !ts.is(before, "unnest", "ordinality")
}

// hides reports that a scan's columns may not be called what its table calls them.
func (a aliases) hides(scan *node) bool { return a.listed[scan.Alias] || a.listed[scan.parentAlias()] }

// keeps reports that the column of that name, in a subquery with these results, can
// only be a column that has the name itself.
func (a aliases) keeps(name string, results []tokens) bool {
	return !a.positional && !a.columns[name] && !slices.ContainsFunc(results, func(result tokens) bool {
		// A subquery, a CASE, an element and a field are named after a part of themselves.
		return result.some(func(i int) bool {
			n := result[i].parameter()
			return result.is(i, "subplan", "initplan", "case", "$0") || n > 0 && n <= shift ||
				result.is(i, "[") && !result.is(i+1, "]") || result.is(i, ")") && result.is(i+1, ".")
		})
	})
}
