package pg

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"strings"
)

// A cursor is, in base64: a checksum of the rest, the mark of its order, and the
// row's sort values as text. Each value is "=" and its text, or nothing for NULL,
// and NULs part them. A client can forge one, so the values are only ever parameters.

// maxCursor leaves room for the parent in a key.
const maxCursor = 3900

var (
	errNoCursor    = errors.New("is not a valid cursor")
	errOtherCursor = errors.New("is a cursor of another sort")
)

func (o *order) cursor(values []*string) string {
	raw := binary.BigEndian.AppendUint32(make([]byte, 4, 64), o.mark)
	for i, value := range values {
		if i > 0 {
			raw = append(raw, 0)
		}
		if value != nil {
			raw = append(append(raw, '='), *value...)
		}
	}
	binary.BigEndian.PutUint32(raw, crc32.ChecksumIEEE(raw[4:]))
	return base64.RawURLEncoding.EncodeToString(raw)
}

// values returns nil for an empty cursor.
func (o *order) values(cursor string) ([]*string, error) {
	if cursor == "" {
		return nil, nil
	}
	raw, err := base64.RawURLEncoding.DecodeString(cursor)
	if err != nil || len(raw) < 8 || binary.BigEndian.Uint32(raw) != crc32.ChecksumIEEE(raw[4:]) {
		return nil, errNoCursor
	}
	if binary.BigEndian.Uint32(raw[4:]) != o.mark {
		return nil, errOtherCursor
	}
	fields := strings.Split(string(raw[8:]), "\x00")
	if len(fields) != len(o.columns) {
		return nil, errNoCursor
	}
	values := make([]*string, len(fields))
	for i, field := range fields {
		if text, ok := strings.CutPrefix(field, "="); ok && isText(text) {
			values[i] = &text
		} else if field != "" {
			return nil, errNoCursor
		}
	}
	return values, nil
}
