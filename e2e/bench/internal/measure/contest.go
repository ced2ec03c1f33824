// Package measure runs contenders in interleaved rounds, and compares them.
package measure

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"runtime"
	"slices"
	"syscall"
	"time"
)

// Role is a contender's part in a comparison.
type Role string

// The roles. Of the Peer contenders, only the two that win a trial round are
// measured. Best is never given: it names the fastest of those two and Usual.
// Gqlgen is fanin on gqlgen's executor, beside a Subject on its own. It is no peer.
const (
	Subject   Role = "fanin"
	Gqlgen    Role = "gqlgen"
	Usual     Role = "usual"
	Peer      Role = "peer"
	Best      Role = "best"
	Floor     Role = "floor"
	Reference Role = "reference"
)

// Contender is one way to do a workload's job.
type Contender struct {
	Name string
	Role Role
	// Start sets the contender up, and fills its caches.
	Start func() (Runner, error)
}

// Runner is a contender that is ready.
type Runner struct {
	// Run works for about the given time. Contenders get the same input in
	// rounds of the same number.
	Run func(round int, d time.Duration) (Run, error)
	// Watch, if set, is called before the measured rounds. Its result is called
	// after them, and gives notes for the report.
	Watch func() func() []string
}

// Run is what a runner did in one round.
type Run struct {
	Ops       int
	Elapsed   time.Duration
	Latencies []time.Duration
	// Ratio is the figure of a [HeapRatio] workload.
	Ratio float64
	// Check, if set, verifies the answers once nothing is being measured.
	Check func() error
}

// Database is what a round cost Postgres.
type Database struct {
	Statements      int64
	CPU             time.Duration
	PeakConnections int64
}

// Contest says how to measure one workload.
type Contest struct {
	Metric Metric
	Rounds int
	Time   time.Duration
	// Meter starts counting, and returns the function that stops.
	Meter    func() func() Database
	Profiler *Profiler
	Progress io.Writer
}

// finalists is how many peers are measured after the trial.
const finalists = 2

// Run measures the contenders. All of them stay alive throughout, so that they
// have the same heap.
func (c Contest) Run(ctx context.Context, contenders []Contender) (*Result, error) {
	entries := make([]*Entry, len(contenders))
	for i, contender := range contenders {
		runner, err := contender.Start()
		if err != nil {
			return nil, fmt.Errorf("%s: %w", contender.Name, err)
		}
		entries[i] = &Entry{Name: contender.Name, Role: contender.Role, runner: runner}
	}
	// No collection is forced after this one, or short rounds would not pay
	// for their garbage.
	runtime.GC()

	result := &Result{Metric: c.Metric, Entries: entries}
	if c.Metric == HeapRatio {
		c.Rounds = 1
	} else if err := c.trial(ctx, result); err != nil {
		return nil, err
	}
	return result, c.measure(ctx, result.Entries)
}

// trial warms every contender up, and drops the slower peers.
func (c Contest) trial(ctx context.Context, result *Result) error {
	fmt.Fprint(c.Progress, " trial")
	var peers []*Entry
	for _, entry := range result.Entries {
		sample, err := c.sample(ctx, entry, 0, c.Time/2, nil)
		if err != nil {
			return err
		}
		entry.Trial = sample.Figure
		if entry.Role == Peer {
			peers = append(peers, entry)
		}
	}
	slices.SortStableFunc(peers, func(a, b *Entry) int { return c.Metric.compare(a.Trial, b.Trial) })
	result.Dropped = peers[min(finalists, len(peers)):]
	result.Entries = slices.DeleteFunc(result.Entries, func(e *Entry) bool { return slices.Contains(result.Dropped, e) })
	return nil
}

func (c Contest) measure(ctx context.Context, entries []*Entry) error {
	for _, entry := range entries {
		if entry.runner.Watch != nil {
			notes := entry.runner.Watch()
			defer func() { entry.Notes = notes() }()
		}
	}
	for round := 1; round <= c.Rounds; round++ {
		fmt.Fprint(c.Progress, " ", round)
		// The order turns, so that nobody is always first.
		for i := range entries {
			entry := entries[(i+round)%len(entries)]
			var profiler *Profiler
			if entry.Role == Subject {
				profiler = c.Profiler
			}
			sample, err := c.sample(ctx, entry, round, c.Time, profiler)
			if err != nil {
				return err
			}
			entry.Samples = append(entry.Samples, sample)
		}
	}
	return nil
}

func (c Contest) sample(ctx context.Context, entry *Entry, round int, d time.Duration, profiler *Profiler) (Sample, error) {
	var (
		run    Run
		sample Sample
		cpu    time.Duration
	)
	stopMeter := c.Meter()
	err := profiler.during(func() (err error) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		cpu = processCPU()
		run, err = entry.runner.Run(round, d)
		cpu = processCPU() - cpu
		runtime.ReadMemStats(&after)
		sample.Allocations, sample.Bytes = after.Mallocs-before.Mallocs, after.TotalAlloc-before.TotalAlloc
		return err
	})
	sample.Database = stopMeter()
	err = cmp.Or(ctx.Err(), err)
	if err == nil && run.Check != nil {
		err = run.Check()
	}
	if err != nil {
		return Sample{}, fmt.Errorf("%s: %w", entry.Name, err)
	}
	sample.Figure, sample.Ops, sample.Latencies = c.Metric.figure(run, cpu), run.Ops, run.Latencies
	return sample, nil
}

// processCPU is the time that this process has run, without its children.
func processCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // only a bad argument fails it
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
