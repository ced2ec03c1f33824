package loaders

// serialLimit is how many batches in a row, each for one key, make an N+1.
const serialLimit = 10

// serial counts the source batches for which a scope had only one key. It looks at
// the scope's keys and not at the batch's size, since other scopes may share that.
type serial struct {
	queued int32 // keys since the last batch
	lone   int32
}

func (s *serial) batch() {
	if s.queued == 1 {
		s.lone++
	}
	s.queued = 0
}

// judgeSerial ends a stretch of loads that could have shared a batch. It needs m.mu.
func (m *memo[K, V]) judgeSerial() {
	if m.serial.lone >= serialLimit && !m.endless {
		m.loader.nPlusOne.Add(1)
	}
	m.serial = serial{}
}

// judgeDirect notes the N+1 of a fetch that calls a loader in a loop.
func (c *call[K, V]) judgeDirect(keys int) {
	if keys == 1 && c.within != nil && c.within.lone.Add(1) == serialLimit {
		c.loader.nPlusOne.Add(1)
	}
}
