package memstore

import (
	"context"
	"sync"
	"time"

	"github.com/fanin-go/fanin/cache"
)

// Point is a kind of call that a test can count, fail or stall. Its zero value
// lets every call through.
type Point struct {
	mu    sync.Mutex // guards the fields below
	calls int
	err   error
	gates []*Gate
}

// Gate stalls one call after it has had its effect, whatever its context says.
type Gate struct {
	// Reached is closed when the call has arrived.
	Reached chan struct{}
	// Open lets the call return. It may be called more than once.
	Open   func()
	opened chan struct{}
}

// Stall returns a gate for the next call that has none.
func (p *Point) Stall() *Gate {
	g := &Gate{Reached: make(chan struct{}), opened: make(chan struct{})}
	g.Open = sync.OnceFunc(func() { close(g.opened) })
	p.mu.Lock()
	defer p.mu.Unlock()
	p.gates = append(p.gates, g)
	return g
}

// Fail makes later calls return err and have no effect, or with nil work again.
func (p *Point) Fail(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.err = err
}

// Calls returns how many calls have begun.
func (p *Point) Calls() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.calls
}

// Pass makes one call through a point.
func Pass[T any](p *Point, call func() (T, error)) (value T, err error) {
	var gate *Gate
	p.mu.Lock()
	p.calls++
	err = p.err
	if len(p.gates) > 0 {
		gate, p.gates = p.gates[0], p.gates[1:]
	}
	p.mu.Unlock()
	if err == nil {
		value, err = call()
	}
	if gate != nil {
		close(gate.Reached)
		<-gate.opened
	}
	return value, err
}

// Gated is a store with a [Point] for each method.
type Gated struct {
	Store                                         cache.Store
	Reads, Fences, Fills, Invalidations, CatchUps Point
}

// Read implements [cache.Store].
func (g *Gated) Read(ctx context.Context, space cache.Keyspace, keys []cache.Key) ([]cache.Entry, error) {
	return Pass(&g.Reads, func() ([]cache.Entry, error) { return g.Store.Read(ctx, space, keys) })
}

// Fence implements [cache.Store].
func (g *Gated) Fence(ctx context.Context, space cache.Keyspace, keys []cache.Key, keep time.Duration) ([]cache.Token, error) {
	return Pass(&g.Fences, func() ([]cache.Token, error) { return g.Store.Fence(ctx, space, keys, keep) })
}

// Fill implements [cache.Store].
func (g *Gated) Fill(ctx context.Context, space cache.Keyspace, fills []cache.Fill) error {
	_, err := Pass(&g.Fills, func() (bool, error) { return true, g.Store.Fill(ctx, space, fills) })
	return err
}

// Invalidate implements [cache.Store].
func (g *Gated) Invalidate(ctx context.Context, namespace string, targets []cache.Target) error {
	_, err := Pass(&g.Invalidations, func() (bool, error) { return true, g.Store.Invalidate(ctx, namespace, targets) })
	return err
}

// Changes implements [cache.Store].
func (g *Gated) Changes(ctx context.Context, namespace, cursor string) (cache.Changes, error) {
	return Pass(&g.CatchUps, func() (cache.Changes, error) { return g.Store.Changes(ctx, namespace, cursor) })
}
