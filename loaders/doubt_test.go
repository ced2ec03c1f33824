package loaders_test

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/reqscope"
)

// doubtful is a database of one row, whose commit got no answer.
type doubtful struct {
	group     *loaders.Group
	rows      *loaders.Loader[int, int64]
	row       atomic.Int64
	writers   atomic.Pointer[[]string] // nil while it is out of reach
	questions atomic.Int64
}

func commitInDoubt(t *testing.T, writers *[]string) *doubtful {
	group, err := loaders.NewGroup(loaders.Config{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = group.Close(context.Background()) })
	d := &doubtful{group: group}
	d.writers.Store(writers)
	d.rows = loaders.New(group, "row", loaders.Func(func(context.Context, []int) (map[int]int64, error) {
		return map[int]int64{1: d.row.Load()}, nil
	}), loaders.Options{Share: loaders.Public, ProcessTTL: 24 * time.Hour})

	ctx, tx := loaders.Begin(t.Context())
	ctx, _ = loaders.Begin(ctx) // a savepoint that is left open
	if err := errors.Join(d.rows.Invalidate(ctx, 1), tx.CommitInDoubt(t.Context(), func(context.Context) ([]string, error) {
		d.questions.Add(1)
		if ids := d.writers.Load(); ids != nil {
			return append([]string(nil), *ids...), nil
		}
		return nil, loaders.ErrUnavailable
	})); err != nil {
		t.Fatal(err)
	}
	return d
}

func (d *doubtful) wantRow(t *testing.T, want int64) {
	t.Helper()
	ctx, done := reqscope.Open(t.Context())
	defer done()
	if got, err := d.rows.Load(ctx, 1); got != want || err != nil {
		t.Errorf("the row is %d, %v; want %d", got, err, want)
	}
}

func (d *doubtful) wantNoMoreQuestions(t *testing.T) {
	t.Helper()
	before := d.questions.Load()
	time.Sleep(time.Minute)
	if n := d.questions.Load() - before; n > 0 {
		t.Errorf("the database got %d more questions", n)
	}
}

func TestACommitInDoubtIsFollowedToItsEnd(t *testing.T) {
	bubble(t, func(t *testing.T) {
		d := commitInDoubt(t, nil)
		time.Sleep(10 * time.Minute)
		d.writers.Store(&[]string{"ours", "other"})
		time.Sleep(2 * time.Hour)
		d.wantRow(t, 0)

		d.row.Store(1)
		d.writers.Store(&[]string{"other", "later"})
		time.Sleep(1100 * time.Millisecond)
		d.wantRow(t, 1)

		d.writers.Store(&[]string{"later"})
		time.Sleep(1100 * time.Millisecond)
		d.wantNoMoreQuestions(t)
	})
}

func TestACommitInDoubtIsNotFollowedForever(t *testing.T) {
	bubble(t, func(t *testing.T) {
		silent := commitInDoubt(t, nil)
		time.Sleep(61 * time.Minute)
		silent.wantNoMoreQuestions(t)

		closing := commitInDoubt(t, &[]string{"ours"})
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		if err := closing.group.Close(ctx); err != nil {
			t.Error(err)
		}
		closing.wantNoMoreQuestions(t)
	})
}
