package outbox

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/fanin-go/fanin/cache"
)

// foldRows is the most rows that one survey folds.
const foldRows = 200_000

// survey measures the backlog, folds it if it is too long, and registers the
// group's partitioned kinds.
func (r *relay) survey(ctx context.Context) error {
	var foreign int64
	measure := fmt.Sprintf(`select count(*), count(*) filter (where version <> %d),
		greatest(extract(epoch from clock_timestamp() - min(written)) * 1000, 0)::float8 from %s`, format, r.changes)
	if err := r.db.QueryRow(ctx, measure).Scan(&r.stats.Pending, &foreign, &r.stats.LagMs); err != nil {
		return err
	}
	if foreign > 0 {
		r.group.Logger().Warn("fanin: the outbox has rows of a format that this release does not know; they wait for one that does", "rows", foreign)
	}
	if r.stats.Pending-foreign > int64(r.config.MaxPending) {
		if err := r.fold(ctx); err != nil {
			return err
		}
	}
	return r.register(ctx)
}

// fold replaces rows with one for each of their kinds.
func (r *relay) fold(ctx context.Context) error {
	r.group.Logger().Warn("fanin: the outbox is too long, so whole kinds will be invalidated", "rows", r.stats.Pending)
	return transact(ctx, r.db, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, fmt.Sprintf(`with gone as (%s returning kind, written)
			insert into %s (version, kind, written) select %d, kind, min(written) from gone group by kind`,
			r.deleteOldest(foldRows), r.changes, format))
		return err
	})
}

// register tells other relays which kinds have partitions. No target covers all
// partitions, so a relay invalidates those kinds instead, and its own release
// may not have them all.
func (r *relay) register(ctx context.Context) error {
	kinds := r.partitionedKinds()
	if slices.Equal(kinds, r.registered) {
		return nil
	}
	rows, _ := r.db.Query(ctx, "insert into "+r.kinds+" select unnest($1::text[]) on conflict do nothing returning kind", kinds)
	added, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (cache.Target, error) {
		kind, err := pgx.RowTo[string](row)
		return wholeKind(kind), err
	})
	if err != nil {
		return err
	}
	r.registered = kinds
	if len(added) == 0 {
		return nil
	}
	// Another relay may have just passed over them. The group retries a failure.
	return r.group.Invalidate(ctx, added...)
}
