package pg

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/fanin-go/fanin/internal/coverage"
)

// A plan made of whole scans has each join's condition on the join, where it shows
// in which direction it holds.
const wholeScans = `; set local enable_indexscan = off; set local enable_indexonlyscan = off; set local enable_bitmapscan = off;
	set local enable_tidscan = off; set local enable_mergejoin = off; set local enable_sort = off; set local enable_hashjoin = on; set local enable_hashagg = on`

// survey finds out what one statement reads.
type survey struct {
	conn *pgconn.PgConn
	// parts has what each parameter holds.
	parts map[int][]coverage.Part
	// settings hold the partition.
	settings []string
	// schema is the one that stands for every partition's own, if they have one.
	schema string
	folds  bool

	reading coverage.Reading
	// followed has the functions and relations that were found inside functions.
	followed map[string]bool
}

func (s *survey) statement(ctx context.Context, sql string) error {
	text := lex(sql)
	if !text.isQuery() {
		if !text.is(0, "set", "reset", "show", "begin", "start", "commit", "end", "rollback", "savepoint", "release") || text[:len(text)-1].has(";") {
			s.refuse("its statement is not one query, so no plan shows what it reads; make it one select")
		}
		return nil
	}
	s.followed = map[string]bool{}
	var hashed bool
	use := func(plan *node) error { return s.plan(ctx, text, plan, "") }
	err := withPlan(ctx, s.conn, wholeScans, sql, func(plan *node) error {
		if hashed = plan.hashesSubplan() && text.has("exists"); hashed {
			return nil
		}
		return use(plan)
	})
	if hashed && err == nil {
		err = withPlan(ctx, s.conn, wholeScans, text.fenceExists(sql), use)
	}
	return err
}

func (s *survey) refuse(format string, args ...any) {
	s.reading.Unwatchable = append(s.reading.Unwatchable, fmt.Errorf(format+", or take the loader's TTLs away", args...))
}

// plan adds the scans of a plan, which is that of the relations in a function if it names one.
func (s *survey) plan(ctx context.Context, text tokens, plan *node, function string) error {
	var names []column
	for scan := range plan.tables() {
		names = append(names, column{scan.Schema, scan.Table})
	}
	relations, err := s.relations(ctx, names, "")
	if err != nil {
		return err
	}
	// Neither a limit nor a list of values is in the plan.
	unshown := text.limits()
	var used tokens
	for step := range plan.all() {
		if step.Type == "Values Scan" {
			unshown = text
		}
		// A table's name leads to the types of its columns.
		used = append(append(used, step.mentions(true)...), lex(";"+pgx.Identifier{step.Table}.Sanitize()+";")...)
	}
	used = append(used, unshown...)
	for _, call := range used.calls() {
		if strings.Contains(call.name, "_to_xml") || call.name == "ts_stat" {
			s.refuse("it calls %s, which hides what it reads; read the tables in the statement", call.name)
		}
	}
	readers, err := s.functions(ctx, used)
	if err != nil {
		return err
	}
	whole, err := s.define(ctx, text)
	if err != nil {
		return err
	}
	given, err := aliasesOf(ctx, s.conn, whole)
	if err != nil {
		return err
	}
	t := ties{plan: plan, renames: given, folds: s.folds, given: func(operand tokens, term expression) []coverage.Part {
		if function != "" {
			return nil
		}
		return s.given(operand, term, readers)
	}}
	t.find(s.unnested(text, plan))
	for scan := range plan.tables() {
		at := slices.IndexFunc(relations, func(r relation) bool { return r.Family[0].Name == scan.Table && r.Schema == scan.Schema })
		if at < 0 {
			s.refuse("it reads the temporary table %s, which cannot be watched; read a lasting one", scan.Table)
			continue
		}
		r := relations[at]
		if given.hides(scan) {
			s.add(r, coverage.Scan{Columns: r.Columns, Function: function})
			continue
		}
		s.add(r, coverage.Scan{Columns: t.read(scan, r.Columns, unshown), Ties: t.of(scan, r.Columns), Function: function})
	}
	return nil
}

// relation is what the catalog says of something that a statement names.
type relation struct {
	// SQL is its name in a statement.
	SQL, Schema, Kind string
	Family            []coverage.Table
	Columns           []string
	Readable, System  bool
}

const relationSQL = `select pg_catalog.json_agg(pg_catalog.json_build_object(
	'SQL', pg_catalog.format('%I.%I', n.nspname, c.relname), 'Schema', n.nspname, 'Kind', c.relkind, 'System', c.oid < 16384,
	'Readable', pg_catalog.has_table_privilege(c.oid, 'select') and pg_catalog.has_schema_privilege(n.oid, 'usage'),
	'Columns', array(select attname from pg_catalog.pg_attribute where attrelid = c.oid and attnum > 0 and not attisdropped order by attnum),
	'Family', (with recursive family(oid, age) as (
			select c.oid, 0 union select inhparent, age + 1 from pg_catalog.pg_inherits join family on inhrelid = family.oid
		) select json_agg(json_build_object('Schema', fn.nspname, 'Name', f.relname, 'Visible', pg_catalog.pg_table_is_visible(f.oid)) order by age)
		from family join pg_catalog.pg_class f using (oid) join pg_catalog.pg_namespace fn on fn.oid = f.relnamespace)) order by c.oid)
from pg_catalog.json_array_elements($1) s
join pg_catalog.pg_class c on c.relname = (s->>1)::name and c.relkind in ('r', 'p', 'v', 'm', 'f', 'S')
join pg_catalog.pg_namespace n on n.oid = c.relnamespace and ` + named

func (s *survey) relations(ctx context.Context, names []column, config string) ([]relation, error) {
	return lookUp[[]relation](ctx, s.conn, relationSQL, names, config)
}

var unwatchable = map[string]string{"m": "materialised view", "f": "foreign table", "S": "sequence", "v": "view"}

func (s *survey) add(r relation, scan coverage.Scan) {
	what := unwatchable[r.Kind]
	if r.System {
		what = "system catalog"
	}
	if what != "" {
		s.refuse("it reads the %s %s, which cannot be watched; read plain tables", what, r.Family[0].Name)
		return
	}
	for _, table := range r.Family {
		if table.Schema == s.schema {
			table.Schema, table.Visible = "", false
		}
		scan.Family = append(scan.Family, table)
	}
	s.reading.Scans = append(s.reading.Scans, scan)
}

// functions adds what the called functions read, by their text. It returns the names of
// those that give the partition: they read its setting, and no table.
func (s *survey) functions(ctx context.Context, text tokens) (readers []string, _ error) {
	routines, err := reachedBy(ctx, s.conn, text)
	if err != nil {
		return nil, err
	}
	for _, r := range routines {
		body, name := lex(r.Body), r.Schema+"."+r.Name
		if compiled := r.Language == "c" || r.Language == "internal"; compiled && !r.Rows {
			continue // such as unaccent
		}
		if !r.isSQL() || body.has("execute", "call") {
			s.refuse("it calls function %s, whose text does not show what it reads; read the tables in the statement or in a plain SQL function, "+
				"declare it immutable if it reads none", name)
			continue
		}
		relations, err := s.relations(ctx, body.relations(), r.Config)
		if err != nil {
			return nil, err
		}
		callsOthers := slices.ContainsFunc(routines, func(other routine) bool {
			return other.ID != r.ID && slices.ContainsFunc(body.calls(), func(c column) bool { return c.name == other.Name })
		})
		if len(relations) == 0 && !callsOthers && s.namesSetting(r.Body) {
			readers = append(readers, r.Name)
		}
		for _, relation := range relations {
			if s.followed[relation.SQL] {
				continue
			}
			if s.followed[relation.SQL] = true; !relation.Readable {
				s.add(relation, coverage.Scan{Columns: relation.Columns, Function: name})
				continue
			}
			// Its plan has the tables of a view, and those of policies.
			if err := withPlan(ctx, s.conn, "", "select * from "+relation.SQL, func(plan *node) error { return s.plan(ctx, nil, plan, name) }); err != nil {
				return nil, err
			}
		}
	}
	return readers, nil
}

func (s *survey) namesSetting(text string) bool {
	return slices.ContainsFunc(s.settings, func(name string) bool { return strings.Contains(strings.ToLower(text), strings.ToLower("'"+name+"'")) })
}

// given returns what an operand that is no column holds.
func (s *survey) given(operand tokens, term expression, readers []string) (parts []coverage.Part) {
	if numbers := operand.parameters(); numbers != nil {
		return slices.DeleteFunc(slices.Clone(s.parts[numbers[0]]), func(part coverage.Part) bool {
			return slices.ContainsFunc(numbers, func(n int) bool { return !slices.Contains(s.parts[n], part) })
		})
	}
	if len(operand) == 0 || term.text == "" {
		return nil
	}
	text := term.text[operand[0].start:operand[len(operand)-1].end]
	for _, subplan := range term.subplans { // as in "(select current_setting(...))"
		if subplan.Type != "Result" || len(subplan.Children) > 0 || len(subplan.Output) != 1 || len(term.subplans) > 1 {
			return nil
		}
		text = subplan.Output[0]
		operand = lex(text).bare(false)
	}
	switch {
	case len(expression{tokens: operand}.columns()) > 0:
		return nil
	case operand.is(0, "current_setting") && len(operand.inside(1)) == len(operand)-3 && s.namesSetting(text):
		return []coverage.Part{coverage.Partition}
	case s.namesSetting(text) || operand.some(func(i int) bool {
		return operand.isCall(i) && slices.Contains(readers, unquote(operand[i].text)) || slices.Contains(s.parts[operand[i].parameter()-shift], coverage.Partition)
	}):
		// It is made from the partition, in a way that only its author knows.
		return []coverage.Part{coverage.Partition, coverage.Suffix}
	}
	return nil
}

// unnested returns the columns of "unnest($1, $2) k(a, b)".
func (s *survey) unnested(text tokens, plan *node) map[origin][]coverage.Part {
	found, names := map[origin][]coverage.Part{}, text.unnested()
	for scan := range plan.all() {
		calls := lex(scan.Call)
		if len(calls) == 0 {
			continue
		}
		for i, call := range calls.items() {
			for _, n := range call.parameters() {
				own := append([]string{"unnest"}, names[n]...)
				if i > 0 {
					own[0] = fmt.Sprint("unnest_", i)
				} else if all := outputs(scan); len(all) == 1 && len(calls.items()) == 1 && len(names[n]) == 0 && all[0].name != "ordinality" {
					own = append(own, all[0].name) // inside a view or a function
				}
				for _, name := range own {
					found[origin{scan, name}] = s.parts[n]
				}
			}
		}
	}
	return found
}

// mentions returns a step's expressions, with or without its output.
func (n *node) mentions(output bool) tokens {
	texts := slices.Concat(n.GroupKey, n.SortKey, []string{n.Call, n.TableCall})
	for _, term := range n.terms {
		texts = append(texts, term.text)
	}
	if output {
		texts = append(texts, n.Output...)
	}
	return lex(strings.Join(texts, ", "))
}

// read returns those of a scan's columns that the plan uses, or the unshown text names.
func (t *ties) read(scan *node, columns []string, unshown tokens) []string {
	used := map[string]bool{}
	for _, c := range unshown.columns() {
		used[c.name] = true
	}
	for step := range t.plan.all() {
		// A scan gives all of its columns to a step that chooses for itself.
		parent := t.parents[step]
		chosen := step.Table != "" && step.Subplan == "" && parent != nil &&
			(parent.Join != "" || slices.Contains([]string{"Aggregate", "Group", "Result", "ProjectSet"}, parent.Type))
		text := step.mentions(!chosen)
		if text.some(func(i int) bool { return text.is(i, "*") && text.is(i-1, ".") && text.name(i).alias == scan.Alias }) {
			return columns
		}
		for _, c := range text.columns() {
			used[c.name] = used[c.name] || c.alias == scan.Alias || c.alias == ""
		}
	}
	return slices.DeleteFunc(slices.Clone(columns), func(name string) bool { return !used[name] })
}

// hashesSubplan reports an EXISTS or an IN whose comparison the plan does not show.
func (n *node) hashesSubplan() bool {
	for step := range n.all() {
		if step.mentions(true).has("hashed") {
			return true
		}
	}
	return false
}
