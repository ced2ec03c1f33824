package pg

import (
	"maps"
	"slices"

	"github.com/fanin-go/fanin/internal/coverage"
)

// ties finds the columns of each scan that a plan compares with the id or the
// partition, directly or through joins. It finds too few rather than too many.
type ties struct {
	plan *node
	// given returns the parts that an operand holds by itself, as a parameter does.
	given func(operand tokens, term expression) []coverage.Part
	// folds is set if lower() changes no id.
	folds   bool
	renames aliases

	parents map[*node]*node
	aliases map[string]bool
	held    map[origin]map[coverage.Part]bool
	either  map[*node][]coverage.Tie
}

// origin is a column of a scan, or with no scan something unknown.
type origin struct {
	scan *node
	name string
}

// flow is an origin as a later step sees it. It is filtered if a row that the step
// rejects has no other effect, as it would have under a limit.
type flow struct {
	origin
	filtered bool
}

// find follows the plan's equalities until nothing more follows. The columns in
// unnested hold their parts from the start.
func (t *ties) find(unnested map[origin][]coverage.Part) {
	t.parents, t.aliases = map[*node]*node{}, map[string]bool{}
	t.held, t.either = map[origin]map[coverage.Part]bool{}, map[*node][]coverage.Tie{}
	for step := range t.plan.all() {
		t.aliases[step.Alias] = true
		for _, child := range step.Children {
			t.parents[child] = step
		}
	}
	for o, parts := range unnested {
		t.hold(o, parts)
	}
	for grew := true; grew; {
		grew = false
		for step := range t.plan.all() {
			for _, term := range step.terms {
				for _, e := range t.equalities(step, term, term.tokens) {
					for _, f := range t.flows(step, e.column, true) {
						grew = f.filtered && t.hold(f.origin, e.parts) || grew
					}
				}
			}
		}
	}
	for scan := range t.plan.tables() {
		for _, term := range scan.terms {
			t.alternatives(scan, term)
		}
	}
}

func (t *ties) hold(o origin, parts []coverage.Part) (grew bool) {
	for _, part := range parts {
		if o.scan != nil && !t.held[o][part] {
			if t.held[o] == nil {
				t.held[o] = map[coverage.Part]bool{}
			}
			t.held[o][part], grew = true, true
		}
	}
	return grew
}

// of returns what has been found of a scan with these columns.
func (t *ties) of(scan *node, columns []string) (found []coverage.Tie) {
	for _, name := range columns {
		for _, part := range slices.Sorted(maps.Keys(t.held[origin{scan, name}])) {
			found = append(found, coverage.Tie{Part: part, Columns: []string{name}})
		}
	}
	return append(found, t.either[scan]...)
}

// equality says that a column equals something that holds the parts.
type equality struct {
	column column
	parts  []coverage.Part
}

func (t *ties) equalities(step *node, term expression, text tokens) (found []equality) {
	sides := text.equated()
	for i, side := range sides {
		parts := t.parts(step, term, sides[1-i])
		if side = side.bare(t.folds); side.is(0, "'") && side.is(1, "|") && slices.Contains(parts, coverage.Partition) {
			side, parts = side[3:].bare(false), []coverage.Part{coverage.Suffix}
		}
		if c, ok := side.column(); ok && len(parts) > 0 {
			found = append(found, equality{c, parts})
		}
	}
	return found
}

// parts returns what an operand is known to hold.
func (t *ties) parts(step *node, term expression, operand tokens) (parts []coverage.Part) {
	if operand.is(0, "any") {
		operand = operand[1:]
	}
	c, ok := operand.bare(t.folds).column()
	if !ok {
		return t.given(operand.bare(t.folds), term)
	}
	var flows []flow
	for ; step != nil && len(flows) == 0; step = t.parents[step] { // it may be an outer row's
		flows = t.flows(step, c, false)
	}
	for i, f := range flows {
		if i == 0 {
			parts = slices.Collect(maps.Keys(t.held[f.origin]))
		}
		parts = slices.DeleteFunc(parts, func(part coverage.Part) bool { return !t.held[f.origin][part] })
	}
	return parts
}

// alternatives finds "a = any($1) or b = any($1)".
func (t *ties) alternatives(scan *node, term expression) {
	branches, columns := term.tokens.split("or"), map[coverage.Part][]string{}
	for _, branch := range branches {
		found := map[coverage.Part]string{}
		for _, conjunct := range branch.split("and") {
			for _, e := range t.equalities(scan, term, conjunct) {
				for _, part := range e.parts {
					if e.column.alias == scan.Alias {
						found[part] = e.column.name
					}
				}
			}
		}
		for part, name := range found {
			columns[part] = append(columns[part], name)
		}
	}
	for _, part := range slices.Sorted(maps.Keys(columns)) {
		if len(branches) > 1 && len(columns[part]) == len(branches) {
			t.either[scan] = append(t.either[scan], coverage.Tie{Part: part, Columns: slices.Compact(columns[part])})
		}
	}
}

// flows returns where a column of a step comes from. Under its own condition, an
// outer join filters the side that it would not filter for a later step.
func (t *ties) flows(step *node, c column, own bool) (found []flow) {
	switch {
	case step.Type == "Append" || step.Type == "Merge Append":
		return t.appended(step, c)
	case step.Alias == c.alias && (step.Type == "Subquery Scan" || step.Type == "CTE Scan"):
		// Another scan of the CTE may use the rows that this one rejects.
		return t.renamed(step.inputs[0], c.name, step.CTE == "")
	case step.Alias == c.alias:
		return []flow{{origin{step, c.name}, true}}
	case step.Alias != "":
		return nil
	}
	for i, input := range step.inputs {
		for _, f := range t.flows(input, c, false) {
			f.filtered = f.filtered && step.filters(i, own)
			found = append(found, f)
		}
	}
	return found
}

// filters reports that a condition on one of a step's inputs could as well be applied
// to that input. The condition is the step's own, or a later step's.
func (n *node) filters(input int, own bool) bool {
	switch n.Join {
	case "Inner", "Semi", "Right Semi":
		return true
	case "Left", "Anti":
		return own == (input == 1)
	case "Right", "Right Anti":
		return own == (input == 0)
	}
	return slices.Contains([]string{"Hash", "Sort", "Incremental Sort", "Materialize", "Memoize", "Result", "ProjectSet", "Aggregate", "Group"}, n.Type) && n.Sets == nil
}

// appended follows a column into each branch. Later steps name it as the first
// branch does, or for partitions by an alias that no scan has.
func (t *ties) appended(step *node, c column) (found []flow) {
	if len(step.inputs) == 0 {
		return nil
	}
	stem := aliasSuffix.ReplaceAllString(c.alias, "")
	at := slices.IndexFunc(step.inputs[0].results(), func(result tokens) bool {
		first, _ := result.bare(false).column()
		return first == c || first.name == c.name && !t.aliases[c.alias] && t.onlyAppend(stem) == step
	})
	if at < 0 {
		return nil
	}
	for _, branch := range step.inputs {
		found = append(found, t.result(branch, at)...)
	}
	return found
}

// onlyAppend returns the step that joins the partitions of the table with that
// alias, unless there are several.
func (t *ties) onlyAppend(stem string) (found *node) {
	for scan := range t.plan.tables() {
		if parent := t.parents[scan]; parent != nil && scan.Alias != stem && scan.parentAlias() == stem && len(parent.Output) == 0 {
			if found != nil && found != parent {
				return nil
			}
			found = parent
		}
	}
	return found
}

// renamed follows a subquery's column. A plan does not pair it with the subquery's
// results, so it must be the only one, or the only one of a name that no alias gives.
func (t *ties) renamed(subquery *node, name string, filtered bool) []flow {
	results, at := subquery.results(), -1
	for i, result := range results {
		if c, _ := result.bare(false).column(); c.name == name || len(results) == 1 {
			if at >= 0 {
				return []flow{{}}
			}
			at = i
		}
	}
	if len(results) > 1 && !t.renames.keeps(name, results) {
		return []flow{{}}
	}
	found := t.result(subquery, at)
	for i := range found {
		found[i].filtered = found[i].filtered && filtered
	}
	return found
}

// result is [ties.flows] for one of a step's results.
func (t *ties) result(step *node, at int) []flow {
	results := step.results()
	if at < 0 || at >= len(results) {
		return []flow{{}}
	}
	operand := results[at].bare(false)
	if c, ok := operand.column(); ok {
		if found := t.flows(step, c, false); len(found) > 0 {
			return found
		}
	}
	computed := origin{step, step.resultTexts()[at]}
	t.hold(computed, t.given(operand, expression{}))
	return []flow{{computed, false}}
}

func (n *node) resultTexts() []string {
	if len(n.Output) == 0 && len(n.inputs) > 0 && (n.Type == "Append" || n.Type == "Merge Append") {
		return n.inputs[0].resultTexts()
	}
	return n.Output
}

func (n *node) results() (all []tokens) {
	for _, text := range n.resultTexts() {
		all = append(all, lex(text))
	}
	return all
}
