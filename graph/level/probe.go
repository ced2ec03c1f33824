package level

import (
	"bytes"
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/99designs/gqlgen/graphql"
	"github.com/vektah/gqlparser/v2/ast"
)

// prober runs gqlgen's field functions on made-up parents, to find changes of its
// configuration that leave no trace in any name. It calls no resolver or directive.
type prober[E any] struct {
	ctx   context.Context
	oc    *graphql.OperationContext
	ec    E
	field graphql.CollectedField
}

type probed[E any] interface {
	parents() []any
	recovers(*prober[E]) (recovers, known bool)
	differs(*prober[E], []any) (name string, differs bool)
}

// probe returns the first difference between the table and gqlgen's code.
func (table *Table[E]) probe() string {
	quiet := func(context.Context, any) error { return context.Canceled }
	p := &prober[E]{
		oc:    &graphql.OperationContext{RecoverFunc: quiet},
		field: graphql.CollectedField{Field: &ast.Field{Position: &ast.Position{}}},
	}
	p.ctx = graphql.WithResponseContext(graphql.WithOperationContext(context.Background(), p.oc), graphql.DefaultErrorPresenter, quiet)
	p.ec = table.Context(p.oc)
	var recovers, known bool
	for _, t := range table.Types {
		var parents []any
		for i, f := range t.Fields {
			f := f.(probed[E])
			if i == 0 {
				parents = f.parents()
			}
			if name, differs := f.differs(p, parents); differs {
				return fmt.Sprintf("%s.%s is bound in another way", t.Name, name)
			}
			if !known {
				recovers, known = f.recovers(p)
			}
		}
	}
	if known && recovers == table.OmitPanicHandler {
		return "omit_panic_handler has changed"
	}
	return ""
}

// recovers reports whether gqlgen's function recovers from a panic.
func (f Field[E, P, V]) recovers(p *prober[E]) (recovers, known bool) {
	if f.Get == nil || f.Is&HasArgs != 0 {
		return false, false
	}
	p.oc.ResolverMiddleware = func(context.Context, graphql.Resolver) (any, error) { panic("probe") }
	return survives(func() { f.Run(p.ctx, p.ec, p.field, *new(P)) }), true
}

func (f Field[E, P, V]) differs(p *prober[E], parents []any) (string, bool) {
	if f.Is&HasArgs != 0 { // unmarshalling those can call user code
		return f.Name, false
	}
	fc, _ := f.Context(p.ctx, p.ec, p.field)
	if fc.IsResolver != (f.Is&Resolver != 0) || fc.IsMethod != (f.Is&(Method|Resolver) != 0) {
		return f.Name, true
	}
	if f.Get == nil || f.Is&(Method|Resolver|HasDirectives) != 0 {
		return f.Name, false
	}
	for _, parent := range parents {
		if parent := parent.(P); !f.readsAlike(p, parent) || f.Write != nil && !f.writesAlike(p, parent) {
			return f.Name, true
		}
	}
	return f.Name, false
}

func (f *Field[E, P, V]) readsAlike(p *prober[E], parent P) bool {
	var ours, theirs any
	p.oc.ResolverMiddleware = func(ctx context.Context, next graphql.Resolver) (any, error) {
		survives(func() { theirs, _ = next(ctx) })
		return nil, context.Canceled // so that nothing is marshalled
	}
	f.Run(p.ctx, p.ec, p.field, parent)
	survives(func() { ours, _ = f.Get(p.ctx, p.ec, parent) })
	return reflect.DeepEqual(ours, theirs)
}

func (f *Field[E, P, V]) writesAlike(p *prober[E], parent P) bool {
	ours, ok := f.Write(nil, parent)
	if !ok {
		return true
	}
	var theirs bytes.Buffer
	p.oc.ResolverMiddleware = func(ctx context.Context, next graphql.Resolver) (any, error) { return next(ctx) }
	return survives(func() { f.Run(p.ctx, p.ec, p.field, parent).MarshalGQL(&theirs) }) && bytes.Equal(ours, theirs.Bytes())
}

func survives(run func()) (ok bool) {
	defer func() { _ = recover() }()
	run()
	return true
}

// parents returns structs in which any two fields differ at least once, even two
// booleans: in the k-th, a field is set if its number has bit k. The last is empty.
func (Field[E, P, V]) parents() (parents []any) {
	t := reflect.TypeFor[P]()
	if t.Kind() != reflect.Pointer || t.Elem().Kind() != reflect.Struct {
		return nil
	}
	for bit := 1; ; bit <<= 1 {
		parent, filler := reflect.New(t.Elem()), filler{bit: bit}
		filler.fields(parent.Elem(), 0)
		if parents = append(parents, parent.Convert(t).Interface()); bit > filler.number {
			return parents
		}
	}
}

type filler struct{ bit, number int }

func (f *filler) fields(parent reflect.Value, depth int) {
	for field, v := range parent.Fields() {
		switch {
		case v.Kind() == reflect.Struct && v.Type() != reflect.TypeFor[time.Time]() && (field.IsExported() || field.Anonymous):
			f.fields(v, depth)
		case !v.CanSet():
		case field.Anonymous && v.Kind() == reflect.Pointer && v.Type().Elem().Kind() == reflect.Struct && depth < 3:
			v.Set(reflect.New(v.Type().Elem()))
			f.fields(v.Elem(), depth+1)
		default:
			if f.number++; f.number&f.bit != 0 {
				fill(v, true)
			}
		}
	}
}

// fill gives v a value other than zero, if its kind has one that can be made up.
func fill(v reflect.Value, follow bool) {
	switch kind := v.Kind(); {
	case v.CanInt():
		v.SetInt(-7)
	case v.CanUint():
		v.SetUint(7)
	case v.CanFloat():
		v.SetFloat(7.25)
	case kind == reflect.Bool:
		v.SetBool(true)
	case kind == reflect.String:
		v.SetString(`a "Probe"`)
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
	case kind == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
	case kind == reflect.Array && v.Len() > 0:
		fill(v.Index(0), follow)
	case kind == reflect.Pointer && follow:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), false)
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.Unix(1e9, 7).UTC()))
	}
}
