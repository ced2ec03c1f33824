package loaders

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/fanin-go/fanin/internal/scope"
	"github.com/fanin-go/fanin/internal/watch"
)

// Watched is a table whose writes invalidate a loader, by way of package outbox.
type Watched struct{ rule watch.Rule }

// Watch says, in a call of [New], that the columns of a table are the loader's id,
// in the order of the key's id fields. With no columns, any write to the table
// invalidates the loader's whole kind.
//
// Names are exact and unquoted. The table may have its schema before a dot, or "*"
// for the tables of that name in every schema.
func Watch(table string, id ...string) Watched {
	w := Watched{watch.Rule{Table: table, Columns: slices.Clone(id)}}
	if schema, name, ok := strings.Cut(table, "."); ok {
		w.rule.Schema, w.rule.Table = schema, name
	}
	return w
}

// When makes an update count only if it changes the id or one of these columns.
func (w Watched) When(columns ...string) Watched {
	w.rule.When = slices.Concat(w.rule.When, columns)
	return w
}

// Partition says that the one column, after prefix, names a partition and not an id.
func (w Watched) Partition(prefix string) Watched {
	w.rule.Partition, w.rule.Prefix = true, prefix
	return w
}

// declareRules turns the loader's watched tables into rules for its kind.
func (l *Loader[K, V]) declareRules(tables []Watched) error {
	for _, table := range tables {
		rule := table.rule
		if !rule.Partition {
			rule.Kind = l.options.Kind
		}
		l.rules = append(l.rules, rule)
	}
	return nil
}

// AttachOutbox is for package outbox. It turns the outbox on for the group.
func (g *Group) AttachOutbox(o *watch.Outbox) {
	g.mu.Lock()
	g.outboxes = append(g.outboxes, o)
	g.mu.Unlock()
	g.rulesChanged()
}

func (g *Group) attachedOutboxes() []*watch.Outbox {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clip(g.outboxes)
}

// Sync makes every write that has committed visible to the caller's scope, and to
// the scopes that open afterwards on any instance.
func (g *Group) Sync(ctx context.Context) error {
	defer scope.Forget(ctx)
	var errs []error
	for _, o := range g.attachedOutboxes() {
		errs = append(errs, o.Sync(ctx))
	}
	return errors.Join(errs...)
}
