package work

import (
	"context"
	"sync"
)

// Rounds lets concurrent callers share the runs of a function, one run at a time.
// A caller only gets a run that began after its call, and so sees all that came
// before.
type Rounds[T any] struct {
	// Run must end by itself.
	Run func() (T, error)

	mu      sync.Mutex // guards the fields below
	running bool
	next    *round[T] // has not begun
}

type round[T any] struct {
	done  chan struct{}
	value T
	err   error
}

// Next returns the result of the next run, unless ctx ends first.
func (r *Rounds[T]) Next(ctx context.Context) (value T, err error) {
	r.mu.Lock()
	if r.next == nil {
		r.next = &round[T]{done: make(chan struct{})}
	}
	mine := r.next
	if !r.running {
		r.running = true
		go r.drain()
	}
	r.mu.Unlock()
	select {
	case <-mine.done:
		return mine.value, mine.err
	case <-ctx.Done():
		return value, context.Cause(ctx)
	}
}

func (r *Rounds[T]) drain() {
	for round := r.begin(); round != nil; round = r.begin() {
		round.value, round.err = r.Run()
		close(round.done)
	}
}

func (r *Rounds[T]) begin() *round[T] {
	r.mu.Lock()
	defer r.mu.Unlock()
	next := r.next
	r.next, r.running = nil, next != nil
	return next
}
