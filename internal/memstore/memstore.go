// Package memstore has stores for tests: one in memory, which works in a
// synctest bubble, and a wrapper that stalls or fails the calls to any store.
package memstore

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/fanin-go/fanin/cache"
)

// Store is a [cache.Store] for one namespace. Its tokens never expire.
type Store struct {
	mu     sync.Mutex // guards the fields below
	minted int
	tokens map[cache.Target]int
	values map[name]value
	log    []cache.Target
}

type name struct {
	space cache.Keyspace
	key   cache.Key
}

type value struct {
	cache.Fill
	at time.Time
}

// New returns an empty store.
func New() *Store { return &Store{tokens: map[cache.Target]int{}, values: map[name]value{}} }

func (s *Store) token(space cache.Keyspace, key cache.Key, mint bool) cache.Token {
	var numbers []int
	for _, target := range []cache.Target{
		{Level: cache.Entity, Name: space.Kind, ID: key.ID},
		{Level: cache.Kind, Name: space.Kind},
		{Level: cache.Partition, Name: space.Partition},
	} {
		if mint && s.tokens[target] == 0 {
			s.minted++
			s.tokens[target] = s.minted
		}
		numbers = append(numbers, s.tokens[target])
	}
	return cache.Token(fmt.Sprint(numbers))
}

// Read implements [cache.Store].
func (s *Store) Read(_ context.Context, space cache.Keyspace, keys []cache.Key) ([]cache.Entry, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entries := make([]cache.Entry, len(keys))
	for i, key := range keys {
		if v := s.values[name{space, key}]; v.Token == s.token(space, key, false) && time.Since(v.at) < v.Keep {
			entries[i] = cache.Entry{Payload: v.Payload, Age: time.Since(v.at), TTL: v.TTL}
		}
	}
	return entries, nil
}

// Fence implements [cache.Store].
func (s *Store) Fence(_ context.Context, space cache.Keyspace, keys []cache.Key, _ time.Duration) ([]cache.Token, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	tokens := make([]cache.Token, len(keys))
	for i, key := range keys {
		tokens[i] = s.token(space, key, true)
	}
	return tokens, nil
}

// Fill implements [cache.Store].
func (s *Store) Fill(_ context.Context, space cache.Keyspace, fills []cache.Fill) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, fill := range fills {
		s.values[name{space, fill.Key}] = value{fill, time.Now()}
	}
	return nil
}

// Invalidate implements [cache.Store].
func (s *Store) Invalidate(_ context.Context, _ string, targets []cache.Target) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, target := range targets {
		delete(s.tokens, target)
	}
	s.log = append(s.log, targets...)
	return nil
}

// Changes implements [cache.Store].
func (s *Store) Changes(_ context.Context, _, cursor string) (cache.Changes, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	changes := cache.Changes{Cursor: strconv.Itoa(len(s.log)), Lost: true}
	if read, err := strconv.Atoi(cursor); err == nil {
		changes.Targets, changes.Lost = slices.Clone(s.log[read:]), false
	}
	return changes, nil
}

// Corrupt replaces the bytes of every stored value.
func (s *Store) Corrupt(payload []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, v := range s.values {
		v.Payload = payload
		s.values[key] = v
	}
}
