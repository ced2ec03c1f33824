package reqscope

import "iter"

// State is what one loader keeps in a scope. Its methods may be called while
// loads are running.
type State interface {
	// Reset forgets what has been loaded.
	Reset()
	// Close is called once, when the scope closes.
	Close()
}

// Slot names one owner's [State] in every scope. Its address is its identity.
type Slot[S State] struct {
	// New makes the state, on first use in a scope.
	New func(*Scope) S

	id byte
}

// state is a node in a list that only grows, so that readers need no lock.
type state struct {
	slot  *byte
	value State
	next  *state
}

// Get returns the slot's state in scope. Racing first uses agree on one state.
func (slot *Slot[S]) Get(scope *Scope) S {
	for {
		head := scope.states.Load()
		for node := head; node != nil; node = node.next {
			if node.slot == &slot.id {
				return node.value.(S)
			}
		}
		value := slot.New(scope)
		if scope.states.CompareAndSwap(head, &state{slot: &slot.id, value: value, next: head}) {
			return value
		}
	}
}

// States yields the states that have been used in the scope.
func (s *Scope) States() iter.Seq[State] {
	return func(yield func(State) bool) {
		for node := s.states.Load(); node != nil && yield(node.value); {
			node = node.next
		}
	}
}
