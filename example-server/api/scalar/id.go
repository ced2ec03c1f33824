// Package scalar maps GraphQL's ID to a bigint.
package scalar

import (
	"errors"
	"strconv"

	"github.com/99designs/gqlgen/graphql"
)

// MarshalID writes an id as a string, since JavaScript's numbers are too small.
func MarshalID(id int64) graphql.Marshaler { return graphql.MarshalID(strconv.FormatInt(id, 10)) }

// UnmarshalID reads an id from a string or a number.
func UnmarshalID(value any) (int64, error) {
	id, err := graphql.UnmarshalInt64(value)
	if err != nil {
		return 0, errors.New("an id is a whole number of at most 64 bits")
	}
	return id, nil
}
