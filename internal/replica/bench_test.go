package replica_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fanin-go/fanin/loaders"
	"github.com/fanin-go/fanin/loaders/pg"
	"github.com/fanin-go/fanin/reqscope"
)

// pace calls step at a steady rate, from several goroutines, for as long as more says.
func pace(perSecond, goroutines int, more func(n int) bool, step func(n int)) {
	var (
		group sync.WaitGroup
		next  atomic.Int64
	)
	began := time.Now()
	for range goroutines {
		group.Go(func() {
			for n := int(next.Add(1)) - 1; more(n); n = int(next.Add(1)) - 1 {
				time.Sleep(time.Until(began.Add(time.Duration(n) * time.Second / time.Duration(perSecond))))
				step(n)
			}
		})
	}
	group.Wait()
}

// cpu returns the time that a server's processes have run, or zero without /proc.
func cpu(postmaster int) (total time.Duration) {
	children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", postmaster))
	for pid := range strings.FieldsSeq(string(children)) {
		var ran time.Duration
		stat, _ := os.ReadFile("/proc/" + pid + "/schedstat")
		_, _ = fmt.Sscan(string(stat), &ran)
		total += ran
	}
	return total
}

// BenchmarkReplicas reads 500 batches of 100 keys a second, beside 1,000 writes.
// The runs without reads show what the writes and their streaming cost the primary.
func BenchmarkReplicas(b *testing.B) {
	for _, commit := range []string{"on", "off"} {
		c := newCluster(b, "alter role app set synchronous_commit = "+commit)
		writer := connect(b, asApp(c.primary.URL))
		var onPrimary time.Duration // the median
		for _, from := range []string{"nothing", "primary", "replica"} {
			var replicas []*pgxpool.Pool
			if from == "replica" {
				replicas = append(replicas, c.replica)
			}
			b.Run(fmt.Sprintf("synchronous_commit=%s/reads=%s", commit, from), func(b *testing.B) {
				r := newReader(b, pg.One(c.db, itemsSQL, itemID, pg.Replicas(replicas...)), loaders.Options{})
				var (
					done    atomic.Bool
					writes  atomic.Int64
					writers sync.WaitGroup
				)
				began, before, took := time.Now(), cpu(c.primary.PID()), make([]time.Duration, b.N)
				writers.Go(func() {
					pace(1000, 4, func(int) bool { return !done.Load() }, func(int) {
						must(writer.Exec(context.Background(), "update items set version = version + 1 where id = $1", 1+rand.N(10000)))
						writes.Add(1)
					})
				})
				pace(500, 8, func(n int) bool { return n < b.N }, func(n int) {
					if from != "nothing" {
						took[n] = timeBatch(r)
					}
				})
				done.Store(true)
				writers.Wait()
				elapsed := time.Since(began).Seconds()
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(writes.Load())/elapsed, "writes/s")
				b.ReportMetric(100*(cpu(c.primary.PID())-before).Seconds()/elapsed, "primary-cpu-%")
				if slices.Sort(took); from != "nothing" {
					b.ReportMetric(float64(b.N)/elapsed, "batches/s")
					b.ReportMetric(float64(took[b.N/2].Microseconds()), "p50-µs")
					b.ReportMetric(float64(took[b.N*99/100].Microseconds()), "p99-µs")
				}
				switch from {
				case "primary":
					onPrimary = took[b.N/2]
				case "replica":
					if onPrimary > 0 {
						b.ReportMetric(float64((took[b.N/2] - onPrimary).Microseconds()), "added-p50-µs")
					}
					reportShares(b, r)
				}
			})
		}
	}
}

// reportShares reports the replica's share of the batches, and that of each cause of a fallback.
func reportShares(b *testing.B, r *reader) {
	reads, percent := r.reads(), 100/float64(r.group.Stats().Loaders[0].Batches)
	b.ReportMetric(percent*float64(reads.Replica), "replica-%")
	for cause, n := range reads.Primary {
		if n > 0 {
			b.ReportMetric(percent*float64(n), cause+"-%")
		}
	}
}

func timeBatch(r *reader) time.Duration {
	ctx, done := reqscope.Open(context.Background())
	defer done()
	ids := make([]int64, 100)
	for i := range ids {
		ids[i] = 1 + rand.N[int64](10000)
	}
	began := time.Now()
	if _, errs := r.loader.LoadMany(ctx, ids); errs != nil {
		r.Error(errs)
	}
	return time.Since(began)
}
