package outbox

import (
	"context"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/keys"
	"github.com/fanin-go/fanin/loaders"
)

// reader turns an outbox's rows into a group's targets, on a connection of its own.
type reader struct {
	*Outbox
	db    *pgxpool.Pool
	group *loaders.Group
}

type querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// change is a row of the outbox.
type change struct {
	Kind         *string // nil for partitions
	OldID, NewID []string
}

// targets returns what the changes invalidate, with nothing twice.
func (r reader) targets(ctx context.Context, db querier, changes []change) ([]cache.Target, error) {
	set := make(map[cache.Target]bool, len(changes))
	allPartitions := false
	for _, c := range changes {
		switch {
		case c.OldID != nil || c.NewID != nil:
			r.addID(set, c.Kind, c.OldID)
			r.addID(set, c.Kind, c.NewID)
		case c.Kind != nil:
			set[wholeKind(*c.Kind)] = true
		default:
			allPartitions = true
		}
	}
	if allPartitions {
		kinds, err := r.allPartitionedKinds(ctx, db)
		if err != nil {
			return nil, err
		}
		for _, kind := range kinds {
			set[wholeKind(kind)] = true
		}
	}
	return slices.DeleteFunc(slices.Collect(maps.Keys(set)), func(t cache.Target) bool {
		return t.Level == cache.Entity && set[wholeKind(t.Name)]
	}), nil
}

func (r reader) addID(set map[cache.Target]bool, kind *string, id []string) {
	switch {
	case len(id) == 0:
	case kind != nil:
		if last := len(id) - 1; id[last] == byteaMark {
			id = id[:last]
		}
		target, err := r.group.Entity(*kind, id...)
		if err != nil {
			r.group.Logger().Warn("fanin: the outbox has an id that no loader here can read, so its whole kind is invalidated", "kind", *kind, "error", err)
			target = wholeKind(*kind)
		}
		set[target] = true
	case id[0] != "" && len(id[0]) <= keys.MaxBytes: // no load has any other partition
		set[cache.Target{Level: cache.Partition, Name: id[0]}] = true
	}
}

func wholeKind(kind string) cache.Target { return cache.Target{Level: cache.Kind, Name: kind} }

func (r reader) partitionedKinds() []string {
	var kinds []string
	for _, loader := range r.group.Loaders() {
		if loader.Share.Partitioned() {
			kinds = append(kinds, loader.Kind)
		}
	}
	slices.Sort(kinds)
	return slices.Compact(kinds)
}

func (r reader) allPartitionedKinds(ctx context.Context, db querier) ([]string, error) {
	rows, _ := db.Query(ctx, "select kind from "+r.kinds)
	return pgx.AppendRows(r.partitionedKinds(), rows, pgx.RowTo[string])
}
