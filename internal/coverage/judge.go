package coverage

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/fanin-go/fanin/internal/watch"
)

// Loader is what a loader's declaration says of the rules that it needs.
type Loader struct {
	Name, Kind string
	// ID names the id's fields. A scalar key has one, with no name.
	ID                         []string
	Shared, Partitioned, Folds bool
	// Rules are its own.
	Rules []watch.Rule
	// Composed reports whether a fetch has loaded, or has named what it depends on.
	Composed func() bool
}

// Outboxes is what a group's outboxes watch.
type Outboxes struct {
	Attached bool
	Rules    []watch.Rule
}

// unrelayed returns what is wrong between the loader and the outboxes, whatever it reads.
func (l *Loader) unrelayed(o Outboxes) (faults []error) {
	if len(l.Rules) > 0 && !o.Attached {
		return []error{errors.New("it watches tables, but no outbox is attached to the group; call outbox.Start after declaring the loaders")}
	}
	for _, rule := range l.Rules {
		if !slices.ContainsFunc(o.Rules, rule.Equal) {
			faults = append(faults, fmt.Errorf("the outbox lacks its rule for table %s; declare the loader before outbox.Start", rule.Table))
		}
	}
	for _, rule := range o.Rules {
		if n := len(rule.Columns); rule.Kind == l.Kind && n > 0 && n != len(l.ID) {
			faults = append(faults, fmt.Errorf(`the rule for table %s names %d columns, and the key's id has %d parts; `+
				`name a column for each, or in a struct key with arguments tag the id's fields with fanin:"id"`, rule.Table, n, len(l.ID)))
		}
	}
	return faults
}

// untagged reports an id that holds an argument, so that no invalidation reaches
// all of an entity's keys. An id of nothing else names no entity.
func (l *Loader) untagged(r Reading) (faults []error) {
	if len(r.Limits) == 0 || len(r.Limits) >= len(l.ID) {
		return nil
	}
	return []error{fmt.Errorf(`the key's field %s is a limit or an offset, but counts as part of the id, so an invalidation would miss the keys with other values; `+
		`tag only the fields that name the entity with fanin:"id"`, r.Limits[0])}
}

// uncovered returns the writes that would change what a statement reads, and yet
// not invalidate the loader.
func (l *Loader) uncovered(r Reading, rules []watch.Rule) []error {
	faults := slices.Clone(r.Unwatchable)
	if r.Bypassed && !l.Composed() {
		faults = append(faults, errors.New("its query function returned rows without using its Conn, so nothing shows what it reads; "+
			"run the query on the Conn and not on the pool, or clear the source's Inspect to have it trusted"))
	}
	for _, scan := range r.Scans {
		on := l.rulesOn(scan, rules)
		if !l.reaches(scan, on) {
			faults = append(faults, cmp.Or(l.swapped(scan, on), l.unreached(scan, on)))
			continue
		}
		missed := slices.DeleteFunc(slices.Clone(scan.Columns), func(column string) bool {
			return l.reaches(scan, slices.DeleteFunc(slices.Clone(on), func(rule watch.Rule) bool {
				return len(rule.When) > 0 && !slices.Contains(rule.When, column) && !slices.Contains(rule.Columns, column)
			}))
		})
		if len(missed) > 0 {
			faults = append(faults, fmt.Errorf("it reads columns of table %s whose updates its rule ignores; add %s to When", scan.name(), quoted(missed)))
		}
	}
	return faults
}

// swappedRules is the part of [Loader.uncovered] that is a mistake even if nothing is cached.
func (l *Loader) swappedRules(r Reading, rules []watch.Rule) (faults []error) {
	for _, scan := range r.Scans {
		on := l.rulesOn(scan, rules)
		if err := l.swapped(scan, on); err != nil && !l.reaches(scan, on) {
			faults = append(faults, err)
		}
	}
	return faults
}

func (l *Loader) concerns(rule watch.Rule) bool {
	return rule.Kind == l.Kind || rule.Partition && l.Partitioned
}

// rulesOn returns the rules for the scan's table that can concern the loader.
func (l *Loader) rulesOn(scan Scan, rules []watch.Rule) []watch.Rule {
	return slices.DeleteFunc(slices.Clone(rules), func(rule watch.Rule) bool {
		return !l.concerns(rule) || !slices.ContainsFunc(scan.Family, func(t Table) bool {
			return t.Name == rule.Table && (rule.Schema == watch.AnySchema || rule.Schema == "" && t.Visible || rule.Schema != "" && rule.Schema == t.Schema)
		})
	})
}

// reaches reports that the rules invalidate every key to which a row matters.
func (l *Loader) reaches(scan Scan, rules []watch.Rule) bool {
	for _, rule := range rules {
		if !rule.Partition && (len(rule.Columns) == 0 || len(rule.Columns) == len(l.ID) && scan.tiesID(rule.Columns)) {
			return true
		}
	}
	// One column is a whole name here, so the sides of an OR can each have a rule.
	return slices.ContainsFunc(scan.Ties, func(tie Tie) bool {
		return !slices.ContainsFunc(tie.Columns, func(column string) bool {
			return !slices.ContainsFunc(rules, func(rule watch.Rule) bool {
				return slices.Equal(rule.Columns, []string{column}) && l.names(rule, tie.Part)
			})
		})
	})
}

// names reports that a rule's one column is that part.
func (l *Loader) names(rule watch.Rule, part Part) bool {
	switch {
	case !rule.Partition:
		return part == 0 && len(l.ID) == 1
	case rule.Prefix == "":
		return part == Partition
	default:
		return part == Suffix
	}
}

func (s Scan) tiesID(columns []string) bool {
	for part, column := range columns {
		if !slices.Contains(s.tied(Part(part)), column) {
			return false
		}
	}
	return true
}

// tied returns the columns that each hold the part.
func (s Scan) tied(part Part) (columns []string) {
	for _, tie := range s.Ties {
		if tie.Part == part && len(tie.Columns) == 1 {
			columns = append(columns, tie.Columns[0])
		}
	}
	return columns
}

// idColumns returns a column for each part of the id, or nil.
func (l *Loader) idColumns(scan Scan) (columns []string) {
	for part := range l.ID {
		tied := slices.DeleteFunc(scan.tied(Part(part)), func(column string) bool { return slices.Contains(columns, column) })
		if len(tied) == 0 {
			return nil
		}
		columns = append(columns, tied[0])
	}
	return columns
}

func (l *Loader) swapped(scan Scan, rules []watch.Rule) error {
	want := l.idColumns(scan)
	for _, rule := range rules {
		if len(want) > 1 && slices.Equal(slices.Sorted(slices.Values(rule.Columns)), slices.Sorted(slices.Values(want))) {
			return fmt.Errorf("the rule for table %s has its columns swapped: the statement compares the key's fields %s with %s; name them in that order, or correct the statement's parameters",
				scan.name(), strings.Join(l.ID, ", "), quoted(want))
		}
	}
	return nil
}

func (l *Loader) unreached(scan Scan, rules []watch.Rule) error {
	name := scan.name()
	if scan.Function != "" {
		return fmt.Errorf("it calls function %s, which reads table %s in a way that the plan does not show; "+
			"add loaders.Watch(%[2]q), so that any write invalidates the whole kind, or read the table in the statement", scan.Function, name)
	}
	fix := fmt.Sprintf("no column of it is compared with the id, so add loaders.Watch(%q), by which any write invalidates the whole kind", name)
	either := slices.IndexFunc(scan.Ties, func(tie Tie) bool { return tie.Part == 0 && len(l.ID) == 1 })
	switch id, whole, suffix := l.idColumns(scan), scan.tied(Partition), scan.tied(Suffix); {
	case id != nil:
		fix = fmt.Sprintf("add loaders.Watch(%q, %s)", name, quoted(id))
	case either >= 0:
		fix = fmt.Sprintf("add loaders.Watch(%q, column) for each of %s", name, quoted(scan.Ties[either].Columns))
	case len(whole) > 0:
		fix = fmt.Sprintf(`add loaders.Watch(%q, %q).Partition("")`, name, whole[0])
	case len(suffix) > 0:
		fix = fmt.Sprintf("add loaders.Watch(%q, %q).Partition(prefix)", name, suffix[0])
	}
	if len(rules) > 0 {
		return fmt.Errorf("it reads rows of table %s that its rule on %s does not reach; %s", name, quoted(rules[0].Columns), fix)
	}
	return fmt.Errorf("it reads table %s, which no rule watches for kind %q; %s", name, l.Kind, fix)
}

// name is what to give Watch: the table's oldest ancestor.
func (s Scan) name() string {
	t := s.Family[len(s.Family)-1]
	if t.Visible {
		return t.Name
	}
	return cmp.Or(t.Schema, watch.AnySchema) + "." + t.Name
}

func quoted(names []string) string {
	all := make([]string, len(names))
	for i, name := range names {
		all[i] = fmt.Sprintf("%q", name)
	}
	return strings.Join(all, ", ")
}

// Distinct drops the faults that repeat another, as those of a table's partitions do.
func Distinct(faults []error) []error {
	seen := map[string]bool{}
	return slices.DeleteFunc(faults, func(err error) bool {
		if err == nil || seen[err.Error()] {
			return true
		}
		seen[err.Error()] = true
		return false
	})
}
