// Package richgraph is a generated schema with one of each thing that gqlgen can
// bind. The level executor is compared with gqlgen's on it, and the tests supply
// its resolvers.
package richgraph

//go:generate go run github.com/fanin-go/fanin/graph/faningen generate

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/99designs/gqlgen/graphql"
)

// Node is an interface.
type Node interface{ isNode() }

// Named is another, with some of the same fields.
type Named interface{ isNode() }

// Either is a union.
type Either interface{ isNode() }

// Thing has only plain fields. Key is what its resolvers go by.
type Thing struct {
	Key        int
	ID         string
	Name       *string
	Text       string
	MustText   *string
	Count      int
	Ok         bool
	Ratio      float64
	MaybeRatio *float64
	At         time.Time
	MaybeAt    *time.Time
	Color      Color
	Shout      *Shout
	Where      Where
	Tags       []string
	Part       *Part
	MustPart   *Part
	Parts      []Part
}

func (Thing) isNode() {}

// Color is an enum that is bound to a string.
type Color string

// Part is held by pointer and by value.
type Part struct {
	Key, Size int
	Note      *string
}

// Edge puts a plain field between a list and its things.
type Edge struct{ Node *Thing }

// Gadget has methods, which all ask Call.
type Gadget struct {
	Key  int
	ID   string
	Name *string
	Core Part
	Call func(ctx context.Context, field string) (any, error)
}

func (*Gadget) isNode() {}

func call[V any](ctx context.Context, g *Gadget, field string) (V, error) {
	result, err := g.Call(ctx, field)
	value, _ := result.(V)
	return value, err
}

// Method takes no context, so gqlgen calls it with the plain fields.
func (g *Gadget) Method() (*string, error) { return call[*string](context.Background(), g, "method") }

// Found reports a null with false.
func (g *Gadget) Found() (*Thing, bool) {
	thing, err := call[*Thing](context.Background(), g, "found")
	return thing, err == nil
}

// Sum takes an argument.
func (g *Gadget) Sum(n int) int { return g.Key + n }

// Slow takes a context, so gqlgen calls it with the resolvers.
func (g *Gadget) Slow(ctx context.Context) (*string, error) { return call[*string](ctx, g, "slow") }

// Shout marshals itself by calling a function.
type Shout struct{ Say func() string }

// MarshalGQL implements [graphql.Marshaler].
func (s Shout) MarshalGQL(w io.Writer) { graphql.MarshalString(s.Say()).MarshalGQL(w) }

// UnmarshalGQL implements [graphql.Unmarshaler].
func (*Shout) UnmarshalGQL(any) error { return errors.ErrUnsupported }

// Where marshals itself by calling a function with its context.
type Where struct {
	Say func(context.Context) (string, error)
}

// MarshalGQLContext implements [graphql.ContextMarshaler].
func (s Where) MarshalGQLContext(ctx context.Context, w io.Writer) error {
	text, err := s.Say(ctx)
	if err == nil {
		graphql.MarshalString(text).MarshalGQL(w)
	}
	return err
}

// UnmarshalGQLContext implements [graphql.ContextUnmarshaler].
func (*Where) UnmarshalGQLContext(context.Context, any) error { return errors.ErrUnsupported }
