package level_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/vektah/gqlparser/v2/ast"
)

// author writes one random, valid document.
type author struct {
	*rand.Rand
	schema    *ast.Schema
	asks      bool // it may use @ask, which changes how every list is run
	variables map[string]bool
	fragments []fragment
}

type fragment struct {
	on, text string
	depth    int
}

var declarations = map[string]string{
	"a": "$a: Boolean!", "b": "$b: Boolean! = true", "c": "$c: Boolean = false", "n": "$n: Int! = 1", "s": "$s: String",
}

func randomDocument(r *rand.Rand, schema *ast.Schema) string {
	a := &author{Rand: r, schema: schema, asks: r.IntN(3) == 0, variables: map[string]bool{}}
	text, root := "query", schema.Query
	if r.IntN(6) == 0 {
		text, root = "mutation", schema.Mutation
	}
	body := a.selections(root, 2+r.IntN(3))
	var declared []string
	for _, name := range slices.Sorted(maps.Keys(a.variables)) {
		declared = append(declared, declarations[name])
	}
	if declared != nil {
		text += "(" + strings.Join(declared, ", ") + ")"
	}
	text += pick(r, "", "", "", "", " @whole") + body
	for i, f := range a.fragments {
		text += fmt.Sprintf("\nfragment F%d on %s%s", i, f.on, f.text)
	}
	return text
}

func randomVariables(r *rand.Rand) map[string]any {
	variables := map[string]any{"a": r.IntN(2) == 0, "b": r.IntN(2) == 0, "c": r.IntN(2) == 0, "n": r.Int64N(4), "s": pick(r, awkward...)}
	delete(variables, pick(r, "b", "c", "n", "s"))
	return variables
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func (a *author) variable(name string) string {
	a.variables[name] = true
	return "$" + name
}

func (a *author) selections(on *ast.Definition, depth int) string {
	var parts []string
	for range 1 + a.IntN(5) {
		if depth > 0 && (a.IntN(7) == 0 || on.IsAbstractType() && a.IntN(3) > 0) {
			parts = append(parts, a.spread(on, depth))
		} else {
			parts = append(parts, a.field(on, depth))
		}
	}
	return " { " + strings.Join(parts, pick(a.Rand, " ", "\n")) + " }"
}

// spread picks any type that overlaps on. Two interfaces give repeated aliases
// that gqlgen does not merge.
func (a *author) spread(on *ast.Definition, depth int) string {
	object := pick(a.Rand, a.schema.GetPossibleTypes(on)...)
	on = pick(a.Rand, append([]*ast.Definition{object, object}, a.schema.GetImplements(object)...)...)
	depth -= a.IntN(2)
	if a.IntN(2) == 0 {
		return "... on " + on.Name + a.condition() + a.selections(on, depth)
	}
	i := slices.IndexFunc(a.fragments, func(f fragment) bool { return f.on == on.Name && f.depth <= depth })
	if i < 0 {
		f := fragment{on.Name, a.selections(on, depth), depth}
		i, a.fragments = len(a.fragments), append(a.fragments, f)
	}
	return fmt.Sprint("...F", i, a.condition())
}

// field lets the alias decide the arguments and directives, so that no two conflict.
func (a *author) field(on *ast.Definition, depth int) string {
	fields := slices.DeleteFunc(slices.Clone(on.Fields), func(f *ast.FieldDefinition) bool {
		return strings.HasPrefix(f.Name, "__") || depth <= 0 && a.schema.Types[f.Type.Name()].IsCompositeType()
	})
	if len(fields) == 0 || a.IntN(15) == 0 {
		return pick(a.Rand, "", "kind: ") + "__typename" + a.condition()
	}
	f, variant := pick(a.Rand, fields...), pick(a.Rand, 0, 0, 0, 1, 2)
	text := f.Name
	if variant > 0 {
		text = fmt.Sprintf("%s%d: %[1]s", f.Name, variant)
	}
	switch {
	case len(f.Arguments) == 0:
	case variant == 2 && len(f.Arguments) == 2:
		text += "(s: " + a.variable("s") + ")"
	case variant == 1:
		text += "(" + f.Arguments[0].Name + ": " + a.variable("n") + ")"
	case f.Arguments[0].DefaultValue == nil:
		text += "(" + f.Arguments[0].Name + ": 3)"
	}
	if variant == 2 && a.asks {
		text += ` @ask(tag: "asked")`
	}
	if text += a.condition(); a.schema.Types[f.Type.Name()].IsCompositeType() {
		text += a.selections(a.schema.Types[f.Type.Name()], depth-1)
	}
	return text
}

func (a *author) condition() string {
	switch a.IntN(16) {
	case 0:
		return " @skip(if: " + a.variable(pick(a.Rand, "a", "b", "c")) + ")"
	case 1:
		return " @include(if: " + a.variable(pick(a.Rand, "a", "b", "c")) + ")"
	case 2:
		return pick(a.Rand, " @skip(if: true)", " @skip(if: false) @include(if: true)")
	}
	return ""
}
