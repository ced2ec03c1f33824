package redisstore

import (
	"context"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/fanin-go/fanin/cache"
	"github.com/redis/go-redis/v9"
)

const (
	logLength = 10_000 // entries; Redis trims to about this many
	pageSize  = 128    // entries in one read, with the one that is reread
)

// Invalidate deletes the targets' tokens, and then appends the targets to the
// log. In the other order an instance could apply the entry, and then promote
// the old value from Redis into its process layer.
//
// If the server refuses an entry, as a full one does, Invalidate deletes the log.
// Each reader then drops its process layer, and uses none until there is a new log.
func (s *Store) Invalidate(ctx context.Context, namespace string, targets []cache.Target) error {
	if len(targets) == 0 {
		return nil
	}
	keys := make([]string, len(targets))
	for i, target := range targets {
		var err error
		if keys[i], err = targetKey(namespace, target); err != nil {
			return err
		}
	}
	deletes := s.split(keys, maxWriteKeys, func(keys []string) request {
		return request{cmd: redis.NewIntCmd(ctx, appendKeys([]any{"del"}, keys, 0)...)}
	})
	if err := s.exchange(ctx, namespace, deletes.requests, invalidating); err != nil {
		return err
	}
	entries, log := encodeEntries(targets), logKey(namespace)
	appends := make([]request, len(entries))
	for i, entry := range entries {
		appends[i] = request{cmd: newAppend(ctx, log, entry), key: log}
	}
	err := s.exchange(ctx, namespace, appends, invalidating)
	if replied(err) && s.exchange(ctx, namespace, deletion(ctx, log), invalidating) == nil {
		return nil
	}
	return err
}

func newAppend(ctx context.Context, log string, entry []byte) *redis.StringCmd {
	return redis.NewStringCmd(ctx, "xadd", log, "maxlen", "~", logLength, "*", entryField, entry)
}

// Changes reads one page of the log after cursor, in one round trip unless
// the cursor's entry is gone or another primary answers.
func (s *Store) Changes(ctx context.Context, namespace, cursor string) (cache.Changes, error) {
	id, _, ok := strings.Cut(cursor, " ")
	if !ok || strings.Trim(id, "0123456789") != "-" {
		return s.startOver(ctx, namespace)
	}
	log := logKey(namespace)
	read := redis.NewXMessageSliceCmd(ctx, "xrange", log, id, "+", "count", pageSize)
	by, err := s.exchangeOne(ctx, namespace, log, read)
	if err != nil {
		return cache.Changes{}, err
	}
	page := read.Val()
	if len(page) == 0 || cursorAt(page[0].ID, entryOf(page[0]), by) != cursor {
		return s.startOver(ctx, namespace)
	}
	changes := cache.Changes{Cursor: cursor, More: len(page) == pageSize}
	for _, message := range page[1:] {
		if changes.Targets, ok = appendTargets(changes.Targets, entryOf(message)); !ok {
			return s.startOver(ctx, namespace)
		}
	}
	if last := page[len(page)-1]; len(page) > 1 {
		changes.Cursor = cursorAt(last.ID, entryOf(last), by)
	}
	return changes, nil
}

// startOver reports a loss, with a cursor at the end of the log. An absent log
// gets an entry without targets, so that its next loss shows too.
func (s *Store) startOver(ctx context.Context, namespace string) (cache.Changes, error) {
	log := logKey(namespace)
	read := redis.NewXMessageSliceCmd(ctx, "xrevrange", log, "+", "-", "count", 1)
	by, err := s.exchangeOne(ctx, namespace, log, read)
	if err != nil {
		return cache.Changes{}, err
	}
	if last := read.Val(); len(last) > 0 {
		return cache.Changes{Lost: true, Cursor: cursorAt(last[0].ID, entryOf(last[0]), by)}, nil
	}
	entry := newEntry()
	create := newAppend(ctx, log, entry)
	if by, err = s.exchangeOne(ctx, namespace, log, create); err != nil {
		return cache.Changes{}, err
	}
	return cache.Changes{Lost: true, Cursor: cursorAt(create.Val(), string(entry), by)}, nil
}

func (s *Store) exchangeOne(ctx context.Context, namespace, key string, cmd redis.Cmder) (*primary, error) {
	requests := []request{{cmd: cmd, key: key}}
	err := s.exchange(ctx, namespace, requests, catchingUp)
	return requests[0].by, err
}

func entryOf(message redis.XMessage) string {
	entry, _ := message.Values[entryField].(string)
	return entry
}

// cursorAt names an entry, its nonce and the primary that holds it. It takes
// the nonce from a digest, which works for entries of any version.
func cursorAt(id, entry string, by *primary) string {
	var digits [16]byte
	return id + " " + string(strconv.AppendUint(digits[:0], xxhash.Sum64String(entry)+by.reign, 16)) + " " + by.stamp
}
