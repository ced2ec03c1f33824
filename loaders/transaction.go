package loaders

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/scope"
)

// Transaction holds invalidations until a database transaction commits. It is
// for adapters; see packages pg and sqldb.
type Transaction struct {
	outer      context.Context
	parent     *Transaction // the one that encloses it, if any
	savepoint  bool
	closeScope func()

	mu    sync.Mutex  // guards the fields below
	ended atomic.Bool // also read by the parent, which must not take mu
	held  map[*Group][]cache.Target
	// savepoints has those that may still be open. They commit with it, as in SQL.
	savepoints []*Transaction
}

type transactionKey struct{}

// Begin returns the context of a transaction, or of a savepoint if ctx is
// already in one. Loads under it batch only with each other, use no memo,
// flight or layer, and pass its values to their fetch.
func Begin(ctx context.Context) (context.Context, *Transaction) {
	inner, t := BeginIndependent(ctx)
	t.savepoint = true
	t.parent.adopt(t)
	return inner, t
}

// adopt gives a savepoint to the innermost transaction that is still open.
func (t *Transaction) adopt(savepoint *Transaction) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended.Load() {
		t.parent.adopt(savepoint)
		return
	}
	t.savepoints = append(slices.DeleteFunc(t.savepoints, func(s *Transaction) bool { return s.ended.Load() }), savepoint)
}

// BeginIndependent is like [Begin], for a transaction that commits on its own
// even if ctx is in another. That other one is given its invalidations too,
// however it ends, since the writes that they follow may have been made there.
func BeginIndependent(ctx context.Context) (context.Context, *Transaction) {
	t := &Transaction{outer: ctx, held: map[*Group][]cache.Target{}}
	t.parent, _ = ctx.Value(transactionKey{}).(*Transaction)
	inner, closeScope := scope.Open(ctx, scope.InTransaction)
	t.closeScope = closeScope
	return context.WithValue(inner, transactionKey{}, t), t
}

// Commit sends the held invalidations, or for a savepoint hands them to its
// transaction, and makes the enclosing scopes forget what they have loaded.
// Call it after the database's commit; if that one's outcome is unknown, call
// [Transaction.CommitInDoubt].
func (t *Transaction) Commit(ctx context.Context) error {
	due := map[*Group][]cache.Target{}
	t.commit(due)
	return t.send(ctx, due)
}

// commit ends t and its savepoints, and adds what must be sent now to due.
func (t *Transaction) commit(due map[*Group][]cache.Target) {
	all, savepoints := t.end()
	for _, savepoint := range savepoints {
		savepoint.commit(due)
	}
	for g, targets := range all {
		if held := t.parent.hold(g, targets); !held || !t.savepoint {
			due[g] = append(due[g], targets...)
		}
	}
}

func (t *Transaction) send(ctx context.Context, due map[*Group][]cache.Target) error {
	var errs []error
	for g, targets := range due {
		errs = append(errs, g.invalidateNow(ctx, targets))
	}
	// Triggers may invalidate in place of the program, and they reach no memo.
	scope.Forget(t.outer)
	return errors.Join(errs...)
}

// Rollback forgets the held invalidations. After Commit it does nothing.
func (t *Transaction) Rollback() {
	all, savepoints := t.end()
	for _, savepoint := range savepoints {
		t.parent.adopt(savepoint) // it may be on another database, and still stand
	}
	for g, targets := range all {
		if !t.savepoint {
			t.parent.hold(g, targets)
		}
	}
}

func (t *Transaction) end() (map[*Group][]cache.Target, []*Transaction) {
	t.closeScope()
	t.mu.Lock()
	defer t.mu.Unlock()
	held, savepoints := t.held, t.savepoints
	t.held, t.savepoints = nil, nil
	t.ended.Store(true)
	return held, savepoints
}

// hold gives targets to the innermost transaction that is still open, if any.
func (t *Transaction) hold(g *Group, targets []cache.Target) bool {
	if t == nil {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended.Load() {
		// An independent transaction's writes are visible now.
		return t.parent.hold(g, targets) && t.savepoint
	}
	t.held[g] = append(t.held[g], targets...)
	return true
}

func holdUntilCommit(ctx context.Context, g *Group, targets []cache.Target) bool {
	t, _ := ctx.Value(transactionKey{}).(*Transaction)
	return t.hold(g, targets)
}
