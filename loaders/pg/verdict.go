package pg

import (
	"context"
	"errors"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// verdict is what a statement's plan says of it.
type verdict struct {
	// mixes has the refusal for each parameter that must not hold the keys.
	mixes map[int]error
	// protection is nil without SetPartition.
	protection *protection
	// shared is set if it holds for a fetch whose rows may be cached.
	shared bool
}

// maxVerdicts bounds the memory for a function that writes new SQL for each batch.
const maxVerdicts = 1024

// verdicts keeps a source's statements from being planned for every fetch.
type verdicts struct {
	mu    sync.RWMutex // guards bySQL
	bySQL map[string]*verdict
}

func (vs *verdicts) get(sql string) *verdict {
	vs.mu.RLock()
	defer vs.mu.RUnlock()
	return vs.bySQL[sql]
}

func (vs *verdicts) put(sql string, v *verdict) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	if vs.bySQL == nil || len(vs.bySQL) >= maxVerdicts {
		vs.bySQL = map[string]*verdict{}
	}
	vs.bySQL[sql] = v
}

// forget follows every refusal, so that a mended database needs no restart.
func (vs *verdicts) forget() {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	vs.bySQL = nil
}

// judge asks Postgres about a statement, unless its text is harmless. It needs
// the connection to itself.
func (t tenancy) judge(ctx context.Context, pgxConn *pgx.Conn, sql, partition string, shared bool) (*verdict, error) {
	v, text, conn := &verdict{mixes: map[int]error{}, shared: shared}, lex(sql), pgxConn.PgConn()
	underPolicy := false
	if shared && !t.secured() && text.isQuery() && !text.has("set_config") {
		if err := queryJSON(ctx, conn, &underPolicy, underPolicySQL); err != nil {
			return nil, err
		}
	}
	needsPlan := t.secured() || text.isQuery() && text.mayMixKeys()
	if !needsPlan && !underPolicy {
		return v, nil
	}
	// The planner calls current_setting for its estimates.
	err := withPlan(ctx, conn, text.planning()+t.set(partition), sql, func(plan *node) error {
		tables, err := tablesOf(ctx, conn, plan)
		if err != nil {
			return err
		}
		judged := map[int]bool{0: true}
		for _, token := range text {
			if n := token.parameter(); !judged[n] {
				judged[n] = true
				refusal, err := mixesAnywhere(ctx, conn, text, plan, tables, n, 0)
				if err != nil {
					return err
				}
				if refusal != nil {
					v.mixes[n] = refusal
				}
			}
		}
		switch {
		case t.secured():
			v.protection, err = t.protect(ctx, conn, text, plan, tables)
		case underPolicy:
			refusal, failure := unsetSetting(ctx, conn, plan, tables)
			err = errors.Join(refusal, failure)
		}
		return err
	})
	if _, unplanned := errors.AsType[*pgconn.PgError](err); unplanned && !needsPlan && !unavailable(err) {
		return v, nil // it may run all the same, in a mode that does not prepare it
	}
	return v, err
}

// confirm takes the answer to stampSQL. That goes after the statement, whose locks
// keep its tables as they were until the transaction ends.
func (p *protection) confirm(row pgx.Row) error {
	var stamp string
	if err := row.Scan(&stamp); err != nil {
		return err
	}
	if stamp != `"`+p.stamp+`"` {
		return errChanged
	}
	return nil
}
