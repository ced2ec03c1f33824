package pg

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// node is a step of a statement's plan, as EXPLAIN gives it.
type node struct {
	Type     string   `json:"Node Type"`
	Strategy string   `json:"Strategy"`
	Schema   string   `json:"Schema"`
	Table    string   `json:"Relation Name"`
	Alias    string   `json:"Alias"`
	Function string   `json:"Function Name"`
	CTE      string   `json:"CTE Name"`
	Subplan  string   `json:"Subplan Name"`
	Output   []string `json:"Output"`
	Join     string   `json:"Join Type"`
	GroupKey []string `json:"Group Key"`
	SortKey  []string `json:"Sort Key"`
	Children []*node  `json:"Plans"`

	Sets []struct{} `json:"Grouping Sets"`

	Call       string `json:"Function Call"`
	TableCall  string `json:"Table Function Call"`
	Filter     string `json:"Filter"`
	Once       string `json:"One-Time Filter"`
	Index      string `json:"Index Cond"`
	Recheck    string `json:"Recheck Cond"`
	JoinFilter string `json:"Join Filter"`
	Hash       string `json:"Hash Cond"`
	Merge      string `json:"Merge Cond"`

	// terms are the conditions that all of its rows meet.
	terms []expression
	// values are its output and the functions that it scans.
	values []expression
	// inputs are its children, and the CTE that it scans. Subplans are reached
	// through the expressions that use them.
	inputs []*node
}

// expression is a part of a node, with the subplans whose results it uses.
type expression struct {
	text     string
	tokens   tokens
	subplans []*node
}

// shift is added to the numbers of a statement's parameters, because before
// Postgres 17 a plan also calls its subqueries' results $0, $1 and so on.
const shift = 500

// Parts of a plan that only make it faster would hide tables, or repeat steps.
const plainPlans = `set local plan_cache_mode = force_generic_plan; set local enable_partition_pruning = off;
	set local max_parallel_workers_per_gather = 0; set local jit = off`

// planning returns SQL that makes the plan of a DISTINCT ON sort, and so name its columns.
func (ts tokens) planning() string {
	if len(ts.distinctOn()) == 0 {
		return ""
	}
	return "; set local enable_indexscan = off; set local enable_indexonlyscan = off; set local enable_mergejoin = off"
}

// withPlan calls use with the generic plan of a query, which holds for all keys,
// or with nil for another statement. Meanwhile the query's relations are locked,
// and the SQL of setUp is in force. It leaves conn as it was.
func withPlan(ctx context.Context, conn *pgconn.PgConn, setUp, sql string, use func(*node) error) (err error) {
	// One transaction keeps a pooler on one server until the statement is gone.
	begin, deallocate, end := "begin; savepoint fanin_plan", "", "rollback"
	if conn.TxStatus() != 'I' {
		begin, end = "savepoint fanin_plan", "release savepoint fanin_plan"
	}
	if err := conn.Exec(ctx, begin).Close(); err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), rollbackTimeout)
		defer cancel()
		if failure := conn.Exec(ctx, "rollback to savepoint fanin_plan; "+deallocate+end).Close(); err == nil {
			err = failure
		}
	}()
	if err := conn.Exec(ctx, plainPlans+setUp).Close(); err != nil {
		return err
	}
	if !lex(sql).isQuery() {
		return use(nil)
	}

	name := "fanin_" + rand.Text()
	sql, parameters := shifted(sql)
	prepare := fmt.Sprintf("prepare %s(%sint) as %s", name, strings.Repeat("int,", shift-1), sql)
	if err := conn.ExecParams(ctx, prepare, nil, nil, nil, nil).Read().Err; err != nil {
		return err
	}
	deallocate = "deallocate " + name + "; "
	var plans []struct{ Plan *node }
	explain := fmt.Sprintf("explain (verbose, costs off, format json) execute %s(%snull)", name, strings.Repeat("null,", shift+parameters-1))
	if err := queryJSON(ctx, conn, &plans, explain); err != nil {
		return err
	}
	if len(plans) == 0 || plans[0].Plan == nil {
		return use(nil)
	}
	plans[0].Plan.link()
	return use(plans[0].Plan)
}

// shifted renumbers a statement's parameters, and says how many it has.
func shifted(sql string) (_ string, parameters int) {
	var text strings.Builder
	done := 0
	for _, t := range lex(sql) {
		if n := t.parameter(); n > 0 {
			fmt.Fprintf(&text, "%s$%d", sql[done:t.start], n+shift)
			done, parameters = t.end, max(parameters, n)
		}
	}
	return text.String() + sql[done:], parameters
}

// queryJSON decodes a statement's one value. It works alike in every exec mode,
// and leaves nothing in pgx's statement cache.
func queryJSON[T any](ctx context.Context, conn *pgconn.PgConn, into *T, sql string, args ...[]byte) error {
	result := conn.ExecParams(ctx, sql, args, nil, nil, nil).Read()
	if result.Err != nil {
		return result.Err
	}
	if len(result.Rows) != 1 {
		return errors.New("the server's answer about a plan is not one row")
	}
	if result.Rows[0][0] == nil {
		return nil
	}
	return json.Unmarshal(result.Rows[0][0], into)
}

// all yields the node and those below it.
func (n *node) all() iter.Seq[*node] {
	return func(yield func(*node) bool) {
		for todo := []*node{n}; len(todo) > 0 && n != nil; todo = todo[1:] {
			if !yield(todo[0]) {
				return
			}
			todo = append(todo, todo[0].Children...)
		}
	}
}

// tables yields the scans of tables. Views and partitioned tables appear as the
// tables that they are made of.
func (n *node) tables() iter.Seq[*node] {
	return func(yield func(*node) bool) {
		for scan := range n.all() {
			if scan.Table != "" && !yield(scan) {
				return
			}
		}
	}
}

var subplanName = regexp.MustCompile(`(?:Sub|Init)Plan \w+|\$\d+`)

// link fills in the fields that EXPLAIN does not give.
func (n *node) link() {
	subplans := map[string]*node{}
	for sub := range n.all() {
		subplans[sub.Subplan] = sub
		for _, name := range subplanName.FindAllString(sub.Subplan, -1) {
			subplans[name] = sub
		}
	}
	parse := func(text string) expression {
		e := expression{text: text, tokens: lex(text)}
		for _, name := range subplanName.FindAllString(text, -1) {
			if sub := subplans[name]; sub != nil {
				e.subplans = append(e.subplans, sub)
			}
		}
		return e
	}
	for step := range n.all() {
		for _, condition := range []string{step.Filter, step.Once, step.Index, step.Recheck, step.JoinFilter, step.Hash, step.Merge} {
			for _, term := range conjuncts(condition) {
				step.terms = append(step.terms, parse(term))
			}
		}
		for _, value := range append([]string{step.Call, step.TableCall}, step.Output...) {
			step.values = append(step.values, parse(value))
		}
		step.inputs = slices.DeleteFunc(slices.Clone(step.Children), func(child *node) bool { return child.Subplan != "" })
		if cte := subplans["CTE "+step.CTE]; cte != nil {
			step.inputs = append(step.inputs, cte)
		}
	}
}

// conjuncts splits "(a AND b)".
func conjuncts(condition string) (terms []string) {
	if condition == "" {
		return nil
	}
	start := 0
	for _, t := range lex(condition) {
		if t.text == "and" && t.depth == 1 {
			terms, start = append(terms, condition[start:t.start]), t.end
		}
	}
	return append(terms, condition[start:])
}

// trace follows something, such as a parameter, from the expressions that hold
// it to the nodes whose rows depend on it.
type trace struct {
	holds func(expression) bool
	known map[*node]bool
}

func newTrace(holds func(expression) bool) trace { return trace{holds, map[*node]bool{}} }

func (t trace) in(e expression) bool {
	return t.holds(e) || slices.ContainsFunc(e.subplans, t.reaches)
}

func (t trace) reaches(n *node) bool {
	if reached, ok := t.known[n]; ok {
		return reached
	}
	t.known[n] = false // a subplan can name itself
	t.known[n] = slices.ContainsFunc(n.terms, t.in) || slices.ContainsFunc(n.values, t.in) || slices.ContainsFunc(n.inputs, t.reaches)
	return t.known[n]
}

// uses reports that the expression takes the statement's parameter as a whole,
// and not one element of it.
func (e expression) uses(parameter int) bool {
	return e.tokens.some(func(i int) bool {
		return e.tokens[i].parameter() == parameter+shift && !e.tokens.is(i+1, "[") && (!e.tokens.is(i+1, ")") || !e.tokens.is(i+2, "["))
	})
}

// columns returns the columns that the expression names. A plan gives each one's
// alias, except in the output of a statement with one table.
func (e expression) columns() []column {
	return slices.DeleteFunc(e.tokens.columns(), func(c column) bool { return c.alias == "" })
}

// equated returns what a plan compares once with the traced thing. Given a = x and
// a = y for a column a, Postgres tests x = y once, and only a = y for each row.
func (t trace) equated(plan *node) (texts []string) {
	for step := range plan.all() {
		for _, term := range step.terms {
			x, y, ok := strings.Cut(term.text, " = ")
			if ok && step.Type == "Result" && t.in(term) {
				texts = append(texts, strings.Trim(x, "() "), strings.Trim(y, "() "))
			}
		}
	}
	return texts
}

// correlated reports that a part of the plan runs anew for each row of a scan
// outside it.
func (n *node) correlated(part *node) bool {
	outside, inside := map[string]bool{}, slices.Collect(part.all())
	for step := range n.all() {
		outside[step.Alias] = true
		if step.Type == "Append" || step.Type == "Merge Append" {
			// Above its partitions, a table has an alias that no scan has.
			for scan := range step.tables() {
				outside[scan.parentAlias()] = !slices.Contains(inside, step)
			}
		}
	}
	for step := range part.all() {
		outside[step.Alias] = false
	}
	// The rows of "select unnest(...)" have no alias, and are named by that call.
	var calls []string
	for step := range n.all() {
		if step.Type == "ProjectSet" && !slices.Contains(inside, step) {
			calls = append(calls, step.Output...)
		}
	}
	owned := slices.ContainsFunc(inside, func(step *node) bool { return step.Type == "ProjectSet" })
	for step := range part.all() {
		for _, e := range slices.Concat(step.terms, step.values) {
			if slices.ContainsFunc(e.columns(), func(c column) bool { return outside[c.alias] }) ||
				!owned && slices.ContainsFunc(calls, func(call string) bool { return strings.Contains(call, "(") && strings.Contains(e.text, "("+call+")") }) {
				return true
			}
		}
	}
	return false
}

var aliasSuffix = regexp.MustCompile(`_\d+$`)

// parentAlias is the alias as the statement has it. A plan adds a number for each
// partition, and for each further use of one name.
func (n *node) parentAlias() string { return aliasSuffix.ReplaceAllString(n.Alias, "") }
