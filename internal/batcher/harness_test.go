package batcher_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fanin-go/fanin/internal/batcher"
	"github.com/fanin-go/fanin/internal/scope"
	"github.com/fanin-go/fanin/internal/work"
)

type (
	batch  = batcher.Batch[int, int]
	ticket = batcher.Ticket[int, int]
	load   = batcher.Load[int, int]
	queue  = batcher.Queue[int, int]
)

var (
	errTimedOut = errors.New("timed out")
	errFull     = errors.New("full")
	errBad      = errors.New("a bad key")
	errDown     = errors.New("down")
	errRedacted = errors.New("redacted")
)

type plainErrors struct{}

func (plainErrors) TimedOut(time.Duration) error { return errTimedOut }
func (plainErrors) QueueFull() error             { return errFull }
func (plainErrors) Retryable(err error) bool     { return errors.Is(err, errBad) }
func (plainErrors) Redact(error) error           { return errRedacted }

type runner func(*batch)

func (r runner) Run(b *batch) { r(b) }

// Keys from hung up make their batch wait for release, and negative ones fail it.
const hung = 1000

// rig is a shared queue whose source answers each key with its double.
type rig struct {
	*queue
	t       *testing.T
	release chan struct{} // each value lets one hung batch go on
	fail    func(keys []int) error

	mu      sync.Mutex // guards batches
	batches []string
}

func newBatcher(t *testing.T) *batcher.Batcher[int, int] {
	crew := work.NewCrew(slog.New(slog.DiscardHandler))
	t.Cleanup(func() { _ = crew.Close(t.Context()) }) // which has ended, so that hung batches are aborted
	return &batcher.Batcher[int, int]{
		Crew: crew, Reserve: batcher.NewReserve(128), Errors: plainErrors{},
		MaxBatch: 1000, MaxQueue: 100_000, QueueTimeout: 10 * time.Second, Timeout: time.Minute,
	}
}

func newRig(t *testing.T, b *batcher.Batcher[int, int]) *rig {
	r := &rig{t: t, release: make(chan struct{}), fail: func(keys []int) error {
		if slices.Min(keys) < 0 {
			return errBad
		}
		return nil
	}}
	r.queue = &queue{Batcher: b, Runner: r, Shared: true}
	return r
}

// withRig runs test on a fake clock, and on one core so that waves are exact.
func withRig(t *testing.T, test func(*testing.T, *rig)) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t, newBatcher(t))) })
}

func (r *rig) Run(b *batch) {
	r.mu.Lock()
	r.batches = append(r.batches, fmt.Sprint(b.Keys(), b.Reason()))
	r.mu.Unlock()
	err := r.fail(b.Keys())
	if err == nil && slices.Max(b.Keys()) >= hung {
		select {
		case <-r.release:
		case <-b.Done():
			err = b.Err()
		}
	}
	if b.Land(err) {
		b.Answer(doubles(b.Keys()))
	}
}

func doubles(keys []int) (results []batcher.Result[int]) {
	for _, key := range keys {
		results = append(results, batcher.Result[int]{Value: 2 * key})
	}
	return results
}

func caller(owner uint64) *batcher.Caller {
	return &batcher.Caller{Context: context.Background(), Owner: owner}
}

// add adds the keys as one wave of an owner's lone loads.
func (r *rig) add(owner uint64, keys ...int) (tickets []ticket) {
	for _, key := range keys {
		tickets = append(tickets, r.Add(caller(owner), &load{Key: key}))
	}
	return tickets
}

// occupy fills the queue's own slots.
func (r *rig) occupy() {
	r.t.Helper()
	for key := range 2 {
		r.add(1, hung+key)
		synctest.Wait()
	}
	r.wantKeys("[1000]", "[1001]")
}

func (r *rig) sent() []string {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	sent := r.batches
	r.batches = nil
	slices.Sort(sent)
	return sent
}

// wantSent checks the batches that have left since the last check, with their reasons.
func (r *rig) wantSent(want ...string) {
	r.t.Helper()
	wantEqual(r.t, "batches", r.sent(), want)
}

// wantKeys is wantSent without the reasons, of which the pacer has several.
func (r *rig) wantKeys(want ...string) {
	r.t.Helper()
	sent := r.sent()
	for i, text := range sent {
		sent[i] = text[:slices.Index([]byte(text), ']')+1]
	}
	wantEqual(r.t, "batches", sent, want)
}

// want waits for a ticket, and checks its value or its error.
func (r *rig) want(t ticket, value int, err error) {
	r.t.Helper()
	end, _ := t.Wait(context.Background(), nil)
	if got, gotErr := end.Result(); got != value || !errors.Is(gotErr, err) {
		r.t.Fatalf("got %d and %v, want %d and %v", got, gotErr, value, err)
	}
}

func isDone(t ticket) bool {
	synctest.Wait()
	_, done := t.Follow()
	return done
}

func wantEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

type rider struct{ drops atomic.Int32 }

func (r *rider) Drop() { r.drops.Add(1) }

// driver holds waves until it is told to send them, or must wait.
type driver struct {
	declines bool
	waves    []scope.Wave
}

func (d *driver) Hold(wave scope.Wave) bool {
	if !d.declines {
		d.waves = append(d.waves, wave)
	}
	return !d.declines
}

func (d *driver) send() {
	for _, wave := range d.waves {
		wave.Send()
	}
	d.waves = nil
}

func (d *driver) Wait(ctx context.Context, done <-chan struct{}) {
	d.send()
	scope.Wait(ctx, nil, done)
}

func (d *driver) caller(owner uint64) *batcher.Caller {
	return &batcher.Caller{Context: context.Background(), Owner: owner, Driver: d}
}
