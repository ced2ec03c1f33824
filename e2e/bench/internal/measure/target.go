package measure

import (
	"fmt"
	"math"
)

// Target is a bound that the subject should keep.
type Target struct {
	Text  string
	bound float64
	upper bool
	// against is the other contender that value needs. Subject means none.
	against Role
	value   func(r *Result, subject, other *Entry) float64
}

// Judge returns the measured value, and whether it keeps the bound. The value
// is NaN if a contender that the target needs was left out.
func (t Target) Judge(r *Result) (value float64, met bool) {
	subject, other := r.Find(Subject), r.Find(t.against)
	if subject == nil || other == nil {
		return math.NaN(), false
	}
	value = t.value(r, subject, other)
	if t.upper {
		return value, value <= t.bound
	}
	return value, value >= t.bound
}

// Faster wants at least the given multiple of another contender's speed.
func Faster(times float64, than Role) Target {
	return Target{fmt.Sprintf("≥ %g× the speed of %s", times, than), times, false, than,
		func(r *Result, subject, other *Entry) float64 { return r.SpeedUp(subject, other).Median }}
}

// TimeWithin wants at most the given multiple of another contender's time.
func TimeWithin(times float64, of Role) Target {
	return Target{fmt.Sprintf("≤ %g× the time of %s", times, of), times, true, of,
		func(r *Result, subject, other *Entry) float64 { return r.SpeedUp(other, subject).Median }}
}

// BytesWithin wants at most the given multiple of the bytes that another
// contender allocates.
func BytesWithin(times float64, of Role) Target {
	return Target{fmt.Sprintf("≤ %g× the bytes of %s", times, of), times, true, of,
		func(_ *Result, subject, other *Entry) float64 { return subject.Costs().Bytes / other.Costs().Bytes }}
}

// AllocationsWithin wants at most the given multiple of another contender's allocations.
func AllocationsWithin(times float64, of Role) Target {
	return Target{fmt.Sprintf("≤ %g× the allocations of %s", times, of), times, true, of,
		func(_ *Result, subject, other *Entry) float64 {
			return subject.Costs().Allocations / other.Costs().Allocations
		}}
}

// Statements wants at most n statements an operation.
func Statements(n float64) Target {
	return atMost("≤ %g statements", n, func(e *Entry) float64 { return e.Costs().Statements })
}

// Allocations wants at most n allocations an operation. The count is the whole
// process's, so it is rounded to leave out the harness's own few.
func Allocations(n float64) Target {
	return atMost("≤ %g allocations", n, func(e *Entry) float64 { return math.Round(e.Costs().Allocations*100) / 100 })
}

// HeapWithin wants a real heap of at most the given multiple of the configured bytes.
func HeapWithin(times float64) Target {
	return atMost("heap ≤ %g× the configured bytes", times, func(e *Entry) float64 { return e.Figure().Median })
}

func atMost(format string, bound float64, value func(*Entry) float64) Target {
	return Target{fmt.Sprintf(format, bound), bound, true, Subject,
		func(_ *Result, subject, _ *Entry) float64 { return value(subject) }}
}
