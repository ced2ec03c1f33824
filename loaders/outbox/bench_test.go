package outbox_test

import (
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/fanin-go/fanin/internal/servers/servertest"
	"github.com/fanin-go/fanin/loaders/outbox"
)

const benchUsers = 10_000

var benchTable = fmt.Sprintf("%s; insert into users select generate_series(101, %d); analyze users", usersTable, benchUsers)

// BenchmarkCommitToFresh writes 1,000 rows a second, with three instances
// relaying. Every tenth row is first cached on all three, and timed from just
// before its write until the last of them serves the new value. So the figures
// include the write itself, and up to a millisecond of polling.
//
// Run it with -benchtime 20000x, for twenty seconds.
func BenchmarkCommitToFresh(b *testing.B) {
	s, redis := newSite(b, benchTable, outbox.Config{Rules: []outbox.Rule{userRule}}), servertest.Redis(b)
	writers := connect(b, s.url, "pool_max_conns", "8")
	var instances []*instance
	for range 3 {
		i := s.instance(newStore(b, redis.Addr))
		s.relay(s.pool, i.group)
		instances = append(instances, i)
	}

	var (
		writes  sync.WaitGroup
		mu      sync.Mutex // guards samples
		samples []time.Duration
	)
	write := func(n int) {
		id, name := int64(n%benchUsers+1), strconv.Itoa(n)
		var watchers []*instance
		if n%10 == 0 {
			watchers = instances
		}
		for _, i := range watchers {
			i.name(id)
		}
		start := time.Now()
		must(writers.Exec(b.Context(), "update users set name = $2 where id = $1", id, name))
		for _, i := range watchers {
			for i.name(id) != name {
				if time.Since(start) > 5*time.Second {
					b.Errorf("user %d is still old", id)
					return
				}
				time.Sleep(time.Millisecond)
			}
		}
		if elapsed := time.Since(start); watchers != nil {
			mu.Lock()
			defer mu.Unlock()
			samples = append(samples, elapsed)
		}
	}

	start, n := time.Now(), 0
	for ; b.Loop(); n++ {
		time.Sleep(time.Until(start.Add(time.Duration(n) * time.Millisecond)))
		number := n
		writes.Go(func() { write(number) })
	}
	writes.Wait()
	if b.Failed() {
		return
	}
	slices.Sort(samples)
	b.ReportMetric(float64(n)/time.Since(start).Seconds(), "writes/s")
	for _, percentile := range []int{50, 99} {
		b.ReportMetric(samples[len(samples)*percentile/100].Seconds()*1000, fmt.Sprintf("p%d-ms", percentile))
	}
}

// BenchmarkWriter times an update of some rows, without and with a trigger.
func BenchmarkWriter(b *testing.B) {
	for _, rows := range []int{1, 100, benchUsers} {
		for _, rules := range [][]outbox.Rule{nil, {userRule}} {
			b.Run(fmt.Sprintf("rows=%d/rules=%d", rows, len(rules)), func(b *testing.B) {
				s := newSite(b, benchTable, outbox.Config{Rules: rules})
				for first := 0; b.Loop(); first = (first + rows) % benchUsers {
					s.exec("update users set name = 'new' where id > $1 and id <= $2", first, first+rows)
				}
			})
		}
	}
}
