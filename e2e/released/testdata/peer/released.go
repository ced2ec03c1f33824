//go:build released

package main

import (
	"context"
	"errors"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/outbox"
)

func newLoader[K comparable](g *loaders.Group, name string, source loaders.Source[K, thing], options loaders.Options) *loaders.Loader[K, thing] {
	return loaders.New(g, name, source, options)
}

func (*peer) rules() []outbox.Rule { return handRules }

func (*peer) start(context.Context) error { return errors.ErrUnsupported }
