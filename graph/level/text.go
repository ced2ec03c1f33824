package level

import (
	"math"

	"github.com/99designs/gqlgen/graphql"
)

// AppendString appends s as gqlgen writes it.
func AppendString(text []byte, s string) ([]byte, bool) {
	for i := range len(s) {
		if c := s[i]; c < ' ' || c == '"' || c == '\\' {
			return Append(text, graphql.MarshalString(s))
		}
	}
	return append(append(append(text, '"'), s...), '"'), true
}

// AppendFloat appends f as gqlgen writes it, unless that is an error.
func AppendFloat(text []byte, f float64) ([]byte, bool) {
	if math.IsInf(f, 0) || math.IsNaN(f) {
		return text, false
	}
	return Append(text, graphql.MarshalFloat(f))
}

// Append appends what one of gqlgen's own marshalers writes, unless that is null.
func Append(text []byte, m graphql.Marshaler) ([]byte, bool) {
	if m == graphql.Null {
		return text, false
	}
	w := appender(text)
	m.MarshalGQL(&w)
	return w, true
}

type appender []byte

func (a *appender) Write(p []byte) (int, error) {
	*a = append(*a, p...)
	return len(p), nil
}

func (a *appender) WriteString(s string) (int, error) {
	*a = append(*a, s...)
	return len(s), nil
}
