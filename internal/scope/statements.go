package scope

import (
	"context"
	"sync/atomic"
)

// StatementsKey is a context key. In a fetch its value is the loader's count of
// statements, and whoever asks for it takes over the counting.
type StatementsKey struct{}

// Statements returns the count that a source adds its statements to.
func Statements(ctx context.Context) *atomic.Uint64 {
	if count, ok := ctx.Value(StatementsKey{}).(*atomic.Uint64); ok {
		return count
	}
	return new(atomic.Uint64) // a source that is called without a loader
}
