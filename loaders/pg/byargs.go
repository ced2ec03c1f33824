package pg

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/internal/keys"
	"github.com/fanin-go/fanin/loaders"
)

// ManyByArgs is [ManyFunc] for SQL that depends on a field's arguments. It calls
// query once for each set of arguments in a batch, with the parents that share it.
// parent says whose a row is.
func ManyByArgs[ID, Args comparable, Row any](db *pgxpool.Pool, query func(ctx context.Context, conn Conn, ids []ID, args Args) ([]Row, error), parent func(*Row) ID, options ...Option) loaders.Source[loaders.Key[ID, Args], []*Row] {
	type key = loaders.Key[ID, Args]
	idsOf := func(group []key) []ID {
		ids := make([]ID, len(group))
		for i := range group {
			ids[i] = group[i].ID
		}
		return ids
	}
	r := newFunction(db, func(ctx context.Context, conn Conn, group []key) ([]Row, error) {
		return query(ctx, conn, idsOf(group), group[0].Args)
	}, options)
	r.require(query != nil, "the query function is nil")
	r.require(parent != nil, needsKey)
	readGroup := r.read
	r.read = func(ctx context.Context, batch []key, partition string) (all result[key, Row], _ error) {
		for args, group := range keys.GroupBy(batch, func(k key) Args { return k.Args }) {
			found, err := readGroup(ctx, group, partition)
			if err != nil {
				return result[key, Row]{}, err
			}
			for _, row := range found.rows {
				all.rows, all.keys = append(all.rows, row), append(all.keys, key{ID: parent(row), Args: args})
			}
		}
		return all, nil
	}
	return lists(r, func(batch loaders.Batch[key], found result[key, Row], i int) key {
		return batch.Canonical(found.keys[i])
	})
}
