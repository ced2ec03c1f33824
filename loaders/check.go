package loaders

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/coverage"
	"github.com/fanin-go/fanin/internal/watch"
)

// Check compares the loaders and the outbox's rules with the database, and reports
// all that is wrong. Call it at start-up or in a test, once the outbox is started.
// It calls each query function of package pg with no keys, to see its statements.
//
// A loader whose cached values could go stale runs uncached, with or without this call.
func (g *Group) Check(ctx context.Context) error {
	var (
		faults   []error
		declared []watch.Rule
	)
	all := g.Loaders()
	for _, loader := range all {
		declared = append(declared, loader.Rules...)
	}
	for _, loader := range g.members() {
		faults = append(faults, loader.check(ctx, declared)...)
	}
	for _, o := range g.attachedOutboxes() {
		for _, rule := range o.Rules {
			if !rule.Partition && !slices.ContainsFunc(all, func(d Declaration) bool { return d.Kind == rule.Kind }) {
				faults = append(faults, fmt.Errorf("fanin: the rule for table %s has the kind %q, which no loader has; use a loader's name, or its Options.Kind", rule.Table, rule.Kind))
			}
		}
		if o.Check != nil {
			faults = append(faults, o.Check(ctx))
		}
	}
	return errors.Join(faults...)
}

func (l *Loader[K, V]) check(ctx context.Context, declared []watch.Rule) []error {
	faults := l.gate.Report(ctx, l.caches(), declared)
	for i, fault := range faults {
		faults[i] = l.errorf("%w", fault)
	}
	return faults
}

// caches reports whether the latest policy has a TTL.
func (l *Loader[K, V]) caches() bool {
	return l.declared.Caches() || l.provider != nil && l.provider.Latest().Caches()
}

// uncached says why the loader does not cache although its policy asks for that.
func (l *Loader[K, V]) uncached() error { return l.gate.Reason() }

// rulesChanged is called when an outbox has been attached.
func (g *Group) rulesChanged() {
	for _, loader := range g.members() {
		loader.recheck()
	}
}

func (l *Loader[K, V]) recheck() { l.gate.Reset(l.caches()) }

func (g *Group) watched() (all coverage.Outboxes) {
	for _, o := range g.attachedOutboxes() {
		all.Attached, all.Rules = true, append(all.Rules, o.Rules...)
	}
	return all
}

func (l *Loader[K, V]) declareGate() {
	g, o := l.group, &l.options
	l.gate = coverage.Gate{
		Loader: coverage.Loader{
			Name: l.name, Kind: o.Kind, Rules: l.rules, Composed: l.depends.Load,
			Shared: o.Share.shared, Partitioned: o.Share.partitioned, Folds: o.Spelling&FoldCase != 0,
		},
		// The group's logger would drop some of a start-up's errors.
		Crew: g.crew, Logger: g.config.Logger, Wait: max(g.config.ReadTimeout, time.Second),
		Inspect: l.source.Inspect, Outboxes: g.watched,
		Revoke: func() {
			_ = g.keeper.Invalidate(context.Background(), []cache.Target{{Level: cache.Kind, Name: o.Kind}}) // the keeper retries
		},
	}
	for _, part := range l.keys.Parts() {
		if part.ID {
			l.gate.ID = append(l.gate.ID, part.Name)
		}
	}
}
