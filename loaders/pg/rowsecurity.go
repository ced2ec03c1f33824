package pg

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// protection is how far policies keep a statement's rows to the partition.
type protection struct {
	// restricted is set if the partition decides some of the rows.
	restricted bool
	// tenantColumns are the names of the columns that are compared with it.
	tenantColumns []string
	// open are the tables that are read in full, and have no policy.
	open []openTable
	// stampSQL gives stamp for as long as all this holds.
	stampSQL, stamp string
}

type openTable struct {
	columns []string
	refusal error
}

var (
	errUnprotected = errors.New("row-level security is not in force")
	errChanged     = errors.New("the statement's tables or their policies changed while it ran")
)

// protect judges a plan. The plan has each policy that Postgres applies as a
// condition on its table's scan, so it shows the effect of roles, owners, views
// and partitions alike.
func (t tenancy) protect(ctx context.Context, conn *pgconn.PgConn, text tokens, plan *node, tables map[string]table) (*protection, error) {
	// The plan does not name the functions that were inlined.
	called, err := routinesOf(ctx, conn, text.calls(), everyRoutine)
	if err != nil {
		return nil, err
	}
	a := audit{t, conn, &protection{}, map[uint32]string{}, map[string]bool{}}
	for _, r := range called {
		a.versions[r.ID] = r.Version
	}
	return a.protection, a.judge(ctx, plan, tables)
}

// audit makes the protection of one statement.
type audit struct {
	tenancy
	conn       *pgconn.PgConn
	protection *protection
	// versions are those of the functions that it relies on, by id.
	versions map[uint32]string
	// planned are the relations that were found in functions.
	planned map[string]bool
}

// judge takes a plan, and then that of the relations which its functions read.
func (a audit) judge(ctx context.Context, plan *node, tables map[string]table) error {
	t, p, conn := a.tenancy, a.protection, a.conn
	s, err := securityOf(ctx, conn, t.settings)
	if err != nil {
		return err
	}
	maps.Copy(a.versions, s.Versions)
	setting := newTrace(func(e expression) bool {
		return e.tokens.some(func(i int) bool {
			token := e.tokens[i]
			return e.tokens.is(i+1, "(") && slices.Contains(s.Readers, unquote(token.text)) ||
				slices.ContainsFunc(t.settings, func(name string) bool { return strings.EqualFold(e.text[token.start:token.end], "'"+name+"'") })
		})
	})

	equated := setting.equated(plan)
	restricts := func(term expression) bool {
		x, y, ok := strings.Cut(term.text, " = ")
		return setting.in(term) || ok && (slices.Contains(equated, strings.Trim(x, "() ")) || slices.Contains(equated, strings.Trim(y, "() ")))
	}

	inPolicy := map[*node]bool{}
	for scan := range plan.tables() {
		table := tables[scan.Alias]
		switch term := slices.IndexFunc(scan.terms, restricts); {
		case term >= 0:
			p.restricted = true
			for _, term := range scan.terms {
				for _, subplan := range term.subplans {
					for step := range subplan.all() {
						inPolicy[step] = true
					}
				}
			}
			own := slices.DeleteFunc(scan.terms[term].columns(), func(c column) bool { return c.alias != scan.Alias })
			if len(own) == 1 && own[0].name != "id" {
				p.tenantColumns = append(p.tenantColumns, own[0].name)
			}
		case slices.ContainsFunc(table.Names, func(name string) bool { return slices.Contains(t.common, name) }):
		case table.Policy:
			return t.unprotected(scan, table, s)
		default:
			p.open = append(p.open, openTable{table.Columns, t.unprotected(scan, table, s)})
		}
	}

	var routines []routine
	for step := range plan.all() {
		if inPolicy[step] {
			continue
		}
		found, err := routinesOf(ctx, conn, step.rowCalls().calls(), func(r routine, nested bool) bool {
			if slices.Contains(t.common, r.Name) || slices.Contains(t.common, r.Schema+"."+r.Name) {
				p.restricted = p.restricted || slices.Contains(s.Readers, r.Name) || !nested && len(tables) == 0
				return false
			}
			return r.Rows || !nested && step.Call != ""
		})
		if err != nil {
			return err
		}
		routines = append(routines, found...)
	}
	hidden, err := a.readBy(ctx, routines)
	if err != nil {
		return err
	}
	if len(hidden) > 0 {
		// The innermost plan makes the stamp, since it has the locks of all.
		return withPlan(ctx, conn, "", "select from "+strings.Join(hidden, " union all select from "), func(plan *node) error {
			tables, err := tablesOf(ctx, conn, plan)
			if err != nil {
				return err
			}
			return a.judge(ctx, plan, tables)
		})
	}
	p.stampSQL = fmt.Sprintf(stampSQL, arrayOf(s.Locked), len(a.versions),
		arrayOf(slices.Sorted(maps.Keys(a.versions))), arrayOf(slices.Sorted(maps.Values(a.versions))))
	return queryJSON(ctx, conn, &p.stamp, p.stampSQL)
}

// arrayOf writes numbers as an array.
func arrayOf[T uint32 | string](numbers []T) string {
	return "{" + strings.ReplaceAll(strings.Trim(fmt.Sprint(numbers), "[]"), " ", ",") + "}"
}

// readBy returns the further relations that routines name. It refuses one that may
// read others, or read them as another role or partition.
func (a audit) readBy(ctx context.Context, routines []routine) (names []string, _ error) {
	for _, r := range routines {
		a.versions[r.ID] = r.Version
		body := lex(r.Body)
		relations, err := lookUp[map[string]bool](ctx, a.conn, relationsSQL, body.relations(), r.Config)
		if err != nil {
			return nil, err
		}
		var cause string
		switch config := strings.ToLower(r.Config); {
		case !r.isSQL() && r.Immutable:
		case !r.isSQL() || body.has("execute", "call"):
			cause = "its text does not show what it reads"
		case r.Definer && (len(relations) > 0 || slices.ContainsFunc(routines, func(other routine) bool {
			return slices.ContainsFunc(body.calls(), func(c column) bool { return c.name == other.Name })
		})):
			cause = "it is security definer, so it reads as its owner"
		case body.has("set_config") || body.some(func(i int) bool { return body.is(i, "set", "reset") && body.is(i-1, ";", "begin", "then") }) ||
			strings.Contains(config, "role=") || slices.ContainsFunc(a.settings, func(name string) bool { return strings.Contains(config, strings.ToLower(name)+"=") }):
			cause = "it changes the role or a setting"
		}
		if cause != "" {
			return nil, fmt.Errorf("%w: SetPartition(%q) may not keep function %s.%s to the partition: %s; read the tables directly or in a plain function "+
				"(or, if it keeps to the partition by itself or its rows are the same for all, name it in pg.SameForAll)", errUnprotected, a.settings[0], r.Schema, r.Name, cause)
		}
		for _, name := range slices.Sorted(maps.Keys(relations)) {
			if relations[name] && !a.planned[name] {
				a.planned[name], names = true, append(names, name)
			}
		}
	}
	return names, nil
}

// unprotected says why no policy keeps a scan to the partition.
func (t tenancy) unprotected(scan *node, table table, s security) error {
	var cause string
	switch {
	case !table.Enabled:
		cause = "it has no row-level security; enable that, with a policy that reads the setting"
	case s.Exempt:
		cause = fmt.Sprintf("role %q is a superuser or has bypassrls; connect as a role that is neither", s.Role)
	case !table.Active:
		cause = fmt.Sprintf("role %q owns it; connect as another role, or alter the table to force row level security", s.Role)
	default:
		cause = "no policy that reads the setting restricts it; check the setting's spelling and the table's other policies, " +
			"read a partition through its parent, and give a view security_invoker or an owner to whom policies apply"
	}
	return fmt.Errorf("%w: SetPartition(%q) does not keep table %s.%s to the partition: %s (or, if its rows are the same for all partitions, name it in pg.SameForAll)",
		errUnprotected, t.settings[0], scan.Schema, scan.Table, cause)
}

// exposed judges the statements of one fetch together. A table without a policy
// passes as a look-up table beside a protected one, unless it too has the column
// that holds the tenant.
func (t tenancy) exposed(statements []*protection) error {
	restricted := false
	for _, p := range statements {
		restricted = restricted || p.restricted
		for _, other := range statements {
			for _, table := range other.open {
				if slices.ContainsFunc(p.tenantColumns, func(name string) bool { return slices.Contains(table.columns, name) }) {
					return table.refusal
				}
			}
		}
	}
	if restricted || len(statements) == 0 {
		return nil
	}
	for _, p := range statements {
		if len(p.open) > 0 {
			return p.open[0].refusal
		}
	}
	return fmt.Errorf("%w: SetPartition(%q) has no effect: no policy that reads the setting applies to the statement; "+
		"add one, and connect as a role that neither owns the table nor bypasses row-level security", errUnprotected, t.settings[0])
}
