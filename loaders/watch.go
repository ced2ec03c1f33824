package loaders

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/fanin-go/fanin/cache"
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
		err := rule.Check()
		switch parts := len(l.keys.ID().Types); {
		case err != nil:
		case rule.Partition && l.options.Share.shared && !l.options.Share.partitioned:
			err = errors.New("it names a partition, and the loader has none; use PartitionBy, or watch the id")
		case !rule.Partition && len(rule.Columns) > 0 && len(rule.Columns) != parts:
			err = fmt.Errorf(`it names %d columns, and the key's id has %d parts; in a struct key with arguments, tag the id's fields with fanin:"id", and put columns that are not the id in When`, len(rule.Columns), parts)
		}
		if err != nil {
			return fmt.Errorf("Watch(%q): %w", rule.Table, err)
		}
		l.rules = append(l.rules, rule)
	}
	return nil
}

// AttachOutbox is for package outbox. It turns the outbox on until the group closes.
func (g *Group) AttachOutbox(o *watch.Outbox) {
	g.mu.Lock()
	g.outboxes = append(g.outboxes, o)
	g.mu.Unlock()
	if o.Close != nil {
		g.crew.Begin()
		context.AfterFunc(g.crew.Open, func() {
			defer g.crew.Finish()
			o.Close()
		})
	}
	g.rulesChanged()
}

func (g *Group) attachedOutboxes() []*watch.Outbox {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clip(g.outboxes)
}

// Sync makes every committed write to a watched table visible to the caller's
// scope, and to the scopes that open afterwards on any instance. Call it after a
// write, however that was made; a GraphQL mutation does so by itself. Like
// [Loader.Invalidate], it waits for the commit if ctx is in a transaction, and goes
// on when ctx is cancelled.
func (g *Group) Sync(ctx context.Context) error {
	if holdUntilCommit(ctx, g, []cache.Target{syncMark}) {
		return nil
	}
	return g.syncNow(ctx)
}

// syncMark stands for a call of Sync among a transaction's held targets.
var syncMark cache.Target

func (g *Group) syncNow(ctx context.Context) error {
	defer scope.Forget(ctx)
	if g.crew.Closing() {
		return ErrClosed
	}
	outboxes := g.attachedOutboxes()
	if len(outboxes) == 0 {
		underTest := scope.From(ctx).Mode&scope.Swapped != 0
		if !underTest && slices.ContainsFunc(g.Loaders(), func(d Declaration) bool { return len(d.Rules) > 0 }) {
			return errors.New("fanin: Sync needs the outbox; call outbox.Start after declaring the loaders")
		}
		return nil
	}
	var errs []error
	ctx = context.WithoutCancel(ctx)
	for _, o := range outboxes {
		errs = append(errs, o.Sync(ctx))
	}
	// Another instance's relay may have taken the rows. If this read fails, the
	// scope's next load asks for its own.
	g.keeper.CatchUp(ctx, nil)
	return errors.Join(errs...)
}
