package level

// worker_limit caps how many items of one list have a task running. A task that
// waits for a load does not count, and is not held when it comes back: it may have
// a lock that the running ones want.

// admit reports whether a task may start, or else keeps it for later. It needs op.mu.
func (op *operation) admit(n *node) bool {
	for item := n; item.parent != nil; item = item.parent {
		if list := item.parent; item.index >= 0 && item.busy == 0 && list.busyItems >= op.schema.workerLimit {
			if op.held == nil {
				op.held = map[*node]*taskList{}
			}
			if op.held[list] == nil {
				op.held[list] = &taskList{}
			}
			op.held[list].push(n)
			return false
		}
	}
	return true
}

// occupy adds a running task to the items around it, or takes one away. It needs op.mu.
func (op *operation) occupy(n *node, tasks int32) {
	for item := n; op.schema.workerLimit > 0 && item.parent != nil; item = item.parent {
		if item.index < 0 {
			continue
		}
		switch item.busy += tasks; {
		case tasks > 0 && item.busy == 1:
			item.parent.busyItems++
		case item.busy == 0:
			item.parent.busyItems--
			if held := op.held[item.parent]; held != nil && held.first != nil {
				op.queue.push(held.pop())
			}
		}
	}
}
