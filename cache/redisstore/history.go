package redisstore

import (
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"
)

// history is what a store remembers of the primaries that it has talked to.
// Stamps void what an old primary made, but do not cover this:
//
//  1. B replaces A as the primary. This instance still talks to A.
//  2. Another instance caches a row on B.
//  3. This instance changes the row, and A acknowledges the invalidation.
//
// B would serve the old row until it expired. So a store that meets a
// successor which lacks its invalidations owes the namespace a reset.
type history struct {
	mu       sync.Mutex               // guards all the fields
	stamps   map[*redis.Client]string // each node's latest
	receipts []receipt
	debts    map[string]debt // by namespace
}

// debt counts a namespace's resets. Both numbers only grow.
type debt struct{ owed, repaid int }

// receipt stands for a namespace's latest invalidation on one primary.
type receipt struct {
	namespace string
	node      *redis.Client
	id        string
	offset    int64
}

// stampOf guesses a node's stamp for a mint. The round trip checks the guess.
func (h *history) stampOf(node *redis.Client) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.stamps[node]
}

// observe notes that p answered on node, which is nil after ASK.
func (h *history) observe(node *redis.Client, p *primary) {
	predecessor := infoField(p.replication, "master_replid2")
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.stamps == nil {
		h.stamps, h.debts = map[*redis.Client]string{}, map[string]debt{}
	}
	h.stamps[node] = p.stamp
	h.receipts = slices.DeleteFunc(h.receipts, func(r receipt) bool {
		promoted := r.id == predecessor
		replaced := node != nil && r.node == node && r.id != p.id
		if !promoted && !replaced {
			return false
		}
		// second_repl_offset is the first byte that p did not get from its predecessor.
		if !promoted || r.offset >= p.offset("second_repl_offset") {
			d := h.debts[r.namespace]
			d.owed++
			h.debts[r.namespace] = d
		}
		return true
	})
}

func (h *history) invalidatedOn(node *redis.Client, p *primary, namespace string) {
	offset := p.offset("master_repl_offset")
	h.mu.Lock()
	defer h.mu.Unlock()
	for i, r := range h.receipts {
		if r.id == p.id && r.namespace == namespace {
			h.receipts[i].offset = max(r.offset, offset)
			return
		}
	}
	h.receipts = append(h.receipts, receipt{namespace: namespace, node: node, id: p.id, offset: offset})
}

func (h *history) debt(namespace string) debt {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.debts[namespace]
}

// repay notes a reset that began when the namespace owed that many.
func (h *history) repay(namespace string, owed int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	d := h.debts[namespace]
	d.repaid = max(d.repaid, owed)
	h.debts[namespace] = d
}
