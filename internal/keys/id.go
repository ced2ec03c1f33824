package keys

import (
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"strconv"
	"strings"
)

// ID describes a kind's id, whatever key type carries it.
type ID struct {
	Types    []reflect.Type
	Spelling Spelling
	parts    []Part
}

// ID returns the description of the key's id.
func (p *Plan[K]) ID() ID {
	id := ID{Spelling: p.spelling}
	for _, part := range p.parts {
		if !part.ID {
			continue
		}
		if part.List {
			part.Type = reflect.SliceOf(part.Type)
		}
		id.Types, id.parts = append(id.Types, part.Type), append(id.parts, part)
	}
	return id
}

// Parse returns the text of the id whose parts a database wrote as text.
func (id ID) Parse(parts []string) (string, error) {
	if len(parts) != len(id.parts) {
		return "", fmt.Errorf("it has %d parts, and the kind's id has %d", len(parts), len(id.parts))
	}
	var out []byte
	for i, part := range parts {
		f := id.parts[i].scalar()
		switch {
		case id.parts[i].List || f.class == float || f.class == interval:
			return "", fmt.Errorf("part %d is a %v, which no column's text names exactly", i+1, id.Types[i])
		case f.class == text && isBytea(part):
			return "", fmt.Errorf("part %d is a %v, and its text may be that of bytea; for bytea use a *[]byte", i+1, id.Types[i])
		case f.valuer && f.class != uuidArray && f.class != clock:
			return "", fmt.Errorf("part %d is a %v, whose Value method may give the database other text than the key's", i+1, id.Types[i])
		}
		canonical, err := id.parsePart(f.class, part)
		if err != nil {
			return "", fmt.Errorf("part %d is not a valid %v", i+1, id.Types[i])
		}
		if i > 0 {
			out = append(out, ',')
		}
		out = appendEscaped(out, canonical)
	}
	return string(out), nil
}

func (id ID) parsePart(c class, part string) (string, error) {
	switch c {
	case signed:
		return parseInt(part)
	case unsigned:
		n, err := strconv.ParseUint(part, 10, 64)
		return strconv.FormatUint(n, 10), err
	case boolean:
		b, err := strconv.ParseBool(part)
		return strconv.FormatBool(b), err
	case uuidArray:
		return UUIDText.apply(strings.TrimPrefix(part, `\x`))
	case byteArray, byteSlice:
		data, err := parseBytea(part)
		return `\x` + hex.EncodeToString(data), err
	case instant, wallClock, date:
		return parseTime(part, c)
	case clock:
		return parseClock(part)
	case numeric:
		return parseDecimal(part)
	case address, network:
		return parseInet(part, c)
	default:
		canonical, err := id.Spelling.apply(part)
		return id.Spelling.fold(canonical), err
	}
}

func parseInt(s string) (string, error) {
	n, err := strconv.ParseInt(s, 10, 64)
	return strconv.FormatInt(n, 10), err
}

func isBytea(s string) bool {
	_, err := parseBytea(s)
	return err == nil
}

func parseBytea(s string) ([]byte, error) {
	digits, ok := strings.CutPrefix(s, `\x`)
	if !ok {
		return nil, errors.New("it is not bytea in hex")
	}
	return hex.DecodeString(digits)
}

// parseInet reads a host's address with or without its mask.
func parseInet(s string, c class) (string, error) {
	prefix, err := netip.ParsePrefix(s)
	if host, notHost := netip.ParseAddr(s); notHost == nil {
		prefix, err = netip.PrefixFrom(host, host.BitLen()), nil
	}
	if c == address {
		return prefix.Addr().String(), err
	}
	return prefix.String(), err
}
