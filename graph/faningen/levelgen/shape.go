package levelgen

import (
	"go/types"
	"slices"

	"github.com/99designs/gqlgen/codegen"
	"github.com/99designs/gqlgen/codegen/config"
)

// shape is one of the table's functions that return a level.Shape.
type shape struct {
	*config.TypeReference
	Name string
	// Kind is Leaf, Opaque, List, Object or Abstract.
	Kind string
	// Item names the shape of a list's items.
	Item string
	// Object is the index of an object's type, and Parent the type of its fields' parent.
	Object int
	Parent types.Type
}

// marshalled returns the reference from which gqlgen writes ref's marshal function.
func (t *table) marshalled(ref *config.TypeReference) *config.TypeReference {
	if first := t.ReferencedTypes[ref.UniquenessKey()]; first != nil {
		return first
	}
	return ref
}

// Shape returns the name of a reference's shape, which it adds to the table.
func (t *table) Shape(ref *config.TypeReference) string {
	ref = t.marshalled(ref)
	s := shape{TypeReference: ref, Name: "fanin_shape_" + ref.UniquenessKey()}
	if t.shapes[s.Name] {
		return s.Name
	}
	t.shapes[s.Name] = true
	switch {
	case !ref.Definition.IsCompositeType() || ref.Marshaler != nil || ref.IsMarshaler:
		s.Kind = "Leaf"
	case t.opaque(ref):
		s.Kind = "Opaque"
	case ref.IsSlice():
		s.Kind, s.Item = "List", t.Shape(ref.Elem())
	case ref.Definition.IsAbstractType():
		s.Kind = "Abstract"
	default:
		s.Kind, s.Object = "Object", t.index[ref.Definition.Name]
		s.Parent = t.Types[s.Object].Reference()
	}
	t.Shapes = append(t.Shapes, s)
	return s.Name
}

// opaque reports a composite value that is left to gqlgen.
func (t *table) opaque(ref *config.TypeReference) bool {
	switch _, known := t.index[ref.Definition.Name]; {
	case ref.IsRoot, ref.IsPtrToSlice(), ref.IsPtrToIntf(), ref.IsPtrToPtr(), !known && !ref.Definition.IsAbstractType():
		return true
	case ref.IsSlice():
		return t.opaque(ref.Elem()) || t.needsItsList(ref)
	default:
		return ref.GQL.Elem != nil
	}
}

// needsItsList reports items with a batch resolver that takes federation's
// representations, which it finds by each item's place in gqlgen's own list.
func (t *table) needsItsList(ref *config.TypeReference) bool {
	for _, possible := range t.Schema.GetPossibleTypes(ref.Definition) {
		if i, ok := t.index[possible.Name]; ok && slices.ContainsFunc(t.Types[i].Fields, func(f *codegen.Field) bool {
			return f.IsBatch() && f.HasFederationRequiresArg()
		}) {
			return true
		}
	}
	return false
}

// Implementor returns the object that implements an abstract type, or nil if that
// is another abstract type, or a root.
func (t *table) Implementor(name string) *codegen.Object {
	if i, ok := t.index[name]; ok && !t.Types[i].Root {
		return t.Types[i]
	}
	return nil
}
