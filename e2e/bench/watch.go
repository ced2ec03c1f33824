package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/fanin-go/fanin/loaders"
)

// watch returns a function that describes what the group has done since.
// Failures of Redis and fallbacks to gqlgen are always noted, because they
// change what was measured.
func watch(group *loaders.Group, verbose bool) func() []string {
	start := group.Stats()
	return func() (notes []string) {
		end := group.Stats()
		failures := end.Log.Errors - start.Log.Errors
		for i, after := range end.Loaders {
			before := start.Loaders[i]
			failures += after.Errors.Redis + after.Errors.RedisTimeout - before.Errors.Redis - before.Errors.RedisTimeout
			if note := describe(before, after); verbose && note != "" {
				notes = append(notes, fmt.Sprintf("`%s` had %s", after.Name, note))
			}
		}
		if reads := end.Log.Reads - start.Log.Reads; verbose && reads > 0 {
			notes = append(notes, fmt.Sprint(reads, " reads of the log"))
		}
		if before, after := start.Executor, end.Executor; before != nil && after != nil {
			operations, fields := after.FallbackOperations-before.FallbackOperations, after.FallbackFields-before.FallbackFields
			if operations+fields > 0 {
				notes = append(notes, fmt.Sprintf("**%d operations and %d fields were left to gqlgen**", operations, fields))
			}
		}
		if failures > 0 {
			notes = append(notes, fmt.Sprintf("**%d calls to Redis failed or timed out**", failures))
		}
		return notes
	}
}

func describe(before, after loaders.LoaderStats) string {
	var parts, reasons []string
	if batches := float64(after.Batches - before.Batches); batches > 0 {
		for _, reason := range slices.Sorted(maps.Keys(after.Reasons)) {
			if n := after.Reasons[reason] - before.Reasons[reason]; n > 0 {
				reasons = append(reasons, fmt.Sprintf("%s %.0f%%", reason, 100*float64(n)/batches))
			}
		}
		parts = append(parts, fmt.Sprintf("%.0f batches (%s) of %.1f keys, which waited %.0f µs and ran %.0f µs",
			batches, strings.Join(reasons, ", "), float64(after.SourceKeys-before.SourceKeys)/batches,
			1e6*(after.Wait.Sum-before.Wait.Sum)/batches, 1e6*(after.SourceLatency.Sum-before.SourceLatency.Sum)/batches))
	}
	if process, redis := after.ProcessHits-before.ProcessHits, after.RedisHits-before.RedisHits; process+redis > 0 {
		parts = append(parts, fmt.Sprintf("%d process and %d Redis hits", process, redis))
	}
	return strings.Join(parts, "; ")
}
