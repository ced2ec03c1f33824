// Package levelgen is the gqlgen plugin behind faningen, for programs that have a
// generator of their own:
//
//	api.Generate(cfg, api.AddPlugin(levelgen.New()))
package levelgen

import (
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/99designs/gqlgen/codegen"
	"github.com/99designs/gqlgen/codegen/templates"
	"github.com/99designs/gqlgen/graphql"
	"github.com/99designs/gqlgen/plugin"
	"github.com/vektah/gqlparser/v2/ast"

	"github.com/fanin-go/fanin/graph/level"
)

// tested is the version of gqlgen whose executor the engine is known to match.
// A test sets it through the linker.
var tested = "v0.17.98"

//go:embed table.gotpl
var tableTemplate string

// New returns the plugin. It adds the file fanin_level.go to the exec package.
func New() plugin.Plugin { return generator{} }

type generator struct{}

func (generator) Name() string { return "fanin" }

// GenerateCode implements [plugin.CodeGenerator].
func (generator) GenerateCode(data *codegen.Data) error {
	t := &table{Data: data, Version: graphql.Version, Reached: map[string]bool{}, shapes: map[string]bool{}}
	if graphql.Version == tested {
		t.reach(data.Schema.Query)
		t.reach(data.Schema.Mutation)
		t.Types = slices.DeleteFunc(slices.Clone(data.Objects), func(o *codegen.Object) bool {
			return o.IsReserved() || o.Stream || !t.Reached[o.Name]
		})
	} else {
		fmt.Fprintf(os.Stderr, "fanin: the level executor is tested with gqlgen %s, so with %s NewLevelSchema leaves every operation to gqlgen\n", tested, graphql.Version)
	}
	t.index = map[string]int{}
	for i, object := range t.Types {
		t.index[object.Name] = i
	}
	t.findEventful()
	return templates.Render(templates.Options{
		PackageName:     data.Config.Exec.Package,
		Filename:        filepath.Join(data.Config.Exec.Dir(), "fanin_level.go"),
		Template:        tableTemplate,
		Data:            t,
		GeneratedHeader: true,
		FileNotice:      "// If this file does not compile, run: go run github.com/fanin-go/fanin/graph/faningen generate",
		Packages:        data.Config.Packages,
		PruneOptions:    data.Config.GetPruneOptions(),
	})
}

// table is the template's data.
type table struct {
	*codegen.Data
	Version string
	Types   []*codegen.Object
	// Reached is the types that a query or mutation can select from.
	Reached map[string]bool
	// Shapes grows as the template asks for them.
	Shapes []shape
	// Eventful is the types whose plain fields can call user code.
	Eventful map[string]bool

	index  map[string]int
	shapes map[string]bool
}

// Index returns an object's place in the table, or -1.
func (t *table) Index(object *codegen.Object) int {
	if object != nil {
		if i, ok := t.index[object.Name]; ok {
			return i
		}
	}
	return -1
}

// Digest returns that of the sources as gqlgen's code has them.
func (t *table) Digest() string {
	var sources []*ast.Source
	for _, source := range t.AugmentedSources {
		sources = append(sources, &ast.Source{Input: source.Source})
	}
	return level.Digest(sources)
}

// Bindings returns the digest of the names that gqlgen's Config type will have.
func (t *table) Bindings() string {
	var names []string
	for _, directive := range t.UserDirectives() {
		names = append(names, "Directives."+templates.UcFirst(directive.Name))
	}
	for _, object := range slices.Concat(t.Objects, t.Inputs) {
		for _, f := range object.Fields {
			name := templates.UcFirst(object.Name) + "." + f.GoFieldName
			if f.IsResolver {
				names = append(names, "Resolvers."+name)
			}
			if !t.Config.OmitComplexity && !object.IsInputType() && !object.IsReserved() && !f.IsReserved() {
				names = append(names, "Complexity."+name)
			}
		}
	}
	return level.DigestNames(names)
}

// reach marks a type, and those that a selection on it can lead to.
func (t *table) reach(definition *ast.Definition) {
	if definition == nil || t.Reached[definition.Name] {
		return
	}
	t.Reached[definition.Name] = true
	for _, f := range definition.Fields {
		t.reach(t.Schema.Types[f.Type.Name()])
	}
	for _, possible := range t.Schema.GetPossibleTypes(definition) {
		t.reach(possible)
	}
}

// findEventful spreads eventfulness from each type to those that reach it through
// plain fields.
func (t *table) findEventful() {
	t.Eventful = map[string]bool{}
	for before := -1; before != len(t.Eventful); {
		before = len(t.Eventful)
		for _, object := range t.Types {
			if slices.ContainsFunc(object.Fields, func(f *codegen.Field) bool {
				return !f.IsConcurrent() && (f.IsMethod() || f.HasDirectives() || t.Eventful[f.Type.Name()] || t.Composite(f) && !t.reachable(f))
			}) {
				t.Eventful[object.Name] = true
				for _, abstract := range t.Schema.GetImplements(object.Definition) {
					t.Eventful[abstract.Name] = true
				}
			}
		}
	}
}
