package level

import (
	"context"
	"fmt"

	"github.com/99designs/gqlgen/graphql"
)

// The bounds that the tests hold the engine to.
const (
	LongestStall = longestStall
	MaxParked    = maxParked
	MaxPlanBytes = maxPlanBytes
)

// SetWorkerLimit spares generating the test schema once for each limit.
func SetWorkerLimit(s graphql.ExecutableSchema, limit int32) { s.(*schema).workerLimit = limit }

// OmitPanicHandler does the same for that setting.
func OmitPanicHandler(s graphql.ExecutableSchema) { s.(*schema).recovers = false }

// Operation is the scheduler of one operation.
type Operation = *operation

// OperationOf returns the operation that gave a resolver its context.
func OperationOf(ctx context.Context) Operation { return ctx.Value(nodeKey{}).(*node).env.op }

// Leftovers describes what a finished operation still counts or has set, if anything.
func (op *operation) Leftovers() string {
	op.mu.Lock()
	defer op.mu.Unlock()
	counts := [...]int{op.running, op.starting, op.coming, op.roots, op.parked, op.loose, op.blocking, len(op.waits), len(op.waves), len(op.groups)}
	if timer := op.timer != nil && op.timer.Stop(); timer || counts != [len(counts)]int{} {
		return fmt.Sprintf("the counts %v, and a timer: %t", counts, timer)
	}
	return ""
}
