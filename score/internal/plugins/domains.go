package plugins

import (
	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/score/internal/framework"
	"github.com/snug/snug/topology"
)

// FillDomains returns the term for score.FillDomains. The fabric must have the level.
func FillDomains(fabric *topology.Fabric, level string) framework.Term {
	return framework.Term{NewNodeScorer: func() framework.NodeScorer { return &domainFill{fabric: fabric, level: level} }, Weight: 1, MaxAbsScore: 100}
}

// fullLoad is the load of a node that has exhausted some resource.
const fullLoad = 1 << 16

// domainFill implements FillDomains. It updates each domain's load from the cluster's change log.
type domainFill struct {
	fabric *topology.Fabric
	level  string

	domainLister   *topology.Placer // nil until the first decision
	domains        []topology.Domain
	totals         []int64 // by domain: the sum of its nodes' loads
	nodeGeneration state.Handle
	logCursor      uint64 // position in the cluster's change log

	// By node:
	domainIndex []int32 // index in domains
	loads       []int64
	points      []float32

	version uint64
	changed state.ChangeLog // the nodes whose points changed
}

func (d *domainFill) Prepare(c *state.Cluster, _ *state.Shape) uint64 {
	log := c.ChangeLog()
	if d.domainLister == nil || d.nodeGeneration != c.NodeGeneration() || !log.Covers(d.logCursor) {
		d.rebuildDomains(c)
		d.nodeGeneration, d.logCursor = c.NodeGeneration(), log.Position()
	}
	for ; d.logCursor < log.Position(); d.logCursor++ {
		if node := log.At(d.logCursor); c.LiveNodes().Has(node) {
			d.updateLoad(c, node)
			d.updatePoints(int(d.domainIndex[node]))
		}
	}
	return d.version
}

func (d *domainFill) rebuildDomains(c *state.Cluster) {
	if d.domainLister == nil {
		d.domainLister = topology.NewPlacer((*fit.Cluster)(c), d.fabric)
	}
	d.domains, _ = d.domainLister.AppendDomains(d.domains[:0], d.level, fit.Shape{}) // score.FillDomains validated the level

	d.totals = containers.Zeroed(d.totals, len(d.domains))
	d.domainIndex = containers.Zeroed(d.domainIndex, c.NodeSpan())
	d.loads = containers.Zeroed(d.loads, c.NodeSpan())
	d.points = containers.Zeroed(d.points, c.NodeSpan())
	for i, domain := range d.domains {
		for _, node := range domain.Nodes {
			d.domainIndex[node.Index()] = int32(i)
			d.updateLoad(c, node.Index())
		}
		d.updatePoints(i)
	}
	d.version++
}

// updateLoad recomputes node's load, and updates its domain's total.
func (d *domainFill) updateLoad(c *state.Cluster, node int) {
	var load int64
	for id := range c.ResourceSpan() {
		if col := c.Column(id); id != state.Pods && col.NodeCount() > 0 && col.Capacity[node] > 0 {
			load = max(load, checked.Scale(min(col.Used[node], col.Capacity[node]), col.Capacity[node], fullLoad))
		}
	}
	if c.CordonedNodes().Has(node) {
		load = fullLoad
	}
	d.totals[d.domainIndex[node]] += load - d.loads[node]
	d.loads[node] = load
}

// updatePoints recomputes the points of domain, and logs its nodes if the points changed.
func (d *domainFill) updatePoints(domain int) {
	nodes := d.domains[domain].Nodes
	whole := int64(len(nodes)) * fullLoad
	points := float32((100*d.totals[domain] + whole - 1) / whole)
	if points == d.points[nodes[0].Index()] {
		return
	}
	for _, node := range nodes {
		d.points[node.Index()] = points
		d.changed.Add(node.Index())
	}
}

func (d *domainFill) Score(node int) int64 { return int64(d.points[node]) }

func (d *domainFill) ChangeLog() *state.ChangeLog { return &d.changed }

func (*domainFill) CanBound() bool { return true }

func (d *domainFill) AddUpperBounds(bounds []float32, nodes bitset.Set, multiplier float32) float32 {
	framework.AddColumnBounds(bounds, nodes, d.points, multiplier)
	return 100
}
