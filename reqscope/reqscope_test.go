package reqscope_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/fanin-go/fanin/reqscope"
)

func Example() {
	job, done := reqscope.Open(context.Background())
	nested, _ := reqscope.Open(job)
	fmt.Println(scopeOf(nested) == scopeOf(job))
	done()
	fmt.Println(scopeOf(job) == nil)
	// Output:
	// true
	// true
}

func scopeOf(ctx context.Context) *reqscope.Scope {
	scope, _ := reqscope.From(ctx)
	return scope
}

func modeOf(ctx context.Context) reqscope.Mode {
	_, mode := reqscope.From(ctx)
	return mode
}

func TestOnlyTheOpenerClosesAScope(t *testing.T) {
	outer, done := reqscope.Open(t.Context())
	defer done()
	_, reusedDone := reqscope.Open(outer)
	inner, innerDone := reqscope.OpenNew(outer)
	if !slices.Equal(slices.Collect(reqscope.Enclosing(reqscope.Disable(inner))), []*reqscope.Scope{scopeOf(inner), scopeOf(outer)}) {
		t.Error("OpenNew did not make a child scope")
	}
	reusedDone()
	innerDone()
	if scopeOf(outer) == nil || scopeOf(inner) != nil {
		t.Error("want the outer scope open and the inner one closed")
	}
}

func TestNewScopesInheritModesButNotStreaming(t *testing.T) {
	stream, done := reqscope.OpenStream(reqscope.Disable(reqscope.With(t.Context(), reqscope.Mutating)))
	defer done()
	event, eventDone := reqscope.Open(stream)
	defer eventDone()
	if scopeOf(event) == scopeOf(stream) || modeOf(event) != reqscope.Disabled|reqscope.Mutating {
		t.Errorf("mode %b; want a scope of its own that is disabled and mutating", modeOf(event))
	}
	if mode := modeOf(reqscope.Enable(event)); mode != reqscope.Mutating {
		t.Errorf("Enable left mode %b", mode)
	}
}

type tally struct{ resets, closes int }

func (t *tally) Reset() { t.resets++ }
func (t *tally) Close() { t.closes++ }

func TestRacingFirstUsesShareOneState(t *testing.T) {
	ctx, done := reqscope.Open(t.Context())
	slot := reqscope.Slot[*tally]{New: func(*reqscope.Scope) *tally { return &tally{} }}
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
	scopeOf(ctx).Reset()
	done()
	done()
	for _, state := range states {
		if state != states[0] || *state != (tally{1, 1}) {
			t.Fatalf("got %+v, want one state that was reset once and closed once", state)
		}
	}
}
