package pg

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/fanin-go/fanin/internal/keys"
)

// forgedCursor is the place of the one row of a key whose cursor Postgres cannot read.
const forgedCursor = "forged"

// readSifted is readShapes without the keys whose cursors Postgres refuses. A level
// shares one cursor, which a search among the keys would find once for each parent.
func (p *pager[K, Row]) readSifted(ctx context.Context, batch []PageKey[K], partition string) (found result[PageKey[K], pageRow[Row]], err error) {
	if found, err = p.readShapes(ctx, batch, partition); !blamesValue(err) || errors.Is(err, errValuer) {
		return found, err
	}
	var probes []pageRequest[K]
	for cursors, group := range keys.GroupBy(batch, PageKey[K].cursors) {
		if r, err := p.request(group[0]); err == nil && cursors.After+cursors.Before != "" {
			r.size = -1
			probes = append(probes, r)
		}
	}
	forged := map[PageKey[K]]bool{}
	for _, group := range keys.GroupBy(probes, func(r pageRequest[K]) shape { return r.shape }) {
		if err := p.findForged(ctx, group, partition, forged); err != nil {
			return found, err
		}
	}
	if len(forged) == 0 {
		return found, err
	}
	isForged := func(key PageKey[K]) bool { return forged[key.cursors()] }
	found, err = p.readShapes(ctx, slices.DeleteFunc(slices.Clone(batch), isForged), partition)
	for _, key := range batch {
		if isForged(key) {
			found.rows, found.keys = append(found.rows, &pageRow[Row]{place: forgedCursor}), append(found.keys, key)
		}
	}
	return found, err
}

func (k PageKey[K]) cursors() PageKey[K] {
	return PageKey[K]{Sort: k.Sort, After: k.After, Before: k.Before}
}

// findForged halves cursors of one shape. It sends them with no parents, and with
// sizes that make the limits zero, so that nothing else can fail.
func (p *pager[K, Row]) findForged(ctx context.Context, probes []pageRequest[K], partition string, forged map[PageKey[K]]bool) error {
	args, err := p.arguments(probes, partition)
	if err != nil {
		return err
	}
	for part := range p.query.arrays.plan.Parts() {
		args[part] = "{}"
	}
	s := statement[PageKey[K], pageRow[Row]]{reader: p.reader, sql: p.sql(probes[0].shape)}
	err = s.send(ctx, partition, args, func(rows pgx.Rows) error {
		rows.Close()
		return rows.Err()
	})
	switch {
	case !blamesValue(err):
		return err
	case len(probes) == 1:
		forged[probes[0].key.cursors()] = true
		return nil
	}
	if err := p.findForged(ctx, probes[:len(probes)/2], partition, forged); err != nil {
		return err
	}
	return p.findForged(ctx, probes[len(probes)/2:], partition, forged)
}
