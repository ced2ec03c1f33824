package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/e2e/bench/internal/schema"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
)

const (
	selectOrgs     = "select id, name from fanin_example.orgs"
	selectUsers    = "select id, name, email, plan, org_id from fanin_example.users"
	selectPosts    = "select id, author_id, title from fanin_example.posts"
	selectComments = "select id, post_id, author_id, body from fanin_example.comments"
)

// dataset is the whole database, indexed by id. The floor serves from it, and
// answers are checked against it. It is live in every contender's heap.
type dataset struct {
	orgs     []*schema.Org
	users    []*schema.User
	posts    []*schema.Post
	comments [][]*schema.Comment // by post
}

func readDataset(ctx context.Context, conn pg.Conn) (*dataset, error) {
	orgs, orgsErr := readAll[schema.Org](ctx, conn, selectOrgs)
	users, usersErr := readAll[schema.User](ctx, conn, selectUsers)
	posts, postsErr := readAll[schema.Post](ctx, conn, selectPosts)
	comments, commentsErr := readAll[schema.Comment](ctx, conn, selectComments)
	if err := errors.Join(orgsErr, usersErr, postsErr, commentsErr); err != nil {
		return nil, err
	}
	d := &dataset{orgs, users, posts, make([][]*schema.Comment, len(posts))}
	for _, comment := range comments[1:] {
		d.comments[comment.PostID] = append(d.comments[comment.PostID], comment)
	}
	return d, nil
}

// readAll returns the rows at their ids, which run from 1 without gaps.
func readAll[Row any](ctx context.Context, conn pg.Conn, sql string) ([]*Row, error) {
	rows, _ := conn.Query(ctx, sql+" order by id")
	return pgx.AppendRows([]*Row{nil}, rows, pgx.RowToAddrOfStructByPos[Row])
}

// table is one look-up by key, in each form that a contender needs.
type table[K comparable, V any] struct {
	name string
	// source serves every contender that batches, so that all run the same
	// statement and scan it with the same code.
	source loaders.Source[K, V]
	// one reads a single key, with the simpler statement that this allows.
	one    func(context.Context, K) (V, error)
	memory func(K) V
	// text spells a key for sturdyc.
	text func(K) string
}

func (t table[K, V]) fetch(ctx context.Context, keys []K) (map[K]V, error) {
	return t.source.Fetch(ctx, loaders.Batch[K]{Keys: keys, Canonical: func(key K) K { return key }})
}

func decimal(id int64) string { return strconv.FormatInt(id, 10) }

func byID[Row any](pool *pgxpool.Pool, name, sql string, all []*Row, id func(*Row) int64) table[int64, *Row] {
	single := sql + " where id = $1"
	return table[int64, *Row]{
		name:   name,
		source: pg.One(pool, sql+" where id = any($1)", id, pg.SameForAll()),
		one: func(ctx context.Context, id int64) (*Row, error) {
			rows, _ := pool.Query(ctx, single, id)
			return pgx.CollectOneRow(rows, pgx.RowToAddrOfStructByPos[Row])
		},
		memory: func(id int64) *Row { return all[id] },
		text:   decimal,
	}
}

func (r *rig) orgs() table[int64, *schema.Org] {
	return byID(r.pool, "org", selectOrgs, r.data.orgs, func(o *schema.Org) int64 { return o.ID })
}

func (r *rig) users() table[int64, *schema.User] {
	return byID(r.pool, "user", selectUsers, r.data.users, func(u *schema.User) int64 { return u.ID })
}

func (r *rig) posts() table[int64, *schema.Post] {
	return byID(r.pool, "post", selectPosts, r.data.posts, func(p *schema.Post) int64 { return p.ID })
}

func (r *rig) comments() table[int64, []*schema.Comment] {
	return table[int64, []*schema.Comment]{
		name:   "comments",
		source: pg.Many(r.pool, selectComments+" where post_id = any($1) order by id", func(c *schema.Comment) int64 { return c.PostID }, pg.SameForAll()),
		one: func(ctx context.Context, post int64) ([]*schema.Comment, error) {
			rows, _ := r.pool.Query(ctx, selectComments+" where post_id = $1 order by id", post)
			return pgx.CollectRows(rows, pgx.RowToAddrOfStructByPos[schema.Comment])
		},
		memory: func(post int64) []*schema.Comment { return r.data.comments[post] },
		text:   decimal,
	}
}

var errWrongAnswer = errors.New("wrong answer")

// same checks one look-up's result.
func same[Row comparable](got, want *Row, err error) error {
	if err == nil && (got == nil || *got != *want) {
		return fmt.Errorf("%w: got %v, want %v", errWrongAnswer, got, want)
	}
	return err
}

// sameRows checks the result of a look-up of many keys.
func sameRows[K, Row comparable](keys []K, got []*Row, want func(K) *Row, err error) error {
	if err == nil && len(got) != len(keys) {
		return fmt.Errorf("%w: got %d rows for %d keys", errWrongAnswer, len(got), len(keys))
	}
	for i := 0; i < len(keys) && err == nil; i++ {
		err = same(got[i], want(keys[i]), nil)
	}
	return err
}
