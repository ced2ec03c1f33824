package loaders

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/fanin-go/fanin/internal/keys"
)

// Options is a loader's declaration. The zero value is a private loader, which
// batches and memoises within one scope.
type Options struct {
	// Share says who may see the same values. Caching, and batching across
	// requests, need [Public] or [PartitionBy].
	Share Sharing
	// Kind names the entities that the values depend on. Loaders of one kind
	// are invalidated together. The default is the loader's name.
	Kind string
	// Spelling says which strings name the same id.
	Spelling Spelling
	// Version separates Redis entries. Change it when the values change their
	// meaning but not their type or SQL.
	Version string
	// Immutable promises that nobody changes a loaded value, so that scopes
	// can share one without copying it.
	Immutable bool

	// ProcessTTL and RedisTTL turn the layers on.
	ProcessTTL, RedisTTL time.Duration
	// NotFoundTTL is how long an absent key is cached, at most. The default
	// is a tenth of each layer's TTL.
	NotFoundTTL time.Duration
	// ProcessRamp and RedisRamp are the percentages of keys that use each
	// layer. The default is 100.
	ProcessRamp, RedisRamp *float64
	// ShadowRamp is the percentage of keys that are checked against the source.
	ShadowRamp float64
	// NoMemo stops a scope from remembering what it has loaded.
	NoMemo bool
	// NoCoalescing gives concurrent loads of one key an execution each.
	NoCoalescing bool

	// StaleFor is how long after its expiry a Redis entry may be served when
	// the source fails. The default is never.
	StaleFor time.Duration
	// StaleIf says which failures allow that. The default is timeouts and
	// unreachable sources.
	StaleIf func(error) bool
	// StaleBeforeDeadline also serves the stale value to a caller that is
	// still waiting this long before its context's deadline.
	StaleBeforeDeadline time.Duration

	// SourceTimeout bounds a fetch. The default is 60 s; see [NoTimeout].
	SourceTimeout time.Duration
	// ReadTimeout bounds a read of Redis. The default is the group's.
	ReadTimeout time.Duration
	// Window replaces adaptive dispatch with a fixed wait.
	Window time.Duration
	// MaxBatch is the most keys in one fetch. The default is 1,000.
	MaxBatch int
	// MaxQueue is how many keys of one partition, or of one scope for a private
	// loader, may wait to leave. The default is 100,000. Further loads wait
	// for room, for QueueTimeout, whose default is 10 s.
	MaxQueue     int
	QueueTimeout time.Duration
}

// NoTimeout is the SourceTimeout of a fetch that may take any time.
const NoTimeout time.Duration = math.MaxInt64

// Sharing says who may see the same values. The zero value is private.
type Sharing struct {
	shared, partitioned bool
	by                  *partitioner
}

// partitioner is the identity of one call of [PartitionBy]. A name means nothing
// to another: viewer 7 is not tenant 7.
type partitioner struct {
	name func(context.Context) (string, error)
}

// Public values are the same for every caller.
var Public = Sharing{shared: true}

// PartitionBy shares values among the callers for whom partition returns the
// same name, such as a tenant. An error or an empty name fails the load.
// Loaders that are partitioned alike should be given the same value.
func PartitionBy(partition func(context.Context) (string, error)) Sharing {
	return Sharing{shared: true, partitioned: true, by: &partitioner{partition}}
}

// Partitioned reports whether s came from [PartitionBy].
func (s Sharing) Partitioned() bool { return s.partitioned }

func (s Sharing) String() string {
	switch {
	case s.partitioned:
		return "partitioned"
	case s.shared:
		return "public"
	default:
		return "private"
	}
}

// Spelling says which strings name the same id. It is a set of bits, and the
// zero value compares bytes. A fetch gets its keys in the canonical spelling.
type Spelling uint8

// The bits of a [Spelling].
const (
	// FoldCase lowers the case, as for a citext column or lower(email). Locales
	// disagree on I and on letters outside ASCII, so a key with those is sent as
	// it is first, and then in their lower cases until one finds a row.
	FoldCase = Spelling(keys.FoldCase)
	// TrimPadding drops trailing spaces, as for a char(n) column.
	TrimPadding = Spelling(keys.TrimPadding)
	// UUIDText reads strings as UUIDs, as for a uuid column.
	UUIDText = Spelling(keys.UUIDText)
)

// complete checks the options that no policy can change, and fills in defaults.
func (o *Options) complete(name string, g *Group) error {
	if o.Share.partitioned && o.Share.by.name == nil {
		return errors.New("PartitionBy needs a function")
	}
	if o.SourceTimeout < 0 {
		return errors.New("SourceTimeout is negative; use a positive duration, or loaders.NoTimeout for none")
	}
	if err := errors.Join(
		notNegative("StaleBeforeDeadline", o.StaleBeforeDeadline), notNegative("Window", o.Window),
		notNegative("QueueTimeout", o.QueueTimeout), notNegative("MaxBatch", o.MaxBatch), notNegative("MaxQueue", o.MaxQueue),
	); err != nil {
		return err
	}
	o.Kind = cmp.Or(o.Kind, name)
	o.SourceTimeout = cmp.Or(o.SourceTimeout, 60*time.Second)
	o.ReadTimeout = cmp.Or(o.ReadTimeout, g.config.ReadTimeout)
	o.MaxBatch = cmp.Or(o.MaxBatch, 1000)
	o.MaxQueue = cmp.Or(o.MaxQueue, 100_000)
	o.QueueTimeout = cmp.Or(o.QueueTimeout, 10*time.Second)
	return nil
}

func notNegative[N int | time.Duration](name string, n N) error {
	if n < 0 {
		return fmt.Errorf("%s is %v; use a positive value, or zero for the default", name, n)
	}
	return nil
}

// overlay returns the options that a provider can change, as a policy.
func (o *Options) overlay() Policy {
	return Policy{
		Memo: new(!o.NoMemo), Coalesce: new(!o.NoCoalescing),
		ProcessTTL: &o.ProcessTTL, RedisTTL: &o.RedisTTL, NotFoundTTL: &o.NotFoundTTL,
		ReadTimeout: &o.ReadTimeout, StaleFor: &o.StaleFor,
		ProcessRamp: o.ProcessRamp, RedisRamp: o.RedisRamp, ShadowRamp: &o.ShadowRamp,
	}
}
