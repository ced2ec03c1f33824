package data

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/fanin-go/fanin/loaders/pg"
)

// RenameUser returns the renamed user.
func (s *Store) RenameUser(ctx context.Context, id int64, name string) (user *User, err error) {
	err = pg.InTx(ctx, s.pool, func(ctx context.Context, tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `update fanin_example.users set name = $2 where id = $1`, id, name); err != nil {
			return err
		}
		// This load reads through the transaction, and so sees the update.
		user, err = s.Users.Load(ctx, id)
		return err
	})
	return user, err
}

// AddComment returns the new comment, and tells every instance's [Feed] of it.
func (s *Store) AddComment(ctx context.Context, postID, authorID int64, body string) (*Comment, error) {
	comment := &Comment{AuthorID: authorID, Body: body}
	err := pg.InTx(ctx, s.pool, func(ctx context.Context, tx pgx.Tx) error {
		if err := tx.QueryRow(ctx,
			`insert into fanin_example.comments (post_id, author_id, body) values ($1, $2, $3) returning id`,
			postID, authorID, body,
		).Scan(&comment.ID); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, `select pg_notify($1, $2)`, feedChannel, fmt.Sprint(postID, comment.ID))
		return err
	})
	if lacksParent(err) {
		return nil, errors.New("there is no such post or author")
	}
	return comment, err
}

// TagPost gives a post a tag, unless it has it.
func (s *Store) TagPost(ctx context.Context, postID, tagID int64) error {
	_, err := s.pool.Exec(ctx, `insert into fanin_example.post_tags values ($1, $2) on conflict do nothing`, postID, tagID)
	if lacksParent(err) {
		return errors.New("there is no such post or tag")
	}
	return err
}

func lacksParent(err error) bool {
	const foreignKeyViolation = "23503"
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && pgErr.Code == foreignKeyViolation
}
