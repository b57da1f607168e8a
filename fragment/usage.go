package fragment

import (
	"github.com/snug/snug/internal/aggregate"
	"github.com/snug/snug/internal/state"
)

// Usage describes the utilization of some nodes. With no nodes, every value is 0.
type Usage struct {
	Nodes int
	Empty int // nodes that hold no placement

	// Imbalance is how unevenly a node's resources are used: the population standard
	// deviation of their utilizations, each capped at 1, to about six decimal places.
	// It is the mean over the nodes that are not empty, from 0 to 0.5, and is 0 for
	// an empty cluster and for one that is full or overcommitted in everything.
	Imbalance float64

	// Resources has an entry, in order of name, for each resource that some node of
	// the cluster has, even if none of the measured ones does.
	Resources []ResourceUsage
}

// ResourceUsage is the [Usage] of one resource.
type ResourceUsage struct {
	Name      string
	Capacity  float64
	Requested float64

	// Free is the amount that is not requested, from 0 when full to Capacity when empty. An
	// overcommitted node contributes 0. For a GPU resource, Free, Utilization and Density exclude
	// capacity that no request could use, such as the eighth memory slice of a card with seven 1g
	// MIG instances.
	Free float64

	// Idle is what is requested but was measured as unused, by
	// [fit.Cluster.SetUsage]: from 0, without measurements, to Requested.
	Idle float64

	// Utilization is Requested over Capacity: 0 when empty or without capacity, 1
	// when full, and more when overcommitted.
	Utilization float64

	// Density is the Utilization of the nodes that are not empty, with the same
	// range. Well above Utilization, it means that the work is packed.
	Density float64
}

// Resource returns the entry for the named resource, with zero amounts if there is none.
func (u *Usage) Resource(name string) ResourceUsage {
	for _, r := range u.Resources {
		if r.Name == name {
			return r
		}
	}
	return ResourceUsage{Name: name}
}

// The entries of a usageTotals are these, then a group for each resource.
const (
	usageNodes = iota
	usageBusy
	usageImbalance
	usageEntries
)

const (
	usageCapacity = iota
	usageBusyCapacity
	usageRequested
	usageFree
	usageIdle
	usageUnusable
	usageBusyUnusable
	usageEntriesPerResource
)

type usageTotals struct {
	logCursor
	aggregate.BlockSums
	moments aggregate.Moments
	lanes   aggregate.Lanes
}

// Usage sets dst to the utilization of the measured nodes, reusing dst's storage.
func (m *Meter) Usage(dst *Usage) {
	m.refreshLayout()
	totals := &m.usage
	words, rebuild := m.findDirtyWords(&totals.logCursor)
	if rebuild {
		totals.Reset(m.endWord - m.firstWord)
		totals.AddEntries(usageEntries + usageEntriesPerResource*len(m.resources))
	}
	for _, word := range words {
		if word < len(m.cluster.LiveNodes()) {
			m.countUsage(word)
		}
	}

	nodes, busy := totals.Total(usageNodes), totals.Total(usageBusy)
	*dst = Usage{
		Nodes: int(nodes), Empty: int(nodes - busy),
		Imbalance: divideOrZero(totals.Total(usageImbalance), busy) / aggregate.FractionOne,
		Resources: dst.Resources[:0],
	}
	for i, r := range m.resources {
		firstEntry := usageEntries + usageEntriesPerResource*i
		capacity, requested := totals.Total(firstEntry+usageCapacity), totals.Total(firstEntry+usageRequested)
		dst.Resources = append(dst.Resources, ResourceUsage{
			Name: r.name, Capacity: capacity, Requested: requested,
			Free: totals.Total(firstEntry + usageFree), Idle: totals.Total(firstEntry + usageIdle),
			Utilization: divideOrZero(requested, capacity-totals.Total(firstEntry+usageUnusable)),
			Density:     divideOrZero(requested, totals.Total(firstEntry+usageBusyCapacity)-totals.Total(firstEntry+usageBusyUnusable)),
		})
	}
}

func (m *Meter) countUsage(word int) {
	c, totals, block, nodes := m.cluster, &m.usage, word-m.firstWord, m.nodeMask(word)
	// A placement may request no pod slot, so a node with no used slots is not necessarily empty.
	busy := nodes & aggregate.LanesAtLeast(aggregate.Block(c.Column(state.Pods).Used, word), 1)
	for i := range aggregate.EachLane(nodes &^ busy) {
		if c.PlacementCountOn(word*64+i) > 0 {
			busy |= 1 << i
		}
	}
	for i, r := range m.resources {
		col, firstEntry := c.Column(r.id), usageEntries+usageEntriesPerResource*i
		capacity, used := aggregate.Block(col.Capacity, word), aggregate.Block(col.Used, word)
		busyCapacity := aggregate.SumLanes(capacity, busy)
		totals.Put(firstEntry+usageCapacity, block, busyCapacity.Plus(aggregate.SumLanes(capacity, nodes&^busy)))
		totals.Put(firstEntry+usageBusyCapacity, block, busyCapacity)
		totals.Put(firstEntry+usageRequested, block, aggregate.SumLanes(used, busy))
		aggregate.PositiveDifference(&totals.lanes, capacity, used)
		if col.IsDevice() {
			onBusy := subtractUnusable(&totals.lanes, c, r.id, word, busy)
			totals.Put(firstEntry+usageBusyUnusable, block, onBusy)
			totals.Put(firstEntry+usageUnusable, block, onBusy.Plus(subtractUnusable(&totals.lanes, c, r.id, word, nodes&^busy)))
		}
		totals.Put(firstEntry+usageFree, block, aggregate.SumLanes(&totals.lanes, nodes))
		totals.moments.Observe(used, capacity)

		var idle aggregate.Sum
		if col.HasLimitsOrUsage() {
			for i := range aggregate.EachLane(busy) {
				idle = idle.Plus(aggregate.SumOf(col.IdleRequested(word*64 + i)))
			}
		}
		totals.Put(firstEntry+usageIdle, block, idle)
	}
	totals.moments.Deviations(&totals.lanes)
	totals.Put(usageImbalance, block, aggregate.SumLanes(&totals.lanes, busy))
	totals.Put(usageNodes, block, aggregate.CountLanes(nodes))
	totals.Put(usageBusy, block, aggregate.CountLanes(busy))
}
