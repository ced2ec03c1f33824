package batcher_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fanin-go/fanin/internal/batcher"
)

func TestAWaveIsOneBatchOfDistinctKeysAndTakesNoTime(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		began := time.Now()
		for i, ticket := range r.add(1, 1, 2, 1, 2) {
			r.want(ticket, 2+2*(i%2), nil)
		}
		r.wantKeys("[1 2]")
		wantEqual(t, "the wait", time.Since(began), 0)
		wantEqual(t, "idle", r.Idle(), true)
	})
}

func TestASoloKeyKeepsOutOfABatchThatHasIt(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.add(1, 1)
		r.Add(caller(1), &load{Key: 2, Solo: true})
		r.Add(caller(1), &load{Key: 1, Solo: true})
		r.wantKeys("[1 2]", "[1]")
	})
}

func TestAWindowEndsOnTimeOrWhenFullOrFlushed(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.Batcher.Window, r.Batcher.MaxBatch = time.Second, 2
		r.add(1, 1, 2, 3)
		time.Sleep(time.Second - 1)
		r.wantSent("[1 2] full")
		time.Sleep(time.Nanosecond)
		r.wantSent("[3] window")
		r.add(1, 4)
		r.Flush()
		r.wantSent("[4] flush")
	})
}

func TestTheNextBatchGrowsWhileTheSlotsAreBusy(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.occupy()
		for key := range 3 {
			r.add(1, key)
			time.Sleep(time.Millisecond)
		}
		r.wantSent()
		r.release <- struct{}{}
		r.wantKeys("[0 1 2]")
	})
}

func TestAKeyWithItsOwnSourceNeedsNoSlotAndHasItsOwnDeadline(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.occupy()
		began := time.Now()
		alone := r.Add(caller(1), &load{Key: hung, Alone: &batcher.Alone[int]{Timeout: time.Second}})
		r.wantSent("[1000] direct")
		r.want(alone, 0, errTimedOut)
		wantEqual(t, "the wait", time.Since(began), time.Second)
	})
}

func TestOverflowCountsFromEachBatchsFirstKey(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.occupy()
		r.Batcher.MaxBatch = 1
		r.add(1, 1002, 1003)
		time.Sleep(7 * time.Millisecond)
		r.add(1, 1004)
		r.release <- struct{}{}
		r.wantSent("[1002] full")
		time.Sleep(3 * time.Millisecond)
		r.wantSent("[1003] overflow")
		time.Sleep(7 * time.Millisecond)
		r.wantSent("[1004] overflow")
	})
}

func TestAQueueTakesHalfOfTheReserveAndWakesTheStarved(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.Batcher.Reserve = batcher.NewReserve(2)
		second, third := newRig(r.t, r.Batcher), newRig(r.t, r.Batcher)
		r.occupy()
		second.occupy()
		third.occupy()
		r.Batcher.MaxBatch = 1
		greedy := r.add(1, 1002, 1003)
		time.Sleep(time.Second)
		r.wantSent("[1002] overflow")
		second.add(1, 1002)
		time.Sleep(time.Second)
		second.wantSent("[1002] overflow")
		third.add(1, 1)
		time.Sleep(time.Second)
		third.wantSent()
		greedy[1].Leave()
		greedy[0].Leave()
		time.Sleep(time.Second)
		third.wantSent("[1] overflow")
	})
}

func TestRetriesThatFindNoSlotKeepNoOtherKeyFromTheReserve(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.Batcher.Reserve = batcher.NewReserve(2)
		for range 4 { // each leaves a retry that hangs
			r.add(1, -1)
			r.add(2, hung)
			time.Sleep(time.Second)
		}
		r.sent()
		r.occupy()
		r.add(1, 1)
		time.Sleep(10 * time.Millisecond)
		r.wantSent("[1] overflow")
	})
}

func TestKeysPastMaxQueueStandByUntilQueueTimeout(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Batcher.Reserve, r.Batcher.MaxQueue = batcher.NewReserve(0), 2
		r.occupy()
		began := time.Now()
		tickets := r.add(1, 1002, 1003, 1, 2, 3)
		time.Sleep(9 * time.Second)
		r.release <- struct{}{} // which makes room for two keys
		r.want(tickets[4], 0, errFull)
		wantEqual(t, "the wait", time.Since(began), 10*time.Second)
		wantEqual(t, "refused keys", r.Batcher.Counters.Refused.Load(), 1)
		time.Sleep(time.Second)
		r.release <- struct{}{}
		r.want(tickets[3], 4, nil)
		r.wantKeys("[1 2]", "[1002 1003]")
	})
}

func TestAListIsCutOnlyAtMaxBatch(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.Batcher.MaxBatch = 3
		c := caller(1)
		for key := range 5 {
			c.Coming = 5 - key
			r.Add(c, &load{Key: key})
			time.Sleep(time.Second)
		}
		r.wantSent("[0 1 2] full")
		c.Done()
		r.wantKeys("[3 4]")
	})
}

func TestAListThatPausesHoldsUpAnotherOwnerOnlyBriefly(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		c := caller(1)
		c.Coming = 2
		defer c.Done()
		r.Add(c, &load{Key: 1})
		r.add(2, 2)
		time.Sleep(10 * time.Millisecond)
		r.wantKeys("[1 2]")
	})
}

func TestADriversBatchLeavesAtSendAndNotBefore(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		var d driver
		for key := range 3 {
			r.Add(d.caller(1), &load{Key: key})
			time.Sleep(time.Second) // a pacer would have sent it
		}
		r.wantSent()
		wave := d.waves[0]
		d.send()
		r.wantSent("[0 1 2] level")

		next := r.Add(d.caller(1), &load{Key: 3})
		wave.Send() // it has left, and stands for no other
		r.wantSent()
		_, done := next.Wait(context.Background(), &d)
		wantEqual(t, "done", done, true)
		r.wantSent("[3] level")
	})
}

func TestADriversBatchWaitsForSendEvenWhenSlotsAreBusy(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.occupy()
		var d driver
		r.Add(d.caller(1), &load{Key: 1})
		time.Sleep(time.Second)
		r.wantSent()
		d.send()
		r.wantKeys("[1]")
	})
}

func TestADriverThatDeclinesLeavesItsWaveToThePacer(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.Add((&driver{declines: true}).caller(1), &load{Key: 1})
		r.wantKeys("[1]")
	})
}

func TestNobodyWaitsForAnotherCallersDriver(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		var stuck, other driver
		r.Add(stuck.caller(1), &load{Key: 1})
		r.add(2, 2)
		r.wantKeys("[1 2]")

		r.Add(stuck.caller(1), &load{Key: 3}).Join(caller(2))
		r.wantKeys("[3]")

		r.Add(stuck.caller(1), &load{Key: 4}).Join(other.caller(2))
		r.wantSent()
		other.send()
		r.wantSent("[4] level")

		r.Add(stuck.caller(1), &load{Key: 5})
		r.Add(caller(2), &load{Key: 5, Solo: true}) // which is in line behind it
		synctest.Wait()
		r.wantKeys("[5]", "[5]")
	})
}
