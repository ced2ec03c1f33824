package redisstore

import (
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"
)

// The most keys in one command. Redis serves nobody else while it runs one.
const (
	maxReadKeys  = 4096
	maxWriteKeys = 512
)

// spread is a list of keys, spread over as many requests as it needs.
type spread struct {
	requests []request
	size     int // keys per request
	texts    []string
}

// split makes a request for each run of at most limit keys. On a cluster each
// key goes alone: while a slot migrates, a command with several keys fails
// unless all of them exist.
func (s *Store) split(keys []string, limit int, build func(keys []string) request) spread {
	if s.cluster != nil {
		limit = 1
	}
	requests := make([]request, 0, (len(keys)+limit-1)/limit)
	for run := range slices.Chunk(keys, limit) {
		r := build(run)
		r.key = run[0]
		requests = append(requests, r)
	}
	return spread{requests: requests, size: limit}
}

// appendKeys adds keys to a command's arguments, and leaves room for more.
// Unlike a string, a pointer fits in an interface without an allocation.
func appendKeys(args []any, keys []string, more int) []any {
	args = slices.Grow(args, len(keys)+more)
	for i := range keys {
		args = append(args, &keys[i])
	}
	return args
}

// collect gathers the replies, which must be lists with a string for each key.
func (s *spread) collect(keys []string) error {
	s.texts = s.requests[0].cmd.(*redis.StringSliceCmd).Val()
	s.texts = slices.Grow(s.texts, max(len(keys)-len(s.texts), 0))
	for _, r := range s.requests[1:] {
		s.texts = append(s.texts, r.cmd.(*redis.StringSliceCmd).Val()...)
	}
	if len(s.texts) != len(keys) {
		return fmt.Errorf("redisstore: the server gave %d replies for %d keys", len(s.texts), len(keys))
	}
	return nil
}

// at returns the reply for one key, empty if it is absent, and who gave it.
func (s *spread) at(i int) (string, *primary) { return s.texts[i], s.requests[i/s.size].by }
