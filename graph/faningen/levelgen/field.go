package levelgen

import (
	"fmt"
	"go/types"
	"strings"

	"github.com/99designs/gqlgen/codegen"
	"github.com/99designs/gqlgen/codegen/templates"
)

// Composite reports whether a field's value has fields of its own.
func (t *table) Composite(f *codegen.Field) bool {
	ref := f.TypeReference
	return ref.Definition.IsCompositeType() && ref.Marshaler == nil && !ref.IsMarshaler
}

// Readable reports whether the table can call or read a field itself.
func (t *table) Readable(f *codegen.Field) bool {
	return !f.IsMap() && !f.TypeReference.IsRoot && (!f.IsBatch() || !f.HasFederationRequiresArg())
}

// reachable reports whether the engine descends into a composite field's value.
func (t *table) reachable(f *codegen.Field) bool { return t.Readable(f) && !t.opaque(f.TypeReference) }

// Wraps reports whether the table needs a field's directives. Those of a scalar
// stay in gqlgen's function.
func (t *table) Wraps(f *codegen.Field) bool {
	return (t.Composite(f) || f.IsBatch()) && (f.HasDirectives() || t.HasFieldDirectives())
}

// HasFieldDirectives reports whether a document can put directives on fields.
func (t *table) HasFieldDirectives() bool {
	return len(t.AllDirectives.LocationDirectives("FIELD")) > 0
}

// Traits returns the expression for a field's traits.
func (t *table) Traits(f *codegen.Field) string {
	var traits []string
	for _, trait := range []struct {
		name string
		has  bool
	}{
		{"NonNull", f.TypeReference.GQL.NonNull}, {"Concurrent", f.IsConcurrent()}, {"Method", f.IsMethod()}, {"Resolver", f.IsResolver},
		{"HasArgs", len(f.Args) > 0}, {"HasDirectives", f.HasDirectives()}, {"Composite", t.Composite(f)},
		{"Spawns", f.Object.Root && f.Name == "_entities"},
	} {
		if trait.has {
			traits = append(traits, t.Level()+"."+trait.name)
		}
	}
	if traits == nil {
		return "0"
	}
	return strings.Join(traits, " | ")
}

// Level returns the name under which the engine is imported.
func (t *table) Level() string {
	return templates.CurrentImports.Lookup("github.com/fanin-go/fanin/graph/level")
}

// Parent returns the type of the parent of an object's fields.
func (t *table) Parent(object *codegen.Object) string {
	if object.Root {
		return "struct{}"
	}
	return templates.CurrentImports.LookupType(object.Reference())
}

// Write returns the body of a function that appends a field's value, or nothing
// unless it is a struct's own field, and one of gqlgen's marshalers writes it.
func (t *table) Write(f *codegen.Field) string {
	ref := t.marshalled(f.TypeReference)
	if !f.IsVariable() || f.IsResolver || f.HasHaser || f.HasDirectives() || f.Object.Root || !inStruct(f) ||
		ref.GQL.Elem != nil || ref.IsMarshaler || ref.HasEnumValues() || ref.IsPtrToPtr() || ref.IsTargetNilable() ||
		ref.Marshaler == nil || ref.Marshaler.Pkg().Path() != "github.com/99designs/gqlgen/graphql" {
		return ""
	}
	value, body := "obj."+f.GoFieldName, ""
	if ref.IsNilable() {
		body = fmt.Sprintf("if %s == nil {\nreturn append(text, `null`...), %t\n}\n", value, !ref.GQL.NonNull)
		value = "*" + value
	}
	switch name := strings.TrimPrefix(ref.Marshaler.Name(), "Marshal"); name {
	case "String", "ID":
		return body + fmt.Sprintf("return %s.AppendString(text, string(%s))", t.Level(), value)
	case "Int", "Int8", "Int16", "Int32", "Int64":
		return body + fmt.Sprintf("return strconv.AppendInt(text, int64(%s), 10), true", value)
	case "Uint", "Uint8", "Uint16", "Uint32", "Uint64":
		return body + fmt.Sprintf("return strconv.AppendUint(text, uint64(%s), 10), true", value)
	case "IntID":
		return body + fmt.Sprintf("return append(strconv.AppendInt(append(text, '\"'), int64(%s), 10), '\"'), true", value)
	case "Boolean":
		return body + fmt.Sprintf("return strconv.AppendBool(text, bool(%s)), true", value)
	case "Float", "FloatContext":
		return body + fmt.Sprintf("return %s.AppendFloat(text, float64(%s))", t.Level(), value)
	case "Time", "Date", "UUID", "Duration", "UintID":
		if ref.CastType == nil {
			return body + fmt.Sprintf("return %s.Append(text, graphql.Marshal%s(%s))", t.Level(), name, value)
		}
	}
	return ""
}

// inStruct reports whether a field has the type that gqlgen expects, and reading it
// follows no embedded pointer, and so cannot panic.
func inStruct(f *codegen.Field) bool {
	found, _, indirect := types.LookupFieldOrMethod(f.Object.Type, false, nil, f.GoFieldName)
	return found != nil && !indirect && types.Identical(found.Type(), f.TypeReference.GO)
}
