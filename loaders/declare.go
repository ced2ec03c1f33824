package loaders

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/maypok86/otter/v2"

	"github.com/fanin-go/fanin/internal/keys"
	"github.com/fanin-go/fanin/internal/process"
	"github.com/fanin-go/fanin/internal/values"
	"github.com/fanin-go/fanin/reqscope"
)

// Loader loads values of type V by keys of type K. It is declared once, with
// [New], and is safe for concurrent use.
type Loader[K comparable, V any] struct {
	group    *Group
	name     string
	source   Source[K, V]
	options  Options
	keys     *keys.Plan[K]
	notFound *notFoundError
	// notFoundCall stands in every memo for a key that is not found.
	notFoundCall *call[K, V]
	memoSize     atomic.Int32
	lists        atomic.Uint32 // the latest listID
	nested       atomic.Int32  // running direct fetches
	memos        reqscope.Slot[*memo[K, V]]
	counters     counters

	declared, uncached  *policy
	latestPolicy        atomic.Pointer[policy]
	provided            policyState
	providedByPartition *otter.Cache[string, *policyState]

	// These are set for a shared loader only.
	shelf       *process.Shelf[K, V]
	copy        func(V) (V, error) // nil if values are immutable
	keySize     func(K) int
	valueSize   func(V) int
	fingerprint string
	noRedis     error // why the loader cannot use Redis, if so
	public      *lane[K, V]
	shadows     shadows[K, V]

	mu    sync.Mutex // guards lanes; taken before a lane's own lock
	lanes map[string]*lane[K, V]
}

// New declares a loader. Its name is unique in the group.
//
// A key is an integer, a string, a UUID, or a struct of them. A struct key tags
// the fields that identify the entity with `fanin:"id"`, and its other fields
// are arguments; with no tag, the whole struct is the id.
//
// New panics if the declaration is wrong, with an error that names the fix.
func New[K comparable, V any](g *Group, name string, source Source[K, V], options Options) *Loader[K, V] {
	l := &Loader[K, V]{group: g, name: name, source: source, options: options}
	if err := l.declare(); err != nil {
		panic(l.errorf("%w", err))
	}
	return l
}

// Name returns the name that the loader was declared with.
func (l *Loader[K, V]) Name() string { return l.name }

func (l *Loader[K, V]) declare() (err error) {
	switch {
	case l.group == nil:
		return errors.New("the group is nil; make one with loaders.NewGroup")
	case l.name == "":
		return errors.New("the name is empty")
	}
	if l.source.Check != nil {
		if err := l.source.Check(l.options); err != nil {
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
	if l.options.Share.shared {
		if err := l.declareShared(); err != nil {
			return err
		}
	}
	if l.declared, err = l.overlay(policy{processRamp: 100, redisRamp: 100}, l.options.overlay()); err != nil {
		return err
	}
	if l.declared.staleFor > 0 && l.declared.redisTTL == 0 {
		return errors.New("StaleFor serves expired Redis entries; set RedisTTL too")
	}
	l.uncached = new(*l.declared)
	l.uncached.disabled = true
	l.latestPolicy.Store(l.declared)
	l.notFound = &notFoundError{loader: l.name, value: reflect.TypeFor[V](), also: l.source.NotFound}
	l.notFoundCall = &call[K, V]{settled: true, err: l.notFound}
	l.memos.New = l.newMemo
	return l.group.register(l, l.options.Kind, l.keys.ID())
}

func (l *Loader[K, V]) declareShared() error {
	if err := l.declareCopy(); err != nil {
		return err
	}
	l.shelf = process.NewShelf[K, V](l.group.process)
	l.keySize, l.valueSize = values.Size[K](), values.Size[V]()
	if l.source.Equal == nil {
		l.source.Equal = values.Equal[V]
	}
	l.noRedis = l.declareRedis()
	if !l.options.Share.partitioned {
		l.public = l.newLane("", false)
		return nil
	}
	l.lanes = map[string]*lane[K, V]{}
	if l.group.config.Policy != nil {
		l.providedByPartition = otter.Must(&otter.Options[string, *policyState]{
			MaximumSize:      maxPolicyPartitions,
			ExpiryCalculator: otter.ExpiryAccessing[string, *policyState](10 * policyMaxAge),
		})
		context.AfterFunc(l.group.ctx, func() { l.providedByPartition.StopAllGoroutines() })
	}
	return nil
}

// valueEpoch is part of every fingerprint. Raise it when a release may have
// cached wrong values.
const valueEpoch = 2

// declareRedis prepares the codec and the fingerprint. Its error matters only
// once a policy asks for Redis.
func (l *Loader[K, V]) declareRedis() error {
	if l.group.config.Store == nil {
		return errors.New("RedisTTL needs a store; set Config.Store")
	}
	codecName := fmt.Sprintf("%T", l.source.Codec) // the default's name must not count
	if l.source.Codec == nil {
		codec, err := values.NewCodec[V]()
		if err != nil {
			return err
		}
		l.source.Codec = codec
	}
	if l.source.Fingerprint == "" && l.options.Version == "" {
		return errors.New(`RedisTTL on a function source needs Options.Version, such as "1"; change it when the function's results change`)
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %q %q %q %q %q",
		valueEpoch, values.Fingerprint[K](), values.Fingerprint[V](), codecName, l.source.Fingerprint, l.options.Version))
	l.fingerprint = base64.RawURLEncoding.EncodeToString(sum[:9])
	return nil
}

func (g *Group) register(loader member, kind string, id keys.ID) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if slices.ContainsFunc(g.loaders, func(other member) bool { return other.Name() == loader.Name() }) {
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
