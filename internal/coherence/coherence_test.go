package coherence_test

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fanin-go/fanin/cache"
	"github.com/fanin-go/fanin/internal/coherence"
	"github.com/fanin-go/fanin/internal/memstore"
	"github.com/fanin-go/fanin/internal/work"
)

const readTimeout = 50 * time.Millisecond

func withKeeper(t *testing.T, test func(*testing.T, *coherence.Keeper)) {
	synctest.Test(t, func(t *testing.T) {
		crew := work.NewCrew(slog.New(slog.DiscardHandler))
		t.Cleanup(func() { _ = crew.Close(t.Context()) })
		test(t, coherence.New(crew, coherence.Config{Store: memstore.New(), Namespace: "test", ReadTimeout: readTimeout, WriteTimeout: time.Second}))
	})
}

// stall makes a call each millisecond for a second, and for the first part of it the
// store answers none. It returns the breaker's state at the stall's end, and how
// many of the later calls failed.
func stall(k *coherence.Keeper, length time.Duration) (state string, failed int) {
	end, errs := time.Now().Add(length), make([]error, 1000)
	var calls sync.WaitGroup
	for i := range errs {
		calls.Go(func() {
			_, errs[i] = coherence.Call(context.Background(), k, readTimeout, func(context.Context) (bool, error) {
				time.Sleep(time.Until(end))
				return true, nil
			})
		})
		if time.Sleep(time.Millisecond); time.Now().Equal(end) {
			state = k.Breaker()
		}
	}
	calls.Wait()
	for _, err := range errs[length.Milliseconds():] {
		if err != nil {
			failed++
		}
	}
	return state, failed
}

func TestBriefStallsOfABusyStoreLeaveTheBreakerClosed(t *testing.T) {
	withKeeper(t, func(t *testing.T, k *coherence.Keeper) {
		for _, length := range []time.Duration{70, 70, 200, 70, 200, 70} {
			if state, failed := stall(k, length*time.Millisecond); state != "closed" || failed > 0 {
				t.Fatalf("after %d ms the breaker is %s, and %d calls failed", length, state, failed)
			}
		}
	})
}

func TestALongStallOpensTheBreakerUntilTheStoreIsBack(t *testing.T) {
	withKeeper(t, func(t *testing.T, k *coherence.Keeper) {
		if state, _ := stall(k, 400*time.Millisecond); state != "open" {
			t.Fatalf("the breaker is %s", state)
		}
		if stall(k, 0); k.Breaker() != "closed" {
			t.Fatalf("a second later the breaker is %s", k.Breaker())
		}
	})
}

func TestAHoldEndsWithItsLastClaim(t *testing.T) {
	holds := coherence.NewHolds()
	hold := holds.Take(holds.Kind("user"), "tenant", []byte("1"))
	holds.Retain(hold)
	for _, want := range []bool{true, false} {
		if holds.Release(hold); hold.Valid() != want {
			t.Fatalf("valid: got %v, want %v", hold.Valid(), want)
		}
	}
	if holds.Retain(hold); hold.Valid() {
		t.Fatal("a late claim revived a hold that no invalidation can reach")
	}
}

func TestReleasingARevokedHoldLeavesItsSuccessorRevocable(t *testing.T) {
	for _, target := range []cache.Target{
		{Level: cache.Entity, Name: "user", ID: "1"}, {Level: cache.Kind, Name: "user"}, {Level: cache.Partition, Name: "tenant"},
	} {
		holds := coherence.NewHolds()
		take := func() coherence.Hold { return holds.Take(holds.Kind("user"), "tenant", []byte("1")) }
		old := take()
		holds.Drop([]cache.Target{target})
		next := take()
		if holds.Release(old); old.Valid() || !next.Valid() {
			t.Fatalf("%v: the old hold is valid: %v, and the next: %v", target, old.Valid(), next.Valid())
		}
		if holds.Drop([]cache.Target{target}); next.Valid() {
			t.Fatalf("%v: the next hold outlived its invalidation", target)
		}
	}
}
