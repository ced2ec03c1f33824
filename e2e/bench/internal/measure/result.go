package measure

import (
	"cmp"
	"slices"
	"time"
)

// Metric is what a workload's figure means.
type Metric int

// The metrics. Times are in seconds.
const (
	Latency    Metric = iota // the median time of an operation
	Throughput               // operations a second
	Cost                     // the mean time of an operation that is too short to time alone
	ProcessCPU               // this process's CPU time for an operation
	HeapRatio                // real heap over configured bytes
)

func (m Metric) figure(run Run, cpu time.Duration) float64 {
	switch m {
	case Latency:
		return quantile(run.Latencies, 0.5).Seconds()
	case Throughput:
		return float64(run.Ops) / run.Elapsed.Seconds()
	case Cost:
		return run.Elapsed.Seconds() / float64(run.Ops)
	case ProcessCPU:
		return cpu.Seconds() / float64(run.Ops)
	default:
		return run.Ratio
	}
}

// speedUp is how many times better figure a is than b.
func (m Metric) speedUp(a, b float64) float64 {
	if m == Throughput {
		return a / b
	}
	return b / a
}

// compare orders the better figure first.
func (m Metric) compare(a, b float64) int { return cmp.Compare(1, m.speedUp(a, b)) }

// quantile returns the value at the nearest rank.
func quantile[T cmp.Ordered](values []T, q float64) T {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)))]
}

// Spread is the median and range of a figure over the rounds.
type Spread struct{ Median, Min, Max float64 }

func spreadOf(values []float64) Spread {
	sorted, n := slices.Sorted(slices.Values(values)), len(values)
	return Spread{(sorted[(n-1)/2] + sorted[n/2]) / 2, sorted[0], sorted[n-1]}
}

// Sample is one contender's round.
type Sample struct {
	Database
	Figure             float64
	Ops                int
	Latencies          []time.Duration
	Allocations, Bytes uint64
}

// Entry is one contender's rounds.
type Entry struct {
	Name    string
	Role    Role
	Trial   float64
	Samples []Sample
	Notes   []string
	runner  Runner
}

// Figure returns the entry's figure over the rounds.
func (e *Entry) Figure() Spread {
	figures := make([]float64, len(e.Samples))
	for i, sample := range e.Samples {
		figures[i] = sample.Figure
	}
	return spreadOf(figures)
}

// Costs are for one operation, over all rounds.
type Costs struct {
	Statements, Allocations, Bytes float64
	// DatabaseCPU and P99 are in seconds. P99 is zero for a [Cost].
	DatabaseCPU, P99 float64
	PeakConnections  int64
}

// Costs returns what the entry's operations cost.
func (e *Entry) Costs() Costs {
	var (
		c         Costs
		ops       float64
		latencies []time.Duration
	)
	for _, sample := range e.Samples {
		ops += float64(sample.Ops)
		latencies = append(latencies, sample.Latencies...)
	}
	for _, sample := range e.Samples {
		c.Statements += float64(sample.Statements)
		c.Allocations += float64(sample.Allocations) / ops
		c.Bytes += float64(sample.Bytes) / ops
		c.DatabaseCPU += sample.CPU.Seconds() / ops
		c.PeakConnections = max(c.PeakConnections, sample.PeakConnections)
	}
	c.Statements /= ops // once, or rounding could push an exact count over its target
	if len(latencies) > 0 {
		c.P99 = quantile(latencies, 0.99).Seconds()
	}
	return c
}

// Result is a measured workload.
type Result struct {
	Metric  Metric
	Entries []*Entry
	// Dropped are the peers that lost the trial.
	Dropped []*Entry
}

// Find returns the entry that has a role or a name, or nil.
func (r *Result) Find(who Role) *Entry {
	var best *Entry
	for _, e := range r.Entries {
		if e.Role == who || e.Name == string(who) {
			return e
		}
		if who == Best && (e.Role == Peer || e.Role == Usual) &&
			(best == nil || r.Metric.compare(e.Figure().Median, best.Figure().Median) < 0) {
			best = e
		}
	}
	return best
}

// SpeedUp returns how many times faster a is than b. It pairs their samples
// round by round, which cancels the machine's slow drifts.
func (r *Result) SpeedUp(a, b *Entry) Spread {
	ratios := make([]float64, len(a.Samples))
	for i := range ratios {
		ratios[i] = r.Metric.speedUp(a.Samples[i].Figure, b.Samples[i].Figure)
	}
	return spreadOf(ratios)
}
