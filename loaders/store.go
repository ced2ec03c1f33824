package loaders

import (
	"context"
	"errors"
	"time"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/process"
	"github.com/fanin-go/fanin/internal/values"
)

// stored is what Redis holds for one key.
type stored[V any] struct {
	outcome[V]
	ok       bool
	age, ttl time.Duration
}

// life returns how much longer the value is fresh, under its own TTL and p's.
func (s *stored[V]) life(p *policy) time.Duration {
	return min(s.ttl, p.ttl(p.redisTTL, s.Found)) - s.age
}

func (l *Loader[K, V]) keyspace(partition string) cache.Keyspace {
	return cache.Keyspace{
		Namespace: l.group.config.Namespace, Kind: l.options.Kind, Loader: l.name,
		Fingerprint: l.fingerprint, Partition: partition,
	}
}

// storeKeys returns the keys' names, cut from one string.
func (l *Loader[K, V]) storeKeys(keys []K) []cache.Key {
	text, ends := make([]byte, 0, 16*len(keys)), make([]int, 0, 2*len(keys))
	for i := range keys {
		text = l.keys.AppendID(text, &keys[i])
		ends = append(ends, len(text))
		text = l.keys.AppendArgs(text, &keys[i])
		ends = append(ends, len(text))
	}
	all, names, start := string(text), make([]cache.Key, len(keys)), 0
	for i := range names {
		names[i] = cache.Key{ID: all[start:ends[2*i]], Args: all[ends[2*i]:ends[2*i+1]]}
		start = ends[2*i+1]
	}
	return names
}

func (l *Loader[K, V]) readStore(ctx context.Context, info BatchInfo, timeout time.Duration, partition string, keys []K) ([]stored[V], error) {
	return useStore(ctx, l, info, timeout, func(ctx context.Context) ([]stored[V], error) {
		entries, err := l.group.config.Store.Read(ctx, l.keyspace(partition), l.storeKeys(keys))
		if err != nil {
			return nil, err
		}
		decoded := make([]stored[V], len(keys))
		for i := range decoded {
			if entry := entries[i]; entry.Payload != nil {
				item, err := l.decode(entry.Payload)
				decoded[i] = stored[V]{outcome: outcome[V]{Item: item, from: fromRedis, unshared: true}, ok: l.codecWorked(err), age: entry.Age, ttl: entry.TTL}
			}
		}
		return decoded, nil
	})
}

func (l *Loader[K, V]) decode(payload []byte) (item process.Item[V], err error) {
	encoded, found, err := values.Unpack(payload)
	if err != nil || !found {
		return item, err
	}
	item.Found = true
	item.Value, err = try(l.group, func() (V, error) { return l.source.Codec.Unmarshal(encoded) })
	return item, err
}

// codecWorked counts a codec's error. Its text is not logged: it can quote a value.
func (l *Loader[K, V]) codecWorked(err error) bool {
	if err != nil {
		l.counters.codecErrors.Add(1)
		l.group.logger.Warn("fanin: a value could not be encoded or decoded, and is read from the source", "loader", l.name)
	}
	return err == nil
}

// fenceStore takes tokens that outlast a fetch and a value that is kept for keep.
// A refusal gives no tokens and no error: the process layer needs only the log.
func (l *Loader[K, V]) fenceStore(ctx context.Context, info BatchInfo, timeout time.Duration, partition string, keys []K, keep time.Duration) ([]cache.Token, error) {
	keep += min(l.options.SourceTimeout, time.Hour) + time.Minute
	tokens, err := useStore(ctx, l, info, timeout, func(ctx context.Context) ([]cache.Token, error) {
		tokens, err := l.group.config.Store.Fence(ctx, l.keyspace(partition), l.storeKeys(keys), keep)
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

// fill is an item that was read from the source after its token was taken.
type fill[K comparable, V any] struct {
	key    K
	item   process.Item[V]
	policy *policy
	token  cache.Token
	fenced time.Time
}

func (l *Loader[K, V]) fillStore(ctx context.Context, info BatchInfo, partition string, fills []fill[K, V]) error {
	_, err := useStore(ctx, l, info, l.group.config.WriteTimeout, func(ctx context.Context) (none struct{}, err error) {
		keys := make([]K, len(fills))
		for i := range fills {
			keys[i] = fills[i].key
		}
		writes := make([]cache.Fill, 0, len(fills))
		for i, name := range l.storeKeys(keys) {
			f := fills[i]
			ttl := jitter(f.policy.ttl(f.policy.redisTTL, f.item.Found))
			keep := ttl
			if f.item.Found {
				keep += f.policy.staleFor
			}
			if payload := l.encode(f.item); payload != nil && ttl > 0 {
				writes = append(writes, cache.Fill{Key: name, Token: f.token, Payload: payload, Waited: time.Since(f.fenced), TTL: ttl, Keep: keep})
			}
		}
		if len(writes) == 0 {
			return none, nil
		}
		return none, l.group.config.Store.Fill(ctx, l.keyspace(partition), writes)
	})
	return err
}

// encode returns nil for an item that cannot be stored.
func (l *Loader[K, V]) encode(item process.Item[V]) []byte {
	if !item.Found {
		return values.Pack(nil, false)
	}
	encoded, err := try(l.group, func() ([]byte, error) { return l.source.Codec.Marshal(item.Value) })
	if !l.codecWorked(err) {
		return nil
	}
	if len(encoded) > values.MaxBytes {
		l.counters.oversized.Add(1)
		return nil
	}
	return values.Pack(encoded, true)
}
