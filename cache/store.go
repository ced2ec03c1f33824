// Package cache has the contracts of fanin's shared layer: the [Store] that
// instances share, and the [Codec] of its values. Programs name it to supply one
// of their own.
package cache

import (
	"context"
	"errors"
	"time"
)

// ErrRefused matches the error of a Fence or a Fill that the store answered and
// turned down, as it does when it is full. Its reads and its log stay in use.
var ErrRefused = errors.New("the store refused a write")

// Store is the layer that all instances share, and their invalidation log.
// Package redisstore implements it.
//
// Every entity, kind and partition has a token. A value counts only while it
// carries the current token of each. The caller bounds every call, so a method
// may still be running after its caller has left.
type Store interface {
	// Read returns one entry per key. A value that does not carry the current
	// tokens is a miss, and so is one with an absent token.
	Read(ctx context.Context, space Keyspace, keys []Key) ([]Entry, error)

	// Fence returns the current tokens of each key, creating the absent ones,
	// and makes them last for at least keep. The caller reads the source only
	// after Fence has returned.
	Fence(ctx context.Context, space Keyspace, keys []Key, keep time.Duration) ([]Token, error)

	// Fill stores values under the tokens that Fence gave.
	Fill(ctx context.Context, space Keyspace, fills []Fill) error

	// Invalidate deletes the targets' tokens, waits for that, and then appends
	// the targets to the log.
	Invalidate(ctx context.Context, namespace string, targets []Target) error

	// Changes reads the log after cursor, which is empty on the first call.
	Changes(ctx context.Context, namespace, cursor string) (Changes, error)
}

// Keyspace is what the keys of one batch have in common. Its strings are
// arbitrary bytes, except Namespace, which has only letters, digits and "_.-".
type Keyspace struct {
	Namespace string
	Kind      string
	Loader    string
	// Fingerprint changes with the value's type and its source. It separates
	// values and has no bearing on tokens.
	Fingerprint string
	// Partition is empty for a public loader.
	Partition string
}

// Key names one value in a keyspace: an entity's id, and the key's arguments.
type Key struct {
	ID, Args string
}

// Entry is the result of reading one key.
type Entry struct {
	// Payload is nil on a miss.
	Payload []byte
	// Age is the time since the fill, on the store's own clock.
	Age time.Duration
	// TTL is the fill's. An entry older than its TTL is stale.
	TTL time.Duration
}

// Token stands for the tokens that one key had when it was fenced. Only the
// store that made it can read it.
type Token string

// Fill is one value to store.
type Fill struct {
	Key     Key
	Token   Token
	Payload []byte
	// Waited is the time since Fence returned, so that the store can date the
	// value without trusting this machine's wall clock.
	Waited time.Duration
	// TTL is how long the value is fresh, and Keep how long it is stored.
	TTL, Keep time.Duration
}

// Target is something to invalidate.
type Target struct {
	Level Level
	// Name is the kind or the partition.
	Name string
	// ID is the entity's id in its kind's canonical spelling.
	ID string
}

// Level says how much a [Target] covers.
type Level uint8

// The levels of a [Target].
const (
	// Entity covers one id of a kind, in every loader and partition.
	Entity Level = iota
	// Kind covers every entity of a kind.
	Kind
	// Partition covers every value that was loaded for a partition.
	Partition
)

// Changes is a stretch of the invalidation log.
type Changes struct {
	Targets []Target
	// Cursor is where the next read starts.
	Cursor string
	// Lost reports that entries after the given cursor may be gone, so that
	// nothing held locally can be trusted. It is set on a first read.
	Lost bool
	// More reports that the log goes on after Cursor.
	More bool
}

// Codec turns values into bytes for the store, and back. Its methods are
// called concurrently. Unmarshal must not change data.
type Codec[V any] interface {
	Marshal(value V) ([]byte, error)
	Unmarshal(data []byte) (V, error)
}
