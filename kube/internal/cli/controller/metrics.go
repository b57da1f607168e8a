package controller

import (
	"regexp"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/snug/snug/kube/internal/cli/capacity"
)

// A metricSet holds the controller's Prometheus metrics. docs/applying.md lists them.
type metricSet struct {
	registry *prometheus.Registry

	nodesFreed, nodesReleased, moves, evictions, failures, errors prometheus.Counter

	leader, freedNodes, plannedNodes, plannedMoves, failedReplacements, backoffWorkloads prometheus.Gauge

	pools atomic.Pointer[[]capacity.Pool] // the latest measurement, or nil
}

func newMetricSet() *metricSet {
	m := &metricSet{registry: prometheus.NewRegistry()}
	// Unlike the default heap metrics, the live heap excludes garbage, and so shows what is retained.
	liveHeap := collectors.WithGoCollectorRuntimeMetrics(collectors.GoRuntimeMetricsRule{Matcher: regexp.MustCompile("^/gc/heap/live:bytes$")})
	m.registry.MustRegister(m, collectors.NewGoCollector(liveHeap), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(m.registry)
	newCounter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	newGauge := func(name, help string) prometheus.Gauge {
		return factory.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	m.nodesFreed = newCounter("snug_nodes_freed_total", "Nodes that were freed.")
	m.nodesReleased = newCounter("snug_nodes_released_total", "Freed nodes that were returned to service.")
	m.moves = newCounter("snug_moves_total", "Moves whose replacement pod became Ready.")
	m.evictions = newCounter("snug_evictions_total", "Pods that were evicted, or removed at the end of a handover.")
	m.failures = newCounter("snug_move_failures_total", "Moves that were rejected or failed.")
	m.errors = newCounter("snug_reconcile_errors_total", "Reconciliations that ended with an error.")
	m.leader = newGauge("snug_leader", "1 if this replica is the leader.")
	m.freedNodes = newGauge("snug_freed_nodes", "Nodes that are freed and empty now.")
	m.plannedNodes = newGauge("snug_planned_nodes", "Nodes that the latest plan frees.")
	m.plannedMoves = newGauge("snug_planned_moves", "Moves of the latest plan.")
	m.failedReplacements = newGauge("snug_failed_replacements", "Workloads with a failed replacement pod. Nothing is evicted while this is above 0.")
	m.backoffWorkloads = newGauge("snug_backoff_workloads", "Workloads that are not moved because an earlier move failed.")
	return m
}

// resetGauges clears the values that only the leader maintains.
func (m *metricSet) resetGauges() {
	for _, gauge := range []prometheus.Gauge{m.leader, m.freedNodes, m.plannedNodes, m.plannedMoves, m.failedReplacements, m.backoffWorkloads} {
		gauge.Set(0)
	}
	m.pools.Store(nil)
}

var (
	allocatedDesc = newCapacityDesc("snug_capacity_allocated", "Requested capacity")
	usableDesc    = newCapacityDesc("snug_capacity_usable", "Free capacity that the pool's pods can use")
	strandedDesc  = newCapacityDesc("snug_capacity_stranded", "Free capacity that the pool's pods cannot use")
)

func newCapacityDesc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(name, help+", in cores, bytes or devices.", []string{"pool", "resource"}, nil)
}

// Describe implements [prometheus.Collector].
func (m *metricSet) Describe(descs chan<- *prometheus.Desc) { prometheus.DescribeByCollect(m, descs) }

// Collect implements [prometheus.Collector]. It exports m.pools, so the series of a deleted pool disappear.
func (m *metricSet) Collect(samples chan<- prometheus.Metric) {
	pools := m.pools.Load()
	if pools == nil {
		return
	}
	for _, pool := range *pools {
		for _, r := range pool.Resources {
			samples <- prometheus.MustNewConstMetric(allocatedDesc, prometheus.GaugeValue, r.Allocated, pool.Name, r.Name)
			samples <- prometheus.MustNewConstMetric(usableDesc, prometheus.GaugeValue, r.Usable, pool.Name, r.Name)
			samples <- prometheus.MustNewConstMetric(strandedDesc, prometheus.GaugeValue, r.Stranded, pool.Name, r.Name)
		}
	}
}
