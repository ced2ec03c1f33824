package batcher

import "slices"

// keySet is a list of distinct keys. Most are short, or are never searched, and
// need no map.
type keySet[K comparable] struct {
	keys  []K
	index map[K]int32 // of the keys that the last search saw
}

const shortKeySet = 32

// find returns the position of key, or -1.
func (s *keySet[K]) find(key K) int32 {
	if len(s.keys) <= shortKeySet {
		return int32(slices.Index(s.keys, key))
	}
	if s.index == nil {
		s.index = make(map[K]int32, max(cap(s.keys), 4*shortKeySet))
	}
	for i := len(s.index); i < len(s.keys); i++ {
		s.index[s.keys[i]] = int32(i)
	}
	if position, ok := s.index[key]; ok {
		return position
	}
	return -1
}

// add returns the position of key, which it appends if it is new.
func (s *keySet[K]) add(key K) int32 {
	if position := s.find(key); position >= 0 {
		return position
	}
	return s.push(key)
}

// push appends a key that is known to be new.
func (s *keySet[K]) push(key K) int32 {
	s.keys = append(s.keys, key)
	return int32(len(s.keys) - 1)
}
