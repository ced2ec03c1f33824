package main

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/http/httptest"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/fanin-go/fanin/e2e/bench/internal/drive"
	"github.com/fanin-go/fanin/e2e/bench/internal/measure"
)

const (
	// Uncached traffic draws from coldPosts posts, and cached from warmPosts.
	coldPosts, warmPosts = 99_000, 1000
	// draws is the number of prebuilt requests. Each round starts roundStride on.
	draws, roundStride = 16_384, 3001
)

// traffic is a workload over HTTP.
type traffic struct {
	page    page // default: feedPage
	n       int64
	clients int
	// rate, if set, is the requests a second of an open loop.
	rate    int
	caching caching
	// zipf skews the draws, and writes is the share of them that are mutations.
	zipf    bool
	writes  float64
	tenants bool
	private bool
	// staleness is fanin's MaxStaleness.
	staleness time.Duration

	schema generated
	work   func(id int64)
	// observed traces each request, and fanin's batches, and scrapes its metrics.
	observed bool
	// approaches defaults to fanin and usual.
	approaches []approach
}

// script is a workload's requests: draws to measure, then those that warm.
type script struct {
	driver   *drive.Driver
	requests []request
	hashes   []uint64 // of the right answers; zero until needed
}

func (t traffic) requests(d *dataset) []request {
	posts, ask := int64(warmPosts), t.page
	if t.caching == uncached {
		posts = coldPosts
	}
	if ask == nil {
		ask = feedPage
	}
	at := func(after, n int64) request {
		r := ask(d, after, n)
		if t.tenants {
			r.tenant = "tenant " + decimal(after%1000)
		}
		return r
	}

	random := rand.New(rand.NewPCG(1, 2))
	skewed := rand.NewZipf(random, 1.1, 1, uint64(posts-1))
	requests := make([]request, draws)
	for i := range requests {
		after := random.Int64N(posts)
		if t.zipf {
			after = int64(skewed.Uint64())
		}
		if requests[i] = at(after, t.n); random.Float64() < t.writes {
			requests[i] = touch(d.posts[after+1].AuthorID)
		}
	}
	step := int64(wide)
	if t.tenants {
		step = t.n // each page has its own tenant
	}
	for after := int64(0); t.caching != uncached && after < posts+t.n-1; after += step {
		requests = append(requests, at(after, step))
	}
	return requests
}

func (t traffic) contenders(r *rig) ([]measure.Contender, error) {
	requests := t.requests(r.data)
	driver, err := drive.Start(mapped(requests, request.wire))
	if err != nil {
		return nil, err
	}
	r.onClose(driver.Close)
	play := &script{driver, requests, make([]uint64, len(requests))}

	with := setUp{caching: t.caching, partitioned: t.tenants, private: t.private, staleness: t.staleness}
	var seen *telemetry
	if t.observed {
		seen = newTelemetry(r)
		with.observer = seen.observer()
	}
	if t.approaches == nil {
		t.approaches = []approach{fanin, usual}
	}
	return mapped(t.approaches, func(a approach) measure.Contender {
		return r.contender(a, with, func(s *stack) (measure.Runner, error) {
			handler := newService(s, t.work).handler(t.schema)
			if seen != nil {
				handler = seen.wrap(s, handler)
			}
			server := httptest.NewServer(handler)
			r.stopOnClose(server.Close)
			addr := server.Listener.Addr().String()
			err := play.warm(addr)
			if err == nil && s.isFanin() {
				err = play.warm(addr) // a read of Redis that timed out has filled nothing
			}
			return play.runner(addr, t.clients, t.rate), err
		})
	}), nil
}

// warm fills the caches of the server at addr.
func (s *script) warm(addr string) error {
	outcome, err := s.driver.Run(drive.Job{Addr: addr, Clients: 8, Start: draws, End: len(s.requests)})
	return cmp.Or(err, s.check(outcome))
}

func (s *script) runner(addr string, clients, rate int) measure.Runner {
	return measure.Runner{Run: func(round int, d time.Duration) (measure.Run, error) {
		outcome, err := s.driver.Run(drive.Job{Addr: addr, Clients: clients, Rate: rate, End: draws, Skip: round * roundStride, Time: d})
		return measure.Run{
			Ops: len(outcome.Requests), Elapsed: outcome.Elapsed, Latencies: outcome.Latencies,
			Check: func() error { return s.check(outcome) },
		}, err
	}}
}

func (s *script) check(outcome drive.Outcome) error {
	for i, index := range outcome.Requests {
		r := s.requests[index]
		if s.hashes[index] == 0 {
			s.hashes[index] = xxhash.Sum64String(r.answer())
		}
		if outcome.Hashes[i] != s.hashes[index] {
			return fmt.Errorf("%w to %s %s %s", errWrongAnswer, r.method, r.path, r.body)
		}
	}
	return nil
}
