package keys

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
	"unsafe"

	"github.com/google/uuid"
)

// MaxBytes is the most text that one key may hold.
const MaxBytes = 4 << 10

// Spelling says which strings name the same id. It is a set of bits.
type Spelling uint8

// The bits of a [Spelling].
const (
	Exact    Spelling = 0
	FoldCase Spelling = 1 << iota
	TrimPadding
	UUIDText
)

// ErrNull reports a key whose whole id is NULL, which no row can match.
var ErrNull = errors.New("the key is NULL")

// Plain reports that every key is valid and canonical as it stands.
func (p *Plan[K]) Plain() bool { return p.plain }

// Canonical returns the one form of all the spellings that no database tells
// apart from key. Its errors never quote the key.
func (p *Plan[K]) Canonical(key K) (K, error) {
	size, named := 0, len(p.parts) == 0
	for i := range p.parts {
		part := &p.parts[i]
		if p.Null(&key, i) {
			part.clear(unsafe.Pointer(&key))
			continue
		}
		if named = named || part.ID; part.Class != String {
			continue
		}
		text := at[string](&key, part.offset)
		if size += len(*text); size > MaxBytes {
			return key, fmt.Errorf("it is longer than the limit of %d bytes", MaxBytes)
		}
		if part.ID && p.spelling != Exact {
			canonical, err := p.spelling.apply(*text)
			if err != nil {
				return key, err
			}
			*text = canonical
		}
	}
	if !named {
		return key, ErrNull
	}
	return key, nil
}

// clear zeroes what a NULL wrapper holds, so that all NULLs are one key.
func (part *Part) clear(key unsafe.Pointer) {
	if value := unsafe.Add(key, part.offset); part.Class == String {
		*(*string)(value) = ""
	} else {
		clear(unsafe.Slice((*byte)(value), part.size))
	}
}

// Null reports whether a part is a nullable wrapper that holds no value.
func (p *Plan[K]) Null(key *K, part int) bool {
	return p.parts[part].valid != 0 && !*at[bool](key, p.parts[part].valid)
}

// Cacheable reports whether a write can name the key's entity. It cannot if a
// part of the id is NULL.
func (p *Plan[K]) Cacheable(key K) bool {
	for i := range p.parts {
		if p.parts[i].ID && p.Null(&key, i) {
			return false
		}
	}
	return true
}

func (s Spelling) apply(text string) (string, error) {
	if s&TrimPadding != 0 {
		text = strings.TrimRight(text, " ")
	}
	if s&FoldCase != 0 {
		// Folding would turn every invalid byte into the same rune.
		if !utf8.ValidString(text) {
			return "", errors.New("it is not valid UTF-8")
		}
		if !dependsOnLocale(text) {
			text = strings.ToLower(text)
		}
	}
	if s&UUIDText != 0 {
		id, err := uuid.Parse(text)
		if err != nil {
			return "", errors.New("it is not a UUID")
		}
		text = id.String()
	}
	return text, nil
}

// Loose returns key without the differences that a database commonly ignores:
// case, padding, punctuation and leading zeros. Keys with one loose form may
// match one row. It reports false if keys of this type hold no string.
func (p *Plan[K]) Loose(key K) (K, bool) {
	found := false
	for _, part := range p.parts {
		if part.Class != String {
			continue
		}
		found = true
		text := at[string](&key, part.offset)
		*text = strings.TrimLeft(strings.Map(func(r rune) rune {
			if unicode.IsLetter(r) || unicode.IsDigit(r) {
				return unicode.ToLower(r)
			}
			return -1
		}, *text), "0")
	}
	return key, found
}

// Clone returns key with strings of its own, so that keeping it does not keep
// the request that they were cut from.
func (p *Plan[K]) Clone(key K) K {
	for i := range p.parts {
		if p.parts[i].Class == String {
			text := at[string](&key, p.parts[i].offset)
			*text = strings.Clone(*text)
		}
	}
	return key
}

// CanonicalID is [Plan.Canonical] for a key whose arguments do not matter, and
// so may have any length.
func (p *Plan[K]) CanonicalID(key K) (K, error) {
	for i := range p.parts {
		if part := &p.parts[i]; !part.ID {
			part.clear(unsafe.Pointer(&key))
		}
	}
	return p.Canonical(key)
}
