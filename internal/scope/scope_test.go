package scope_test

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/fanin-go/fanin/internal/scope"
	"github.com/fanin-go/fanin/reqscope"
)

func scopeOf(ctx context.Context) *scope.Scope { return scope.From(ctx).Scope }

func modeOf(ctx context.Context) scope.Mode { return scope.From(ctx).Mode }

func TestOnlyTheOpenerClosesAScope(t *testing.T) {
	outer, done := reqscope.Open(t.Context())
	defer done()
	_, reusedDone := reqscope.Open(outer)
	inner, innerDone := reqscope.OpenNew(outer)
	slot := scope.Slot[*tally]{New: func(*scope.Scope) *tally { return &tally{} }}
	want := []scope.State{slot.Get(scopeOf(inner)), slot.Get(scopeOf(outer))}
	if !slices.Equal(slices.Collect(scope.Enclosing(reqscope.Disable(inner))), want) {
		t.Error("OpenNew did not make a child scope")
	}
	reusedDone()
	innerDone()
	if scopeOf(outer) == nil || scopeOf(inner) != nil {
		t.Error("want the outer scope open and the inner one closed")
	}
}

func TestNewScopesInheritModesButNotStreaming(t *testing.T) {
	stream, done := scope.Open(reqscope.Disable(scope.With(t.Context(), scope.Current)), scope.Streaming)
	defer done()
	event, eventDone := reqscope.Open(stream)
	defer eventDone()
	if scopeOf(event) == scopeOf(stream) || modeOf(event) != scope.Disabled|scope.Current {
		t.Errorf("mode %b; want a scope of its own that is disabled and current", modeOf(event))
	}
	if mode := modeOf(reqscope.Enable(event)); mode != scope.Current {
		t.Errorf("Enable left mode %b", mode)
	}
}

type tally struct {
	scope.Link
	resets, closes int
}

func (t *tally) Reset() { t.resets++ }
func (t *tally) Close() { t.closes++ }

func TestRacingFirstUsesShareOneState(t *testing.T) {
	ctx, done := reqscope.Open(t.Context())
	slot := scope.Slot[*tally]{New: func(*scope.Scope) *tally { return &tally{} }}
	other := slot
	var states [32]*tally
	var wg sync.WaitGroup
	for i := range states {
		wg.Go(func() { states[i] = slot.Get(scopeOf(ctx)) })
	}
	wg.Wait()
	if other.Get(scopeOf(ctx)) == states[0] {
		t.Error("two slots share a state")
	}
	scope.Forget(ctx)
	done()
	done()
	for _, state := range states {
		if state != states[0] || state.resets != 1 || state.closes != 1 {
			t.Fatalf("got %+v, want one state that was reset once and closed once", state)
		}
	}
}
