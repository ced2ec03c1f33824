package policyfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

var errDuplicate = errors.New("this is set twice; keep one")

// reader walks JSON by its tokens. Decoding into structs would let a duplicate
// key win silently, and could not say where a wrong value is.
type reader struct {
	text   []byte
	tokens *json.Decoder
	// path and offset are those of the member being read. An error leaves them.
	path   []string
	offset int
}

// newReader checks the syntax, so that the walk meets only mistakes of meaning.
func newReader(text []byte) (*reader, error) {
	r := &reader{text: text, tokens: json.NewDecoder(bytes.NewReader(text))}
	r.tokens.UseNumber()
	switch string(bytes.TrimSpace(text)) {
	case "", "null":
		return nil, errors.New("the file is empty; write {} for no policy")
	}
	if err, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage))); ok {
		r.offset = max(int(err.Offset)-1, 0)
		return nil, r.locate(fmt.Errorf("not valid JSON: %w", err))
	}
	return r, nil
}

// locate adds the reader's position to err.
func (r *reader) locate(err error) error {
	before := r.text[:r.offset]
	line := 1 + bytes.Count(before, []byte("\n"))
	column := 1 + utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:])
	if len(r.path) > 0 {
		err = fmt.Errorf("%.200q: %w", strings.Join(r.path, "."), err)
	}
	return fmt.Errorf("line %d, column %d: %w", line, column, err)
}

// object calls member, which reads the value, for each name. Null has no members.
func (r *reader) object(member func(name string) error) error {
	switch open, err := r.tokens.Token(); {
	case err != nil || open == nil:
		return err
	case open != json.Delim('{'):
		return errors.New("expected an object, in { and }")
	}
	for r.tokens.More() {
		r.offset = int(r.tokens.InputOffset())
		r.offset += bytes.IndexByte(r.text[r.offset:], '"')
		token, err := r.tokens.Token()
		if err != nil {
			return err
		}
		name, _ := token.(string)
		r.path = append(r.path, name)
		switch {
		case name == "":
			return errors.New("a name is empty")
		case strings.ContainsRune(name, utf8.RuneError):
			return errors.New("the name is not valid text; save the file as UTF-8")
		}
		if err := member(name); err != nil {
			return err
		}
		r.path = r.path[:len(r.path)-1]
	}
	_, err := r.tokens.Token()
	return err
}

// field is a member that an object may have.
type field struct {
	name string
	read func() error
}

// fields reads an object with the given fields. "process_ttl" and "ProcessTTL"
// both name "processTTL".
func (r *reader) fields(fields []field) error {
	seen := make([]bool, len(fields))
	return r.object(func(name string) error {
		name = strings.Map(func(c rune) rune {
			if c == '_' || c == '-' || c == ' ' {
				return -1
			}
			return c
		}, name)
		i := slices.IndexFunc(fields, func(f field) bool { return strings.EqualFold(f.name, name) })
		if i < 0 {
			var names []string
			for _, f := range fields {
				names = append(names, f.name)
			}
			return fmt.Errorf("unknown field; use one of %s", strings.Join(names, ", "))
		}
		if seen[i] {
			return errDuplicate
		}
		seen[i] = true
		return fields[i].read()
	})
}

// scalar reads a string, a number or a boolean by its text. Null sets nothing.
func scalar[T any](r *reader, into **T, parse func(string) (T, error)) func() error {
	return func() error {
		token, err := r.tokens.Token()
		if err != nil || token == nil {
			return err
		}
		if _, ok := token.(json.Delim); ok {
			return errors.New("expected one value, not a list or an object")
		}
		text := strings.TrimSpace(fmt.Sprint(token))
		value, err := parse(text)
		if err != nil {
			return fmt.Errorf("%.40q %w", text, err)
		}
		*into = &value
		return nil
	}
}
