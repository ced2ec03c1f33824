// Package tally carries the level executor's counts to the gqlgen extension.
package tally

import "sync/atomic"

// Counts is embedded in a level schema.
type Counts struct {
	Operations, FallbackOperations, FallbackFields atomic.Uint64
}

// Tally returns c, so that a schema can be asked for it.
func (c *Counts) Tally() *Counts { return c }
