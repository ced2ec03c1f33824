package scope

import "iter"

// State is what one owner keeps in a scope. It embeds a [Link]. Its methods may
// be called while loads are running.
type State interface {
	// Reset forgets what has been loaded.
	Reset()
	// Close is called once, when the scope closes.
	Close()
	// Node comes with the embedded Link.
	Node() *Link
}

// Link is a node in a list that only grows, so that readers need no lock.
type Link struct {
	slot  *byte
	state State
	next  *Link
}

// Node implements [State].
func (l *Link) Node() *Link { return l }

// Slot names one owner's [State] in every scope. Its address is its identity.
type Slot[S State] struct {
	// New makes the state, on first use in a scope.
	New func(*Scope) S

	id byte
}

// Get returns the slot's state in s. Racing first uses agree on one state.
func (slot *Slot[S]) Get(s *Scope) S {
	for {
		head := s.states.Load()
		for node := head; node != nil; node = node.next {
			if node.slot == &slot.id {
				return node.state.(S)
			}
		}
		state := slot.New(s)
		*state.Node() = Link{&slot.id, state, head}
		if s.states.CompareAndSwap(head, state.Node()) {
			return state
		}
	}
}

// States yields the states that have been used in the scope.
func (s *Scope) States() iter.Seq[State] {
	return func(yield func(State) bool) {
		for node := s.states.Load(); node != nil && yield(node.state); {
			node = node.next
		}
	}
}
