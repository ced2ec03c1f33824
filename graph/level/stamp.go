package level

import (
	"context"
	"crypto/sha256"
	"fmt"
	"reflect"
	"slices"

	"github.com/99designs/gqlgen/graphql"
	"github.com/vektah/gqlparser/v2/ast"
)

// Stamp says what a table was generated from, beside what gqlgen's code has now.
type Stamp struct {
	// Gqlgen is the version of gqlgen, and Schema the [Digest] of Sources.
	Gqlgen, Schema string
	Sources        []*ast.Source
	// Resolvers and Directives count the methods under ResolverRoot and the fields
	// of DirectiveRoot, which gqlgen's configuration can change.
	Resolvers, Directives       int
	ResolverRoot, DirectiveRoot reflect.Type
}

// Digest stands for a schema's text, whatever its line endings.
func Digest(sources []*ast.Source) string {
	sum := sha256.New()
	for _, source := range sources {
		fmt.Fprintf(sum, "%q", slices.DeleteFunc([]byte(source.Input), func(c byte) bool { return c == '\r' }))
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:12])
}

func (stamp *Stamp) check(s *schema) {
	if problem := stamp.problem(s); problem != "" {
		panic("fanin: NewLevelSchema is out of date: " + problem +
			"; run `go run github.com/fanin-go/fanin/graph/faningen generate` in place of gqlgen's own generator")
	}
}

func (stamp *Stamp) problem(s *schema) string {
	resolvers := 0
	for method := range stamp.ResolverRoot.Methods() {
		resolvers += method.Type.Out(0).NumMethod()
	}
	switch {
	case stamp.Gqlgen != graphql.Version:
		return fmt.Sprintf("it was generated for gqlgen %s, and this is %s", stamp.Gqlgen, graphql.Version)
	case stamp.Schema != Digest(stamp.Sources):
		return "the schema has changed"
	case stamp.Resolvers != resolvers || stamp.Directives != stamp.DirectiveRoot.NumField():
		return "the resolvers or directives have changed"
	}
	op := &operation{schema: s, ec: s.context(&graphql.OperationContext{})}
	for _, t := range s.types {
		for _, f := range t.fields {
			if f.is&HasArgs != 0 {
				continue
			}
			fc, _ := f.context(context.Background(), op, graphql.CollectedField{})
			if fc.IsResolver != (f.is&Resolver != 0) || fc.IsMethod != (f.is&(Method|Resolver) != 0) {
				return fmt.Sprintf("%s.%s is bound in another way", t.name, f.name)
			}
		}
	}
	return ""
}
