package data

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/outbox"
	"github.com/fanin-go/fanin/loaders/pg"
)

// Store reads through loaders, and writes to the pool.
type Store struct {
	Orgs         *loaders.Loader[int64, *Org]
	Users        *loaders.Loader[int64, *User]
	Posts        *loaders.Loader[int64, *Post]
	Comments     *loaders.Loader[int64, *Comment]
	PostComments *loaders.Loader[CommentPage, []*Comment]
	UserNotes    *loaders.Loader[int64, []*Note]

	emails *loaders.Loader[string, *emailOwner]
	pool   *pgxpool.Pool
}

// CommentPage is the first comments of a post. Invalidating the post's id
// covers every value of First.
type CommentPage struct {
	PostID int64 `fanin:"id"`
	First  int
}

type emailOwner struct {
	Email string
	ID    int64
}

// NewStore declares the loaders, with the TTLs of cached.
func NewStore(pool *pgxpool.Pool, group *loaders.Group, cached loaders.Options) *Store {
	cached.Share = loaders.Public
	anyCase, perOrg := cached, cached
	anyCase.Spelling = loaders.FoldCase
	perOrg.Share = loaders.PartitionBy(viewerOrg)

	return &Store{
		pool: pool,
		Orgs: loaders.New(group, "org", pg.One(pool,
			`select id, name from fanin_example.orgs where id = any($1)`,
			func(o *Org) int64 { return o.ID }), cached),
		Users: loaders.New(group, "user", pg.One(pool,
			`select id, name, email, plan, org_id from fanin_example.users where id = any($1)`,
			func(u *User) int64 { return u.ID }), cached),
		emails: loaders.New(group, "email", pg.One(pool,
			`select email, id from fanin_example.users where email = any($1)`,
			func(e *emailOwner) string { return e.Email }), anyCase),
		Posts: loaders.New(group, "post", pg.One(pool,
			`select id, author_id, title from fanin_example.posts where id = any($1)`,
			func(p *Post) int64 { return p.ID }), cached),
		Comments: loaders.New(group, "comment", pg.One(pool,
			`select id, author_id, body from fanin_example.comments where id = any($1)`,
			func(c *Comment) int64 { return c.ID }), loaders.Options{Share: loaders.Public}),
		PostComments: loaders.New(group, "postComments", pg.ManyWithArgs[CommentPage, Comment](pool, `
			select k.ordinality, c.id, c.author_id, c.body
			from unnest($1::int8[], $2::int8[]) with ordinality k(post_id, first)
			cross join lateral (
				select * from fanin_example.comments where post_id = k.post_id order by id limit k.first
			) c
			order by c.id`), cached),
		UserNotes: loaders.New(group, "userNotes", pg.Many(pool,
			`select id, user_id, body from fanin_example.notes where user_id = any($1) and org_id = $2 order by id`,
			func(n *Note) int64 { return n.UserID }, pg.BindPartition()), perOrg),
	}
}

// Invalidations says which cached values each table's rows make, so that
// triggers can invalidate after any write, from anywhere.
func Invalidations() outbox.Config {
	rule := func(table, column, kind string) outbox.Rule {
		return outbox.Rule{Schema: "fanin_example", Table: table, Columns: []string{column}, Kind: kind}
	}
	return outbox.Config{Schema: "fanin_example", Rules: []outbox.Rule{
		rule("orgs", "id", "org"),
		rule("users", "id", "user"),
		rule("users", "email", "email"),
		rule("posts", "id", "post"),
		rule("comments", "post_id", "postComments"),
		rule("notes", "user_id", "userNotes"),
	}}
}

// UserByEmail takes two steps, so that each cached value depends on one entity.
func (s *Store) UserByEmail(ctx context.Context, email string) (*User, error) {
	owner, err := s.emails.Load(ctx, email)
	if err != nil {
		return nil, err
	}
	user, err := s.Users.Load(ctx, owner.ID)
	if err == nil && user.Email != owner.Email {
		return nil, loaders.ErrNotFound // the address changed between the steps
	}
	return user, err
}

type viewerOrgKey struct{}

// WithViewerOrg says for which org the request is made.
func WithViewerOrg(ctx context.Context, org string) context.Context {
	return context.WithValue(ctx, viewerOrgKey{}, org)
}

func viewerOrg(ctx context.Context) (string, error) {
	org, ok := ctx.Value(viewerOrgKey{}).(string)
	if !ok {
		return "", errors.New("the request is made for no org; send X-Org-ID")
	}
	return org, nil
}
