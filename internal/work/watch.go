package work

import (
	"math"
	"math/rand/v2"
	"sync"
	"time"
)

// Task is work with a deadline. Its methods are called with no lock held, and
// may be called after it has ended.
type Task interface {
	// Due is called at the deadline.
	Due()
	// Hurry is called when Close begins, and Abort if the task outlasts it.
	Hurry()
	Abort(cause error)
}

// Never is the deadline of a task that has none.
const Never time.Duration = math.MaxInt64

// Watch is a task's place on the crew's list. Tasks share a few timers, since
// setting one for each batch would wake another thread each time.
type Watch struct {
	task       Task
	due        time.Duration
	shard      *shard
	prev, next *Watch
}

type shard struct {
	mu    sync.Mutex // guards the fields below, and the shard's watches
	head  *Watch
	timer *time.Timer
	armed time.Duration // when the timer fires, or zero
	_     [32]byte      // a cache line each
}

// Watch lists a task until [Watch.Stop], or moves its deadline. It reports false
// if Close has returned, and so will not abort the task.
func (c *Crew) Watch(w *Watch, task Task, due time.Duration) bool {
	if w.shard == nil {
		w.shard = &c.shards[rand.N(len(c.shards))]
	}
	s := w.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	if w.task == nil {
		if w.task, w.next = task, s.head; w.next != nil {
			w.next.prev = w
		}
		s.head = w
	}
	w.due = due
	c.arm(s, due)
	return !c.ended.Load()
}

// Stop takes a watched task off the list.
func (w *Watch) Stop() {
	w.shard.mu.Lock()
	defer w.shard.mu.Unlock()
	if w.prev != nil {
		w.prev.next = w.next
	} else {
		w.shard.head = w.next
	}
	if w.next != nil {
		w.next.prev = w.prev
	}
	w.task, w.prev, w.next = nil, nil, nil
}

func (c *Crew) arm(s *shard, due time.Duration) {
	if due == Never || s.armed != 0 && s.armed <= due {
		return
	}
	if s.armed = due; s.timer == nil {
		s.timer = time.AfterFunc(due-c.Now(), func() { c.expire(s) })
	} else {
		s.timer.Reset(due - c.Now())
	}
}

func (c *Crew) expire(s *shard) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, next := c.Now(), Never
	for w := s.head; w != nil; w = w.next {
		if w.due <= now {
			w.due = Never
			go w.task.Due()
		}
		next = min(next, w.due)
	}
	s.armed = 0
	c.arm(s, next)
}

// Tasks returns the tasks that are being watched.
func (c *Crew) Tasks() (tasks []Task) {
	for i := range c.shards {
		s := &c.shards[i]
		s.mu.Lock()
		for w := s.head; w != nil; w = w.next {
			tasks = append(tasks, w.task)
		}
		s.mu.Unlock()
	}
	return tasks
}
