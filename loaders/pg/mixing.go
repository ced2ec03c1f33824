package pg

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/google/uuid"
)

const perKey = "so a key's rows would depend on the other keys of its batch; "

var (
	errLimit = errors.New("a LIMIT, OFFSET or FETCH FIRST counts the rows of all keys together, " + perKey +
		"put it in a lateral join on unnest($1), as in the example of ManyWithArgs")
	errAggregate = errors.New("an aggregate without GROUP BY takes the rows of all keys together, " + perKey +
		"group by the key's column, or put it in a lateral join on unnest($1)")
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

// mixes says what is wrong with a statement if a parameter holds a batch's keys.
func mixes(text tokens, plan *node, tables map[string]table, parameter int) error {
	m := mixing{text, plan, tables, newTrace(func(e expression) bool { return e.uses(parameter) })}
	for step := range plan.all() {
		switch {
		case step.Type == "Limit" && m.spans(step):
			return errLimit
		case step.Type == "Aggregate" && step.Strategy == "Plain" && m.spans(step) && !collects(step):
			return errAggregate
		}
	}
	// A plan does not say by which columns these two divide their rows.
	if m.dividesBadly("WindowAgg", text.windows()) {
		return errWindow
	}
	if m.dividesBadly("Unique", text.distinctOn()) {
		return errDistinct
	}
	return nil
}

// spans reports that one run of the step takes in the rows of all keys.
func (m mixing) spans(step *node) bool {
	return slices.ContainsFunc(step.inputs, m.keys.reaches) && !m.plan.correlated(step)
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
	if !ok {
		return true
	}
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

// isList reports an argument that pgx sends as an array.
func isList(arg any) bool {
	t := reflect.TypeOf(arg)
	return t != nil && t.Kind() == reflect.Slice && t.Elem().Kind() != reflect.Uint8
}

// holdsKeys reports that a query function's argument is the batch, or has several
// of its keys and nothing else, in whatever type.
func holdsKeys[K comparable](a arrays[K], batch []K, arg any) bool {
	if !isList(arg) {
		return false
	}
	if same, ok := arg.([]K); ok && len(same) > 0 && len(same) == len(batch) && &same[0] == &batch[0] {
		return true
	}
	parts := map[string]bool{}
	for i := range batch {
		for part := range a.valuer {
			parts[string(a.appendPlain(nil, &batch[i], part))] = true
		}
		parts[spell(batch[i])] = true
	}
	list := reflect.ValueOf(arg)
	for _, element := range list.Seq2() {
		if text := spell(element.Interface()); !parts[text] && !parts[string(appendQuoted(nil, text))] {
			return false
		}
	}
	return list.Len() > 1
}

// spell writes a value as Postgres would get it, whatever its String method says.
func spell(value any) string {
	if valuer, ok := value.(driver.Valuer); ok && reflect.TypeOf(value).Kind() != reflect.Pointer {
		value, _ = valuer.Value() // one that fails is no key
	}
	switch v := reflect.Indirect(reflect.ValueOf(value)); {
	case !v.IsValid():
		return "NULL"
	case v.CanInt():
		return fmt.Sprint(v.Int())
	case v.Kind() == reflect.String:
		return v.String()
	case v.Kind() == reflect.Array && v.CanConvert(reflect.TypeFor[uuid.UUID]()):
		return fmt.Sprint(v.Convert(reflect.TypeFor[uuid.UUID]()))
	default:
		return fmt.Sprint(v)
	}
}
