package loaders

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/keys"
	"github.com/fanin-go/fanin/internal/scope"
)

// Invalidate drops the keys' entities from every layer of every instance: in
// all loaders of the kind, all partitions, and with all arguments. Call it
// after the commit; inside a transaction it waits for the commit by itself.
//
// When it returns nil, no scope that opens later sees older data. When the
// store cannot be reached it returns the error, and keeps trying.
func (l *Loader[K, V]) Invalidate(ctx context.Context, keys ...K) error {
	if len(keys) > MaxKeys {
		return l.tooMany(len(keys))
	}
	targets, badKey := l.entities(keys)
	return errors.Join(badKey, l.group.Invalidate(ctx, targets...))
}

// entities leaves out keys that cannot have been loaded, and reports the last.
func (l *Loader[K, V]) entities(of []K) (targets []cache.Target, badKey error) {
	targets = make([]cache.Target, 0, len(of))
	for _, key := range of {
		switch key, err := l.keys.CanonicalID(key); {
		case err == nil:
			targets = append(targets, cache.Target{Level: cache.Entity, Name: l.options.Kind, ID: l.idOf(key)})
		case !errors.Is(err, keys.ErrNull):
			badKey = l.badKey(err)
		}
	}
	return targets, badKey
}

func (l *Loader[K, V]) idOf(key K) string {
	return string(l.keys.AppendID(make([]byte, 0, 64), &key))
}

// InvalidateKind is [Loader.Invalidate] for every entity of the loader's kind.
func (l *Loader[K, V]) InvalidateKind(ctx context.Context) error {
	return l.group.Invalidate(ctx, cache.Target{Level: cache.Kind, Name: l.options.Kind})
}

// InvalidatePartition is [Loader.Invalidate] for everything that any loader has
// loaded for a partition, such as a viewer who lost access.
func (g *Group) InvalidatePartition(ctx context.Context, partition string) error {
	return g.Invalidate(ctx, cache.Target{Level: cache.Partition, Name: partition})
}

// Entity returns the target for an entity of a declared kind, from the parts of
// its id as a database writes them.
func (g *Group) Entity(kind string, id ...string) (cache.Target, error) {
	g.mu.Lock()
	shape, ok := g.kinds[kind]
	g.mu.Unlock()
	if !ok {
		return cache.Target{}, fmt.Errorf("fanin: no loader has the kind %q", kind)
	}
	text, err := shape.Parse(id)
	if err != nil {
		return cache.Target{}, fmt.Errorf("fanin: kind %q: %w: %w", kind, ErrBadKey, err)
	}
	return cache.Target{Level: cache.Entity, Name: kind, ID: text}, nil
}

// Invalidate is [Loader.Invalidate] for any mix of targets. It goes on when ctx
// is cancelled, because the write that it follows has happened.
func (g *Group) Invalidate(ctx context.Context, targets ...cache.Target) error {
	if slices.ContainsFunc(targets, func(t cache.Target) bool { return t.Name == "" || t.Level > cache.Partition }) {
		return errors.New("fanin: an invalidation needs the name of a kind or partition")
	}
	if len(targets) == 0 || holdUntilCommit(ctx, g, targets) {
		return nil
	}
	return g.invalidateNow(ctx, targets)
}

// invalidateNow revokes the holds before it clears the memos, or a load between
// the two could put the old value back.
func (g *Group) invalidateNow(ctx context.Context, targets []cache.Target) error {
	if slices.Contains(targets, syncMark) {
		others := slices.DeleteFunc(slices.Clone(targets), func(t cache.Target) bool { return t == syncMark })
		return errors.Join(g.invalidateNow(ctx, others), g.syncNow(ctx))
	}
	err := g.keeper.Invalidate(ctx, targets)
	for state := range scope.Enclosing(ctx) {
		if memo, ok := state.(scopeMemo); ok {
			memo.forget(g, targets)
		}
	}
	return err
}
