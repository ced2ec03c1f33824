package pg

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

const perKey = "so a key's rows would depend on the other keys of its batch; "

var (
	errLimit = errors.New("a LIMIT, OFFSET or FETCH FIRST counts the rows of all keys together, " + perKey +
		"put it in a lateral join on unnest($1), as in the example of ManyWithArgs")
	errAggregate = errors.New("an aggregate without GROUP BY takes the rows of all keys together, " + perKey +
		"group by the key's column, or put it in a lateral join on unnest($1)")
	errGroup = errors.New("a GROUP BY puts the rows of several keys in one group, " + perKey +
		"add the key's column to its list, or with ManyWithArgs the ordinality")
	errWindow = errors.New("a window takes the rows of several keys together, " + perKey +
		"add the key's column to its PARTITION BY, or with ManyWithArgs the ordinality")
	errDistinct = errors.New("a DISTINCT ON chooses among the rows of several keys, " + perKey +
		"add the key's column to its list, or with ManyWithArgs the ordinality")
)

// mixing finds the steps of a plan that treat the rows of several keys as one set.
type mixing struct {
	text   tokens
	plan   *node
	tables map[string]table
	keys   trace
}

// mixesAnywhere is [mixes], and also looks into the routines that get the keys.
func mixesAnywhere(ctx context.Context, conn *pgconn.PgConn, text tokens, plan *node, tables map[string]table, parameter, depth int) (refusal, err error) {
	var calls []column
	for step := range plan.all() {
		calls = append(calls, step.groupCalls()...)
	}
	aggregates, err := lookUp[[]string](ctx, conn, aggregatesSQL, calls, "")
	if err != nil {
		return nil, err
	}
	if refusal := mixes(text, plan, tables, aggregates, parameter); refusal != nil {
		return refusal, nil
	}
	return mixesInside(ctx, conn, plan, parameter, depth)
}

// groupCalls returns what a step calls for each of its groups.
func (n *node) groupCalls() []column {
	if len(n.GroupKey) == 0 {
		return nil
	}
	return lex(strings.Join(n.Output, ", ") + ", " + n.Filter).calls()
}

// mixes says what is wrong with a statement if a parameter holds a batch's keys.
func mixes(text tokens, plan *node, tables map[string]table, aggregates []string, parameter int) error {
	m := mixing{text, plan, tables, newTrace(func(e expression) bool { return e.uses(parameter) })}
	for step := range plan.all() {
		switch {
		case step.Type == "Limit" && m.spans(step):
			return errLimit
		case step.Type == "Aggregate" && step.Strategy == "Plain" && m.spans(step) && !collects(step):
			return errAggregate
		// Groups without an aggregate only drop duplicates.
		case slices.ContainsFunc(step.groupCalls(), func(c column) bool { return slices.Contains(aggregates, c.name) }) &&
			m.spans(step) && slices.ContainsFunc(step.inputs, m.carries) && !m.separatedBy(step.GroupKey):
			return errGroup
		}
	}
	// A plan does not say by which columns these two divide their rows.
	if m.dividesBadly("WindowAgg", text.windows()) {
		return errWindow
	}
	if m.dividesBadly("Unique", text.distinctOn()) || m.sortsBadly() {
		return errDistinct
	}
	return nil
}

// spans reports that one run of the step takes in the rows of all keys.
func (m mixing) spans(step *node) bool {
	return slices.ContainsFunc(step.inputs, m.keys.reaches) && !m.plan.correlated(step)
}

// carries reports that a step's rows are those of the keys. It is false if the keys
// only choose among whole groups, as in "topic in (select topic from ...)".
func (m mixing) carries(step *node) bool {
	readsTable := func(n *node) bool { return len(slices.Collect(n.tables())) > 0 }
	if (step.Type == "Aggregate" || step.Type == "Unique" || step.Type == "Group") && readsTable(step) {
		return false
	}
	inputs := step.inputs
	if step.Join == "Semi" && readsTable(inputs[1]) {
		inputs = inputs[:1]
	} else if step.Join == "Right Semi" && readsTable(inputs[0]) {
		inputs = inputs[1:]
	}
	return slices.ContainsFunc(inputs, m.carries) || slices.ContainsFunc(slices.Concat(step.terms, step.values), func(e expression) bool {
		return m.keys.in(e) && !slices.ContainsFunc(e.subplans, readsTable)
	})
}

// sortsBadly judges a DISTINCT ON by the sort below it, whose first columns are
// those of its list, however the text names them.
func (m mixing) sortsBadly() bool {
	lists, width := m.text.distinctOn(), 0
	for _, list := range lists {
		width = max(width, len(list.items()))
	}
	steps := slices.DeleteFunc(slices.Collect(m.plan.all()), func(step *node) bool { return step.Type != "Unique" })
	return len(steps) == len(lists) && slices.ContainsFunc(steps, func(step *node) bool {
		key := step.inputs[0].SortKey
		return len(key) > 0 && m.spans(step) && m.carries(step.inputs[0]) && !m.separatedBy(key[:min(width, len(key))])
	})
}

// separatedBy is [mixing.separates] for expressions of the plan.
func (m mixing) separatedBy(key []string) bool {
	text := strings.Join(key, ", ")
	e := expression{tokens: lex(text)}
	if m.keys.holds(e) || subplanName.MatchString(text) {
		return true
	}
	fixed, scans := map[column]bool{}, slices.Collect(m.plan.all())
	for _, c := range e.columns() {
		fixed[c] = true
		if !slices.ContainsFunc(scans, func(scan *node) bool {
			return (scan.Table != "" || scan.Call != "") && (scan.Alias == c.alias || scan.parentAlias() == c.alias)
		}) {
			return true // a subquery's column
		}
	}
	return len(fixed) == 0 || m.determine(fixed)
}

// collects reports an aggregate that only packs its rows, as for another any(...),
// or for a function to unpack.
func collects(step *node) bool {
	return !slices.ContainsFunc(step.Output, func(output string) bool {
		return !strings.Contains(output, "_agg(")
	})
}

// dividesBadly takes the lists of columns that the text gives for a type of step.
// It cannot pair them with the steps, so if only some of those span the keys, all
// lists must be bad.
func (m mixing) dividesBadly(stepType string, lists []tokens) bool {
	var steps, spanning, bad int
	for step := range m.plan.all() {
		if step.Type == stepType {
			if steps++; m.spans(step) {
				spanning++
			}
		}
	}
	for _, list := range lists {
		if !m.separates(list) {
			bad++
		}
	}
	return spanning > 0 && bad > 0 && (spanning == steps || bad == len(lists))
}

// separates reports that rows which agree in the list's columns have one key, or
// that this cannot be told.
func (m mixing) separates(list tokens) bool {
	if len(list) == 0 {
		return false
	}
	fixed, ok := m.resolve(list)
	return !ok || m.determine(fixed)
}

// determine reports that the fixed columns determine the key, or may.
func (m mixing) determine(fixed map[column]bool) bool {
	m.extend(fixed)
	isFixed := func(c column) bool { return fixed[c] }
	told := false
	for step := range m.plan.all() {
		for _, term := range step.terms {
			if columns := term.columns(); m.keys.in(term) {
				if told = told || len(columns) > 0; slices.ContainsFunc(columns, isFixed) {
					return true
				}
			}
		}
		if step.Table != "" || step.Alias == "" || !m.keys.reaches(step) {
			continue
		}
		// Its rows are the keys, or come from them. With several arrays, a key
		// is all of them, or its position.
		columns := slices.DeleteFunc(outputs(step), func(c column) bool { return !fixed[c] })
		arrays := max(1, strings.Count(step.Call, "unnest("))
		if len(columns) >= arrays || fixed[column{step.Alias, m.text.ordinality(arrays)}] {
			return true
		}
		told = true
	}
	return !told
}

func outputs(step *node) (columns []column) {
	for _, value := range step.values {
		columns = append(columns, value.columns()...)
	}
	return columns
}

// resolve finds every column of the plan that a list may mean.
func (m mixing) resolve(list tokens) (_ map[column]bool, ok bool) {
	found := map[column]bool{}
	for _, c := range list.columns() {
		var named, aliased []column
		for scan := range m.plan.all() {
			candidate := column{scan.Alias, c.name}
			if slices.Contains(m.tables[scan.Alias].Columns, c.name) || scan.Type == "Function Scan" && slices.Contains(outputs(scan), candidate) {
				if named = append(named, candidate); c.alias == scan.Alias || c.alias == scan.parentAlias() {
					aliased = append(aliased, candidate, column{c.alias, c.name})
				}
			}
		}
		if len(aliased) > 0 {
			named = aliased
		}
		if len(named) == 0 {
			return nil, false // such as a name from the select list
		}
		for _, c := range named {
			found[c] = true
		}
	}
	return found, len(found) > 0
}

// extend adds the columns that follow from the fixed ones, by a join or by a
// unique index.
func (m mixing) extend(fixed map[column]bool) {
	for before := 0; before < len(fixed); {
		before = len(fixed)
		for step := range m.plan.all() {
			for _, term := range step.terms {
				columns := term.columns()
				equates := term.tokens.some(func(i int) bool { return term.tokens.is(i, "=") }) && !m.keys.in(term)
				// A column that is compared with a constant is fixed too.
				if equates && (len(columns) == 1 || slices.ContainsFunc(columns, func(c column) bool { return fixed[c] })) {
					for _, c := range columns {
						fixed[c] = true
					}
				}
			}
			table := m.tables[step.Alias]
			whole := slices.ContainsFunc(table.Unique, func(index []string) bool {
				return !slices.ContainsFunc(index, func(name string) bool { return !fixed[column{step.Alias, name}] })
			})
			for _, name := range table.Columns {
				own, parent := column{step.Alias, name}, column{step.parentAlias(), name}
				if whole || fixed[own] || fixed[parent] {
					fixed[own], fixed[parent] = true, true
				}
			}
		}
	}
}
