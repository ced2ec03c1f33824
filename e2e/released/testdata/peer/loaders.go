package main

import (
	"context"
	"errors"
	"log"
	"reflect"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/outbox"
	"github.com/fanin-go/fanin/reqscope"
)

// keys is a row of the table of that name.
type keys struct {
	N      int64
	Name   string
	Token  uuid.UUID
	Active bool
	Day    pgtype.Text
	Digest []byte
	Tenant string
}

func (p *peer) keys(ctx context.Context, row int) keys {
	rows, _ := p.pool.Query(ctx, `select n, name, token, active, day::text, digest, tenant from keys where row_number = $1`, row)
	return must(pgx.CollectOneRow(rows, pgx.RowToStructByPos[keys]))
}

type structKey struct {
	N      int64 `fanin:"id"`
	Limit  int
	Name   string      `fanin:"id"`
	Token  uuid.UUID   `fanin:"id"`
	Active bool        `fanin:"id"`
	Day    pgtype.Text `fanin:"id"`
}

// thing has what one codec could read differently from another.
type thing struct {
	Value       string
	At          time.Time
	None, Empty []string
	Zero        *int
	Counts      map[string]float64
}

func newThing(value string) thing {
	return thing{value, time.Unix(1700000000, 1).UTC(), nil, []string{}, new(0), map[string]float64{value: 0.1}}
}

// handRules are the rules of a service that was written for the released library.
var handRules = []outbox.Rule{
	{Table: "things", Columns: []string{"n"}, Kind: "int"},
	{Table: "things", Columns: []string{"name"}, Kind: "string"},
	{Table: "things", Columns: []string{"n", "name", "token", "active", "day"}, Kind: "struct"},
	{Table: "things", Columns: []string{"partition"}, Partition: true},
}

type partitionKey struct{}

var byTenant = loaders.PartitionBy(func(ctx context.Context) (string, error) { return ctx.Value(partitionKey{}).(string), nil })

func (p *peer) declare() {
	p.addInt("int", loaders.Public)
	p.addInt("tenant", byTenant)
	add(p, "string", loaders.Options{Share: loaders.Public, Spelling: loaders.FoldCase | loaders.TrimPadding},
		func(k keys) string { return k.Name + " " })
	add(p, "bytea", loaders.Options{Share: loaders.Public}, func(k keys) string { return string(k.Digest) })
	add(p, "struct", loaders.Options{Share: loaders.Public},
		func(k keys) structKey { return structKey{k.N, 10, k.Name, k.Token, k.Active, k.Day} })
}

func (p *peer) addInt(name string, share loaders.Sharing) {
	add(p, name, loaders.Options{Share: share}, func(k keys) int64 { return k.N })
}

// loader is one of any key type.
type loader struct {
	load       func(context.Context, keys) (thing, error)
	invalidate func(ctx context.Context, k keys, level string) error
}

func add[K comparable](p *peer, name string, options loaders.Options, keyOf func(keys) K) {
	// A peer loads one key at a time, so a fetch is for the row that it was last asked for.
	var wanted keys
	options.ProcessTTL, options.RedisTTL, options.Version = *processTTL, *redisTTL, "1"
	l := newLoader(p.group, name, loaders.Func(func(ctx context.Context, batch []K) (map[K]thing, error) {
		var value string
		err := p.pool.QueryRow(ctx, `select value from things where n = $1`, wanted.N).Scan(&value)
		if errors.Is(err, pgx.ErrNoRows) {
			return nil, nil
		}
		return map[K]thing{batch[0]: newThing(value)}, err
	}), options)
	p.loaders[name] = loader{
		load: func(ctx context.Context, k keys) (thing, error) {
			wanted = k
			return l.Load(context.WithValue(ctx, partitionKey{}, "tenant:"+k.Tenant), keyOf(k))
		},
		invalidate: func(ctx context.Context, k keys, level string) error {
			switch level {
			case "kind":
				return l.InvalidateKind(ctx)
			case "partition":
				return p.group.InvalidatePartition(ctx, "tenant:"+k.Tenant)
			}
			return l.Invalidate(ctx, keyOf(k))
		},
	}
}

func (p *peer) load(ctx context.Context, name string, k keys) string {
	before := p.stats(name)
	ctx, done := reqscope.Open(ctx)
	got, err := p.loaders[name].load(ctx, k)
	done()
	after := p.stats(name)
	if errors.Is(err, loaders.ErrNotFound) {
		got.Value = "absent"
	} else if err != nil || !reflect.DeepEqual(got, newThing(got.Value)) || after.Errors.Codec > 0 {
		log.Fatalf("%s gave %#v and %v, with %d codec errors", name, got, err, after.Errors.Codec)
	}
	switch {
	case after.ProcessHits > before.ProcessHits:
		return "process " + got.Value
	case after.RedisHits > before.RedisHits:
		return "redis " + got.Value
	}
	return "source " + got.Value
}

func (p *peer) stats(name string) (stats loaders.LoaderStats) {
	for _, l := range p.group.Stats().Loaders {
		if l.Name == name {
			stats = l
		}
	}
	return stats
}
