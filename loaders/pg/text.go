package pg

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// token is a word, a parameter, a constant or a sign of a statement.
type token struct {
	// text is in lower case, unless it is quoted. A string is one quote.
	text       string
	start, end int
	// depth counts the parentheses around it.
	depth int
}

// tokens is a statement without its comments and the contents of its strings.
type tokens []token

var (
	lexeme = regexp.MustCompile(`^(?s:\s+|--[^\n]*|/\*|[eE]'(?:[^'\\]|\\.|'')*'|'(?:[^']|'')*'|"(?:[^"]|"")*"|` +
		`\$\d+|\$[\w[:^ascii:]]*\$|[\w[:^ascii:]][\w$[:^ascii:]]*|.)`)
	identifier = regexp.MustCompile(`^["a-z_[:^ascii:]]`)
)

func lex(sql string) tokens {
	var all tokens
	for start, depth := 0, 0; start < len(sql); {
		text := lexeme.FindString(sql[start:])
		t := token{text: strings.ToLower(text), start: start, end: start + len(text), depth: depth}
		switch last := text[len(text)-1]; {
		case text == "/*":
			t.text, t.end = "", commentEnd(sql, t.end)
		case strings.TrimSpace(text) == "" || strings.HasPrefix(text, "--"):
			t.text = ""
		case last == '\'':
			t.text = "'"
		case last == '"':
			t.text = text
		case text[0] == '$' && last == '$' && len(text) > 1:
			_, rest, _ := strings.Cut(sql[t.end:], text)
			t.text, t.end = "'", len(sql)-len(rest)
		case text == "(":
			depth++
		case text == ")":
			depth--
			t.depth = depth
		}
		if start = t.end; t.text != "" {
			all = append(all, t)
		}
	}
	return all
}

// commentEnd finds the end of a block comment. They nest.
func commentEnd(sql string, at int) int {
	for open := 1; open > 0 && at < len(sql); at++ {
		if strings.HasPrefix(sql[at:], "/*") {
			open, at = open+1, at+1
		} else if strings.HasPrefix(sql[at:], "*/") {
			open, at = open-1, at+1
		}
	}
	return at
}

// is reports that the token at i is one of texts.
func (ts tokens) is(i int, texts ...string) bool {
	return i >= 0 && i < len(ts) && slices.Contains(texts, ts[i].text)
}

// keyword is [tokens.is] for a word that is not used as a column's name.
func (ts tokens) keyword(i int, words ...string) bool {
	return ts.is(i, words...) && !ts.is(i-1, ".", "as") && !ts.is(i+1, ",", "from")
}

func (ts tokens) some(match func(i int) bool) bool {
	for i := range ts {
		if match(i) {
			return true
		}
	}
	return false
}

// inside returns what the parenthesis at i encloses.
func (ts tokens) inside(i int) tokens {
	end := i + 1
	for end < len(ts) && ts[end].depth > ts[i].depth {
		end++
	}
	return ts[i+1 : end]
}

// isQuery reports a single statement that reads, and so has a plan.
func (ts tokens) isQuery() bool {
	return ts.is(0, "select", "with", "table", "values", "(") && !ts.some(func(i int) bool { return ts.is(i, ";") && i < len(ts)-1 })
}

// comparesWithArray finds "= $1" and "in ($1)", which on a text column would
// compare with the array's spelling, and silently find nothing.
func (ts tokens) comparesWithArray() bool {
	return ts.some(func(i int) bool {
		return ts.is(i, "$1") && (ts.is(i-1, "=") && !ts.is(i-2, ":") || ts.is(i-1, "(") && ts.is(i-2, "in"))
	})
}

// limitsAllRows finds a limit or an offset on the statement itself.
func (ts tokens) limitsAllRows() bool {
	return ts.some(func(i int) bool {
		return ts[i].depth == 0 && i < len(ts)-1 && (ts.keyword(i, "limit") && !ts.is(i+1, "all", "null") ||
			ts.keyword(i, "offset") && !ts.is(i+1, "0", "null") || ts.keyword(i, "fetch") && ts.is(i+1, "first", "next"))
	})
}

// mayMixKeys is false for a statement that only filters, joins and sorts. Any
// call may be an aggregate, a window, or a function that Postgres inlines.
func (ts tokens) mayMixKeys() bool {
	return ts.some(func(i int) bool {
		return ts.is(i, "limit", "offset", "fetch", "distinct") ||
			ts.isCall(i) && !ts.is(i, "any", "unnest", "in", "and", "or", "where")
	})
}

// distinctOn returns the list of each DISTINCT ON.
func (ts tokens) distinctOn() (lists []tokens) {
	for i := range ts {
		if ts.is(i-2, "distinct") && ts.is(i-1, "on") && ts.is(i, "(") {
			lists = append(lists, ts.inside(i))
		}
	}
	return lists
}

// windows returns the PARTITION BY list of each window, which may be empty.
func (ts tokens) windows() (lists []tokens) {
	for i := range ts {
		named := ts.is(i-1, "as") && ts.is(i-3, "window", ",") && ts.is(i+1, "partition", "order", ")")
		if !ts.is(i, "(") || !ts.is(i-1, "over") && !named {
			continue
		}
		switch window := ts.inside(i); {
		case window.is(0, "partition"):
			end := 2
			for end < len(window) && !window.is(end, "order", "rows", "range", "groups") {
				end++
			}
			lists = append(lists, window[min(2, len(window)):min(end, len(window))])
		case len(window) == 0 || window.is(0, "order", "rows", "range", "groups"):
			lists = append(lists, nil)
		}
	}
	return lists
}

// ordinality returns the name that "with ordinality k(a, b, n)" gives the column
// after some arrays.
func (ts tokens) ordinality(arrays int) string {
	for i := range ts {
		if ts.is(i, "(") && (ts.is(i-2, "ordinality") || ts.is(i-2, "as") && ts.is(i-3, "ordinality")) {
			if names := ts.inside(i).columns(); len(names) == arrays+1 {
				return names[arrays].name
			}
		}
	}
	return "ordinality"
}

// column is a column as a statement or a plan names it. The alias may be empty.
type column struct{ alias, name string }

// columns returns the names that are not those of functions or types.
func (ts tokens) columns() (found []column) {
	for i, t := range ts {
		if identifier.MatchString(t.text) && !ts.is(i+1, "(", ".") && !ts.is(i-1, ":") {
			found = append(found, ts.name(i))
		}
	}
	return found
}

// name returns the name at i, with what qualifies it.
func (ts tokens) name(i int) column {
	c := column{name: unquote(ts[i].text)}
	if ts.is(i-1, ".") && i > 1 {
		c.alias = unquote(ts[i-2].text)
	}
	return c
}

func (ts tokens) isCall(i int) bool { return ts.is(i+1, "(") && identifier.MatchString(ts[i].text) }

// calls returns the names that may be those of functions.
func (ts tokens) calls() (found []column) {
	for i := range ts {
		if ts.isCall(i) {
			found = append(found, ts.name(i))
		}
	}
	return found
}

// relations returns the names that stand where a table's may.
func (ts tokens) relations() (found []column) {
	for i, t := range ts {
		before := i - 1
		if ts.is(before, ".") {
			before -= 2
		}
		if identifier.MatchString(t.text) && !ts.is(i+1, ".") && ts.is(before, "from", "join", "table", "only", "update", "using", ",", "(") {
			found = append(found, ts.name(i))
		}
	}
	return found
}

// items splits a list at its own commas.
func (ts tokens) items() (items []tokens) {
	start, brackets := 0, 0
	for i, t := range ts {
		switch {
		case t.text == "[":
			brackets++
		case t.text == "]":
			brackets--
		case t.text == "," && t.depth == ts[0].depth && brackets == 0:
			items, start = append(items, ts[start:i]), i+1
		}
	}
	return append(items, ts[start:])
}

func (ts tokens) has(texts ...string) bool {
	return ts.some(func(i int) bool { return ts.is(i, texts...) })
}

func unquote(name string) string {
	if len(name) < 2 || name[0] != '"' {
		return name
	}
	return strings.ReplaceAll(name[1:len(name)-1], `""`, `"`)
}

// parameter returns n for $n, and otherwise 0.
func (t token) parameter() int {
	digits, ok := strings.CutPrefix(t.text, "$")
	if n, err := strconv.ParseUint(digits, 10, 16); ok && err == nil {
		return int(n)
	}
	return 0
}

// limits returns the expressions of every LIMIT, OFFSET and FETCH FIRST.
func (ts tokens) limits() (found tokens) {
	for i := range ts {
		if !ts.keyword(i, "limit", "offset", "fetch") {
			continue
		}
		for j := i + 1; j < len(ts) && ts[j].depth >= ts[i].depth && !ts.is(j, "limit", "offset", "fetch", "for", "row", "rows"); j++ {
			found = append(found, ts[j])
		}
		found = append(found, token{text: ","})
	}
	return found
}

// unnested returns, by parameter, the names that "unnest($1, $2) k(a, b)" gives its elements.
func (ts tokens) unnested() map[int][]string {
	names := map[int][]string{}
	for i := range ts {
		if !ts.is(i, "(") || !ts.is(i-1, "unnest") && (!ts.is(i-1, "from") || !ts.is(i-2, "rows")) {
			continue
		}
		arrays := ts.inside(i)
		alias := i + len(arrays) + 2
		for ts.is(alias, "with", "ordinality", "as") {
			alias++
		}
		if alias >= len(ts) || !identifier.MatchString(ts[alias].text) {
			continue
		}
		items := arrays.items()
		var given []column
		if ts.is(alias+1, "(") {
			given = ts.inside(alias + 1).columns()
		} else if len(items) == 1 {
			given = []column{ts.name(alias)}
		}
		for at, item := range items[:min(len(items), len(given))] {
			for _, t := range item {
				if n := t.parameter(); n > 0 {
					names[n] = append(names[n], given[at].name)
				}
			}
		}
	}
	return names
}

// fenceExists keeps each EXISTS of sql a subquery that runs for each row.
func (ts tokens) fenceExists(sql string) string {
	for i := len(ts) - 1; i >= 0; i-- {
		if !ts.is(i, ")") {
			continue
		}
		open := i - 1
		for open > 0 && ts[open].depth > ts[i].depth {
			open--
		}
		if ts.is(open-1, "exists") && !ts[open:i].has("offset") {
			sql = sql[:ts[i].start] + " offset 0" + sql[ts[i].start:]
		}
	}
	return sql
}
