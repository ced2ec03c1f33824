package main

import (
	"context"

	"github.com/fanin-go/fanin/e2e/bench/internal/schema"
	"github.com/fanin-go/fanin/e2e/bench/internal/schema/batched"
	"github.com/fanin-go/fanin/e2e/bench/internal/schema/limited"
	"github.com/fanin-go/fanin/e2e/bench/internal/schema/plain"
	"github.com/fanin-go/fanin/graph"
)

// resolvers resolves every type's fields, one parent at a time.
type resolvers struct{ *service }

// Posts is one call with nothing to wait for, so a peer pays no timer for it.
func (r resolvers) Posts(ctx context.Context, after, first int64) ([]*schema.Post, error) {
	if r.posts.direct != nil {
		return r.posts.direct(ctx, sequence(after, first))
	}
	return r.loaders(ctx).posts.LoadAll(ctx, sequence(after, first))
}

func (r resolvers) TouchUser(ctx context.Context, id int64) (bool, error) {
	if _, err := r.pool.Exec(ctx, "update fanin_example.users set name = name where id = $1", id); err != nil {
		return false, err
	}
	return true, r.users.invalidate(ctx, id)
}

func (r resolvers) Org(ctx context.Context, user *schema.User) (*schema.Org, error) {
	return r.loaders(ctx).orgs.Load(ctx, user.OrgID)
}

func (r resolvers) Pinned(ctx context.Context, user *schema.User) (*schema.Post, error) {
	return r.loaders(ctx).posts.Load(ctx, user.ID)
}

func (r resolvers) Comments(ctx context.Context, post *schema.Post) ([]*schema.Comment, error) {
	return r.loaders(ctx).comments.Load(ctx, post.ID)
}

func (r resolvers) Author(ctx context.Context, post *schema.Post) (*schema.User, error) {
	if r.work != nil {
		r.work(post.AuthorID)
	}
	return r.loaders(ctx).users.Load(ctx, post.AuthorID)
}

type commentResolver struct{ *service }

func (r commentResolver) Author(ctx context.Context, comment *schema.Comment) (*schema.User, error) {
	if r.work != nil {
		r.work(comment.AuthorID)
	}
	return r.loaders(ctx).users.Load(ctx, comment.AuthorID)
}

// listResolvers are gqlgen's batch resolvers.
type listResolvers struct{ *service }

func (r listResolvers) Org(ctx context.Context, users []*schema.User) ([]*schema.Org, error) {
	return each(ctx, r.loaders(ctx).orgs, users, func(u *schema.User) int64 { return u.OrgID })
}

func (r listResolvers) Pinned(ctx context.Context, users []*schema.User) ([]*schema.Post, error) {
	return each(ctx, r.loaders(ctx).posts, users, func(u *schema.User) int64 { return u.ID })
}

func (r listResolvers) Comments(ctx context.Context, posts []*schema.Post) ([][]*schema.Comment, error) {
	return each(ctx, r.loaders(ctx).comments, posts, func(p *schema.Post) int64 { return p.ID })
}

func (r listResolvers) Author(ctx context.Context, posts []*schema.Post) ([]*schema.User, error) {
	return each(ctx, r.loaders(ctx).users, posts, func(p *schema.Post) int64 { return p.AuthorID })
}

type commentListResolver struct{ *service }

func (r commentListResolver) Author(ctx context.Context, comments []*schema.Comment) ([]*schema.User, error) {
	return each(ctx, r.loaders(ctx).users, comments, func(c *schema.Comment) int64 { return c.AuthorID })
}

func each[P, V any](ctx context.Context, l loader[int64, V], parents []*P, key func(*P) int64) ([]V, error) {
	if own, ok := l.(native[int64, V]); ok {
		return graph.Batch(ctx, own.Loader, parents, key)
	}
	return l.LoadAll(ctx, mapped(parents, key))
}

// Each generated package declares its own interfaces, and so needs its own root.
type (
	plainRoot   struct{ *service }
	limitedRoot struct{ *service }
	batchedRoot struct{ *service }
)

func (r plainRoot) Query() plain.QueryResolver       { return resolvers(r) }
func (r plainRoot) Mutation() plain.MutationResolver { return resolvers(r) }
func (r plainRoot) User() plain.UserResolver         { return resolvers(r) }
func (r plainRoot) Post() plain.PostResolver         { return resolvers(r) }
func (r plainRoot) Comment() plain.CommentResolver   { return commentResolver(r) }

func (r limitedRoot) Query() limited.QueryResolver       { return resolvers(r) }
func (r limitedRoot) Mutation() limited.MutationResolver { return resolvers(r) }
func (r limitedRoot) User() limited.UserResolver         { return resolvers(r) }
func (r limitedRoot) Post() limited.PostResolver         { return resolvers(r) }
func (r limitedRoot) Comment() limited.CommentResolver   { return commentResolver(r) }

func (r batchedRoot) Query() batched.QueryResolver       { return resolvers(r) }
func (r batchedRoot) Mutation() batched.MutationResolver { return resolvers(r) }
func (r batchedRoot) User() batched.UserResolver         { return listResolvers(r) }
func (r batchedRoot) Post() batched.PostResolver         { return listResolvers(r) }
func (r batchedRoot) Comment() batched.CommentResolver   { return commentListResolver(r) }
