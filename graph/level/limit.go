package level

// worker_limit caps how many items of one list have a task running. A task that
// waits for a load does not count, and is not held when it comes back: it may have
// a lock that the running ones want.

// admit reports whether a task may start, or else keeps it for later. It needs op.mu.
func (op *operation) admit(n *node) bool {
	for item := n; item.parent != nil; item = item.parent {
		if list := item.parent; item.index >= 0 && item.busy == 0 && list.busyItems >= op.schema.workerLimit {
			op.hold(item, n)
			return false
		}
	}
	return true
}

// backlog is what one list keeps back: items in turn, and the tasks of each.
type backlog struct {
	items []*node
	tasks map[*node]taskList
}

func (op *operation) hold(item, n *node) {
	if op.held == nil {
		op.held = map[*node]*backlog{}
	}
	b := op.held[item.parent]
	if b == nil {
		b = &backlog{tasks: map[*node]taskList{}}
		op.held[item.parent] = b
	}
	tasks := b.tasks[item]
	if tasks.first == nil {
		b.items = append(b.items, item)
	}
	tasks.push(n)
	b.tasks[item] = tasks
}

// release fills a list's free place. An item's tasks go together, since they share
// one place, and an item that is busy again has one already.
func (op *operation) release(b *backlog) {
	for filled := false; b != nil && len(b.items) > 0 && !filled; b.items = b.items[1:] {
		item := b.items[0]
		op.queue.take(new(b.tasks[item]))
		delete(b.tasks, item)
		filled = item.busy == 0
	}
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
			op.release(op.held[item.parent])
		}
	}
}
