package pg

import (
	"context"
	"fmt"
	"maps"
	"slices"
)

// Planning has locked every view that the statement reads, and every table.
const definitionsSQL = `select pg_catalog.json_agg(pg_catalog.json_build_object(
	'Name', pg_catalog.format('%I.%I', n.nspname, c.relname), 'Secured', c.relrowsecurity,
	'Text', pg_catalog.concat(pg_catalog.pg_get_viewdef(c.oid), (
		select pg_catalog.string_agg(';' || pg_catalog.pg_get_expr(polqual, polrelid), '' order by polname) from pg_catalog.pg_policy where polrelid = c.oid))))
from pg_catalog.pg_class c join pg_catalog.pg_namespace n on n.oid = c.relnamespace
where c.relkind in ('r', 'p', 'v') and c.oid in (select relation from pg_catalog.pg_locks where pid = pg_catalog.pg_backend_pid() and relation >= 16384)`

// define notes the views, policies and functions behind a statement that has just
// been planned. It returns its text, followed by that of the views and policies.
func (s *survey) define(ctx context.Context, text tokens) (tokens, error) {
	var relations []struct {
		Name, Text string
		Secured    bool
	}
	if err := queryJSON(ctx, s.conn, &relations, definitionsSQL); err != nil {
		return nil, err
	}
	found := map[string]string{}
	for _, r := range relations {
		found[r.Name], text = fmt.Sprint(r.Secured, r.Text), slices.Concat(text, lex(";"+r.Text))
	}
	// The plan has no trace of a function that it has inlined.
	routines, err := routinesOf(ctx, s.conn, text.calls(), everyRoutine)
	for _, r := range routines {
		found[fmt.Sprint(r.Schema, ".", r.Name, r.Arguments)] = r.Config + r.Body
	}
	maps.Copy(found, s.reading.Definitions)
	s.reading.Definitions = found
	return text, err
}
