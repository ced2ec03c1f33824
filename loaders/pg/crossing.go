package pg

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/fanin-go/fanin/internal/keys"
)

// crossing finds the rows that "a = any($1) and b = any($2)" returns for one key's
// a with another's b. Any other row that nobody asked for is left to the loader,
// which takes it for a misspelled key's.
type crossing[K comparable] struct {
	plan      *keys.Plan[K]
	canonical func(K) K
	// asked has the batch's keys. It is true for those of this statement.
	asked map[K]bool

	// These are made for the first row that nobody asked for.
	parts map[keyPart]bool
	loose map[string]bool

	// doubtful is set if a crossed row may also be a key's own, in another spelling.
	doubtful bool

	// omitted is that of the statement's keys, and misfiled is set if a row's key has another.
	omitted  string
	misfiled bool
}

// keyPart is the value of one field of a key.
type keyPart struct {
	field int
	text  string
}

func (s *search[K, Row]) newCrossing(keys []K) *crossing[K] {
	if s.reader.keyOf == nil || len(s.reader.plan.Parts()) < 2 || len(s.batch.Keys) < 2 && omittedIn(s.reader.plan, keys[0]) == "" {
		return nil
	}
	c := &crossing[K]{plan: s.reader.plan, canonical: s.batch.Canonical, asked: make(map[K]bool, len(s.batch.Keys))}
	for _, key := range s.batch.Keys {
		c.asked[c.canonical(key)] = false
	}
	for _, key := range keys {
		c.asked[c.canonical(key)], c.omitted = true, omittedIn(s.reader.plan, key)
	}
	return c
}

// crossingOf returns that of the keys which are read under ctx, or nil.
func crossingOf[K comparable](ctx context.Context) *crossing[K] {
	c, _ := attemptOf(ctx).crossing.(*crossing[K])
	return c
}

// drops reports that the statement was not asked for the rows of a key.
func (c *crossing[K]) drops(key K) bool {
	key = c.canonical(key)
	here, inBatch := c.asked[key]
	if here {
		return false
	}
	if c.misfiled = c.misfiled || omittedIn(c.plan, key) != c.omitted; inBatch || c.misfiled {
		return true
	}
	if c.parts == nil {
		c.parts, c.loose = map[keyPart]bool{}, map[string]bool{}
		for asked, here := range c.asked {
			if parts := c.partsOf(asked); here {
				for _, part := range parts {
					c.parts[part] = true
				}
				c.loose[c.looseKey(parts)] = true
			}
		}
	}
	parts := c.partsOf(key)
	for _, part := range parts {
		if !c.parts[part] {
			return false
		}
	}
	c.doubtful = c.doubtful || c.loose[c.looseKey(parts)]
	return true
}

func (c *crossing[K]) partsOf(key K) []keyPart {
	parts := make([]keyPart, len(c.plan.Parts()))
	for field := range parts {
		text, _ := c.plan.AppendElement(nil, &key, field) // one that fails was not sent
		parts[field] = keyPart{field, string(text)}
	}
	return parts
}

func (c *crossing[K]) looseKey(parts []keyPart) (text string) {
	for _, part := range parts {
		text += c.loosen(part).text + "\x00"
	}
	return text
}

// loosen removes what a column's type or collation may ignore.
func (c *crossing[K]) loosen(part keyPart) keyPart {
	if c.plan.Parts()[part.field].SQLType() == "text" {
		part.text = strings.TrimLeft(strings.Map(func(r rune) rune {
			if unicode.In(r, unicode.Letter, unicode.Number, unicode.Symbol) {
				return unicode.ToLower(r)
			}
			return -1
		}, norm.NFKD.String(part.text)), "+0")
	}
	return part
}

// rounds divides keys so that none has two spellings of one value in a field.
// No crossed row of such a round is doubtful.
func (c *crossing[K]) rounds(batch []K) (rounds [][]K) {
	var spellings []map[keyPart]keyPart // of each round, by their loose form
	for _, key := range batch {
		parts, own := c.partsOf(c.canonical(key)), map[keyPart]keyPart{}
		for _, part := range parts {
			own[c.loosen(part)] = part
		}
		round := slices.IndexFunc(spellings, func(taken map[keyPart]keyPart) bool {
			for loose, part := range own {
				if other, ok := taken[loose]; ok && other != part {
					return false
				}
			}
			return true
		})
		if round < 0 {
			round, rounds, spellings = len(rounds), append(rounds, nil), append(spellings, map[keyPart]keyPart{})
		}
		rounds[round] = append(rounds[round], key)
		maps.Copy(spellings[round], own)
	}
	return rounds
}

// omittedIn says which of a key's arguments are NULL.
func omittedIn[K comparable](plan *keys.Plan[K], key K) (parts string) {
	for i, part := range plan.Parts() {
		if !part.ID && plan.Null(&key, i) {
			parts += string(rune(i))
		}
	}
	return parts
}

var errOptional = errors.New("pg: a row's key has an argument that was not asked for, or lacks one that was; " +
	"a row cannot say whether an optional filter was set, so use List or ManyByArgs")

// readAsked reads the rows of some keys, without the crossed ones. Keys that omit
// different arguments are read apart, or the rows of one could be filed under another.
func (s *search[K, Row]) readAsked(ctx context.Context, batch []K) (all result[K, Row], _ error) {
	omitted := func(key K) string { return omittedIn(s.reader.plan, key) }
	if s.reader.keyOf == nil || len(s.reader.plan.Parts()) < 2 || !slices.ContainsFunc(batch, func(key K) bool { return omitted(key) != "" }) {
		return s.readAlike(ctx, batch)
	}
	for _, group := range keys.GroupBy(batch, omitted) {
		found, err := s.readAlike(ctx, group)
		if err != nil {
			return all, err
		}
		all.rows, all.broken = append(all.rows, found.rows...), append(all.broken, found.broken...)
	}
	return all, nil
}

// readAlike is readAsked for keys that omit the same arguments.
func (s *search[K, Row]) readAlike(ctx context.Context, keys []K) (all result[K, Row], err error) {
	c := s.newCrossing(keys)
	found, err := s.readSettled(ctx, keys, c)
	if err == nil && c != nil && c.misfiled {
		for _, key := range keys {
			s.failed.add(s.filed(key), errOptional)
		}
		return all, nil
	}
	if err != nil || c == nil || !c.doubtful {
		return found, err
	}
	for _, round := range c.rounds(keys) {
		if found, err = s.readSettled(ctx, round, s.newCrossing(round)); err != nil {
			return all, err
		}
		all.rows, all.broken = append(all.rows, found.rows...), append(all.broken, found.broken...)
	}
	return all, nil
}
