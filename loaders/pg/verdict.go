package pg

import (
	"context"
	"sync"

	"github.com/jackc/pgx/v5"
)

// verdict is what a statement's plan says of it.
type verdict struct {
	// mixes has the refusal for each parameter that must not hold the keys.
	mixes map[int]error
	// protection is nil without SetPartition.
	protection *protection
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
func (t tenancy) judge(ctx context.Context, conn *pgx.Conn, sql, partition string) (*verdict, error) {
	v, text := &verdict{mixes: map[int]error{}}, lex(sql)
	if !t.secured() && (!text.isQuery() || !text.mayMixKeys()) {
		return v, nil
	}
	// The planner calls current_setting for its estimates.
	return v, withPlan(ctx, conn.PgConn(), t.set(partition), sql, func(plan *node) error {
		tables, err := tablesOf(ctx, conn.PgConn(), plan)
		if err != nil {
			return err
		}
		for _, token := range text {
			if n := token.parameter(); n > 0 {
				if err := mixes(text, plan, tables, n); err != nil {
					v.mixes[n] = err
				}
			}
		}
		if t.secured() {
			v.protection, err = t.protect(ctx, conn.PgConn(), plan, tables)
		}
		return err
	})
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
