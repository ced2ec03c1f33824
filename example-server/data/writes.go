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
	err = s.write(ctx, func(ctx context.Context, tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `update fanin_example.users set name = $2 where id = $1`, id, name); err != nil {
			return err
		}
		// This load reads through the transaction, and so sees the update.
		if user, err = s.Users.Load(ctx, id); err != nil {
			return err
		}
		return s.Users.Invalidate(ctx, id)
	})
	return user, err
}

// AddComment returns the new comment, and tells every instance's [Feed] of it.
func (s *Store) AddComment(ctx context.Context, postID, authorID int64, body string) (*Comment, error) {
	comment := &Comment{AuthorID: authorID, Body: body}
	err := s.write(ctx, func(ctx context.Context, tx pgx.Tx) error {
		if err := tx.QueryRow(ctx,
			`insert into fanin_example.comments (post_id, author_id, body) values ($1, $2, $3) returning id`,
			postID, authorID, body,
		).Scan(&comment.ID); err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, `select pg_notify($1, $2)`, feedChannel, fmt.Sprint(postID, comment.ID)); err != nil {
			return err
		}
		return s.PostComments.Invalidate(ctx, CommentPage{PostID: postID})
	})
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Code == foreignKeyViolation {
		return nil, errors.New("there is no such post or author")
	}
	return comment, err
}

const foreignKeyViolation = "23503"

// write runs fn in a transaction. Its invalidations follow the commit, so a
// client reads its own write at once, without waiting for the outbox.
func (s *Store) write(ctx context.Context, fn func(context.Context, pgx.Tx) error) error {
	err := pg.InTx(ctx, s.pool, fn)
	if errors.Is(err, pg.ErrNotInvalidated) {
		return nil // the write stands; the group has logged this, and retries
	}
	return err
}
