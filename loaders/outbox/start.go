package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/internal/watch"
	"github.com/fanin-go/fanin/loaders"
)

// Start turns the outbox on for a group whose loaders have been declared. It
// installs triggers for the tables that they watch and for config's rules, and
// relays in the background until the group closes. ctx bounds only the start.
//
// A role that may not install triggers can start once a migration has run
// [Outbox.SQL] for the same rules.
func Start(ctx context.Context, db *pgxpool.Pool, group *loaders.Group, config Config) error {
	if group == nil {
		return errNoGroup
	}
	if config.Rules = slices.Concat(config.Rules, Rules(group)); len(config.Rules) == 0 {
		return errors.New("outbox: there is nothing to watch; declare the loaders first, with loaders.Watch")
	}
	o, err := New(config)
	if err != nil {
		return err
	}
	r, err := o.connect(db, group)
	if err != nil {
		return err
	}
	relaying, stop := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Add(1)
	if err = r.install(ctx); err == nil {
		err = r.attach(func() { stop(); running.Wait() })
	}
	if err != nil {
		stop()
		r.db.Close()
		return err
	}
	// A new trigger's kind may have old values in Redis. A failure is the relay's to retry.
	_ = group.Sync(ctx)
	go func() {
		defer running.Done()
		defer stop()
		defer r.db.Close()
		_ = r.run(relaying) // an attached relay retries everything
	}()
	return nil
}

func (r reader) install(ctx context.Context) error {
	const insufficientPrivilege = "42501"
	if err := checkPrimary(ctx, r.db); err != nil {
		return err
	}
	err := r.Apply(ctx, r.db)
	if server, ok := errors.AsType[*pgconn.PgError](err); !ok || server.Code != insufficientPrivilege {
		return err
	}
	if missing := r.check(ctx); missing != nil {
		return errors.Join(missing, err)
	}
	return nil
}

// attach tells the group its rules, and gives it Sync. That has a connection of its
// own, so that it waits neither for a round nor for a pool that its caller has filled.
func (r *relay) attach(stop func()) error {
	own, err := ownConnection(r.db)
	if err != nil {
		return err
	}
	s := newSyncer(reader{r.Outbox, own, r.group})
	rules := make([]watch.Rule, len(r.config.Rules))
	for i, rule := range r.config.Rules {
		rules[i] = watch.Rule(rule)
	}
	r.attached = true
	r.group.AttachOutbox(&watch.Outbox{Rules: rules, Sync: s.sync, Check: s.check, Close: func() { stop(); own.Close() }})
	return nil
}

// check reports the rules that do not fit the database, or whose triggers miss writes.
func (r reader) check(ctx context.Context) error {
	if len(r.config.Rules) == 0 {
		return nil
	}
	err := transact(ctx, r.db, func(tx pgx.Tx) error {
		if err := tx.Conn().PgConn().Exec(ctx, r.render("check")).Close(); err != nil {
			return err
		}
		rows, _ := tx.Query(ctx, fmt.Sprintf("select distinct relation::text from (%s) seen where blind order by 1", r.render("shapes")))
		blind, err := pgx.CollectRows(rows, pgx.RowTo[string])
		if err == nil && len(blind) > 0 {
			err = fmt.Errorf("a trigger is missing or disabled on %q; run the outbox's SQL as the tables' owner", blind)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("outbox: %w", err)
	}
	return nil
}
