package data

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

const feedChannel = "fanin_example_comments"

// Feed tells subscribers of the comments that any instance adds. A subscription
// that would miss one is ended, so that its client can tell and reload.
type Feed struct {
	mu sync.Mutex // guards subscribers
	// subscribers has a set for each post. It is nil while nothing listens.
	subscribers map[int64]map[chan int64]struct{}
}

// Subscribe returns the ids of a post's new comments, until ctx ends.
func (f *Feed) Subscribe(ctx context.Context, postID int64) (<-chan int64, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.subscribers == nil {
		return nil, errors.New("subscriptions are unavailable; try again")
	}
	if f.subscribers[postID] == nil {
		f.subscribers[postID] = map[chan int64]struct{}{}
	}
	ids := make(chan int64, 1024)
	f.subscribers[postID][ids] = struct{}{}
	context.AfterFunc(ctx, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.end(postID, ids)
	})
	return ids, nil
}

// end needs f.mu.
func (f *Feed) end(postID int64, ids chan int64) {
	if _, ok := f.subscribers[postID][ids]; !ok {
		return
	}
	close(ids)
	if delete(f.subscribers[postID], ids); len(f.subscribers[postID]) == 0 {
		delete(f.subscribers, postID)
	}
}

// Listen serves the feed until ctx ends. It calls tried once its first
// connection has been made, or has failed.
func (f *Feed) Listen(ctx context.Context, config *pgx.ConnConfig, tried func()) {
	tried = sync.OnceFunc(tried)
	for {
		err := f.listen(ctx, config, tried)
		tried()
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
			slog.Warn("the comment feed is reconnecting", "error", err)
		}
	}
}

func (f *Feed) listen(ctx context.Context, config *pgx.ConnConfig, listening func()) error {
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, "listen "+feedChannel); err != nil {
		return err
	}
	f.reset(map[int64]map[chan int64]struct{}{})
	defer f.reset(nil)
	listening()
	for {
		notification, err := conn.WaitForNotification(ctx)
		if err != nil {
			return err
		}
		var postID, commentID int64
		if _, err := fmt.Sscan(notification.Payload, &postID, &commentID); err == nil {
			f.publish(postID, commentID)
		}
	}
}

func (f *Feed) reset(subscribers map[int64]map[chan int64]struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, post := range f.subscribers {
		for ids := range post {
			close(ids)
		}
	}
	f.subscribers = subscribers
}

func (f *Feed) publish(postID, commentID int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for ids := range f.subscribers[postID] {
		select {
		case ids <- commentID:
		default:
			f.end(postID, ids)
		}
	}
}
