// Command bench measures fanin beside its peers, on private Postgres and Redis
// servers. It checks every answer, and prints Markdown. See README.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/fanin-go/fanin/e2e/bench/internal/drive"
	"github.com/fanin-go/fanin/e2e/bench/internal/measure"
	"github.com/fanin-go/fanin/e2e/bench/internal/report"
)

// settings are the command's flags.
type settings struct {
	run, only                            regexp.Regexp
	rounds                               int
	time                                 time.Duration
	cpuProfile, memProfile, mutexProfile string
	chart                                string
	verbose, list                        bool
}

func main() {
	drive.Child()
	proxyChild()

	var s settings
	all := regexp.MustCompile("")
	flag.TextVar(&s.run, "run", all, "measure the workloads that match this `regexp`")
	flag.TextVar(&s.only, "only", all, "measure the contenders whose name or role matches this `regexp`")
	flag.IntVar(&s.rounds, "rounds", 5, "measured rounds")
	flag.DurationVar(&s.time, "time", 250*time.Millisecond, "one contender's round; twice this for throughput, and four times for CPU; halved for shapes/")
	flag.StringVar(&s.cpuProfile, "cpuprofile", "", "write a CPU profile of fanin's rounds to this `file`")
	flag.StringVar(&s.memProfile, "memprofile", "", "write an allocation profile of fanin's rounds to this `file`")
	flag.StringVar(&s.mutexProfile, "mutexprofile", "", "write a profile of the lock contention in fanin's rounds to this `file`")
	flag.StringVar(&s.chart, "chart", "", "write an SVG chart of the feed/ workloads to this `file`")
	flag.BoolVar(&s.verbose, "v", false, "show why fanin's batches left, their mean size and their mean wait")
	flag.BoolVar(&s.list, "list", false, "list the workloads and exit")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := s.execute(ctx, os.Stdout, os.Stderr)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (s *settings) execute(ctx context.Context, out, progress io.Writer) error {
	chosen := slices.DeleteFunc(workloads(), func(w workload) bool { return !s.run.MatchString(w.name) })
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q; choose workloads with -run", flag.Arg(0))
	case s.rounds < 1 || s.time < time.Millisecond:
		return errors.New("-rounds must be at least 1, and -time at least 1ms")
	case len(chosen) == 0:
		return fmt.Errorf("no workload matches %q; see -list", &s.run)
	case s.chart != "" && !slices.ContainsFunc(chosen, workload.charted):
		return errors.New("-chart needs a feed/ workload, and -run leaves them all out")
	case s.list:
		for _, w := range chosen {
			fmt.Fprintf(out, "%-32s %s\n", w.name, w.title)
		}
		return nil
	}

	profiler := measure.NewProfiler(s.cpuProfile, s.memProfile, s.mutexProfile)
	fmt.Fprintln(progress, "starting Postgres and Redis")
	l, err := startLab(ctx)
	if err != nil {
		return err
	}
	defer l.close()
	fmt.Fprintf(out, "%s, %s/%s, %d cores. %s. A pool of %d connections. %d rounds of %v. Costs are for one request.\n",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), l.versions, poolSize, s.rounds, s.time)

	var (
		sections, charted []report.Section
		failures          []error
	)
	for i, w := range chosen {
		began := time.Now()
		fmt.Fprintf(progress, "[%d/%d] %s:", i+1, len(chosen), w.name)
		result, err := s.measure(ctx, l, w, measure.Contest{Profiler: profiler, Progress: progress})
		fmt.Fprintf(progress, " (%.1f s)\n", time.Since(began).Seconds())
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil:
			fmt.Fprintf(out, "\n### %s\n\n**Failed**: %v\n", w.name, err)
			failures = append(failures, fmt.Errorf("%s: %w", w.name, err))
		case result != nil:
			section := report.Section{Name: w.name, Title: w.title, Targets: w.targets, Result: result}
			section.Table(out)
			if sections = append(sections, section); w.charted() {
				charted = append(charted, section)
			}
		}
	}
	if len(sections) == 0 && len(failures) == 0 {
		return fmt.Errorf("no contender matches %q", &s.only)
	}
	if len(sections) > 1 {
		report.Summary(out, sections)
	}
	if s.chart != "" {
		failures = append(failures, os.WriteFile(s.chart, report.Chart(charted), 0o644))
	}
	return errors.Join(append(failures, profiler.Save())...)
}

// measure runs one workload. The result is nil if -only leaves no contender.
func (s *settings) measure(ctx context.Context, l *lab, w workload, contest measure.Contest) (*measure.Result, error) {
	r, err := l.newRig(ctx, w.conditions, s.verbose)
	if err != nil {
		return nil, err
	}
	defer r.close()
	contenders, err := w.contenders(r)
	contenders = slices.DeleteFunc(contenders, func(c measure.Contender) bool {
		return !s.only.MatchString(c.Name) && !s.only.MatchString(string(c.Role))
	})
	if err != nil || len(contenders) == 0 {
		return nil, err
	}
	contest.Metric, contest.Rounds, contest.Time, contest.Meter = w.metric, s.rounds, s.time, r.meter.start
	switch w.metric {
	case measure.Throughput:
		contest.Time *= 2 // a round must outlast the queue of its clients
	case measure.ProcessCPU:
		contest.Time *= 4 // its requests are few
	}
	if w.brief() {
		contest.Time /= 2
	}
	return contest.Run(ctx, contenders)
}
