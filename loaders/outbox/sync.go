package outbox

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fanin-go/fanin/internal/work"
)

const (
	// syncRows is the most rows that a sync invalidates one by one.
	syncRows = 10_000
	// syncTimeout bounds a sync's reads of the outbox.
	syncTimeout = 5 * time.Second
)

// syncer invalidates what the committed rows name, without waiting for a relay. It
// takes no locks, so it also sees the rows that a relay has claimed. A row that it
// does not see has been relayed.
type syncer struct {
	reader
	rounds              work.Rounds[struct{}]
	rowsSQL, backlogSQL string
	// sent has the rows that the last round found. Each write of a busy service
	// would otherwise be invalidated again by every write that follows it closely.
	// It belongs to the running round.
	sent map[rowName]bool
}

// rowName tells rows apart well enough: those of one transaction appear together.
type rowName struct {
	transaction uint32
	written     int64
}

func newSyncer(r reader) *syncer {
	s := &syncer{
		reader: r,
		// The outer join gives an empty outbox one row, which says where it was read.
		rowsSQL: fmt.Sprintf(`select pg_is_in_recovery(), o.xmin, written, kind, old_id, new_id from (select) one
			left join (select xmin, * from %s where version = %d order by written limit %d) o on true`, r.changes, format, syncRows+1),
		backlogSQL: fmt.Sprintf("select distinct kind, null::text[], null::text[] from %s where version = %d", r.changes, format),
	}
	s.rounds.Run = func() (none struct{}, err error) { return none, s.round() }
	return s
}

func (s *syncer) sync(ctx context.Context) error {
	if _, err := s.rounds.Next(ctx); err != nil {
		return fmt.Errorf("outbox: sync: %w", err)
	}
	return nil
}

func (s *syncer) round() error {
	ctx, cancel := context.WithTimeout(context.Background(), syncTimeout)
	defer cancel()
	changes, found, err := s.unsent(ctx)
	if err != nil {
		return err
	}
	targets, err := s.targets(ctx, s.db, changes)
	if err == nil {
		err = s.group.Invalidate(ctx, targets...)
	}
	if err == nil {
		s.sent = found
	}
	return err
}

func (s *syncer) unsent(ctx context.Context) (changes []change, found map[rowName]bool, err error) {
	var (
		standby     bool
		transaction *uint32
		written     *time.Time
		c           change
	)
	found = map[rowName]bool{}
	rows, _ := s.db.Query(ctx, s.rowsSQL)
	tag, err := pgx.ForEachRow(rows, []any{&standby, &transaction, &written, &c.Kind, &c.OldID, &c.NewID}, func() error {
		if written == nil {
			return nil
		}
		name := rowName{*transaction, written.UnixMicro()}
		// On a subscriber, a row for a whole kind can stand for later writes too.
		if found[name] = true; !s.sent[name] || c.OldID == nil && c.NewID == nil {
			changes = append(changes, c)
		}
		return nil
	})
	switch {
	case err != nil:
		return nil, nil, err
	case standby:
		s.db.Reset()
		return nil, nil, errStandby
	case tag.RowsAffected() > syncRows:
		rows, _ = s.db.Query(ctx, s.backlogSQL)
		changes, err = pgx.CollectRows(rows, pgx.RowToStructByPos[change])
	}
	return changes, found, err
}
