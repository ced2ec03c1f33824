package keys

import (
	"database/sql/driver"
	"fmt"
	"reflect"
	"strconv"

	"github.com/google/uuid"
)

// The text of an id is its parts joined by commas, with commas and backslashes
// escaped, and \N for NULL. It does not depend on Go types, so that a deploy that widens an
// int32, or turns a string into a UUID, still names the same entity.

// AppendID appends the text of the key's id.
func (p *Plan[K]) AppendID(text []byte, key *K) []byte { return p.appendParts(text, key, true) }

// AppendArgs appends the text that tells one entity's keys apart: the arguments,
// and the id's own spelling if it is not the folded one.
func (p *Plan[K]) AppendArgs(text []byte, key *K) []byte {
	text = p.appendParts(text, key, false)
	if p.Fold(*key) != *key {
		p.respell(*key, func(own string) string {
			text = appendEscaped(append(text, ','), own)
			return own
		})
	}
	return text
}

func (p *Plan[K]) appendParts(text []byte, key *K, id bool) []byte {
	first := true
	for i := range p.parts {
		if p.parts[i].ID != id {
			continue
		}
		if !first {
			text = append(text, ',')
		}
		first = false
		if p.Null(key, i) {
			text = append(text, `\N`...)
			continue
		}
		switch p.parts[i].Class {
		case Int:
			text = strconv.AppendInt(text, p.Int(key, i), 10)
		case Uint:
			text = strconv.AppendUint(text, p.Uint(key, i), 10)
		case Bool:
			text = strconv.AppendBool(text, p.Bool(key, i))
		case String:
			if id {
				text = appendEscaped(text, p.spelling.fold(p.String(key, i)))
			} else {
				text = appendEscaped(text, p.String(key, i))
			}
		case UUID:
			text = append(text, uuid.UUID(p.UUID(key, i)).String()...)
		}
	}
	return text
}

func appendEscaped(text []byte, s string) []byte {
	for i := range len(s) {
		if s[i] == ',' || s[i] == '\\' {
			text = append(text, '\\')
		}
		text = append(text, s[i])
	}
	return text
}

// ID describes a kind's id, whatever key type carries it.
type ID struct {
	Types    []reflect.Type
	Spelling Spelling
	classes  []Class
}

// ID returns the description of the key's id.
func (p *Plan[K]) ID() ID {
	id := ID{Spelling: p.spelling}
	for _, part := range p.parts {
		if part.ID {
			id.Types = append(id.Types, part.Type)
			id.classes = append(id.classes, part.Class)
		}
	}
	return id
}

// Parse returns the text of the id whose parts a database wrote as text.
func (id ID) Parse(parts []string) (string, error) {
	if len(parts) != len(id.classes) {
		return "", fmt.Errorf("it has %d parts, and the kind's id has %d", len(parts), len(id.classes))
	}
	var text []byte
	for i, part := range parts {
		if id.translated(i) {
			return "", fmt.Errorf("part %d is a %v, whose Value method may give the database other text than the key's", i+1, id.Types[i])
		}
		canonical, err := id.parsePart(id.classes[i], part)
		if err != nil {
			return "", fmt.Errorf("part %d is not a valid %v", i+1, id.Types[i])
		}
		if i > 0 {
			text = append(text, ',')
		}
		text = appendEscaped(text, canonical)
	}
	return string(text), nil
}

// translated reports a part whose type has its own idea of its SQL value. The
// Value methods of UUIDs and nullable wrappers give what they hold.
func (id ID) translated(part int) bool {
	t := id.Types[part]
	return id.classes[part] != UUID && t.Kind() != reflect.Struct && reflect.PointerTo(t).Implements(reflect.TypeFor[driver.Valuer]())
}

func (id ID) parsePart(class Class, part string) (string, error) {
	switch class {
	case Int:
		n, err := strconv.ParseInt(part, 10, 64)
		return strconv.FormatInt(n, 10), err
	case Uint:
		n, err := strconv.ParseUint(part, 10, 64)
		return strconv.FormatUint(n, 10), err
	case Bool:
		b, err := strconv.ParseBool(part)
		return strconv.FormatBool(b), err
	case UUID:
		return UUIDText.apply(part)
	default:
		canonical, err := id.Spelling.apply(part)
		return id.Spelling.fold(canonical), err
	}
}
