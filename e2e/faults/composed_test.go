package faults

import (
	"context"
	"errors"

	"github.com/fanin-go/fanin/loaders"
)

// compose declares the loaders whose values are made from others. Each passes a
// row on, or its absence, so that the row's history judges it. Nothing invalidates
// their own kinds.
func (in *instance) compose(productsInRedis view) {
	cached := loaders.Options{ProcessTTL: ttl, RedisTTL: ttl, Version: "1"}
	add := func(name string, t table, source loaders.Source[int, *row], options loaders.Options) view {
		options.Share = t.sharing()
		v := view{table: t, ids: ids, Loader: loaders.New(in.group, name, source, options)}
		in.composed = append(in.composed, v)
		return v
	}

	inner := add("products derived", products, loaders.Derive(productsInRedis.Load), cached)
	add("products derived twice", products, loaders.Derive(inner.Load), cached)
	add("accounts derived, with an order", accounts, loaders.Derive(func(ctx context.Context, id int) (*row, error) {
		if _, err := in.views[orders].Load(ctx, id); err != nil && !errors.Is(err, loaders.ErrNotFound) {
			return nil, err
		}
		return in.views[accounts].Load(ctx, id)
	}), cached)
	add("accounts derived, uncached", accounts, loaders.Derive(in.views[accounts].Load), loaders.Options{})
	add("accounts loaded in a fetch", accounts, loaders.Func(in.views[accounts].loadAll), cached)

	bare := loaders.New(in.group, "products uncached", in.source(products), loaders.Options{Share: loaders.Public, Kind: products.String()})
	add("products derived from an uncached part", products, loaders.Derive(bare.Load), cached)

	fetchProducts, fetchOrders := in.source(products).Fetch, in.source(orders).Fetch
	add("products declared after their query", products, loaders.Source[int, *row]{Fetch: func(ctx context.Context, batch loaders.Batch[int]) (map[int]*row, error) {
		defer in.views[products].DependOn(ctx, batch.Keys...)
		return fetchProducts(ctx, batch)
	}}, cached)
	add("orders searched", orders, loaders.Source[int, *row]{Fetch: func(ctx context.Context, batch loaders.Batch[int]) (map[int]*row, error) {
		in.views[orders].DependOnKind(ctx)
		return fetchOrders(ctx, batch)
	}}, cached)

	ballast := make([]int, 1000)
	for i := range ballast {
		ballast[i] = ids + i
	}
	add("a product past the bound", products, loaders.Derive(func(ctx context.Context, id int) (*row, error) {
		defer inner.DependOn(ctx, ballast...)
		return in.views[products].Load(ctx, id)
	}), cached)
	in.composed[len(in.composed)-1].ids = 1 // each is costly
}

func (v view) loadAll(ctx context.Context, keys []int) (map[int]*row, error) {
	rows, errs := v.LoadMany(ctx, keys)
	found := map[int]*row{}
	for i, key := range keys {
		if errs == nil || errs[i] == nil {
			found[key] = rows[i]
		} else if !errors.Is(errs[i], loaders.ErrNotFound) {
			return nil, errs[i]
		}
	}
	return found, nil
}
