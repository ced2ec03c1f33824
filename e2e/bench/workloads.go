package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fanin-go/fanin/e2e/bench/internal/measure"
)

// workload is one comparison.
type workload struct {
	name, title string
	metric      measure.Metric
	targets     []measure.Target
	conditions  conditions
	contenders  func(*rig) ([]measure.Contender, error)
}

func (w workload) charted() bool { return strings.HasPrefix(w.name, "feed/") }

// brief workloads take half the time: they are many, and wait for no server.
func (w workload) brief() bool { return strings.HasPrefix(w.name, "shapes/") }

func workloads() []workload {
	return slices.Concat(feedWorkloads(), levelWorkloads(), privateWorkloads(), cpuWorkloads(), coreWorkloads(), missWorkloads(),
		scaleWorkloads(), untunedWorkloads(), untunedKeyWorkloads(), shapeWorkloads())
}

// The sizes of a page, and the number of concurrent clients.
const (
	narrow, wide = 1, 20
	crowd        = 64
)

// metric gives CPU at a fixed rate, throughput for several clients, and latency for one.
func (t traffic) metric() measure.Metric {
	switch {
	case t.rate > 0:
		return measure.ProcessCPU
	case t.clients > 1:
		return measure.Throughput
	default:
		return measure.Latency
	}
}

func (t traffic) workload(name, title string, c conditions, targets ...measure.Target) workload {
	return workload{name, title, t.metric(), targets, c, t.contenders}
}

// label describes the traffic's shape, as a name and as a title.
func (t traffic) label() (name, title string) {
	layers := map[caching]string{uncached: "uncached", warm: "warm", halfWarm: "mixed"}[t.caching]
	width := map[int64]string{narrow: "narrow", wide: "wide"}[t.n]
	if width == "" {
		width = "long"
	}
	if t.rate > 0 {
		return layers + "-" + width, fmt.Sprintf("%s, %s, %d requests a second", layers, width, t.rate)
	}
	return fmt.Sprintf("%s-%s-%d", layers, width, t.clients), fmt.Sprintf("%s, %s, %s", layers, width, t.crowdSize())
}

func (t traffic) crowdSize() string {
	if t.clients == 1 {
		return "1 client"
	}
	return fmt.Sprint(t.clients, " clients")
}

// everyone is fanin on both executors, and every peer and the floor on gqlgen's.
func everyone() []approach {
	return slices.Concat([]approach{faninByLevel, faninOnGqlgen}, loaderPeers(), []approach{batchResolvers, queryPerKey, floor})
}

func overBest(times float64) measure.Target { return measure.Faster(times, measure.Best) }

// feedStatements is one for each field of the feed query that loads.
const feedStatements = 6

// feedWorkloads are the headline: the feed query beside every peer.
func feedWorkloads() []workload {
	feed := func(layers caching, n int64, clients int, targets ...measure.Target) workload {
		t := traffic{caching: layers, n: n, clients: clients, approaches: everyone()}
		name, title := t.label()
		return t.workload("feed/"+name, strings.ToUpper(title[:1])+title[1:], conditions{}, targets...)
	}
	return []workload{
		feed(uncached, narrow, 1, overBest(1.1), measure.Statements(feedStatements)),
		feed(uncached, wide, 1, overBest(2), measure.Statements(feedStatements)),
		feed(uncached, narrow, crowd, overBest(3.5), measure.Statements(1.5)),
		feed(uncached, wide, crowd, overBest(3)),
		feed(warm, narrow, 1, overBest(0.8)),
		feed(warm, wide, 1, overBest(2)),
		feed(warm, narrow, crowd, overBest(1.5)),
		feed(warm, wide, crowd, overBest(4), measure.Faster(4, measure.Floor), measure.Allocations(2000)),
	}
}

// levelWorkloads are rows of the feed with one thing changed.
func levelWorkloads() []workload {
	vary := func(name, title string, t traffic, c conditions, target measure.Target) workload {
		suffix, subtitle := t.label()
		return t.workload("level/"+name+"/"+suffix, title+": "+subtitle, c, target)
	}
	busy := func(n int64) workload {
		t := traffic{n: n, clients: 1, approaches: []approach{faninByLevel, faninOnGqlgen, usual}}
		return vary("busy-tasks", "Every core runs other tasks of 50 µs", t, conditions{tasks: true}, measure.Statements(feedStatements))
	}
	private := func(n int64, times float64) workload {
		t := traffic{private: true, n: n, clients: crowd, approaches: everyone()}
		return vary("private", "Private loaders", t, conditions{}, overBest(times))
	}
	stale := traffic{caching: warm, n: narrow, clients: 1, staleness: 100 * time.Millisecond, approaches: everyone()}
	return []workload{
		busy(narrow), busy(wide), private(narrow, 1.3), private(wide, 2),
		vary("staleness", fmt.Sprint("A MaxStaleness of ", stale.staleness), stale, conditions{}, overBest(1.5)),
	}
}

// privateWorkloads swap dataloadgen for the default loader, with the cores full.
func privateWorkloads() []workload {
	return mapped([]int64{narrow, wide}, func(n int64) workload {
		t := traffic{private: true, n: n, clients: crowd}
		name, title := t.label()
		return t.workload("private/"+name, "Private loaders: "+title, conditions{}, measure.Faster(1.1, measure.Usual))
	})
}

// cpuWorkloads leave the server mostly idle, where waiting and waking cost most.
func cpuWorkloads() (all []workload) {
	for _, t := range []traffic{{private: true}, {caching: uncached}, {caching: warm}} {
		sharing := map[bool]string{true: "private", false: "shared"}[t.private]
		for _, n := range []int64{narrow, wide} {
			t.n, t.clients, t.rate = n, 8, 200
			name, title := t.label()
			all = append(all, t.workload("cpu/"+sharing+"/"+name, "The server's CPU for a request, with "+sharing+" loaders: "+title,
				conditions{}, measure.TimeWithin(1.2, measure.Usual)))
		}
	}
	return all
}

// untunedWorkloads vary what dispatch was not tuned on. Each case runs in each
// of its shapes, and fanin must be no slower than usual.
func untunedWorkloads() []workload {
	type shape struct {
		caching caching
		n       int64
		clients int
	}
	var (
		alone       = shape{uncached, wide, 1}
		crowded     = shape{uncached, narrow, crowd}
		warmAlone   = shape{warm, wide, 1}
		warmCrowded = shape{warm, narrow, crowd}
	)
	through := func(l library) []approach {
		return []approach{{name: "fanin", role: measure.Subject, library: l}, usual}
	}
	computes := func(id int64) { compute(time.Duration(id%100) * time.Microsecond) }
	waits := func(id int64) { time.Sleep(time.Duration(id%2000) * time.Microsecond) }

	var all []workload
	add := func(name, title string, t traffic, c conditions, shapes ...shape) {
		for _, s := range shapes {
			t.caching, t.n, t.clients = s.caching, s.n, s.clients
			suffix, subtitle := t.label()
			all = append(all, t.workload("untuned/"+name+"/"+suffix, title+": "+subtitle, c, measure.Faster(1, measure.Usual)))
		}
	}
	add("delay", "1 ms more for each round trip to Postgres and Redis", traffic{}, conditions{delayed: true}, alone, crowded, warmAlone, warmCrowded)
	for _, procs := range []int{1, 2, 8} {
		add(fmt.Sprint("procs-", procs), fmt.Sprint("GOMAXPROCS=", procs), traffic{}, conditions{procs: procs}, alone, crowded)
	}
	add("busy-hog", "Another goroutine computes without a pause", traffic{}, conditions{hogs: 1}, alone, warmAlone)
	add("busy-tasks", "Every core runs other tasks of 50 µs", traffic{}, conditions{tasks: true}, alone, warmAlone)
	add("busy-delay", "Those tasks, and 1 ms more for each round trip", traffic{}, conditions{tasks: true, delayed: true}, alone, warmAlone)
	add("list", "A list of 1,000 posts", traffic{}, conditions{}, shape{uncached, 1000, 1})
	add("deep", "Eight levels", traffic{page: deepPage}, conditions{}, alone, crowded)
	add("compute", "Resolvers compute for up to 100 µs before they load", traffic{work: computes}, conditions{}, alone)
	add("wait", "Resolvers wait for up to 2 ms before they load", traffic{work: waits}, conditions{}, alone)
	add("worker-limit", "A worker_limit of 8", traffic{schema: limitedSchema}, conditions{}, alone)
	add("half-cached", "Half of the keys use the process layer", traffic{}, conditions{}, shape{halfWarm, wide, 1}, shape{halfWarm, narrow, crowd})
	add("zipf-1", "Zipf keys and 1% writes", traffic{zipf: true, writes: 0.01}, conditions{}, warmCrowded)
	add("zipf-10", "Zipf keys and 10% writes", traffic{zipf: true, writes: 0.1}, conditions{}, warmCrowded)
	add("partitions", "1,000 partitions", traffic{tenants: true}, conditions{}, crowded, warmCrowded)
	add("private", "Private loaders, which share no batch between requests", traffic{private: true}, conditions{}, alone)
	add("rest", "A plain handler with one goroutine for each id", traffic{page: restPage}, conditions{}, alone, shape{uncached, wide, crowd})
	add("bridge", "Through the dataloader v7 bridge", traffic{approaches: through(viaBridge)}, conditions{}, alone, crowded)
	add("get-or-load", "GetOrLoad at every call site", traffic{approaches: through(viaGetOrLoad)}, conditions{}, shape{uncached, narrow, 1}, warmAlone)
	add("batch-resolvers", "Loaders inside gqlgen's batch resolvers", traffic{schema: batchedSchema}, conditions{}, alone, crowded)
	add("cluster", "Redis Cluster with three primaries", traffic{zipf: true, writes: 0.01}, conditions{cluster: true}, warmCrowded)
	add("observed", "Metrics and tracing turned on", traffic{observed: true}, conditions{}, alone, crowded)
	return all
}
