package layers

import (
	"context"
	"errors"
	"time"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/coherence"
	"github.com/fanin-go/fanin/internal/policy"
	"github.com/fanin-go/fanin/internal/values"
	"github.com/fanin-go/fanin/internal/work"
)

// Stored is what Redis holds for one key, if OK.
type Stored[V any] struct {
	Item[V]
	OK       bool
	age, ttl time.Duration
}

// Life returns how much longer the value is fresh, under its own TTL and p's.
func (s *Stored[V]) Life(p *policy.Settings) time.Duration {
	return min(s.ttl, p.TTL(p.RedisTTL, s.Found)) - s.age
}

func (l *Layers[K, V]) keyspace(partition string) cache.Keyspace {
	return cache.Keyspace{Namespace: l.Keeper.Namespace, Kind: l.Kind, Loader: l.Name, Fingerprint: l.Fingerprint, Partition: partition}
}

// names returns the keys' names, cut from one string.
func (l *Layers[K, V]) names(keys []K) []cache.Key {
	text, ends := make([]byte, 0, 16*len(keys)), make([]int, 0, 2*len(keys))
	for i := range keys {
		text = l.Keys.AppendID(text, &keys[i])
		ends = append(ends, len(text))
		text = l.Keys.AppendArgs(text, &keys[i])
		ends = append(ends, len(text))
	}
	all, names, start := string(text), make([]cache.Key, len(keys)), 0
	for i := range names {
		names[i] = cache.Key{ID: all[start:ends[2*i]], Args: all[ends[2*i]:ends[2*i+1]]}
		start = ends[2*i+1]
	}
	return names
}

// call makes one trip to the store.
func call[K comparable, V, T any](ctx context.Context, l *Layers[K, V], trip Trip, timeout time.Duration, fn func(context.Context) (T, error)) (T, error) {
	value, err := coherence.Call(ctx, l.Keeper, timeout, func(ctx context.Context) (T, error) { return Observe(ctx, l.Observer, trip, fn) })
	switch {
	case !coherence.Failed(err):
	case work.TimedOut(err):
		l.Counters.RedisTimeouts.Add(1)
	default:
		l.Counters.RedisErrors.Add(1)
	}
	return value, err
}

// codecTimeouts is how many write deadlines a foreign codec gets for one batch.
const codecTimeouts = 10

// code runs a batch through the codec. That is this process's own time, which
// counts against no deadline of the store's.
func code[K comparable, V, T any](ctx context.Context, l *Layers[K, V], fn func(context.Context) (T, error)) (T, error) {
	if !l.ForeignCodec {
		return fn(ctx)
	}
	value, err := work.Await(ctx, l.Keeper.Crew, codecTimeouts*min(l.Keeper.WriteTimeout, time.Hour), fn)
	l.codecWorked(err)
	return value, err
}

// codecWorked counts a codec's error, and logs as much of it as quotes no value.
func (l *Layers[K, V]) codecWorked(err error) bool {
	if err != nil && !errors.Is(err, values.ErrUnknownType) {
		l.Counters.CodecErrors.Add(1)
		l.Keeper.Crew.Logger.Warn("fanin: a value could not be encoded or decoded, and is read from the source", "loader", l.Name, "reason", values.Reason(err))
	}
	return err == nil
}

// Read returns what Redis has for each key.
func (l *Layers[K, V]) Read(ctx context.Context, trip Trip, timeout time.Duration, partition string, keys []K) ([]Stored[V], error) {
	names := l.names(keys)
	entries, err := call(ctx, l, trip, timeout, func(ctx context.Context) ([]cache.Entry, error) {
		entries, err := l.Keeper.Store.Read(ctx, l.keyspace(partition), names)
		if err != nil {
			return nil, err
		}
		return entries[:len(keys):len(entries)], nil
	})
	if err != nil {
		return nil, err
	}
	return code(ctx, l, func(context.Context) ([]Stored[V], error) {
		stored := make([]Stored[V], len(keys))
		for i, entry := range entries {
			if entry.Payload != nil {
				item, err := l.decode(entry.Payload)
				stored[i] = Stored[V]{item, l.codecWorked(err), entry.Age, entry.TTL}
			}
		}
		return stored, nil
	})
}

func (l *Layers[K, V]) decode(payload []byte) (item Item[V], err error) {
	item.From, item.Unshared = FromRedis, true
	encoded, found, err := values.Unpack(payload)
	if item.Found = found; err == nil && found {
		item.Value, err = work.Try(l.Keeper.Crew, func() (V, error) { return l.Codec.Unmarshal(encoded) })
	}
	return item, err
}

// Fence takes tokens that outlast a fetch and a value that is kept for keep. A
// refusal gives no tokens and no error: the process layer needs only the log.
func (l *Layers[K, V]) Fence(ctx context.Context, trip Trip, timeout time.Duration, partition string, keys []K, keep time.Duration) ([]cache.Token, error) {
	keep += min(l.Batcher.Timeout, time.Hour) + time.Minute
	names := l.names(keys)
	tokens, err := call(ctx, l, trip, timeout, func(ctx context.Context) ([]cache.Token, error) {
		tokens, err := l.Keeper.Store.Fence(ctx, l.keyspace(partition), names, keep)
		if err != nil {
			return nil, err
		}
		return tokens[:len(keys):len(tokens)], nil
	})
	if errors.Is(err, cache.ErrRefused) {
		return nil, nil
	}
	return tokens, err
}

// Fill is an item that was read from the source after its token was taken.
type Fill[K comparable, V any] struct {
	Key    K
	Item   Item[V]
	Policy *policy.Settings
	Token  cache.Token
	Fenced time.Time
}

// Fill stores items in Redis.
func (l *Layers[K, V]) Fill(ctx context.Context, trip Trip, partition string, fills []Fill[K, V]) error {
	writes, err := code(ctx, l, func(context.Context) ([]cache.Fill, error) {
		keys := make([]K, len(fills))
		for i := range fills {
			keys[i] = fills[i].Key
		}
		writes := make([]cache.Fill, 0, len(fills))
		for i, name := range l.names(keys) {
			f := &fills[i]
			ttl := f.Policy.Jittered(f.Policy.RedisTTL, f.Item.Found)
			keep := ttl
			if f.Item.Found {
				keep += f.Policy.StaleFor
			}
			if payload := l.encode(f.Item); payload != nil && ttl > 0 {
				writes = append(writes, cache.Fill{Key: name, Token: f.Token, Payload: payload, Waited: time.Since(f.Fenced), TTL: ttl, Keep: keep})
			}
		}
		return writes, nil
	})
	if len(writes) > 0 {
		_, err = call(ctx, l, trip, l.Keeper.WriteTimeout, func(ctx context.Context) (none struct{}, err error) {
			return none, l.Keeper.Store.Fill(ctx, l.keyspace(partition), writes)
		})
	}
	return err
}

// encode returns nil for an item that cannot be stored.
func (l *Layers[K, V]) encode(item Item[V]) []byte {
	if !item.Found {
		return values.Pack(nil, false)
	}
	encoded, err := work.Try(l.Keeper.Crew, func() ([]byte, error) { return l.Codec.Marshal(item.Value) })
	if !l.codecWorked(err) {
		return nil
	}
	if len(encoded) > values.MaxBytes {
		l.Counters.Oversized.Add(1)
		return nil
	}
	return values.Pack(encoded, true)
}
