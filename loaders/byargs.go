package loaders

import (
	"context"
	"errors"
	"slices"

	"github.com/fanin-go/fanin/internal/keys"
)

// Key is a parent's id with a field's arguments. Invalidating the id covers every
// value of Args.
type Key[ID, Args comparable] struct {
	ID   ID `fanin:"id"`
	Args Args
}

// ByArgs returns a source that calls fetch once for each set of arguments in a
// batch, with the parents that share it. A parent that is absent from the map has
// the zero value, such as no rows or a count of 0.
//
// An error fails only the parents of its call. If those may belong to several
// requests, fetch is called again with fewer of them.
func ByArgs[ID, Args comparable, V any](fetch func(ctx context.Context, ids []ID, args Args) (map[ID]V, error)) Source[Key[ID, Args], V] {
	if fetch == nil {
		return Source[Key[ID, Args], V]{}
	}
	return Source[Key[ID, Args], V]{
		Empty: func() (none V) { return none },
		Fetch: func(ctx context.Context, batch Batch[Key[ID, Args]]) (map[Key[ID, Args]]V, error) {
			c := argsCalls[ID, Args, V]{fetch: fetch, shared: batch.Shared, found: map[Key[ID, Args]]V{}, failed: KeyErrors[Key[ID, Args]]{}}
			for args, group := range keys.GroupBy(batch.Keys, func(key Key[ID, Args]) Args { return key.Args }) {
				c.failures = 0
				if err := c.call(ctx, group, args); err != nil {
					return nil, err
				}
			}
			if len(c.failed) > 0 {
				return c.found, c.failed
			}
			return c.found, nil
		},
	}
}

// argsCalls is the calls of a [ByArgs] function for one batch.
type argsCalls[ID, Args comparable, V any] struct {
	fetch  func(context.Context, []ID, Args) (map[ID]V, error)
	shared bool
	found  map[Key[ID, Args]]V
	failed KeyErrors[Key[ID, Args]]
	// failures counts the failed calls with the present arguments.
	failures int
}

// maxArgsFailures lets a few bad ids in a full batch be found out, and bounds the
// cost of arguments that fail for every parent.
const maxArgsFailures = 64

var errArgsKeepFailing = errors.New("fanin: the fetch keeps failing with these arguments; load one key to see its error")

// call returns only an error that no key can have caused.
func (c *argsCalls[ID, Args, V]) call(ctx context.Context, group []Key[ID, Args], args Args) error {
	ids := make([]ID, len(group))
	for i, key := range group {
		ids[i] = key.ID
	}
	found, err := c.fetch(ctx, ids, args)
	if failed, perKey := errors.AsType[KeyErrors[ID]](err); err == nil || perKey {
		for id, value := range found {
			c.found[Key[ID, Args]{id, args}] = value
		}
		for id, err := range failed {
			c.failed[Key[ID, Args]{id, args}] = err
		}
		return nil
	}
	if unreachable(err) || ctx.Err() != nil || errors.Is(err, ErrNotFound) {
		return err // as a key's error, a not-found would pass for the zero value
	}
	// The error may be one request's fault, and may quote its id.
	if c.failures++; c.shared && len(group) > 1 {
		if c.failures < maxArgsFailures {
			middle := len(group) / 2
			if err := c.call(ctx, group[:middle], args); err != nil {
				return err
			}
			return c.call(ctx, group[middle:], args)
		}
		err = errArgsKeepFailing
	}
	for _, key := range group {
		c.failed[key] = err
	}
	return nil
}

// Found drops from the results of [Loader.LoadMany] the keys that were not found.
// It reuses values. Any other error fails the list.
//
//	return loaders.Found(users.LoadMany(ctx, ids))
func Found[V any](values []V, errs []error) ([]V, error) {
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil && !errors.Is(err, ErrNotFound) }); i >= 0 {
		return nil, errs[i]
	}
	if errs == nil {
		return values, nil
	}
	found := values[:0]
	for i, err := range errs {
		if err == nil {
			found = append(found, values[i])
		}
	}
	return found, nil
}
