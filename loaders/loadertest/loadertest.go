// Package loadertest tests resolvers: it swaps a loader's source for a map, and makes
// an N+1 fail.
package loadertest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fanin-go/fanin/internal/swap"
	"github.com/fanin-go/fanin/loaders"
)

// NewGroup returns a group for one test, and closes it when the test ends. Its
// sources may have a nil pool; see [Swap].
func NewGroup(t testing.TB, config loaders.Config) *loaders.Group {
	t.Helper()
	group, err := loaders.NewGroup(config)
	if err != nil {
		t.Fatal(err)
	}
	swap.Groups.Store(group, nil)
	t.Cleanup(func() {
		swap.Groups.Delete(group)
		ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
		defer cancel()
		if err := group.Close(ctx); err != nil {
			t.Error(err)
		}
	})
	return group
}

// AtMostBatches calls run, and fails the test if the group's loaders sent more
// than limit batches to their sources meanwhile. The message names each loader
// with its batches and keys. A load outside a scope counts too.
//
// Everything that the group does is counted, so run may call a handler or a test
// server. Give the test a group of its own, with cold caches: a hit makes no
// batch. Adaptive dispatch can split a level, most of all under the race
// detector, so leave room: for a list of 100, a limit of 50 still catches an N+1.
// On the level executor, [ExactBatches] needs no room.
func AtMostBatches(t testing.TB, group *loaders.Group, limit int, run func()) {
	t.Helper()
	if total, report := measure(group, run); total > limit {
		t.Errorf("batches sent to sources: %d, want at most %d%s", total, limit, report)
	}
}

// ExactBatches is [AtMostBatches] for one operation at a time on NewLevelSchema,
// and fails the test unless the loaders sent exactly want batches. A level is one
// batch for each loader, or more if it has more keys than MaxBatch.
//
// The count is the same on every run, with three exceptions:
//
//   - A resolver waits for anything but a load of its own, or loads from its own
//     goroutines, or gqlgen runs it, as under @defer.
//   - Fields that waited for different batches have children that use one loader.
//     Neither waits for the other, so their keys may or may not share a batch.
//   - The machine stops a resolver for 40 ms, which is taken for blocking. That
//     cannot happen inside [testing/synctest.Test].
func ExactBatches(t testing.TB, group *loaders.Group, want int, run func()) {
	t.Helper()
	if total, report := measure(group, run); total != want {
		t.Errorf("batches sent to sources: %d, want exactly %d%s", total, want, report)
	}
}

// measure returns how many batches run caused, and a line for each loader.
func measure(group *loaders.Group, run func()) (total int, report string) {
	before := map[string]loaders.LoaderStats{}
	for _, l := range group.Stats().Loaders {
		before[l.Name] = l
	}
	run()

	var used []usage
	for _, l := range group.Stats().Loaders {
		was := before[l.Name]
		if u := (usage{l.Name, l.Batches - was.Batches, l.SourceKeys - was.SourceKeys, l.Unscoped - was.Unscoped}); u.batches > 0 {
			total += int(u.batches)
			used = append(used, u)
		}
	}
	slices.SortStableFunc(used, func(a, b usage) int { return cmp.Compare(b.batches, a.batches) })
	var lines strings.Builder
	for _, u := range used {
		lines.WriteString("\n  " + u.String())
	}
	return total, lines.String()
}

// usage is what one loader did during a run.
type usage struct {
	loader                  string
	batches, keys, unscoped uint64
}

func (u usage) String() string {
	line := fmt.Sprintf("loader %q: batches %d, keys %d", u.loader, u.batches, u.keys)
	switch {
	case u.unscoped > 0:
		return line + " (loads outside a scope: add middleware.Scope or reqscope.Open)"
	case u.batches > 1 && u.keys == u.batches:
		return line + " (one key each, an N+1: use LoadMany or load concurrently)"
	}
	return line
}
