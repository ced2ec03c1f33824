package policyfile

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/fanin-go/fanin/loaders"
)

// decode refuses unknown fields and duplicate keys, and says where they are.
// "process_ttl" and "ProcessTTL" both name "processTTL".
func decode(text []byte, into *layout) error {
	// Syntax goes first, so that a half-written file is reported as one.
	err := json.Unmarshal(text, new(jsontext.Value))
	if err == nil {
		err = json.Unmarshal(text, into, json.RejectUnknownMembers(true), json.MatchCaseInsensitiveNames(true), json.WithUnmarshalers(
			json.JoinUnmarshalers(json.UnmarshalFromFunc(readName), scalar(parseSwitch), scalar(parseDuration), scalar(parsePercentage))))
	}
	if wrong, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		if errors.Is(err, jsontext.ErrDuplicateName) {
			return inMember(text, wrong.ByteOffset, wrong.JSONPointer, errors.New("this is set twice; keep one"))
		}
		return at(text, wrong.ByteOffset, fmt.Errorf("not valid JSON: %w", wrong.Err))
	}
	if wrong, ok := errors.AsType[*json.SemanticError](err); ok {
		switch err = wrong.Err; {
		case err == nil:
			err = errors.New("expected an object, in { and }")
		case errors.Is(err, json.ErrUnknownName):
			err = fmt.Errorf("unknown field; use one of %s", fieldNames(wrong.GoType))
		}
		return inMember(text, wrong.ByteOffset, wrong.JSONPointer, err)
	}
	return err
}

// readName reads the name of a loader or a partition.
func readName(d *jsontext.Decoder, name *string) error {
	token, err := d.ReadToken()
	switch *name = token.String(); {
	case *name == "":
		return errors.New("a name is empty")
	case strings.ContainsRune(*name, utf8.RuneError):
		return errors.New("the name is not valid text; save the file as UTF-8")
	}
	return err
}

// scalar reads a string, a number or a boolean by its text.
func scalar[T any](parse func(string) (T, error)) *json.Unmarshalers {
	return json.UnmarshalFromFunc(func(d *jsontext.Decoder, into *T) error {
		if kind := d.PeekKind(); kind == '{' || kind == '[' {
			return errors.New("expected one value, not a list or an object")
		}
		token, err := d.ReadToken()
		if err != nil {
			return err
		}
		text := strings.TrimSpace(token.String())
		if *into, err = parse(text); err != nil {
			return fmt.Errorf("%.40q %w", text, err)
		}
		return validate(d.StackPointer().LastToken(), into)
	})
}

var separators = strings.NewReplacer("_", "", "-", "")

// validate checks one field of a policy alone, so that the error points at it.
func validate[T any](name string, value *T) error {
	var alone loaders.Policy
	name = separators.Replace(name)
	for f, field := range reflect.ValueOf(&alone).Elem().Fields() {
		if f.Type == reflect.TypeFor[*T]() && strings.EqualFold(f.Name, name) {
			field.Set(reflect.ValueOf(value))
		}
	}
	return alone.Validate()
}

func fieldNames(t reflect.Type) string {
	var names []string
	for _, f := range reflect.VisibleFields(t) {
		if f.IsExported() && !f.Anonymous {
			names = append(names, strings.ToLower(f.Name[:1])+f.Name[1:])
		}
	}
	return strings.Join(names, ", ")
}

// inMember places err at the name of the member whose name or value is at offset.
func inMember(text []byte, offset int64, path jsontext.Pointer, err error) error {
	if path != "" {
		err = fmt.Errorf("%.200q: %w", strings.Join(slices.Collect(path.Tokens()), "."), err)
	}
	// Only a value follows a colon. Its name starts at the last quote but one
	// that is not escaped.
	if before, ok := bytes.CutSuffix(bytes.TrimSpace(text[:offset]), []byte(":")); ok {
		for offset = int64(bytes.LastIndexByte(before, '"')) - 1; text[offset] != '"' || text[offset-1] == '\\'; {
			offset--
		}
	}
	return at(text, offset, err)
}

func at(text []byte, offset int64, err error) error {
	before := text[:min(int(offset), len(text)-1)]
	line := 1 + bytes.Count(before, []byte("\n"))
	column := 1 + utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:])
	return fmt.Errorf("line %d, column %d: %w", line, column, err)
}
