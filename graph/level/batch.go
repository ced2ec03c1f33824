package level

import (
	"cmp"
	"context"
	"reflect"
	"slices"

	"github.com/99designs/gqlgen/graphql"
	"github.com/vektah/gqlparser/v2/ast"
)

// group is the parents of one call of a batch resolver. The operation's lock
// guards its members until it is ready.
type group struct {
	members     []*member
	leader      *node
	args        map[string]any
	ready, done chan struct{}
	result      graphql.BatchFieldResult
}

type member struct {
	node     *node
	ctx      context.Context
	position int
}

// groupKey tells apart the parents that must not share a call. Middleware may have
// set a tenant: above the field, which gives another env, or on it, and then only
// the items of one list are merged, as gqlgen merges them.
type groupKey struct {
	plan *fieldPlan
	env  *env
	list *node
}

// batched is the resolver of one parent of a batch field. changed says that the
// field's middleware gave it another context.
func (f *Field[E, P, V]) batched(ctx context.Context, n *node, changed bool) (any, error) {
	op, me := n.env.op, &member{node: n, ctx: ctx}
	g, leads := op.join(me, changed)
	if leads {
		op.wait(n, g.ready, nil, 0)
		op.timeCall(n, func() { f.call(g) })
	} else {
		op.wait(n, g.done, nil, 0)
	}

	results, ok := g.result.Results.([]V)
	if ok && g.result.Err == nil && len(results) == len(g.members) {
		return results[me.position], nil
	}
	name := n.plan.collected.ObjectDefinition.Name + "." + f.Name
	if fc := graphql.GetFieldContext(ctx); fc != nil {
		name = fc.Object + "." + f.Name
	}
	index := max(0, n.parent.index)
	if ok && len(g.members) == 1 && n.parent.index < 0 {
		return graphql.ResolveBatchSingleResult(ctx, results, g.result.Err, name)
	}
	return graphql.ResolveBatchGroupResult[V](ctx, ast.PathIndex(index), len(g.members), &g.result, name, map[int]int{index: me.position})
}

// call calls the resolver, with the parents in the order of the response, and with
// the context of the first.
func (f *Field[E, P, V]) call(g *group) {
	defer close(g.done)
	slices.SortFunc(g.members, func(a, b *member) int { return order(a.node, b.node) })
	parents := make([]P, len(g.members))
	for i, m := range g.members {
		m.position, parents[i] = i, m.node.parent.object.(P)
	}
	g.result.Results, g.result.Err = f.Batch(g.leaderContext(), g.members[0].node.env.op.ec.(E), parents)
}

// timeCall makes a batch resolver's call under a habit of its own. The other
// parents only wait, so their runs would undo what the leader's had taught.
func (op *operation) timeCall(leader *node, call func()) {
	habit := &leader.plan.field.calls
	op.mu.Lock()
	if habit.blocks() && leader.waits == 0 {
		op.uncount(leader)
		leader.blocks = true
		op.count(leader)
	}
	began := op.now() - leader.waited
	op.mu.Unlock()

	call()

	op.mu.Lock()
	defer op.mu.Unlock()
	took := op.now() - leader.waited - began
	habit.learn(took)
	leader.waited += took
}

// order compares two nodes of one plan.
func order(a, b *node) int {
	if a == b {
		return 0
	}
	return cmp.Or(order(a.parent, b.parent), cmp.Compare(a.index, b.index))
}

func (op *operation) join(m *member, changed bool) (g *group, leads bool) {
	n := m.node
	key := groupKey{plan: n.plan, env: n.env}
	var args map[string]any
	if fc := graphql.GetFieldContext(m.ctx); fc != nil {
		args = fc.Args
	}
	mayDiffer := len(args) > 0 && (n.plan.hasDirectives || n.plan.field.is&HasDirectives != 0 || op.hasMiddleware())
	op.mu.Lock()
	defer op.mu.Unlock()
	if g = op.groups[key]; changed || g != nil && mayDiffer && !reflect.DeepEqual(args, g.args) {
		if key.list = n.parent; n.parent.index >= 0 {
			key.list = n.parent.parent
		}
		g = op.groups[key]
	}
	if leads = g == nil; leads {
		if op.groups == nil {
			op.groups = map[groupKey]*group{}
		}
		g = &group{args: args, leader: n, ready: make(chan struct{}), done: make(chan struct{})}
		op.groups[key] = g
	}
	g.members = append(g.members, m)
	return g, leads
}

// releaseGroups lets the batch resolvers run, and reports whether there were any.
// It needs op.mu.
func (op *operation) releaseGroups() bool {
	groups := op.groups
	op.groups = nil
	for _, g := range groups {
		close(g.ready)
	}
	return len(groups) > 0
}

// leaderContext is the first member's context, whose loads count as those of the
// task that makes the call.
func (g *group) leaderContext() context.Context {
	return context.WithValue(g.members[0].ctx, nodeKey{}, g.leader)
}
