package data

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
)

// Store reads through loaders, and writes to the pool.
type Store struct {
	Orgs          *loaders.Loader[int64, *Org]
	Users         *loaders.Loader[int64, *User]
	Posts         *loaders.Loader[int64, *Post]
	Comments      *loaders.Loader[int64, *Comment]
	PostComments  *loaders.Loader[CommentPage, []*Comment]
	UserNotes     *loaders.Loader[int64, []*Note]
	OrgMembers    *loaders.Loader[pg.PageKey[Members], *pg.Page[User]]
	CommentCounts *loaders.Loader[int64, int]
	PostTags      *loaders.Loader[int64, []*Tag]
	CanEdit       *loaders.Loader[Edit, bool]

	emails *loaders.Loader[string, *emailOwner]
	pool   *pgxpool.Pool
}

// CommentPage is the first comments of a post. Invalidating the post's id
// covers every value of First.
type CommentPage struct {
	PostID int64 `fanin:"id"`
	First  int
}

// Members is the users of an org, or those with one plan.
type Members struct {
	OrgID int64 `fanin:"id"`
	Plan  *string
}

// Edit is a user's wish to edit a post.
type Edit struct{ PostID, UserID int64 }

// DefaultMembers is the size of a page for which the client gives none.
const DefaultMembers = 20

type emailOwner struct {
	Email string
	ID    int64
}

// NewStore declares the loaders, with the TTLs of cached. Each watches the tables
// that it reads, so that any write to them, from anywhere, invalidates it.
func NewStore(pool *pgxpool.Pool, group *loaders.Group, cached loaders.Options) *Store {
	cached.Share = loaders.Public
	anyCase, perOrg := cached, cached
	anyCase.Spelling = loaders.FoldCase
	perOrg.Share = loaders.PartitionBy(viewerOrg)

	s := &Store{
		pool: pool,
		Orgs: loaders.New(group, "org", pg.One(pool,
			`select id, name from fanin_example.orgs where id = any($1)`,
			func(o *Org) int64 { return o.ID }),
			cached, loaders.Watch("fanin_example.orgs", "id")),
		Users: loaders.New(group, "user", pg.One(pool,
			`select id, name, email, plan, org_id from fanin_example.users where id = any($1)`,
			func(u *User) int64 { return u.ID }),
			cached, loaders.Watch("fanin_example.users", "id")),
		emails: loaders.New(group, "email", pg.One(pool,
			`select email, id from fanin_example.users where email = any($1)`,
			func(e *emailOwner) string { return e.Email }),
			anyCase, loaders.Watch("fanin_example.users", "email").When("id")),
		Posts: loaders.New(group, "post", pg.One(pool,
			`select id, author_id, title from fanin_example.posts where id = any($1)`,
			func(p *Post) int64 { return p.ID }),
			cached, loaders.Watch("fanin_example.posts", "id")),
		Comments: loaders.New(group, "comment", pg.One(pool,
			`select id, author_id, body from fanin_example.comments where id = any($1)`,
			func(c *Comment) int64 { return c.ID }),
			loaders.Options{Share: loaders.Public}, loaders.Watch("fanin_example.comments", "id")),
		PostComments: loaders.New(group, "postComments", pg.ManyWithArgs[CommentPage, Comment](pool, `
			select k.ordinality, c.id, c.author_id, c.body
			from unnest($1::int8[], $2::int8[]) with ordinality k(post_id, first)
			cross join lateral (
				select * from fanin_example.comments where post_id = k.post_id order by id limit k.first
			) c
			order by c.id`),
			cached, loaders.Watch("fanin_example.comments", "post_id")),
		UserNotes: loaders.New(group, "userNotes", pg.Many(pool,
			`select id, user_id, body from fanin_example.notes where user_id = any($1) and org_id = $2 order by id`,
			func(n *Note) int64 { return n.UserID }, pg.BindPartition()),
			perOrg, loaders.Watch("fanin_example.notes", "user_id")),
		OrgMembers: loaders.New(group, "orgMembers", pg.Pages[Members, User](pool,
			`select id, name, email, plan, org_id from fanin_example.users where org_id = $1 and ($2::text is null or plan = $2::text)`,
			pg.Paging{DefaultSize: DefaultMembers, Sorts: map[string]string{"NAME": "name, id", "NEWEST": "id desc"}}),
			cached, loaders.Watch("fanin_example.users", "org_id")),
		CommentCounts: loaders.New(group, "commentCount", pg.Scalar[int64, int](pool,
			`select count(*) from fanin_example.comments where post_id = $1`),
			cached, loaders.Watch("fanin_example.comments", "post_id")),
		// A tag does not say which posts have it, so a write to tags ends every list.
		PostTags: loaders.New(group, "postTags", pg.List[int64, Tag](pool, `
			select t.id, t.name from fanin_example.post_tags l join fanin_example.tags t on t.id = l.tag_id
			where l.post_id = $1 order by t.name, t.id`),
			cached, loaders.Watch("fanin_example.post_tags", "post_id"), loaders.Watch("fanin_example.tags")),
	}
	s.CanEdit = loaders.New(group, "canEdit", loaders.Derive(s.canEdit), cached)
	return s
}

// canEdit is written for one key. Its loads batch across keys, and a write to any row
// that it has read ends its cached answer.
func (s *Store) canEdit(ctx context.Context, edit Edit) (bool, error) {
	post, err := s.Posts.Load(ctx, edit.PostID)
	if err != nil {
		return false, err
	}
	both, err := loaders.Found(s.Users.LoadMany(ctx, []int64{post.AuthorID, edit.UserID}))
	if len(both) < 2 {
		return false, err
	}
	author, user := both[0], both[1]
	return user.ID == author.ID || user.OrgID == author.OrgID && user.Plan == "pro", nil
}

// UserByEmail takes two steps, so that a user's row is cached once.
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
