package outbox

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// lookEvery is how often a relay reads the catalog.
	lookEvery = 500 * time.Millisecond
	// lease is how long after a relay's last sign of life a subscriber's triggers
	// record ids. After it they record whole kinds, so a lapse loses nothing.
	lease = 5 * time.Second
	// mendPause follows a failure to mend, which may have held up writers.
	mendPause = 5 * time.Second
)

// watcher finds in the catalog the changes that fire no trigger, and records
// them in the outbox. It belongs to one relay's goroutine.
type watcher struct {
	*Outbox
	db     *pgxpool.Pool
	logger *slog.Logger

	shapesSQL string
	last      map[string]sight // by rule
	mendAfter time.Time
}

// sight is a rule as one look finds it. See catalog.sql.tmpl.
type sight struct {
	Rule         string
	Kind         *string // nil for partitions
	Table, Shape string
	Blind        bool
}

func newWatcher(o *Outbox, db *pgxpool.Pool, logger *slog.Logger) *watcher {
	return &watcher{Outbox: o, db: db, logger: logger, shapesSQL: o.render("shapes"), last: map[string]sight{}}
}

// look records the kind of each rule that is blind or has changed its shape.
func (w *watcher) look(ctx context.Context) error {
	if len(w.config.Rules) == 0 {
		return nil
	}
	var (
		sights             []sight
		stores, subscribes bool
	)
	err := transact(ctx, w.db, func(tx pgx.Tx) error {
		const facts = `select has_table_privilege(to_regclass($1), 'update') is true, exists (select from pg_subscription_rel)`
		err := tx.QueryRow(ctx, facts, w.watch).Scan(&stores, &subscribes)
		if err != nil {
			return err
		}
		if !stores {
			sights, err = w.compareWithLast(ctx, tx)
			return err
		}
		if sights, err = w.compareWithStored(ctx, tx); err != nil || !subscribes {
			return err
		}
		return w.renewLease(ctx, tx)
	})
	if err != nil {
		return fmt.Errorf("watch the catalog: %w", err)
	}
	for _, s := range sights {
		if s.Blind && !w.last[s.Rule].Blind {
			w.logger.Warn("fanin: the outbox's triggers miss some writes to a table, so its kind is invalidated twice a second; if that lasts, apply the outbox's SQL", "table", s.Table)
		}
		w.last[s.Rule] = s
		if s.Blind && stores {
			w.mend(ctx, s)
		}
	}
	return nil
}

// compareWithStored also finds what changed while no relay ran. It passes over
// retired rules.
func (w *watcher) compareWithStored(ctx context.Context, tx pgx.Tx) ([]sight, error) {
	type comparison struct {
		sight
		Changed bool
	}
	rows, _ := tx.Query(ctx, fmt.Sprintf(`select seen.*, seen.shape is distinct from stored.shape
		from (%s) seen left join %s stored on stored.rule = seen.name
		where stored.rule is null or stored.shape is not null or not seen.blind order by seen.name`, w.shapesSQL, w.watch))
	comparisons, err := pgx.CollectRows(rows, pgx.RowToStructByPos[comparison])
	if err != nil {
		return nil, err
	}
	var sights []sight
	for _, c := range comparisons {
		sights = append(sights, c.sight)
		if c.Changed {
			// Of the relays that see one change, the first records it.
			tag, err := tx.Exec(ctx, "insert into "+w.watch+` as stored (rule, shape) values ($1, $2)
				on conflict (rule) do update set shape = excluded.shape where stored.shape is distinct from excluded.shape`, c.Rule, c.Shape)
			if err != nil {
				return nil, err
			}
			c.Changed = tag.RowsAffected() > 0
		}
		if c.Changed || c.Blind {
			if err := w.record(ctx, tx, c.sight); err != nil {
				return nil, err
			}
		}
	}
	return sights, nil
}

// compareWithLast serves an outbox with nowhere to store shapes. Its first look
// cannot tell what came before, and so records every kind.
func (w *watcher) compareWithLast(ctx context.Context, tx pgx.Tx) ([]sight, error) {
	rows, _ := tx.Query(ctx, w.shapesSQL)
	sights, err := pgx.CollectRows(rows, pgx.RowToStructByPos[sight])
	if err != nil {
		return nil, err
	}
	for _, s := range sights {
		if s.Blind || s.Shape != w.last[s.Rule].Shape {
			if err := w.record(ctx, tx, s); err != nil {
				return nil, err
			}
		}
	}
	return sights, nil
}

func (w *watcher) record(ctx context.Context, tx pgx.Tx, s sight) error {
	_, err := tx.Exec(ctx, fmt.Sprintf("insert into %s (version, kind) values (%d, $1)", w.changes, format), s.Kind)
	return err
}

// renewLease tells a subscriber's triggers that their rows are being relayed.
func (w *watcher) renewLease(ctx context.Context, tx pgx.Tx) error {
	_, err := tx.Exec(ctx, fmt.Sprintf(`update %[1]s set relayed = clock_timestamp() where rule in (
		select rule from %[1]s where relayed is null or relayed < clock_timestamp() - interval '%d ms' for update skip locked)`,
		w.watch, (lease/4).Milliseconds()))
	return err
}

// mend asks the rule's owner to restore its triggers. A failure costs only
// speed, since the rule stays blind.
func (w *watcher) mend(ctx context.Context, s sight) {
	if time.Now().Before(w.mendAfter) {
		return
	}
	err := transact(ctx, w.db, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, fmt.Sprintf("select %s.%s_mend()", w.schema, s.Rule))
		return err
	})
	if err != nil {
		w.mendAfter = time.Now().Add(mendPause)
		w.logger.Warn("fanin: the outbox's triggers could not be restored; apply the outbox's SQL", "table", s.Table, "error", err)
	}
}
