package level_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"reflect"
	"time"

	"github.com/99designs/gqlgen/graphql"
	"github.com/vektah/gqlparser/v2/gqlerror"

	rich "github.com/fanin-go/fanin/graph/internal/richgraph"
)

// world is a random behaviour. Each choice follows from the seed and the place, and
// never from the order of calls, so both executors meet the same world.
type world struct {
	seed uint64
	// faults, looks and loads are how often, in 100, a call fails, reads its field
	// context, and loads. One that never looks leaves the engine to make none.
	faults, looks, loads int
	server               *server
	seen                 record[string]
}

type dice struct {
	*rand.Rand
	*world
}

func (w *world) at(place ...any) dice {
	sum := fnv.New64a()
	fmt.Fprintln(sum, place...)
	return dice{rand.New(rand.NewPCG(w.seed, sum.Sum64())), w}
}

func (d dice) chance(percent int) bool { return d.IntN(100) < percent }
func (d dice) fault() bool             { return d.chance(d.faults) }

// look records all that a context shows.
func (w *world) look(ctx context.Context, who string) {
	line := fmt.Sprint(who, " at ", graphql.GetPath(ctx), " with ", tags(ctx))
	if root := graphql.GetRootFieldContext(ctx); root != nil {
		line += " under " + root.Field.Alias
	}
	for fc := graphql.GetFieldContext(ctx); fc != nil; fc = fc.Parent {
		args, _ := json.Marshal(fc.Args)
		line += fmt.Sprint(" < ", fc.Object, string(args), fc.IsMethod, fc.IsResolver, fc.NonNull, fc.Child != nil, len(fc.Field.Selections), summary(fc.Result))
	}
	w.seen.add(line)
}

func summary(result any) string {
	v := reflect.ValueOf(result)
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	text := fmt.Sprintf(" %T", result)
	if v.Kind() == reflect.Slice {
		text += fmt.Sprint(v.Len())
	} else if v.Kind() == reflect.Struct && v.FieldByName("Key").IsValid() {
		text += fmt.Sprint(v.FieldByName("Key").Int())
	}
	return text
}

func (d dice) visit(ctx context.Context, who string) {
	if d.chance(d.looks) {
		d.look(ctx, who)
	}
	if key := d.IntN(50); d.chance(d.loads) {
		d.server.load(ctx, key)
	}
}

func (d dice) failure(ctx context.Context) error {
	switch d.IntN(7) {
	case 0:
		panic("dice")
	case 1:
		return gqlerror.List{gqlerror.Errorf("first"), gqlerror.Errorf("second")}
	case 2:
		return fmt.Errorf("wrapped: %w", gqlerror.Errorf("inner"))
	case 3:
		if graphql.HasOperationContext(ctx) {
			graphql.AddErrorf(ctx, "added")
		}
		return nil
	case 4:
		return nil
	}
	return errors.New("failed")
}

func (w *world) resolve(ctx context.Context, c call) (any, error) {
	d := w.at(c)
	w.seen.add(fmt.Sprint(c, tags(ctx)))
	if graphql.HasOperationContext(ctx) { // some methods have no context
		d.visit(ctx, c.field)
	}
	if d.chance(3 * w.faults) {
		graphql.MarkNonNull(ctx)
	}
	if d.fault() {
		return nil, d.failure(ctx)
	}
	return d.value(c), nil
}

// batch fails single items only, and does not look: which parents share a call,
// and whose context it has, is the executor's choice.
func (w *world) batch(ctx context.Context, calls []call) ([]any, error) {
	results, errs := make([]any, len(calls)), make(graphql.BatchErrorList, len(calls))
	for i, c := range calls {
		if d := w.at(c); d.fault() {
			errs[i] = errors.New("item failed")
		} else {
			results[i] = d.value(c)
		}
	}
	if w.loads > 0 {
		w.server.load(ctx, calls[0].key)
	}
	if errs.Unwrap() == nil {
		return results, nil
	}
	return results, errs
}

// directive is also the field middleware.
func (w *world) directive(ctx context.Context, name string, next graphql.Resolver) (any, error) {
	d := w.at(name, graphql.GetPath(ctx))
	w.seen.add(fmt.Sprint(name, graphql.GetPath(ctx), tags(ctx)))
	if d.visit(ctx, name); d.chance(30) {
		ctx = withTag(ctx, name)
	}
	switch {
	case name == "whole":
	case name == "checked":
		if d.fault() {
			return nil, errors.Join(d.failure(ctx), errors.New("bad argument"))
		}
	case d.fault():
		if d.chance(30) {
			graphql.MarkNonNull(ctx)
		}
		return nil, d.failure(ctx)
	case d.fault():
		return pick[any](d.Rand, graphql.MarshalString("masked"), graphql.Null, uint8(1), d.thing()), nil
	}
	result, err := next(ctx)
	if name != "whole" {
		w.seen.add(fmt.Sprint(name, graphql.GetPath(ctx), " got", summary(result), err))
	}
	return result, err
}

func (w *world) aroundRoot(ctx context.Context, next graphql.RootResolver) graphql.Marshaler {
	alias := graphql.GetRootFieldContext(ctx).Field.Alias
	d := w.at("root", alias)
	if d.visit(ctx, "root"); d.fault() {
		return graphql.Null
	}
	out := next(withTag(ctx, alias))
	w.seen.add(fmt.Sprint("root ", alias, out == graphql.Null, out == graphql.RequiredNull))
	return out
}

var awkward = []string{"", "plain", `"quoted" \ /`, "tab\t\r\n\x00\x1f\x7f", "<é\u2028😀>&", "bad \xff\xc3\"", string(make([]byte, 200))}

func (d dice) value(c call) any {
	switch c.field {
	case "label", "echo", "word", "method", "slow":
		return maybe(d, pick(d.Rand, awkward...))
	case "mustLabel":
		return pick(d.Rand, awkward...)
	case "rank":
		return c.key + c.n
	case "things", "mustThings", "peers":
		return several(d, d.thing)
	case "grid":
		return several(d, func() []*thing { return several(d, d.thing) })
	case "edges":
		return several(d, func() *rich.Edge { return maybe(d, rich.Edge{Node: d.thing()}) })
	case "gadgets":
		return several(d, d.gadget)
	case "node":
		return d.node()
	case "nodes":
		return several(d, d.node)
	case "eithers":
		return several(d, func() rich.Either { return d.node() })
	case "bag":
		return map[string]any{"word": pick[any](d.Rand, "word", new("pointer"), nil, 7), "thing": d.thing()}
	case "change":
		return maybe(d, rich.Payload{Thing: d.thing()})
	}
	return d.thing()
}

func maybe[T any](d dice, value T) *T {
	if d.fault() {
		return nil
	}
	return &value
}

func several[T any](d dice, one func() T) []T {
	if d.chance(5) {
		return nil
	}
	items := make([]T, d.IntN(4))
	for i := range items {
		items[i] = one()
	}
	return items
}

// stranger is a Node of a type that the schema does not have.
type stranger struct{ rich.Node }

func (d dice) node() rich.Node {
	switch t := d.thing(); {
	case d.fault():
		return pick[rich.Node](d.Rand, nil, stranger{})
	case d.chance(40):
		return d.gadget()
	default:
		return t
	}
}

func (d dice) gadget() *rich.Gadget {
	key := d.IntN(1e9)
	return maybe(d, rich.Gadget{
		Key: key, ID: fmt.Sprint(key), Name: maybe(d, "gadget"), Core: d.part(),
		Call: func(ctx context.Context, field string) (any, error) { return d.resolve(ctx, call{field, key, 0}) },
	})
}

func (d dice) part() rich.Part {
	return rich.Part{Key: d.IntN(1e9), Size: d.IntN(9) - 4, Note: maybe(d, "note")}
}

func (d dice) float() float64 {
	if d.fault() {
		return pick(d.Rand, math.NaN(), math.Inf(-1))
	}
	return pick(d.Rand, 0, math.Copysign(0, -1), 1e21, 1e-7, 0.1, -3, d.NormFloat64())
}

func (d dice) time() time.Time {
	if d.fault() {
		return time.Time{}
	}
	return time.Unix(d.Int64N(2e9), d.Int64N(2)*1200).In(time.FixedZone("", 1800*d.IntN(3)))
}

func (d dice) thing() *thing {
	key, lost := d.IntN(1e9), d.fault()
	return maybe(d, thing{
		Key: key, ID: pick(d.Rand, awkward...), Name: maybe(d, pick(d.Rand, awkward...)), Text: pick(d.Rand, awkward...),
		MustText: maybe(d, "text"), Count: pick(d.Rand, 0, key, math.MinInt), Ok: d.chance(50), Ratio: d.float(), MaybeRatio: maybe(d, d.float()),
		At: d.time(), MaybeAt: maybe(d, d.time()), Color: pick[rich.Color](d.Rand, "RED", "GREEN"),
		Tags: several(d, func() string { return pick(d.Rand, awkward...) }),
		Part: maybe(d, d.part()), MustPart: maybe(d, d.part()), Parts: several(d, d.part),
		Shout: maybe(d, rich.Shout{Say: func() string {
			d.seen.add(fmt.Sprint("shout ", key))
			return "hey"
		}}),
		Where: rich.Where{Say: func(ctx context.Context) (string, error) {
			if d.look(ctx, "where"); lost {
				return "", errors.New("lost")
			}
			return graphql.GetPath(ctx).String(), nil
		}},
	})
}
