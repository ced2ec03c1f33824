package keys

import (
	"errors"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
	"unsafe"
	"uuid"
)

// Spelling says which strings name the same id. It is a set of bits.
type Spelling uint8

// The bits of a [Spelling].
const (
	Exact    Spelling = 0
	FoldCase Spelling = 1 << iota
	TrimPadding
	UUIDText
)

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
	for _, f := range p.fields {
		f.respell(unsafe.Pointer(&key), loosen)
	}
	return key, slices.ContainsFunc(p.parts, func(part Part) bool { return part.scalar().class == text })
}

func loosen(s string) string {
	return strings.TrimLeft(strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, s), "0")
}

// respell returns a canonical key with each string of its id changed.
func (p *Plan[K]) respell(key K, change func(string) string) K {
	for _, f := range p.fields {
		if f.id {
			f.respell(unsafe.Pointer(&key), change)
		}
	}
	return key
}

func (f *field) respell(base unsafe.Pointer, change func(string) string) {
	if f.class == text {
		s := at[string](base, f.offset)
		*s = change(*s)
		return
	}
	if f.class == pointer && f.depth == 0 {
		f.detach(base)
	}
	for i := range f.length(base) {
		for _, in := range f.inner {
			in.respell(f.element(base, i), change)
		}
	}
	if f.class == pointer && f.depth == 0 {
		f.intern(base)
	}
}
