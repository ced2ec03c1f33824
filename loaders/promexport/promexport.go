// Package promexport exports a group's statistics to Prometheus, as fanin_*.
//
// Metrics are read from [loaders.Group.Stats] at each scrape, so loads pay
// nothing for them. Labels hold the group's namespace, declared loader names and
// fixed words: never a key or a partition.
package promexport

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/fanin-go/fanin/loaders"
)

// NewCollector returns the group's collector. Several can share a registry if
// their groups' namespaces differ. Loaders may be declared after it.
func NewCollector(group *loaders.Group) prometheus.Collector {
	c := &collector{stats: group.Stats, descs: map[string]*prometheus.Desc{}}
	// One pass over a snapshot in which everything is present declares each metric.
	age, labelled := 0.0, map[string]uint64{"": 0}
	labels := prometheus.Labels{"group": group.Stats().Namespace}
	emitGroup(&scrape{descs: c.descs, constLabels: labels}, loaders.Stats{
		Process:  loaders.CoalescingStats{OldestLeaderAgeMs: &age},
		Log:      loaders.LogStats{AgeMs: &age},
		Outbox:   &loaders.OutboxStats{},
		Executor: &loaders.ExecutorStats{},
		Loaders:  []loaders.LoaderStats{{Reasons: labelled, Reads: &loaders.ReadStats{Primary: labelled}}},
	})
	return c
}

type collector struct {
	stats func() loaders.Stats
	// descs is by metric name, and is not written after NewCollector.
	descs map[string]*prometheus.Desc
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	emitGroup(&scrape{descs: c.descs, out: out}, c.stats())
}

// scrape sends metrics to out. With no out, it declares them in descs instead.
type scrape struct {
	descs       map[string]*prometheus.Desc
	constLabels prometheus.Labels
	out         chan<- prometheus.Metric
}

type label struct{ name, value string }

func (s *scrape) emit(name, help string, labels []label, metric func(*prometheus.Desc, []string) (prometheus.Metric, error)) {
	names, values := make([]string, len(labels)), make([]string, len(labels))
	for i, l := range labels {
		names[i], values[i] = l.name, l.value
	}
	if s.out == nil {
		s.descs[name] = prometheus.NewDesc("fanin_"+name, help, names, s.constLabels)
		return
	}
	m, err := metric(s.descs[name], values)
	if err != nil {
		m = prometheus.NewInvalidMetric(s.descs[name], err)
	}
	s.out <- m
}

func (s *scrape) counter(name, help string, count uint64, labels ...label) {
	s.emit(name, help, labels, func(desc *prometheus.Desc, values []string) (prometheus.Metric, error) {
		return prometheus.NewConstMetric(desc, prometheus.CounterValue, float64(count), values...)
	})
}

// counters emits one loader's series for each value of the label by.
func (s *scrape) counters(name, help string, loader label, by string, counts map[string]uint64) {
	for value, count := range counts {
		s.counter(name, help, count, loader, label{by, value})
	}
}

func (s *scrape) gauge(name, help string, value float64, labels ...label) {
	s.emit(name, help, labels, func(desc *prometheus.Desc, values []string) (prometheus.Metric, error) {
		return prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, values...)
	})
}

func (s *scrape) histogram(name, help string, h loaders.Histogram, labels ...label) {
	s.emit(name, help, labels, func(desc *prometheus.Desc, values []string) (prometheus.Metric, error) {
		var total uint64
		buckets := make(map[float64]uint64, len(h.Bounds))
		for i, count := range h.Counts {
			total += count
			if i < len(h.Bounds) {
				buckets[h.Bounds[i]] = total
			}
		}
		return prometheus.NewConstHistogram(desc, total, h.Sum, buckets, values...)
	})
}
