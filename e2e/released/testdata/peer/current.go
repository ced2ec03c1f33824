//go:build !released

package main

import (
	"context"
	"flag"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/outbox"
)

var watch = flag.Bool("watch", false, "use loaders.Watch in place of hand-written rules, and declare the new loaders")

var watched = map[string]loaders.Watched{
	"int":       loaders.Watch("things", "n").When("value"),
	"string":    loaders.Watch("*.things", "name"),
	"struct":    loaders.Watch("things", "n", "name", "token", "active", "day"), // replaces the released trigger's function
	"tenant":    loaders.Watch("things", "tenant").Partition("tenant:").When("value"),
	"bytea":     loaders.Watch("things", "digest"),
	"newInt":    loaders.Watch("things", "n"),
	"newTenant": loaders.Watch("things", "tenant").Partition("tenant:"),
	"newWhole":  loaders.Watch("things"),
}

func newLoader[K comparable](g *loaders.Group, name string, source loaders.Source[K, thing], options loaders.Options) *loaders.Loader[K, thing] {
	if *watch {
		return loaders.New(g, name, source, options, watched[name])
	}
	return loaders.New(g, name, source, options)
}

// rules first declares the loaders that the released peer lacks.
func (p *peer) rules() []outbox.Rule {
	if !*watch {
		return handRules
	}
	p.addInt("newInt", loaders.Public)
	p.addInt("newTenant", byTenant)
	p.addInt("newWhole", loaders.Public)
	return outbox.Rules(p.group)
}

func (p *peer) start(ctx context.Context) error { return outbox.Start(ctx, p.pool, p.group, p.outbox) }
