package loaders

import (
	"cmp"
	"context"
	"hash/maphash"
	"runtime"
	"sync/atomic"

	"github.com/fanin-go/fanin/internal/coherence"
	"github.com/fanin-go/fanin/internal/coverage"
	"github.com/fanin-go/fanin/internal/keys"
	"github.com/fanin-go/fanin/internal/scope"
	"github.com/fanin-go/fanin/internal/work"
)

// fetchContext ends with its batch, and has a caller's values only if the batch
// is that caller's alone.
type fetchContext struct {
	scope.Context
	*fetcher
	values    context.Context // or nil
	partition string
	by        *partitioner   // nil unless the loader is partitioned
	shared    bool           // see Batch.Shared
	gate      *coverage.Gate // nil unless its statements must be seen
	asked     atomic.Bool    // something has read the partition
	counted   atomic.Bool    // the source counts its own statements

	parts *coherence.Parts // nil unless its values, or those of a fetch around it, may be cached
	stale atomic.Bool      // it has loaded an expired value
	lone  atomic.Int32     // its direct loads of one key

	computation *computation // nil unless it is a derived loader's
	ended       bool         // belongs to the group's waits

	// A direct fetch knows the one that it runs in, and a digest of its own keys.
	outer *fetchContext
	keys  uint64
}

// fetcher is the part of a loader that its fetches know, whatever its types.
type fetcher struct {
	group      *Group
	statements atomic.Uint64
	// composed is set once a value has been made from other loaders' values.
	composed atomic.Bool
	// depends is set once a fetch has loaded, or has named what it depends on.
	depends atomic.Bool
}

type fetchKey struct{}

func (l *Loader[K, V]) newFetchContext(ctx, values context.Context, partition string) *fetchContext {
	caller := ctx
	if values != nil {
		caller = values
	}
	c := &fetchContext{fetcher: &l.fetcher, values: values, partition: partition, by: l.options.Share.by}
	c.Context.Context, c.Place = ctx, scope.From(caller)
	c.Mode, c.Driver = c.Mode|scope.InFetch, nil
	if c.outer, _ = ctx.Value(fetchKey{}).(*fetchContext); c.outer != nil {
		c.partition, c.parts = cmp.Or(partition, c.outer.partition), c.outer.parts
	}
	c.shared = l.options.Share.shared && c.Mode&scope.InTransaction == 0 || Shared(ctx)
	if l.routed && l.layers != nil && l.source.Inspect != nil && c.Mode&scope.InTransaction == 0 {
		c.gate = &l.gate
	}
	return c
}

func (c *fetchContext) Value(key any) any {
	switch key := key.(type) {
	case fetchKey:
		return c
	case scope.PartitionIgnored:
		return c.by != nil && !c.asked.Load()
	case coverage.WitnessKey:
		if c.gate == nil {
			return nil
		}
		return c.gate
	case scope.StatementsKey:
		c.counted.Store(true)
		return &c.statements
	case *partitioner:
		if key == c.by {
			return c.ask()
		}
	}
	if value := c.Context.Value(key); value != nil || c.values == nil {
		return value
	}
	return c.values.Value(key)
}

// ask returns the partition, and notes that in the fetches that it came from.
func (c *fetchContext) ask() string {
	for fetch := c; fetch != nil && fetch.partition == c.partition; fetch = fetch.outer {
		fetch.asked.Store(true)
	}
	return c.partition
}

// Partition returns, inside a fetch, the partition that is being fetched.
func Partition(ctx context.Context) string {
	if fetch, ok := ctx.Value(fetchKey{}).(*fetchContext); ok {
		return fetch.ask()
	}
	return ""
}

// Shared returns, inside a fetch, [Batch.Shared].
func Shared(ctx context.Context) bool {
	fetch, ok := ctx.Value(fetchKey{}).(*fetchContext)
	return ok && fetch.shared
}

// WithPartition returns a context in which the loaders declared with share load
// from the named partition. A fetch needs it for a loader that is partitioned in
// another way than its own.
func WithPartition(ctx context.Context, share Sharing, name string) context.Context {
	return context.WithValue(ctx, share.by, name)
}

func (l *Loader[K, V]) partitionOf(ctx context.Context) (string, error) {
	by := l.options.Share.by
	partition, named := ctx.Value(by).(string)
	if !named {
		if Partition(ctx) != "" {
			return "", l.errorf("it was called from the fetch of a loader with another Share, whose partition means nothing to it; " +
				"give both loaders the same PartitionBy value, or name the partition with loaders.WithPartition")
		}
		var err error
		if partition, err = work.Try(l.group.crew, func() (string, error) { return by.name(ctx) }); err != nil {
			return "", l.notAbsence(l.errorf("partition: %w", err))
		}
	}
	switch {
	case partition == "":
		return "", l.errorf("the partition function returned no name")
	case len(partition) > keys.MaxBytes:
		return "", l.errorf("the partition's name is longer than the limit of %d bytes", keys.MaxBytes)
	}
	return partition, nil
}

const (
	// maxDepth is how deep fetches may nest.
	maxDepth = 10_000
	// maxDirect is how many direct fetches a loader may run at once. It ends the
	// recursion of a fetch that drops its context and changes goroutine.
	maxDirect = 100_000
)

var nestingSeed = maphash.MakeSeed()

// descend refuses a direct fetch that would never end: one for the very keys of
// a fetch around it. A key that is merely among an outer fetch's is no cycle.
func (l *Loader[K, V]) descend(c *fetchContext, keys []K, running int32) error {
	for _, key := range keys {
		c.keys += maphash.Comparable(nestingSeed, key)
	}
	depth := 0
	for outer := c.outer; outer != nil; outer = outer.outer {
		if outer.keys == c.keys && outer.fetcher == c.fetcher && outer.partition == c.partition {
			return l.errorf("a cycle: its fetch loads keys that need themselves; keep the ids in the value, and load them in a resolver")
		}
		depth++
	}
	if depth >= maxDepth || running > maxDirect || running > maxDepth && stackIsDeep() {
		return l.errorf("fetches are nested too deeply, perhaps in a cycle; keep the ids in the value, and load them in a resolver")
	}
	return nil
}

// stackIsDeep tells the recursion of a fetch that drops its context from many
// fetches side by side, before the stack overflows. Each takes over ten frames.
func stackIsDeep() bool { return runtime.Callers(10*maxDepth, make([]uintptr, 1)) > 0 }
