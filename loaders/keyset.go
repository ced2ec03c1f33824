package loaders

import "slices"

// keySet is a list of distinct keys. Most are short, and need no map.
type keySet[K comparable] struct {
	keys  []K
	index map[K]int32
}

const shortKeySet = 32

// find returns the position of key, or -1.
func (s *keySet[K]) find(key K) int32 {
	if s.index == nil {
		return int32(slices.Index(s.keys, key))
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
	position := int32(len(s.keys))
	s.keys = append(s.keys, key)
	switch {
	case s.index != nil:
		s.index[key] = position
	case len(s.keys) > shortKeySet:
		s.index = make(map[K]int32, max(cap(s.keys), 4*shortKeySet))
		for i, key := range s.keys {
			s.index[key] = int32(i)
		}
	}
	return position
}
