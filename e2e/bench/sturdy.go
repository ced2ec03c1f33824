package main

import (
	"context"
	"maps"
	"slices"

	"github.com/cespare/xxhash/v2"
	"github.com/redis/go-redis/v9"
	"github.com/viccon/sturdyc"
)

// sturdy is the peers' cache: sturdyc in the process, over Redis.
type sturdy[K comparable, V any] struct {
	table  table[K, V]
	stack  *stack
	client *sturdyc.Client[V]
	prefix string
}

func newSturdy[K comparable, V any](s *stack, t table[K, V]) *sturdy[K, V] {
	// Nothing is evicted or expires, so sturdyc need not sweep.
	const capacity, shards = 1_000_000, 10
	size, evictionPercentage := capacity, 10
	if s.caching == redisOnly {
		// sturdyc cannot turn its own layer off, but one that is full and may
		// not evict takes nothing more.
		size, evictionPercentage = shards, 0
	}
	options := []sturdyc.Option{sturdyc.WithNoContinuousEvictions()}
	if s.caching == warm || s.caching == redisOnly {
		options = append(options, sturdyc.WithDistributedStorage(sturdyStorage{s.redis}))
	}
	client := sturdyc.New[V](size, shards, processTTL, evictionPercentage, options...)
	return &sturdy[K, V]{t, s, client, s.namespace + ":" + t.name + ":"}
}

// keyFn is cheaper than sturdyc's own BatchKeyFn, which formats.
func (c *sturdy[K, V]) keyFn(ctx context.Context) sturdyc.KeyFn {
	prefix := c.prefix
	if c.stack.partitioned {
		prefix += tenant(ctx) + ":"
	}
	return func(id string) string { return prefix + id }
}

func (c *sturdy[K, V]) one(ctx context.Context, key K) (V, error) {
	return c.client.GetOrFetch(ctx, c.keyFn(ctx)(c.table.text(key)), func(ctx context.Context) (V, error) {
		return c.table.one(ctx, key)
	})
}

func (c *sturdy[K, V]) fetch(ctx context.Context, keys []K) (map[K]V, error) {
	ids, keyFn := mapped(keys, c.table.text), c.keyFn(ctx)
	cached, err := c.client.GetOrFetchBatch(ctx, ids, keyFn, func(ctx context.Context, missing []string) (map[string]V, error) {
		byID := make(map[string]K, len(ids))
		for i, id := range ids {
			byID[id] = keys[i]
		}
		found, err := c.table.fetch(ctx, mapped(missing, func(id string) K { return byID[id] }))
		values := make(map[string]V, len(found))
		for key, value := range found {
			values[c.table.text(key)] = value
		}
		return values, err
	})
	values := make(map[K]V, len(keys))
	for i, id := range ids {
		if value, ok := cached[id]; ok {
			values[keys[i]] = value
		}
	}
	return values, err
}

// fetchHalf stands in for a ramp, which sturdyc lacks: half of the keys pass it by.
func (c *sturdy[K, V]) fetchHalf(ctx context.Context, keys []K) (map[K]V, error) {
	var halves [2][]K
	for _, key := range keys {
		half := xxhash.Sum64String(c.table.text(key)) % 2
		halves[half] = append(halves[half], key)
	}
	values, err := c.fetch(ctx, halves[0])
	if err != nil || len(halves[1]) == 0 {
		return values, err
	}
	rest, err := c.table.fetch(ctx, halves[1])
	maps.Copy(values, rest)
	return values, err
}

// invalidate is what an application can do with sturdyc. It reaches neither
// other instances nor fetches in flight.
func (c *sturdy[K, V]) invalidate(ctx context.Context, key K) error {
	name := c.keyFn(ctx)(c.table.text(key))
	defer c.client.Delete(name)
	return c.stack.redis.Del(ctx, name).Err()
}

// sturdyStorage is sturdyc's DistributedStorage, whose failures are misses.
type sturdyStorage struct{ redis redis.UniversalClient }

func (s sturdyStorage) Get(ctx context.Context, key string) ([]byte, bool) {
	value, err := s.redis.Get(ctx, key).Bytes()
	return value, err == nil
}

func (s sturdyStorage) Set(ctx context.Context, key string, value []byte) {
	s.redis.Set(ctx, key, value, redisTTL)
}

func (s sturdyStorage) GetBatch(ctx context.Context, keys []string) map[string][]byte {
	groups := [][]string{keys}
	if _, ok := s.redis.(*redis.ClusterClient); ok {
		groups = slices.Collect(slices.Chunk(keys, 1)) // one MGET cannot span slots
	}
	pipe := s.redis.Pipeline()
	replies := mapped(groups, func(group []string) *redis.SliceCmd { return pipe.MGet(ctx, group...) })
	_, _ = pipe.Exec(ctx)
	records := make(map[string][]byte, len(keys))
	for g, reply := range replies {
		for i, value := range reply.Val() {
			if text, ok := value.(string); ok {
				records[groups[g][i]] = []byte(text)
			}
		}
	}
	return records
}

func (s sturdyStorage) SetBatch(ctx context.Context, records map[string][]byte) {
	pipe := s.redis.Pipeline()
	for key, value := range records {
		pipe.Set(ctx, key, value, redisTTL)
	}
	_, _ = pipe.Exec(ctx)
}
