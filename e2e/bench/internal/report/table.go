// Package report writes results as Markdown and as a chart.
package report

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/fanin-go/fanin/e2e/bench/internal/measure"
)

// Section is one measured workload.
type Section struct {
	Name, Title string
	Targets     []measure.Target
	*measure.Result
}

// yardsticks are whom fanin is compared with, on either executor.
var yardsticks = []measure.Role{measure.Usual, measure.Best}

// Table writes the section's contenders, and then its targets.
func (s Section) Table(w io.Writer) {
	fmt.Fprintf(w, "\n### %s\n\n%s.\n\n", s.Name, s.Title)
	if s.Metric != measure.HeapRatio {
		s.contenders(w)
	}
	for _, target := range s.Targets {
		value, verdict := s.judge(target)
		fmt.Fprintf(w, "- Target: %s. Measured: %s, %s.\n", target.Text, value, verdict)
	}
	if e := s.Find(measure.Gqlgen); e != nil {
		for _, role := range yardsticks {
			if other := s.Find(role); other != nil && (role != measure.Best || s.Find(measure.Peer) != nil) {
				fmt.Fprintf(w, "- %s: %s the speed of %s.\n", e.Name, times(s.SpeedUp(e, other)), role)
			}
		}
	}
	if len(s.Dropped) > 0 {
		var peers []string
		for _, e := range s.Dropped {
			peers = append(peers, e.Name+" "+figure(s.Metric, e.Trial))
		}
		fmt.Fprintf(w, "- Slower in the trial round: %s.\n", strings.Join(peers, "; "))
	}
	for _, e := range s.Entries {
		for _, note := range e.Notes {
			fmt.Fprintf(w, "- %s: %s.\n", e.Name, note)
		}
	}
}

func (s Section) contenders(w io.Writer) {
	header(w, "Contender", "Median (range)", "fanin's speed-up (range)", "p99",
		"Statements", "Postgres CPU", "Peak connections", "Allocations", "KiB")
	subject := s.Find(measure.Subject)
	for _, e := range s.Entries {
		f, costs := e.Figure(), e.Costs()
		var speedUp, p99, cpu string
		if subject != nil && e != subject {
			speedUp = times(s.SpeedUp(subject, e))
		}
		if costs.P99 > 0 {
			p99 = seconds(costs.P99)
		}
		if costs.DatabaseCPU > 0 {
			cpu = seconds(costs.DatabaseCPU)
		}
		row(w, s.label(e), fmt.Sprintf("%s (%s–%s)", figure(s.Metric, f.Median), figure(s.Metric, f.Min), figure(s.Metric, f.Max)),
			speedUp, p99, number(costs.Statements), cpu, strconv.FormatInt(costs.PeakConnections, 10),
			number(costs.Allocations), number(costs.Bytes/1024))
	}
	fmt.Fprintln(w)
}

func (s Section) label(e *measure.Entry) string {
	var roles []string
	if e.Role == measure.Usual || e.Role == measure.Floor {
		roles = append(roles, string(e.Role))
	}
	if s.Find(measure.Peer) != nil && e == s.Find(measure.Best) {
		roles = append(roles, string(measure.Best))
	}
	if len(roles) == 0 {
		return e.Name
	}
	return fmt.Sprintf("%s (**%s**)", e.Name, strings.Join(roles, ", "))
}

func (s Section) judge(target measure.Target) (value, verdict string) {
	switch v, met := target.Judge(s.Result); {
	case math.IsNaN(v):
		return "nothing", "not judged"
	case met:
		return number(v), "met"
	default:
		return number(v), "**missed**"
	}
}

// Summary writes every target in one table.
func Summary(w io.Writer, sections []Section) {
	fmt.Fprint(w, "\n### Targets\n\n")
	header(w, "Workload", "Target", "Measured", "Verdict")
	for _, s := range sections {
		for _, target := range s.Targets {
			value, verdict := s.judge(target)
			row(w, s.Name, target.Text, value, verdict)
		}
	}
}

func header(w io.Writer, cells ...string) {
	row(w, cells...)
	fmt.Fprintf(w, "|%s\n", strings.Repeat("---|", len(cells)))
}

func row(w io.Writer, cells ...string) { fmt.Fprintf(w, "| %s |\n", strings.Join(cells, " | ")) }

func figure(metric measure.Metric, value float64) string {
	if metric == measure.Throughput {
		return number(value) + "/s"
	}
	return seconds(value)
}

func times(r measure.Spread) string {
	return fmt.Sprintf("%s× (%s–%s)", number(r.Median), number(r.Min), number(r.Max))
}

func seconds(s float64) string {
	switch {
	case s >= 1e-3:
		return number(s*1e3) + " ms"
	case s >= 1e-6:
		return number(s*1e6) + " µs"
	default:
		return number(s*1e9) + " ns"
	}
}

// number gives about three significant digits.
func number(v float64) string {
	switch {
	case v >= 100 || v < 0.005:
		return fmt.Sprintf("%.0f", v)
	case v >= 10:
		return fmt.Sprintf("%.1f", v)
	default:
		return fmt.Sprintf("%.2f", v)
	}
}
