package batcher_test

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fanin-go/fanin/internal/batcher"
	"github.com/fanin-go/fanin/internal/work"
)

func TestTheDeadlineCoversTheWaitForASlot(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Batcher.Reserve = batcher.NewReserve(0)
		r.occupy()
		time.Sleep(time.Second)
		began, early := time.Now(), r.add(1, 1002)[0]
		time.Sleep(30 * time.Second)
		late := r.add(1, 1003)[0]
		r.want(early, 0, errTimedOut)
		wantEqual(t, "the early key's end", time.Since(began), time.Minute)
		r.want(late, 0, errTimedOut)
		wantEqual(t, "the late key's end", time.Since(began), 90*time.Second)
	})
}

func TestARunnerThatIgnoresItsDeadlineLosesItsSlotAndItsAnswer(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		landed := make(chan bool)
		r.Runner = runner(func(b *batch) {
			time.Sleep(time.Hour)
			landed <- b.Land(nil)
		})
		r.want(r.add(1, 1)[0], 0, errTimedOut)
		wantEqual(t, "idle", r.Idle(), true)
		wantEqual(t, "landed", <-landed, false)
	})
}

func TestPanicAndGoexitEndTheBatch(t *testing.T) {
	for _, run := range []runner{
		func(*batch) { panic("broken") },
		func(*batch) { runtime.Goexit() },
		func(b *batch) { b.Land(nil); panic("broken") },
	} {
		withRig(t, func(t *testing.T, r *rig) {
			var rider rider
			r.Runner = run
			r.want(r.Add(caller(1), &load{Key: 1, Rider: &rider}), 0, work.ErrPanic)
			wantEqual(t, "drops", rider.drops.Load(), 1)
			wantEqual(t, "idle", r.Idle(), true)
		})
	}
}

func TestABatchThatNobodyWaitsForIsCancelledAfterItsGrace(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		ticket := r.add(1, hung)[0]
		synctest.Wait()
		ticket.Leave()
		time.Sleep(200 * time.Millisecond)
		joined, _ := ticket.Join(caller(2))
		wantEqual(t, "joined", joined, true)
		time.Sleep(time.Second)
		ticket.Leave()
		left := time.Now()
		r.want(ticket, 0, context.Canceled)
		wantEqual(t, "the grace", time.Since(left), 250*time.Millisecond)
		joined, _ = ticket.Join(caller(3))
		wantEqual(t, "joined after its end", joined, false)
	})
}

func TestAnOverdueBatchTakesNoNewcomerAndTheNextGetsTwiceTheTime(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		ticket := r.add(1, hung)[0]
		time.Sleep(3 * time.Second)
		joined, overdue := ticket.Join(caller(2))
		wantEqual(t, "joined", joined, false)
		wantEqual(t, "overdue", overdue, 3*time.Second)
		next := r.Add(caller(2), &load{Key: hung, Overdue: overdue})
		for _, want := range []bool{true, false} {
			time.Sleep(5 * time.Second)
			joined, _ = next.Join(caller(3))
			wantEqual(t, "joined the next", joined, want)
		}
	})
}

func TestKeysThatNobodyWaitsForArePruned(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.occupy()
		var gone, kept rider
		first, second := r.Add(caller(1), &load{Key: 1, Rider: &gone}), r.Add(caller(2), &load{Key: 2, Rider: &kept})
		r.add(3, 2)[0].Leave()
		first.Leave()
		r.want(second, 4, nil)
		r.want(first, 0, context.Canceled)
		r.wantSent("[2] overflow")
		wantEqual(t, "drops", []int32{gone.drops.Load(), kept.drops.Load()}, []int32{1, 0})

		r.add(1, 3)[0].Leave()
		time.Sleep(time.Second)
		r.wantSent()
	})
}

func TestAFailedBatchIsHalvedUntilEachErrorIsItsOwners(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		tickets := append(r.add(1, -1, 1), r.add(2, 2)[0], r.add(3, 3)[0])
		r.want(tickets[0], 0, errBad)
		r.want(tickets[1], 0, errBad)
		r.want(tickets[2], 4, nil)
		r.want(tickets[3], 6, nil)
		r.wantSent("[-1 1 2 3] shared", "[-1 1] retry", "[2 3] retry")
	})
}

func TestAnOutageIsNotRetriedAndQuotesNoOtherOwner(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.fail = func([]int) error { return errDown }
		r.add(1, 1)
		r.want(r.add(2, 2)[0], 0, errRedacted)
		r.want(r.add(1, 3, 4)[0], 0, errDown)
		r.wantKeys("[1 2]", "[3 4]")
	})
}

func TestOneOwnersFailuresDoNotEndTheSearchForOthers(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		for range 20 {
			r.want(r.add(1, -1, -2)[0], 0, errBad)
		}
		r.add(1, -1)
		r.want(r.add(2, 1)[0], 2, nil)
	})
}

// forwarding returns a queue that answers even keys, and sends odd ones to r.
func forwarding(r *rig) *queue {
	return &queue{Batcher: r.Batcher, Shared: true, Runner: runner(func(b *batch) {
		if b.Land(nil) {
			b.Forward(doubles(b.Keys()), r.queue, func(slot int) (load, bool) {
				return load{Key: b.Keys()[slot]}, b.Keys()[slot]%2 != 0
			})
		}
	})}
}

func TestForwardAnswersSomeKeysAndSendsTheRestOnWithTheirCallers(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		front := forwarding(r)
		var rider rider
		hit, miss := front.Add(caller(1), &load{Key: 2}), front.Add(caller(1), &load{Key: hung + 1, Rider: &rider})
		r.want(hit, 4, nil)
		r.wantKeys("[1001]")
		wantEqual(t, "done", isDone(miss), false)
		wantEqual(t, "drops", rider.drops.Load(), 0)
		first, _ := miss.Result()
		wantEqual(t, "the first step's result", first, 2002)

		miss.Leave()
		r.want(miss, 0, context.Canceled)
		wantEqual(t, "drops", rider.drops.Load(), 1)
	})
}

func TestCloseSendsWhatWaitsAndAbortsWhatOutlastsIt(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		slow := r.add(1, hung)[0]
		synctest.Wait()
		held := r.Add(new(driver).caller(1), &load{Key: 1})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantEqual(t, "Close failed", r.Batcher.Crew.Close(ctx) != nil, true)
		r.want(held, 2, nil)
		r.want(slow, 0, work.ErrClosed)
		r.want(r.add(1, 2)[0], 0, work.ErrClosed)
		r.wantKeys("[1000]", "[1]")
	})
}

// It is for the race detector, and so has no gate between the runner and the caller.
func TestACallerMayLeaveWhileTheRunnerReadsItsBatch(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.Shared, r.Batcher.MaxBatch = false, 1
		r.Runner = runner(func(b *batch) {
			if b.Alone() == nil && len(b.Keys()) == 1 && b.Reason() == batcher.Full {
				<-b.Done()
			}
		})
		ticket := r.add(1, 1)[0]
		for range 10 {
			runtime.Gosched()
		}
		ticket.Leave()
		r.want(ticket, 0, context.Canceled)
	})
}

func TestAnOwnerSharesItsOverdueBatchUntilACallerGivesUp(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		ticket := r.add(1, hung)[0]
		time.Sleep(3 * time.Second)
		for _, want := range []bool{true, false} {
			joined, _ := ticket.Join(caller(1))
			wantEqual(t, "joined", joined, want)
			ticket.Leave()
		}
	})
}
