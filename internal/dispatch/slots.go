package dispatch

import "sync/atomic"

// Slots is a group's reserve for queues whose own slots are held by slow batches.
type Slots struct {
	free atomic.Int64
}

// NewSlots returns a reserve of n slots.
func NewSlots(n int) *Slots {
	s := &Slots{}
	s.free.Store(int64(n))
	return s
}

// Take gives a slot to a queue that already holds the given number, if more
// than that are free. So one queue gets at most half of the reserve, and a
// queue that holds few is served after those that hold many are refused.
func (s *Slots) Take(held int) bool {
	for {
		free := s.free.Load()
		if free <= int64(held) {
			return false
		}
		if s.free.CompareAndSwap(free, free-1) {
			return true
		}
	}
}

// Return gives back a slot.
func (s *Slots) Return() { s.free.Add(1) }
