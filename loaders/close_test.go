package loaders_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fanin-go/fanin/loaders"
)

func TestCloseDrainsBatchesAndFills(t *testing.T) {
	withNode(t, bothLayers, func(t *testing.T, n *node) {
		load := n.begin(newScope(t), 1)
		wantIs(t, n.group.Close(t.Context()), nil)
		wantEqual(t, "fills", n.store.Fills.Calls(), 1)
		load.want("v1")
		n.begin(newScope(t), 1).wantError(loaders.ErrClosed)
	})
}

func TestCloseCancelsFetchesAtItsDeadline(t *testing.T) {
	withNode(t, bothLayers, func(t *testing.T, n *node) {
		load, _ := n.hold(1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantIs(t, n.group.Close(ctx), context.DeadlineExceeded)
		load.wantError(loaders.ErrClosed)
	})
}

func TestCloseEndsAWindow(t *testing.T) {
	withNode(t, loaders.Options{Window: time.Hour}, func(t *testing.T, n *node) {
		load, began := n.begin(newScope(t), 1), time.Now()
		wantIs(t, n.group.Close(t.Context()), nil)
		load.want("v1")
		wantEqual(t, "wait", time.Since(began), 0)
	})
}

func TestCloseWaitsForTheWholeOfALargeLoad(t *testing.T) {
	withNode(t, uncachedPublic, func(t *testing.T, n *node) {
		gate, failures := n.stall(&n.db.Point), make(chan []error)
		go func() {
			_, errs := n.LoadMany(newScope(t), idsUpTo(20_000))
			failures <- errs
		}()
		<-gate.Reached
		time.AfterFunc(time.Second, gate.Open)
		wantIs(t, n.group.Close(t.Context()), nil)
		wantEqual(t, "errors", len(<-failures), 0)
	})
}

func TestNoFetchStartsAfterClose(t *testing.T) {
	withNode(t, processOnly, func(t *testing.T, n *node) {
		gate, failure := n.stall(&n.store.CatchUps), make(chan error)
		go func() {
			_, err := n.Load(newScope(t), 1)
			failure <- err
		}()
		<-gate.Reached
		wantIs(t, n.group.Close(t.Context()), nil)
		wantIs(t, <-failure, loaders.ErrClosed)
		synctest.Wait()
		n.db.wantBatches(t, "")
	})
}
