package faults

import (
	"context"
	"os"
	"testing"
	"time"
)

// fleetProofs are what the faults of a [topology] do not cause.
var fleetProofs = []counter{excusedReads, overtaken, composedFollowers, replicaBatches, behindBatches, unreachableBatches}

func TestHistoryUnderFaults(t *testing.T) {
	program, err := os.Executable()
	must(t, err)
	f := startFleet(t, build{program: program})
	must(t, f.round(false))
	f.conclude(1, fleetProofs...)
}

func TestLongHistoryWithSkewedClocks(t *testing.T) {
	if !*long {
		t.Skip("needs -long")
	}
	f := startFleet(t, build{
		program: buildWith(t, skewedClock),
		env:     [instances][]string{1: {skewVariable + "=3h"}, 2: {skewVariable + "=-3h"}},
	})
	rounds := 0
	for ; rounds < 3 || f.operations() < 10_000_000; rounds++ {
		must(t, f.round(rounds > 0))
		t.Logf("round %d: %d operations", rounds+1, f.operations())
	}
	f.conclude(rounds, fleetProofs...)
	ahead, behind := f.ledger.counts[1][clockError].Load(), f.ledger.counts[2][clockError].Load()
	t.Logf("clocks were off by %d s and %d s", ahead, behind)
	if hour := int64(time.Hour.Seconds()); ahead < hour || behind > -hour {
		t.Error("the clocks were not skewed")
	}
}

const skewVariable = "FAULTS_SKEW"

// skewedClock shifts a process's wall clock, and steps it by as much again, forth
// and back, about every two seconds.
var skewedClock = []patch{{
	pkg: "time",
	old: "\tmono -= startNano\n\tsec += unixToInternal - minWall\n",
	new: "\tmono -= startNano\n\tsec += unixToInternal - minWall + skew*(1+mono>>31&1)\n",
	declarations: `import "syscall"
	var skew = func() int64 {
		text, _ := syscall.Getenv("` + skewVariable + `")
		d, _ := ParseDuration(text)
		return int64(d / Second)
	}()`,
}}

func (f *fleet) operations() int64 {
	return f.ledger.total(reads, entityWrites, kindWrites, partitionWrites) - f.ledger.total(excusedReads)
}

// conclude fails a run that has left a part of the protocol unused.
func (f *fleet) conclude(rounds int, also ...counter) {
	t := f.t
	if *only != "" {
		t.Skipf("%d operations checked, under some of the faults", f.operations())
	}
	for _, c := range append([]counter{
		scopes, reads, absentReads, entityWrites, kindWrites, partitionWrites, failedWrites,
		memoHits, processHits, redisHits, followers, composedHits, sourceKeys, logErrors, logResets,
	}, also...) {
		f.until("there are "+c.String(), func() bool { return f.ledger.total(c) > 0 })
		t.Logf("%10d %v", f.ledger.total(c), c)
	}
	f.until("every loader with a TTL caches", func() bool { return f.ledger.total(uncachedLoaders) == 0 })
	must(t, context.Cause(f.ctx))
	t.Logf("%d operations checked; each of %d faults fired %d times", f.operations(), len(f.faults), rounds)
	for i := range instances {
		peak := f.ledger.counts[i][heapPeak].Load()
		t.Logf("instance %d: peak heap %.1f MiB", i, mebibytes(peak))
		if peak > 256<<20 {
			t.Errorf("instance %d's heap is not bounded", i)
		}
	}
}

func mebibytes(bytes int64) float64 { return float64(bytes) / (1 << 20) }
