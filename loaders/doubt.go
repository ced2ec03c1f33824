package loaders

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/work"
)

const (
	// doubtPatience is how long a commit in doubt holds up its caller, or Close.
	// It also bounds each question to the database.
	doubtPatience = 2 * time.Second
	// longestSilence is how long the database may fail to answer.
	longestSilence = time.Hour
	// The pause between questions grows with the age of the doubt.
	shortestPause, longestPause = 5 * time.Millisecond, time.Second
)

// CommitInDoubt is [Transaction.Commit] for a commit that got no answer, and so
// may still be running. One invalidation is not enough:
//
//  1. The connection breaks, and the invalidation is sent.
//  2. A reader caches the old row.
//  3. The commit lands.
//
// writers returns the ids of the database's transactions that have written and
// not yet ended. The invalidations are sent again as each one in its first answer
// ends, and whenever it fails. After two seconds that goes on in the background.
func (t *Transaction) CommitInDoubt(ctx context.Context, writers func(context.Context) ([]string, error)) error {
	all := map[*Group][]cache.Target{}
	t.commit(all)
	var followers []chan struct{}
	for g, targets := range all {
		done := make(chan struct{})
		followers = append(followers, done)
		g.crew.Begin()
		go func() {
			defer close(done)
			defer g.crew.Finish()
			g.followCommit(targets, writers)
		}()
	}
	patience, cancel := context.WithTimeout(ctx, doubtPatience)
	defer cancel()
	for _, done := range followers {
		select {
		case <-done:
		case <-patience.Done():
		}
	}
	return t.send(ctx, all)
}

// followCommit invalidates targets until no writer can be the one in doubt.
func (g *Group) followCommit(targets []cache.Target, writers func(context.Context) ([]string, error)) {
	var (
		suspects []string // nil until the first answer
		began    = time.Now()
		answered = began
		open     = began // when the group was last seen open
	)
	for {
		ctx, cancel := context.WithTimeout(g.crew.Alive, doubtPatience)
		running, err := work.Try(g.crew, func() ([]string, error) { return writers(ctx) })
		cancel()

		before := len(suspects)
		if err == nil {
			answered = time.Now()
			if suspects == nil {
				suspects = running
			} else {
				suspects = slices.DeleteFunc(suspects, func(id string) bool { return !slices.Contains(running, id) })
			}
		}
		over := err == nil && len(suspects) == 0
		// Without an answer, other instances may still be reading the database.
		if over || err != nil || len(suspects) != before {
			_ = g.invalidateNow(g.crew.Alive, targets) // a failure is logged and retried
		}
		if g.crew.Open.Err() == nil {
			open = time.Now()
		}
		switch {
		case over:
			return
		case g.crew.Alive.Err() != nil || time.Since(open) > doubtPatience || time.Since(answered) > longestSilence:
			g.crew.Logger.Error("fanin: gave up on a commit that may still be running; if it lands, its rows may be stale until their TTL",
				"error", errors.Join(err, context.Cause(g.crew.Open)))
			return
		}
		select {
		case <-time.After(min(max(time.Since(began)/10, shortestPause), longestPause)):
		case <-g.crew.Alive.Done():
		}
	}
}
