package pg

import "slices"

// These read the expressions of a plan, in which every operator has parentheses.

// outside yields the positions that no parenthesis or bracket among the tokens encloses.
func (ts tokens) outside(yield func(int) bool) {
	depth := 0
	for i, t := range ts {
		if t.text == ")" || t.text == "]" {
			depth--
		}
		if depth == 0 && !yield(i) {
			return
		}
		if t.text == "(" || t.text == "[" {
			depth++
		}
	}
}

// unwrapped drops the parentheses around the whole, and the one that a conjunct
// keeps of its condition's.
func (ts tokens) unwrapped() tokens {
	for len(ts) > 0 {
		open := 0
		for _, t := range ts {
			switch t.text {
			case "(":
				open++
			case ")":
				open--
			}
		}
		switch {
		case open > 0 && ts.is(0, "("):
			ts = ts[1:]
		case open < 0 && ts.is(len(ts)-1, ")"):
			ts = ts[:len(ts)-1]
		case ts.is(0, "(") && len(ts.inside(0)) == len(ts)-2:
			ts = ts[1 : len(ts)-1]
		default:
			return ts
		}
	}
	return ts
}

// split parts an expression at its own ANDs or ORs.
func (ts tokens) split(word string) (parts []tokens) {
	ts, start := ts.unwrapped(), 0
	for i := range ts.outside {
		if ts[i].text == word {
			parts, start = append(parts, ts[start:i]), i+1
		}
	}
	return append(parts, ts[start:])
}

// equated returns the sides of "a = b" or "a = ANY (b)", or nil. The ANY stays.
func (ts tokens) equated() []tokens {
	ts = ts.unwrapped()
	for i := range ts.outside {
		if ts.is(i, "or", "and", "not", "case") {
			return nil
		}
	}
	for i := range ts.outside {
		end := i + 1
		if ts.is(i, "operator") && ts.is(i+1, "(") && ts.is(i+4, "=") && ts.is(i+5, ")") {
			end = i + 6 // OPERATOR(public.=)
		} else if !ts.is(i, "=") || i == 0 || end == len(ts) || ts[i-1].end == ts[i].start || ts[i].end == ts[end].start {
			continue
		}
		if ts.is(end, "all") {
			return nil
		}
		return []tokens{ts[:i], ts[end:]}
	}
	return nil
}

// bare drops the casts and collations around an operand, and with folds lower().
func (ts tokens) bare(folds bool) tokens {
	ts = ts.unwrapped()
	if folds && ts.is(0, "lower") && ts.is(1, "(") && len(ts.inside(1)) == len(ts)-3 {
		return ts[1:].bare(folds)
	}
	cut := -1
	for i := range ts.outside {
		switch t := ts[i].text; {
		case cut < 0 && (t == ":" || t == "collate"):
			cut = i
		case cut >= 0 && ts.is(0, "'") && t == "|" && ts.is(i+1, "|"):
			return slices.Concat(ts[:1], ts[i:]) // a prefix
		case cut >= 0 && !identifier.MatchString(t) && !ts.is(i, ":", ".", "(", ")", "[", "]"):
			return ts // the cast is that of an operator's left side
		}
	}
	if cut < 0 {
		return ts
	}
	return ts[:cut].bare(folds)
}

// column returns the column that is the whole operand.
func (ts tokens) column() (column, bool) {
	if len(ts) != 3 || !ts.is(1, ".") || !identifier.MatchString(ts[0].text) {
		return column{}, false
	}
	return ts.name(2), true
}

// parameters returns those of the statement of which an operand is nothing but the
// value or an element: $1, unnest($1), $1[i] or ARRAY[$1, $2].
func (ts tokens) parameters() (numbers []int) {
	switch {
	case len(ts) == 1 && ts[0].parameter() > shift:
		return []int{ts[0].parameter() - shift}
	case ts.is(0, "unnest") && ts.is(1, "(") && len(ts.inside(1)) == len(ts)-3:
		return ts[1:].bare(false).parameters()
	case !ts.is(len(ts)-1, "]"):
		return nil
	case ts.is(0, "array") && len(ts) > 3:
		for _, item := range ts[2 : len(ts)-1].items() {
			n := item.bare(false).parameters()
			if n == nil {
				return nil
			}
			numbers = append(numbers, n...)
		}
		return numbers
	}
	for i := range ts.outside {
		if ts[i].text == "[" {
			return ts[:i].bare(false).parameters()
		}
	}
	return nil
}
