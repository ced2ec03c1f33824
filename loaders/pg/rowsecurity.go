package pg

import (
	"context"
	"errors"
	"fmt"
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
func (t tenancy) protect(ctx context.Context, conn *pgconn.PgConn, plan *node, tables map[string]table) (*protection, error) {
	opaque := plan == nil
	for step := range plan.all() {
		opaque = opaque || step.Function != "" && step.Schema != "pg_catalog"
	}
	s, err := securityOf(ctx, conn, t.settings, opaque)
	if err != nil {
		return nil, err
	}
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

	// The plan does not show what a function reads. Some policy must apply, at least.
	p := &protection{restricted: len(s.Applied) > 0}
	for scan := range plan.tables() {
		table := tables[scan.Alias]
		switch term := slices.IndexFunc(scan.terms, restricts); {
		case term >= 0:
			p.restricted = true
			own := slices.DeleteFunc(scan.terms[term].columns(), func(c column) bool { return c.alias != scan.Alias })
			if len(own) == 1 && own[0].name != "id" {
				p.tenantColumns = append(p.tenantColumns, own[0].name)
			}
		case slices.ContainsFunc(table.Names, func(name string) bool { return slices.Contains(t.common, name) }):
		case table.Policy:
			return nil, t.unprotected(scan, table, s)
		default:
			p.open = append(p.open, openTable{table.Columns, t.unprotected(scan, table, s)})
		}
	}

	ids := strings.ReplaceAll(strings.Trim(fmt.Sprint(append(s.Locked, s.Applied...)), "[]"), " ", ",")
	p.stampSQL = fmt.Sprintf(stampSQL, "{"+ids+"}")
	return p, queryJSON(ctx, conn, &p.stamp, p.stampSQL)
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
