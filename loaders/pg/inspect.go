package pg

import (
	"context"

	"github.com/fanin-go/fanin/loaders"
)

// sourceOf returns what every source over r has in common.
func sourceOf[K comparable, V, Row any](r *reader[K, Row], fetch func(context.Context, loaders.Batch[K]) (map[K]V, error)) loaders.Source[K, V] {
	return loaders.Source[K, V]{Fetch: fetch, Fingerprint: r.fingerprint, Check: r.check, Unshared: r.scans}
}

// inspection is what a reader knows of the tables that it reads.
type inspection struct {
	// sql is the statement of a source that has only one.
	sql string
}

// saw is told of each statement of a query function, before it runs.
func (c *lentConn[K, Row]) saw(context.Context, loan, string) error { return nil }
