package work_test

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fanin-go/fanin/internal/work"
)

func withCrew(t *testing.T, test func(*testing.T, *work.Crew)) {
	synctest.Test(t, func(t *testing.T) {
		crew := work.NewCrew(slog.New(slog.DiscardHandler))
		t.Cleanup(func() { _ = crew.Close(t.Context()) }) // which has ended, so that it waits for nothing
		test(t, crew)
	})
}

// task notes what it is told, and when.
type task struct {
	work.Watch
	crew *work.Crew

	mu     sync.Mutex // guards events
	events []string
}

func (k *task) note(event string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.events = append(k.events, event+" "+k.crew.Now().String())
}

func (k *task) Due()        { k.note("due") }
func (k *task) Hurry()      { k.note("hurry") }
func (k *task) Abort(error) { k.note("abort") }

func (k *task) want(t *testing.T, events ...string) {
	t.Helper()
	k.mu.Lock()
	defer k.mu.Unlock()
	if !slices.Equal(k.events, events) {
		t.Fatalf("got %q, want %q", k.events, events)
	}
}

func TestTasksThatShareTimersAreEachDueOnceAndOnTime(t *testing.T) {
	withCrew(t, func(t *testing.T, crew *work.Crew) {
		tasks, due := make([]task, 100), func(i int) time.Duration { return time.Duration(1+i*37%100) * time.Second }
		for i := range tasks {
			k := &tasks[i]
			k.crew = crew
			crew.Watch(&k.Watch, k, 50*time.Second)
			if crew.Watch(&k.Watch, k, due(i)); i%3 == 0 {
				k.Stop()
			}
		}
		time.Sleep(time.Hour)
		for i := range tasks {
			if i%3 == 0 {
				tasks[i].want(t)
			} else {
				tasks[i].want(t, "due "+due(i).String())
			}
		}
	})
}

func TestCloseWaitsForPendingWork(t *testing.T) {
	withCrew(t, func(t *testing.T, crew *work.Crew) {
		crew.Begin()
		time.AfterFunc(time.Second, crew.Finish)
		if err := crew.Close(t.Context()); err != nil || crew.Now() != time.Second {
			t.Fatalf("got %v after %v", err, crew.Now())
		}
	})
}

func TestCloseHurriesTasksAndAbortsThoseThatOutlastIt(t *testing.T) {
	withCrew(t, func(t *testing.T, crew *work.Crew) {
		k := &task{crew: crew}
		crew.Begin()
		crew.Watch(&k.Watch, k, work.Never)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := crew.Close(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v", err)
		}
		if k.want(t, "hurry 0s", "abort 1s"); crew.Watch(&k.Watch, k, work.Never) {
			t.Fatal("a closed crew promised to abort a task")
		}
	})
}

func TestEveryExitOfACallbackEndsItsWait(t *testing.T) {
	for name, test := range map[string]struct {
		exit func()
		want error
	}{
		"return": {func() {}, nil},
		"panic":  {func() { panic("secret") }, work.ErrPanic},
		"Goexit": {runtime.Goexit, work.ErrPanic},
		"hang":   {func() { time.Sleep(time.Minute) }, context.DeadlineExceeded},
	} {
		withCrew(t, func(t *testing.T, crew *work.Crew) {
			fn := func(context.Context) (int, error) { test.exit(); return 1, nil }
			check := func(value int, err error) {
				if !errors.Is(err, test.want) || (value == 1) != (err == nil) || err != nil && strings.Contains(err.Error(), "secret") {
					t.Errorf("%s: got %d and %v, want %v", name, value, err, test.want)
				}
			}
			check(work.Await(t.Context(), crew, time.Second, fn))

			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			finished := make(chan struct{})
			go work.Bounded(ctx, crew, fn, func(value int, err error) { check(value, err); close(finished) })
			if <-finished; crew.Now() > 2*time.Second {
				t.Errorf("%s: two waits took %v", name, crew.Now())
			}
			time.Sleep(time.Hour) // a second finish would panic
		})
	}
}
