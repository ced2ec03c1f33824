package level_test

import (
	"context"

	"github.com/99designs/gqlgen/graphql"

	rich "github.com/fanin-go/fanin/graph/internal/richgraph"
)

type thing = rich.Thing

// call is one call of a resolver: its field, its parent's key, and its argument.
type call struct {
	field  string
	key, n int
}

// behaviour is what the schema's resolvers and directives do in one request.
type behaviour interface {
	resolve(ctx context.Context, c call) (any, error)
	// batch returns a result for each call, or none.
	batch(ctx context.Context, calls []call) ([]any, error)
	directive(ctx context.Context, name string, next graphql.Resolver) (any, error)
}

type behaviourKey struct{}

func behaviourOf(ctx context.Context) behaviour { return ctx.Value(behaviourKey{}).(behaviour) }

func resolve[V any](ctx context.Context, field string, key, n int) (V, error) {
	result, err := behaviourOf(ctx).resolve(ctx, call{field, key, n})
	value, _ := result.(V)
	return value, err
}

func batch[V any](ctx context.Context, field string, parents []*thing, n int) ([]V, error) {
	calls := make([]call, len(parents))
	for i, parent := range parents {
		if calls[i] = (call{field, -1, n}); parent != nil { // gqlgen passes a list's nulls too
			calls[i].key = parent.Key
		}
	}
	results, err := behaviourOf(ctx).batch(ctx, calls)
	values := make([]V, len(results))
	for i, result := range results {
		values[i], _ = result.(V)
	}
	return values, err
}

var config = rich.Config{Resolvers: roots{}, Directives: rich.DirectiveRoot{
	Ask:   tagged,
	Guard: tagged,
	Checked: func(ctx context.Context, _ any, next graphql.Resolver) (any, error) {
		return behaviourOf(ctx).directive(ctx, "checked", next)
	},
	Whole: func(ctx context.Context, _ any, next graphql.Resolver) (any, error) {
		return behaviourOf(ctx).directive(ctx, "whole", next)
	},
}}

func tagged(ctx context.Context, _ any, next graphql.Resolver, tag string) (any, error) {
	return behaviourOf(ctx).directive(ctx, tag, next)
}

type (
	roots   struct{}
	queries struct{}
	things  struct{}
	others  struct{}
)

func (roots) Query() rich.QueryResolver               { return queries{} }
func (roots) Thing() rich.ThingResolver               { return things{} }
func (roots) Gadget() rich.GadgetResolver             { return others{} }
func (roots) Part() rich.PartResolver                 { return others{} }
func (roots) Mutation() rich.MutationResolver         { return others{} }
func (roots) Subscription() rich.SubscriptionResolver { return others{} }

func (others) Ticks(context.Context) (<-chan *thing, error) {
	ticks := make(chan *thing, 1)
	ticks <- &thing{}
	close(ticks)
	return ticks, nil
}

func (others) Next(ctx context.Context, p *rich.Gadget) (*thing, error) {
	return resolve[*thing](ctx, "next", p.Key, 0)
}

func (others) Owner(ctx context.Context, p *rich.Part) (*thing, error) {
	return resolve[*thing](ctx, "owner", p.Key, 0)
}

func (others) Change(ctx context.Context, id int) (*rich.Payload, error) {
	return resolve[*rich.Payload](ctx, "change", 0, id)
}

func (others) MustChange(ctx context.Context) (*thing, error) {
	return resolve[*thing](ctx, "mustChange", 0, 0)
}

func (queries) Thing(ctx context.Context, id int) (*thing, error) {
	return resolve[*thing](ctx, "thing", 0, id)
}

func (queries) MustThing(ctx context.Context) (*thing, error) {
	return resolve[*thing](ctx, "mustThing", 0, 0)
}

func (queries) Things(ctx context.Context, n int) ([]*thing, error) {
	return resolve[[]*thing](ctx, "things", 0, n)
}

func (queries) Gadgets(ctx context.Context, n int) ([]*rich.Gadget, error) {
	return resolve[[]*rich.Gadget](ctx, "gadgets", 0, n)
}

func (queries) Nodes(ctx context.Context) ([]rich.Node, error) {
	return resolve[[]rich.Node](ctx, "nodes", 0, 0)
}

func (queries) Word(ctx context.Context) (*string, error) {
	return resolve[*string](ctx, "word", 0, 0)
}

func (things) Echo(ctx context.Context, p *thing, n int, _ *string) (*string, error) {
	return resolve[*string](ctx, "echo", p.Key, n)
}

func (things) Things(ctx context.Context, p *thing, n int) ([]*thing, error) {
	return resolve[[]*thing](ctx, "things", p.Key, n)
}

func (things) Label(ctx context.Context, p *thing) (*string, error) {
	return resolve[*string](ctx, "label", p.Key, 0)
}

func (things) MustLabel(ctx context.Context, p *thing) (string, error) {
	return resolve[string](ctx, "mustLabel", p.Key, 0)
}

func (things) Next(ctx context.Context, p *thing) (*thing, error) {
	return resolve[*thing](ctx, "next", p.Key, 0)
}

func (things) MustNext(ctx context.Context, p *thing) (*thing, error) {
	return resolve[*thing](ctx, "mustNext", p.Key, 0)
}

func (things) Guarded(ctx context.Context, p *thing) (*thing, error) {
	return resolve[*thing](ctx, "guarded", p.Key, 0)
}

func (things) MustThings(ctx context.Context, p *thing) ([]*thing, error) {
	return resolve[[]*thing](ctx, "mustThings", p.Key, 0)
}

func (things) Grid(ctx context.Context, p *thing) ([][]*thing, error) {
	return resolve[[][]*thing](ctx, "grid", p.Key, 0)
}

func (things) Edges(ctx context.Context, p *thing) ([]*rich.Edge, error) {
	return resolve[[]*rich.Edge](ctx, "edges", p.Key, 0)
}

func (things) Node(ctx context.Context, p *thing) (rich.Node, error) {
	return resolve[rich.Node](ctx, "node", p.Key, 0)
}

func (things) Eithers(ctx context.Context, p *thing) ([]rich.Either, error) {
	return resolve[[]rich.Either](ctx, "eithers", p.Key, 0)
}

func (things) Gadgets(ctx context.Context, p *thing) ([]*rich.Gadget, error) {
	return resolve[[]*rich.Gadget](ctx, "gadgets", p.Key, 0)
}

func (things) Bag(ctx context.Context, p *thing) (map[string]any, error) {
	return resolve[map[string]any](ctx, "bag", p.Key, 0)
}

func (things) Peer(ctx context.Context, parents []*thing) ([]*thing, error) {
	return batch[*thing](ctx, "peer", parents, 0)
}

func (things) Rank(ctx context.Context, parents []*thing, n int) ([]int, error) {
	return batch[int](ctx, "rank", parents, n)
}

func (things) Peers(ctx context.Context, parents []*thing) ([][]*thing, error) {
	return batch[[]*thing](ctx, "peers", parents, 0)
}
