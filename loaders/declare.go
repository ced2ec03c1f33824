package loaders

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"

	"github.com/fanin-go/fanin/internal/batcher"
	"github.com/fanin-go/fanin/internal/coherence"
	"github.com/fanin-go/fanin/internal/coverage"
	"github.com/fanin-go/fanin/internal/keys"
	"github.com/fanin-go/fanin/internal/layers"
	"github.com/fanin-go/fanin/internal/policy"
	"github.com/fanin-go/fanin/internal/scope"
	"github.com/fanin-go/fanin/internal/shadow"
	"github.com/fanin-go/fanin/internal/values"
	"github.com/fanin-go/fanin/internal/watch"
)

// Loader loads values of type V by keys of type K. It is declared once, with
// [New], and is safe for concurrent use.
type Loader[K comparable, V any] struct {
	name     string
	source   Source[K, V]
	options  Options
	keys     *keys.Plan[K]
	kind     *coherence.Kind
	rules    []watch.Rule
	notFound *notFoundError
	memos    scope.Slot[*memo[K, V]]
	batcher  batcher.Batcher[K, layers.Item[V]]

	declared *policy.Settings
	provider *policy.Provider // or nil
	// routed is set if finding a key's route can take longer than a memo hit.
	routed bool
	gate   coverage.Gate

	// These are set for a shared loader only.
	layers  *layers.Layers[K, V]
	shadow  *shadow.Checker[K, V]
	copy    func(V) (V, error) // nil if values are immutable
	noRedis error              // why the loader cannot use Redis, if so

	memoSize                           atomic.Int32 // of the latest scope
	memoHits, scopeCoalesced, unscoped atomic.Uint64
	nPlusOne                           atomic.Uint64
	fetcher
}

// New declares a loader. Its name is unique in the group.
//
// A key is a scalar, such as an integer, a string, a UUID or a time, a struct of
// them, or a pointer to one or to a slice, which counts by its contents. A struct key tags
// the fields that identify the entity with `fanin:"id"`, and its other fields
// are arguments; with no tag, the whole struct is the id.
//
// The tables, from [Watch], are those whose writes invalidate the loader.
//
// New panics if the declaration is wrong, with an error that names the fix.
func New[K comparable, V any](g *Group, name string, source Source[K, V], options Options, tables ...Watched) *Loader[K, V] {
	l := &Loader[K, V]{group: g, name: name, source: source, options: options}
	if err := l.declare(tables); err != nil {
		panic(l.errorf("%w", err))
	}
	return l
}

// Name returns the name that the loader was declared with.
func (l *Loader[K, V]) Name() string { return l.name }

func (l *Loader[K, V]) declare(tables []Watched) (err error) {
	switch {
	case l.group == nil:
		return errors.New("the group is nil; make one with loaders.NewGroup")
	case l.name == "":
		return errors.New("the name is empty")
	}
	if l.source.Check != nil {
		if err := l.checkSource(); err != nil {
			return err
		}
	}
	if l.source.Fetch == nil {
		return errors.New("the source has no fetch function; use loaders.NoSource for a loader that only serves GetOrLoad")
	}
	if err := l.options.complete(l.name, l.group); err != nil {
		return err
	}
	if l.keys, err = keys.NewPlan[K](keys.Spelling(l.options.Spelling)); err != nil {
		return err
	}
	if err := l.declareRules(tables); err != nil {
		return err
	}
	l.declareGate()
	o := &l.options
	l.batcher = batcher.Batcher[K, layers.Item[V]]{
		Crew: l.group.crew, Reserve: l.group.sourceSlots, Errors: batchErrors{l.name, o}, Observed: l.group.config.Observer != nil,
		MaxBatch: o.MaxBatch, MaxQueue: o.MaxQueue, QueueTimeout: o.QueueTimeout, Window: o.Window, Timeout: o.SourceTimeout,
	}
	if o.Share.shared {
		if err := l.declareShared(); err != nil {
			return err
		}
	}
	if l.declared, err = l.overlay(policy.Settings{ProcessRamp: 100, RedisRamp: 100}, o.overlay()); err != nil {
		return err
	}
	if l.declared.StaleFor > 0 && l.declared.RedisTTL == 0 {
		return errors.New("StaleFor serves expired Redis entries; set RedisTTL too")
	}
	if l.group.config.Policy != nil {
		l.declareProvider()
	}
	derived := l.source.derive != nil
	l.composed.Store(derived)
	l.routed = l.provider != nil || l.declared.Caches() || derived
	l.kind = l.group.keeper.Holds.Kind(o.Kind)
	l.notFound = &notFoundError{loader: l.name, value: reflect.TypeFor[V](), also: l.source.NotFound}
	l.memos.New = l.newMemo
	return l.group.register(l, l.keys.ID())
}

func (l *Loader[K, V]) declareShared() error {
	if err := l.declareCopy(); err != nil {
		return err
	}
	g, o := l.group, &l.options
	config := layers.Config[K, V]{
		Keeper: g.keeper, Process: g.process, Batcher: &l.batcher, RedisSlots: g.redisSlots,
		Name: l.name, Kind: o.Kind, Keys: l.keys, Observer: l.observer(), Copy: l.copy,
		MayStore: l.gate.Open, AllowsStale: l.allowsStale, StaleBeforeDeadline: o.StaleBeforeDeadline,
		Source: func(ctx context.Context, trip layers.Trip, partition string, keys []K, alone *alone[V], parts *coherence.Parts) ([]result[V], error) {
			fetch := l.newFetchContext(ctx, nil, partition)
			fetch.parts = parts
			return l.readSource(fetch, trip, partition, keys, alone)
		},
	}
	l.noRedis = l.declareRedis(&config)
	l.layers = layers.New(config)
	if !l.source.closuresOnly {
		if l.source.Equal == nil {
			l.source.Equal = values.Equal[V]
		}
		l.shadow = &shadow.Checker[K, V]{Layers: l.layers, Limit: &g.shadowJobs, Equal: l.source.Equal, Invalidate: l.Invalidate}
		l.layers.Shadow = l.shadow.Check
	}
	return nil
}

// valueEpoch is part of every fingerprint. Raise it when a release may have
// cached wrong values.
const valueEpoch = 2

// declareRedis prepares the codec and the fingerprint. Its error matters only
// once a policy asks for Redis.
func (l *Loader[K, V]) declareRedis(config *layers.Config[K, V]) (err error) {
	if l.group.config.Store == nil {
		return errors.New("RedisTTL needs a store; set Config.Store")
	}
	if config.Codec, config.ForeignCodec = l.source.Codec, l.source.Codec != nil; config.Codec == nil {
		if config.Codec, err = values.NewCodec[V](); err != nil {
			return err
		}
	}
	if l.source.Fingerprint == "" && l.options.Version == "" {
		return errors.New(`RedisTTL on a function source needs Options.Version, such as "1"; change it when the function's results change`)
	}
	// Only a source's own codec is named, so that renaming the default empties no cache.
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %q %q %T %q %q",
		valueEpoch, values.Fingerprint[K](), values.Fingerprint[V](), l.source.Codec, l.source.Fingerprint, l.options.Version))
	config.Fingerprint = base64.RawURLEncoding.EncodeToString(sum[:9])
	return nil
}

func (l *Loader[K, V]) declaration() Declaration {
	return Declaration{Name: l.name, Kind: l.options.Kind, Share: l.options.Share, Rules: l.rules}
}

func (g *Group) register(loader member, id keys.ID) error {
	name, kind := loader.declaration().Name, loader.declaration().Kind
	g.mu.Lock()
	defer g.mu.Unlock()
	if slices.ContainsFunc(g.loaders, func(other member) bool { return other.declaration().Name == name }) {
		return errors.New("the name is taken; declare each loader once, at start-up, under a name of its own")
	}
	if known, ok := g.kinds[kind]; ok {
		if !slices.Equal(known.Types, id.Types) {
			return fmt.Errorf(`kind %q has ids of type %v, not %v; use that type, tag the id in a struct key with fanin:"id", or use another Kind`, kind, known.Types, id.Types)
		}
		if known.Spelling != id.Spelling {
			return fmt.Errorf("another loader of kind %q has a different Spelling; give them all the same", kind)
		}
	}
	g.kinds[kind] = id
	g.loaders = append(g.loaders, loader)
	return nil
}
