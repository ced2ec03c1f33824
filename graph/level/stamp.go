package level

import (
	"crypto/sha256"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/99designs/gqlgen/graphql"
	"github.com/vektah/gqlparser/v2/ast"
)

// Stamp says what a table was generated from, beside what gqlgen's code has now.
type Stamp struct {
	// Gqlgen is the version of gqlgen, and Schema the [Digest] of Sources.
	Gqlgen, Schema string
	Sources        []*ast.Source
	// Bindings is the [DigestNames] of the resolvers, directives and Go fields that
	// the type of Config lists. gqlgen's configuration alone can change those.
	Bindings string
	Config   any
}

// Digest stands for a schema's text, whatever its line endings.
func Digest(sources []*ast.Source) string {
	var texts []string
	for _, source := range sources {
		texts = append(texts, strings.ReplaceAll(source.Input, "\r", ""))
	}
	return digest(texts)
}

// DigestNames stands for a set of names.
func DigestNames(names []string) string {
	return digest(slices.Compact(slices.Sorted(slices.Values(names))))
}

func digest(texts []string) string {
	sum := sha256.New()
	for _, text := range texts {
		fmt.Fprintf(sum, "%q", text)
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:12])
}

func (table *Table[E]) check() {
	problem := table.Stamp.problem()
	if problem == "" { // and so a probe will meet no resolver or directive
		problem = table.probe()
	}
	if problem != "" {
		panic("fanin: NewLevelSchema is out of date: " + problem +
			"; run `go run github.com/fanin-go/fanin/graph/faningen generate` in place of gqlgen's own generator")
	}
}

func (stamp *Stamp) problem() string {
	switch {
	case stamp.Gqlgen != graphql.Version:
		return fmt.Sprintf("it was generated for gqlgen %s, and this is %s", stamp.Gqlgen, graphql.Version)
	case stamp.Schema != Digest(stamp.Sources):
		return "the schema has changed"
	case stamp.Bindings != DigestNames(bindings(reflect.TypeOf(stamp.Config))):
		return "the resolvers, directives or bound fields have changed"
	}
	return ""
}

// bindings lists the names in gqlgen's Config type.
func bindings(config reflect.Type) (names []string) {
	part := func(name string) reflect.Type {
		f, _ := config.FieldByName(name)
		return f.Type
	}
	for directive := range part("Directives").Fields() {
		names = append(names, "Directives."+directive.Name)
	}
	for object := range part("Resolvers").Methods() {
		for resolver := range object.Type.Out(0).Methods() {
			names = append(names, "Resolvers."+object.Name+"."+resolver.Name)
		}
	}
	for object := range part("Complexity").Fields() {
		for f := range object.Type.Fields() {
			names = append(names, "Complexity."+object.Name+"."+f.Name)
		}
	}
	return names
}
