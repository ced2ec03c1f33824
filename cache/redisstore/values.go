package redisstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"
	"unsafe"

	"github.com/fanin-go/fanin/cache"
	"github.com/redis/go-redis/v9"
)

// Read returns one entry per key, in one round trip per node.
func (s *Store) Read(ctx context.Context, space cache.Keyspace, keys []cache.Key) ([]cache.Entry, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	shared := sharedKeys(space)
	names := append(make([]string, 0, len(shared)+2*len(keys)), shared...)
	spell := newValueSpeller(space, len(keys), keys[0])
	for _, key := range keys {
		names = append(names, spell.token(key.ID), spell.value(key))
	}
	replies := s.split(names, maxReadKeys, func(names []string) request {
		return request{cmd: redis.NewStringSliceCmd(ctx, appendKeys([]any{"mget"}, names, 0)...)}
	})
	if err := s.exchange(ctx, space.Namespace, replies.requests, withTime); err != nil {
		return nil, err
	}
	if err := replies.collect(names); err != nil {
		return nil, err
	}

	entries := make([]cache.Entry, len(keys))
	common := seal(replies.requests[0].by.reign)
	for i := range shared {
		token, by := replies.at(i)
		if !by.made(token) {
			return entries, nil
		}
		common = common.with(token)
	}
	for i := range entries {
		token, by := replies.at(len(shared) + 2*i)
		value, _ := replies.at(len(shared) + 2*i + 1)
		// go-redis made this string for this reply alone, so it need not be copied.
		f, ok := decodeFrame(unsafe.Slice(unsafe.StringData(value), len(value)))
		if ok && by.made(token) && f.seal == common.with(token) {
			entries[i] = f.entry(by.now)
		}
	}
	return entries, nil
}

// mintSource returns the token at each key. It replaces those that are absent
// or lack the primary's stamp, and makes all of them last for keep.
//
// A token that came back would revive the values that carry it. The caller's
// nonce tells two commands apart, whatever the clock does. The time and the
// server's random numbers tell apart two runs of a command that was resent.
const mintSource = `
local keep, nonce, stamp = ARGV[1], ARGV[2], ARGV[3]
local tokens, fresh = {}, nil
for i, key in ipairs(KEYS) do
  local token = redis.call('GET', key)
  if token and #token > #stamp and string.sub(token, 1, #stamp) == stamp then
    if redis.call('PTTL', key) < tonumber(keep) then redis.call('PEXPIRE', key, keep) end
  else
    if not fresh then
      local now = redis.call('TIME')
      fresh = stamp .. string.sub(redis.sha1hex(nonce .. now[1] .. '.' .. now[2] .. ' ' .. math.random()), 1, 16)
    end
    token = fresh
    redis.call('SET', key, token, 'PX', keep)
  end
  tokens[i] = token
end
return tokens`

var mintHash = redis.NewScript(mintSource).Hash()

func newMint(ctx context.Context, names []string, keep time.Duration, nonce string) request {
	args := appendKeys([]any{"evalsha", mintHash, len(names)}, names, 3)
	return request{cmd: redis.NewStringSliceCmd(ctx, append(args, milliseconds(keep), nonce, "")...), mints: true}
}

// stampWith sets the stamp that a mint gives its tokens.
func (r *request) stampWith(stamp string) {
	if r.mints {
		args := r.cmd.Args()
		args[len(args)-1], r.stamp = stamp, stamp
	}
}

// sendSource turns a mint's EVALSHA into an EVAL, which also loads the script.
func (r *request) sendSource() {
	args := r.cmd.Args()
	args[0], args[1] = "eval", mintSource
}

// Fence returns the tokens of each key, in one round trip per node. It takes
// more when a node has lost the script or is new to this store.
func (s *Store) Fence(ctx context.Context, space cache.Keyspace, keys []cache.Key, keep time.Duration) ([]cache.Token, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	shared := sharedKeys(space)
	names := append(make([]string, 0, len(shared)+len(keys)), shared...)
	spell := newSpeller(space.Namespace, space.Kind)
	for _, key := range keys {
		names = append(names, spell.token(key.ID))
	}
	nonce := rand.Text()
	replies := s.split(names, maxWriteKeys, func(names []string) request { return newMint(ctx, names, keep, nonce) })
	if err := s.exchange(ctx, space.Namespace, replies.requests, withTime); err != nil {
		return nil, markRefusal(err)
	}
	if err := replies.collect(names); err != nil {
		return nil, err
	}

	common := seal(replies.requests[0].by.reign)
	for i := range shared {
		token, _ := replies.at(i)
		common = common.with(token)
	}
	data := make([]byte, 0, fenceSize*len(keys))
	for i := range keys {
		token, by := replies.at(len(shared) + i)
		data = appendFence(data, common.with(token), by.now)
	}
	all := cache.Token(data)
	tokens := make([]cache.Token, len(keys))
	for i := range tokens {
		tokens[i] = all[i*fenceSize : (i+1)*fenceSize]
	}
	return tokens, nil
}

// Fill stores values with plain SETs, in one round trip per node. It matters
// little which primary takes them: a value counts only through its tokens.
func (s *Store) Fill(ctx context.Context, space cache.Keyspace, fills []cache.Fill) error {
	if len(fills) == 0 {
		return nil
	}
	var pipe redis.Pipeliner
	switch {
	case s.refusal != nil:
		return s.refusal
	case s.cluster != nil:
		pipe = s.cluster.Pipeline()
	default:
		pipe = s.server.Pipeline()
	}
	spell := newValueSpeller(space, len(fills), fills[0].Key)
	for _, fill := range fills {
		sealed, fencedAt, ok := decodeFence(fill.Token)
		if !ok {
			return errors.New("redisstore: a fill has a token that Fence did not give")
		}
		f := frame{seal: sealed, filledAt: fencedAt + fill.Waited.Microseconds(), ttl: fill.TTL, payload: fill.Payload}
		_ = pipe.Process(ctx, redis.NewStatusCmd(ctx, "set", spell.value(fill.Key), f.encode(), "px", milliseconds(fill.Keep)))
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return markRefusal(s.commandError("set", err))
	}
	return nil
}

func markRefusal(err error) error {
	if replied(err) {
		return fmt.Errorf("%w: %w", cache.ErrRefused, err)
	}
	return err
}

// milliseconds rounds up, since Redis refuses a lifetime of zero.
func milliseconds(d time.Duration) int64 { return max(d-1, 0).Milliseconds() + 1 }
