package keys

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"
)

// dependsOnLocale reports text whose lower case differs between databases. Locale
// C leaves everything outside ASCII alone, and Turkish lowers I to ı.
func dependsOnLocale(text string) bool {
	return strings.ContainsFunc(text, func(r rune) bool { return r == 'I' || r >= utf8.RuneSelf })
}

func (s Spelling) fold(text string) string {
	if s&FoldCase == 0 {
		return text
	}
	return strings.ToLower(text)
}

// Fold returns a canonical key with its id in Go's lower case, which names its
// entity in every locale.
func (p *Plan[K]) Fold(key K) K {
	if p.spelling&FoldCase == 0 {
		return key
	}
	return p.respell(key, strings.ToLower)
}

// Spellings returns key, and then what lower() makes of it in each locale. Go's
// comes last: it merges the most, so under another locale it may be another row.
func (p *Plan[K]) Spellings(key K) []K {
	folded := p.Fold(key)
	if key == folded {
		return []K{key}
	}
	all := []K{key}
	for _, lower := range []func(string) string{
		cases.Lower(language.Turkish).String, cases.Lower(language.Lithuanian).String, lowerASCII, cases.Lower(language.Und).String,
	} {
		if spelling := p.respell(key, lower); spelling != folded && !slices.Contains(all, spelling) {
			all = append(all, spelling)
		}
	}
	return append(all, folded)
}

func lowerASCII(text string) string {
	return strings.Map(func(r rune) rune {
		if r < utf8.RuneSelf {
			return unicode.ToLower(r)
		}
		return r
	}, text)
}

// Capitals returns key with capitals for the letters on which all locales agree.
// Only a source that ignores case by itself finds the same row by both.
func (p *Plan[K]) Capitals(key K) K {
	return p.respell(key, func(text string) string {
		return strings.Map(func(r rune) rune {
			if r < utf8.RuneSelf && r != 'i' {
				return unicode.ToUpper(r)
			}
			return r
		}, text)
	})
}
