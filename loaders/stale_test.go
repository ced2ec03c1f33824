package loaders_test

import (
	"context"
	"errors"
	"io/fs"
	"testing"
	"time"

	"github.com/fanin-go/fanin/loaders"
)

// withExpired runs test when Redis has an expired "v1" for id 1, whose row is "v2".
func withExpired(t *testing.T, options loaders.Options, test func(*testing.T, *node)) {
	t.Helper()
	options.Share, options.ProcessTTL, options.RedisTTL = loaders.Public, time.Minute, time.Minute
	withNode(t, options, func(t *testing.T, n *node) {
		n.want(1, "v1")
		n.db.write(1, "v2")
		elapse(2 * time.Minute)
		test(t, n)
	})
}

func TestFollowersShareTheStaleValue(t *testing.T) {
	withExpired(t, loaders.Options{StaleFor: time.Hour}, func(t *testing.T, n *node) {
		leader, _ := n.hold(1)
		ctx := newScope(t)
		n.wantIn(ctx, 1, "v1")
		leader.want("v1")
		n.wantIn(ctx, 1, "v1")
		wantEqual(t, "usage", n.group.Usage(ctx), []loaders.Usage{{Loader: "user", Loads: 2, MemoHits: 1, Stale: 1}})
		wantEqual(t, "reads", n.store.Reads.Calls(), 2)
		n.want(1, "v2")
	})
}

func TestStaleValueNeedsTheRightErrorAndAge(t *testing.T) {
	always := func(error) bool { return true }
	for name, c := range map[string]struct {
		staleFor time.Duration
		staleIf  func(error) bool
		err      error
		served   bool
	}{
		"unreachable":     {time.Hour, nil, loaders.ErrUnavailable, true},
		"predicate":       {time.Hour, always, errBroken, true},
		"not asked for":   {0, nil, loaders.ErrUnavailable, false},
		"too old":         {time.Second, nil, loaders.ErrUnavailable, false},
		"another error":   {time.Hour, nil, errBroken, false},
		"permission":      {time.Hour, always, fs.ErrPermission, false},
		"predicate fails": {time.Hour, func(error) bool { panic("no") }, errBroken, false},
	} {
		withExpired(t, loaders.Options{StaleFor: c.staleFor, StaleIf: c.staleIf}, func(t *testing.T, n *node) {
			n.db.Fail(c.err)
			value, err := n.Load(newScope(t), 1)
			wantEqual(t, name, [2]bool{value == "v1", errors.Is(err, c.err)}, [2]bool{c.served, !c.served})
		})
	}
}

func TestInvalidatedValueIsNeverServedStale(t *testing.T) {
	withExpired(t, loaders.Options{StaleFor: time.Hour}, func(_ *testing.T, n *node) {
		load, _ := n.hold(1)
		n.peer(bothLayers).update(1, "v3")
		load.wantError(context.DeadlineExceeded)
	})
}

func TestHurriedCallerAloneGetsTheStaleValue(t *testing.T) {
	withExpired(t, loaders.Options{StaleFor: time.Hour, StaleBeforeDeadline: 100 * time.Millisecond}, func(t *testing.T, n *node) {
		patient, gate := n.hold(1)
		ctx, cancel := context.WithTimeout(newScope(t), time.Second)
		defer cancel()
		n.wantIn(ctx, 1, "v1")
		gate.Open()
		patient.want("v2")
	})
}

type sqlState string

func (s sqlState) Error() string    { return string(s) }
func (s sqlState) SQLState() string { return string(s) }

func TestNoPredicateAllowsAStaleValueForARefusal(t *testing.T) {
	for state, stale := range map[sqlState]bool{"42501": false, "28P01": false, "22P02": false, "53300": true} {
		withExpired(t, loaders.Options{StaleFor: time.Hour, StaleIf: func(error) bool { return true }}, func(t *testing.T, n *node) {
			n.db.Fail(state)
			_, err := n.Load(newScope(t), 1)
			wantEqual(t, "served stale for "+string(state), err == nil, stale)
		})
	}
}

func TestNoPredicateAllowsAStaleValueForNotFoundOrABadKey(t *testing.T) {
	for _, err := range []error{loaders.ErrNotFound, loaders.ErrBadKey} {
		withExpired(t, loaders.Options{StaleFor: time.Hour, StaleIf: func(error) bool { return true }}, func(t *testing.T, n *node) {
			n.db.Fail(loaders.KeyErrors[int]{1: err})
			n.begin(newScope(t), 1).wantError(err)
			n.db.Fail(err)
			_, failure := n.Load(newScope(t), 2)
			wantEqual(t, "failed", failure != nil, true)
		})
	}
}

func TestValueThatGrowsTooOldDuringTheFetchIsNotServed(t *testing.T) {
	withExpired(t, loaders.Options{StaleFor: 90 * time.Second}, func(_ *testing.T, n *node) {
		load, _ := n.hold(1)
		load.wantError(context.DeadlineExceeded)
	})
}

func TestNoStaleValueWhileTheLogCannotBeRead(t *testing.T) {
	withExpired(t, loaders.Options{StaleFor: time.Hour}, func(_ *testing.T, n *node) {
		load, _ := n.hold(1)
		n.store.CatchUps.Fail(errBroken)
		load.wantError(context.DeadlineExceeded)
	})
}

// hurry returns a context that ends in a second.
func hurry(scope context.Context, t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(scope, time.Second)
	t.Cleanup(cancel)
	return ctx
}

var hurried = loaders.Options{StaleFor: time.Hour, StaleBeforeDeadline: 100 * time.Millisecond}

func TestHurriedCallerGetsNoStaleValueByDefault(t *testing.T) {
	withExpired(t, loaders.Options{StaleFor: time.Hour}, func(t *testing.T, n *node) {
		n.hold(1)
		n.begin(hurry(newScope(t), t), 1).wantError(context.DeadlineExceeded)
	})
}

func TestHurriedCallerGetsNoInvalidatedValue(t *testing.T) {
	withExpired(t, hurried, func(t *testing.T, n *node) {
		n.hold(1)
		load := n.begin(hurry(newScope(t), t), 1)
		n.peer(bothLayers).update(1, "v3")
		load.wantError(context.DeadlineExceeded)
	})
}

func TestHurriedCallersStaleValueIsRememberedAndReported(t *testing.T) {
	withExpired(t, hurried, func(t *testing.T, n *node) {
		n.hold(1)
		scope := newScope(t)
		n.wantIn(hurry(scope, t), 1, "v1")
		n.wantIn(scope, 1, "v1")
		wantEqual(t, "usage", n.group.Usage(scope), []loaders.Usage{{Loader: "user", Loads: 2, MemoHits: 1, Stale: 1}})
	})
}
