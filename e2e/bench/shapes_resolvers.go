package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"reflect"
	"strconv"
	"sync"
	"time"

	"github.com/99designs/gqlgen/graphql"
	"github.com/google/uuid"

	"github.com/fanin-go/fanin/e2e/bench/internal/schema/shapes"
	"github.com/fanin-go/fanin/graph"
	"github.com/fanin-go/fanin/loaders"
)

// shapeRows is what the shapes/ workloads read. A row's id is its index.
type shapeRows struct {
	owners  []*shapes.Owner
	items   []*shapes.Item
	guarded []*shapes.Guarded
	records []*shapes.Record
	blob    []byte
}

var makeShapeRows = sync.OnceValue(func() *shapeRows {
	rows := &shapeRows{blob: make([]byte, 64<<10)}
	for id := range 10_000 {
		name := fmt.Sprint("Row number ", id)
		key, at := uuid.NewSHA1(uuid.Nil, []byte(name)), time.Unix(1.7e9+int64(id), int64(id)*1000).UTC()
		rows.items = append(rows.items, &shapes.Item{ID: id, Name: name, UUID: key, Revision: &key, Created: at, Updated: &at})
		if id < 100 {
			rows.owners = append(rows.owners, &shapes.Owner{ID: id, Name: name})
			rows.guarded = append(rows.guarded, &shapes.Guarded{ID: id, Name: name})
			rows.records = append(rows.records, filled[shapes.Record](name, &name, id*1000, float64(id)/7, id%2 == 0))
		}
	}
	return rows
})

// filled returns a struct in which each field has the value of its type.
func filled[T any](values ...any) *T {
	row := new(T)
	for _, field := range reflect.ValueOf(row).Elem().Fields() {
		for _, value := range values {
			if reflect.TypeOf(value) == field.Type() {
				field.Set(reflect.ValueOf(value))
			}
		}
	}
	return row
}

// shapeResolvers resolves every type's fields, with default loaders.
type shapeResolvers struct {
	rows    *shapeRows
	owners  *loaders.Loader[int, *shapes.Owner]
	items   *loaders.Loader[int, *shapes.Item]
	guarded *loaders.Loader[int, *shapes.Guarded]
}

func shapesConfig(group *loaders.Group) shapes.Config {
	rows := makeShapeRows()
	r := &shapeResolvers{rows, byIndex(group, "owners", rows.owners), byIndex(group, "items", rows.items), byIndex(group, "guarded", rows.guarded)}
	role := func(ctx context.Context, _ any, next graphql.Resolver, name string) (any, error) {
		if name != "reader" {
			return nil, fmt.Errorf("only for a %s", name)
		}
		return next(ctx)
	}
	return shapes.Config{Resolvers: shapesRoot{r}, Directives: shapes.DirectiveRoot{Role: role}}
}

func byIndex[V any](group *loaders.Group, name string, rows []V) *loaders.Loader[int, V] {
	return loaders.New(group, name, loaders.Positional(func(_ context.Context, ids []int) ([]V, []error) {
		return mapped(ids, func(id int) V { return rows[id] }), nil
	}), loaders.Options{})
}

func (r *shapeResolvers) Version(context.Context) (string, error) { return "1.0", nil }

func (r *shapeResolvers) Items(_ context.Context, first int) ([]*shapes.Item, error) {
	return r.rows.items[:first], nil
}

func (r *shapeResolvers) Guarded(_ context.Context, first int) ([]*shapes.Guarded, error) {
	return r.rows.guarded[:first], nil
}

func (r *shapeResolvers) Records(_ context.Context, first int) ([]*shapes.Record, error) {
	return r.rows.records[:first], nil
}

func (r *shapeResolvers) Connection(_ context.Context, first int) (*shapes.Connection, error) {
	edges := mapped(r.rows.items[:first], func(item *shapes.Item) *shapes.Edge {
		return &shapes.Edge{Cursor: strconv.Itoa(item.ID), Node: item}
	})
	return &shapes.Connection{Edges: edges, PageInfo: &shapes.PageInfo{HasNextPage: true, EndCursor: &edges[first-1].Cursor}}, nil
}

func (r *shapeResolvers) Search(_ context.Context, first int) ([]shapes.Hit, error) {
	return mapped(r.rows.items[:first], func(item *shapes.Item) shapes.Hit {
		if item.ID%2 == 0 {
			return r.rows.owners[item.ID]
		}
		return item
	}), nil
}

func (r *shapeResolvers) Owner(ctx context.Context, item *shapes.Item) (*shapes.Owner, error) {
	return r.owners.Load(ctx, item.ID%len(r.rows.owners))
}

func (r *shapeResolvers) Parent(ctx context.Context, child *shapes.Guarded) (*shapes.Guarded, error) {
	return r.guarded.Load(ctx, child.ID/2)
}

func (r *shapeResolvers) Slept(_ context.Context, item *shapes.Item) (int, error) {
	time.Sleep(time.Millisecond)
	return item.ID, nil
}

// Computed does fixed work: a loop on the clock would do less when preempted.
func (r *shapeResolvers) Computed(_ context.Context, item *shapes.Item) (int, error) {
	return int(sha256.Sum256(r.rows.blob[:item.ID*7919%len(r.rows.blob)])[0]), nil
}

func (r *shapeResolvers) FindOwnerByID(ctx context.Context, id int) (*shapes.Owner, error) {
	return r.owners.Load(ctx, id)
}

func (r *shapeResolvers) FindManyItemByIDs(ctx context.Context, keys []*shapes.ItemByIDsInput) ([]*shapes.Item, error) {
	return graph.Entities(ctx, r.items, keys, func(key *shapes.ItemByIDsInput) int { return key.ID })
}

type shapesRoot struct{ all *shapeResolvers }

func (r shapesRoot) Query() shapes.QueryResolver     { return r.all }
func (r shapesRoot) Item() shapes.ItemResolver       { return r.all }
func (r shapesRoot) Guarded() shapes.GuardedResolver { return r.all }
func (r shapesRoot) Entity() shapes.EntityResolver   { return r.all }
