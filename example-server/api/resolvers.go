package api

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/fanin-go/fanin/example-server/data"
	fanin "github.com/fanin-go/fanin/graph"
	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
)

type resolver struct {
	store *data.Store
	feed  *data.Feed
}

type (
	queryResolver        struct{ *resolver }
	mutationResolver     struct{ *resolver }
	subscriptionResolver struct{ *resolver }
	orgResolver          struct{ *resolver }
	userResolver         struct{ *resolver }
	postResolver         struct{ *resolver }
	commentResolver      struct{ *resolver }
)

func (r *resolver) Query() QueryResolver               { return queryResolver{r} }
func (r *resolver) Mutation() MutationResolver         { return mutationResolver{r} }
func (r *resolver) Subscription() SubscriptionResolver { return subscriptionResolver{r} }
func (r *resolver) Org() OrgResolver                   { return orgResolver{r} }
func (r *resolver) User() UserResolver                 { return userResolver{r} }
func (r *resolver) Post() PostResolver                 { return postResolver{r} }
func (r *resolver) Comment() CommentResolver           { return commentResolver{r} }

func (r queryResolver) User(ctx context.Context, id int64) (*data.User, error) {
	return fanin.Nullable(r.store.Users.Load(ctx, id))
}

func (r queryResolver) UserByEmail(ctx context.Context, email string) (*data.User, error) {
	return fanin.Nullable(r.store.UserByEmail(ctx, strings.TrimSpace(email)))
}

func (r queryResolver) Posts(ctx context.Context, after, first int) ([]*data.Post, error) {
	if err := checkFirst(first); err != nil {
		return nil, err
	}
	ids := make([]int64, first)
	for i := range ids {
		ids[i] = int64(after) + int64(i) + 1
	}
	return loaders.Found(r.store.Posts.LoadMany(ctx, ids))
}

func (r orgResolver) Members(ctx context.Context, org *data.Org, first *int, after *string, last *int, before *string, sort MemberSort, plan *string) (*data.MemberConnection, error) {
	return pg.LoadPage(ctx, r.store.OrgMembers, data.Members{OrgID: org.ID, Plan: plan}, sort, first, after, last, before)
}

func (r userResolver) Org(ctx context.Context, user *data.User) (*data.Org, error) {
	return r.store.Orgs.Load(ctx, user.OrgID)
}

func (r userResolver) Notes(ctx context.Context, user *data.User) ([]*data.Note, error) {
	return r.store.UserNotes.Load(ctx, user.ID)
}

func (r postResolver) Author(ctx context.Context, post *data.Post) (*data.User, error) {
	return r.store.Users.Load(ctx, post.AuthorID)
}

func (r postResolver) Comments(ctx context.Context, post *data.Post, first int) ([]*data.Comment, error) {
	if err := checkFirst(first); err != nil {
		return nil, err
	}
	return r.store.PostComments.Load(ctx, data.CommentPage{PostID: post.ID, First: first})
}

func (r postResolver) CommentCount(ctx context.Context, post *data.Post) (int, error) {
	return r.store.CommentCounts.Load(ctx, post.ID)
}

func (r postResolver) Tags(ctx context.Context, post *data.Post) ([]*data.Tag, error) {
	return r.store.PostTags.Load(ctx, post.ID)
}

func (r postResolver) EditableBy(ctx context.Context, post *data.Post, userID int64) (bool, error) {
	return r.store.CanEdit.Load(ctx, data.Edit{PostID: post.ID, UserID: userID})
}

func (r commentResolver) Author(ctx context.Context, comment *data.Comment) (*data.User, error) {
	return r.store.Users.Load(ctx, comment.AuthorID)
}

func (r mutationResolver) RenameUser(ctx context.Context, id int64, name string) (*data.User, error) {
	if err := checkText("name", name); err != nil {
		return nil, err
	}
	return r.store.RenameUser(ctx, id, name)
}

func (r mutationResolver) AddComment(ctx context.Context, postID, authorID int64, body string) (*data.Comment, error) {
	if err := checkText("body", body); err != nil {
		return nil, err
	}
	return r.store.AddComment(ctx, postID, authorID, body)
}

func (r mutationResolver) TagPost(ctx context.Context, postID, tagID int64) (*data.Post, error) {
	if err := r.store.TagPost(ctx, postID, tagID); err != nil {
		return nil, err
	}
	return r.store.Posts.Load(ctx, postID)
}

func (r subscriptionResolver) CommentAdded(ctx context.Context, postID int64) (<-chan *data.Comment, error) {
	ids, err := r.feed.Subscribe(ctx, postID)
	if err != nil {
		return nil, err
	}
	comments := make(chan *data.Comment)
	go func() {
		defer close(comments)
		for id := range ids {
			comment, err := r.store.Comments.Load(ctx, id)
			if errors.Is(err, loaders.ErrNotFound) {
				continue // deleted already
			} else if err != nil {
				return
			}
			select {
			case comments <- comment:
			case <-ctx.Done():
				return
			}
		}
	}()
	return comments, nil
}

func checkFirst(first int) error {
	if first < 0 || first > maxFirst {
		return fmt.Errorf("first is %d; use 0 to %d", first, maxFirst)
	}
	return nil
}

func checkText(argument, text string) error {
	if strings.ContainsRune(text, 0) {
		return fmt.Errorf("%s holds a NUL character, which cannot be stored", argument)
	}
	return nil
}
