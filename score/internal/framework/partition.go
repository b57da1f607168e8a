package framework

import (
	"math"
	"slices"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/interpod"
	"github.com/snug/snug/internal/kernel"
	"github.com/snug/snug/internal/match"
)

// A Partition maps each node of a set to a value, without visiting each node.
//
// A relative score is constant over a few large classes of nodes, such as zones, except on a few
// nodes, such as the hosts of an app's replicas. A class is therefore a bitset with one value, and
// an override is one node with its own value. Every node is in exactly one class or has an
// override. If the values are too varied for maxClasses classes, more nodes get overrides, which is
// slower and gives the same values.
type Partition struct {
	nodes      bitset.Set
	restricted bool // Restrict has removed nodes since Reset

	classes       []nodeClass
	overrides     []nodeOverride
	overrideIndex []int32     // by node: its index in overrides, if it has one
	splitClasses  []nodeClass // scratch space for AddToSet
}

type nodeClass struct {
	nodes bitset.Set
	value float64
}

type nodeOverride struct {
	node  int
	value float64
}

// maxClasses is the approximate number of classes at which a pass over every class's bitset costs
// as much as a pass over the nodes.
const maxClasses = 32

// Reset makes the partition hold nodes, each with the value zero.
func (p *Partition) Reset(nodes bitset.Set) {
	p.nodes.CopyFrom(nodes)
	p.restricted, p.overrides = false, p.overrides[:0]
	containers.Resize(&p.overrideIndex, 64*len(nodes))
	containers.Resize(&p.classes, 1)
	p.classes[0].nodes.CopyFrom(nodes)
	p.classes[0].value = 0
}

// Nodes returns the nodes of the partition. The caller must not modify the set.
func (p *Partition) Nodes() bitset.Set { return p.nodes }

// Restrict removes the nodes that are not in set. They keep the value zero, and MinMax ignores
// them. It must be called before any value is added.
func (p *Partition) Restrict(set bitset.Set) {
	p.nodes.And(set)
	p.restricted = p.restricted || !slices.Equal(p.nodes, p.classes[0].nodes)
	copy(p.classes[0].nodes, p.nodes)
}

// Value returns node's value, or zero if node is not in the partition.
func (p *Partition) Value(node int) float64 {
	for i := range p.classes {
		if c := &p.classes[i]; c.nodes.Has(node) {
			return c.value
		}
	}
	if p.nodes.Has(node) {
		return p.overrides[p.overrideIndex[node]].value
	}
	return 0
}

// addToNode adds v to node's value, if node is in the partition.
func (p *Partition) addToNode(node int, v float64) {
	if !p.nodes.Has(node) {
		return
	}
	for i := range p.classes {
		if c := &p.classes[i]; c.nodes.Has(node) {
			c.nodes.Remove(node)
			p.addOverride(node, c.value+v)
			return
		}
	}
	p.overrides[p.overrideIndex[node]].value += v
}

func (p *Partition) addOverride(node int, value float64) {
	p.overrideIndex[node] = int32(len(p.overrides))
	p.overrides = append(p.overrides, nodeOverride{node, value})
}

// AddToSet adds v to the value of each node in set.
func (p *Partition) AddToSet(set bitset.Set, v float64) {
	if v == 0 || set.Empty() {
		return
	}
	choice := [2]float64{0, v} // a branch here would be mispredicted half the time
	for i := range p.overrides {
		if override := &p.overrides[i]; override.node>>6 < len(set) {
			override.value += choice[set[override.node>>6]>>(override.node&63)&1]
		}
	}
	// Split every class before merging any, so that no node receives v twice.
	containers.Resize(&p.splitClasses, len(p.classes))
	for i := range p.classes {
		p.splitClasses[i].value = p.classes[i].value + v
		p.classes[i].nodes.Split(&p.splitClasses[i].nodes, set)
	}
	for i := range p.splitClasses {
		if part := &p.splitClasses[i]; !part.nodes.Empty() {
			p.mergeClass(part)
		}
	}
}

// mergeClass adds the nodes of part, which are in no class, to the class that has part's value.
func (p *Partition) mergeClass(part *nodeClass) {
	emptyIndex := len(p.classes)
	for i := range p.classes {
		switch c := &p.classes[i]; {
		case c.value == part.value:
			c.nodes.Or(part.nodes)
			return
		case emptyIndex == len(p.classes) && c.nodes.Empty():
			emptyIndex = i
		}
	}
	if emptyIndex == maxClasses {
		for node := range part.nodes.All() {
			p.addOverride(node, part.value)
		}
		return
	}
	containers.Resize(&p.classes, max(len(p.classes), emptyIndex+1))
	c := &p.classes[emptyIndex]
	c.nodes.CopyFrom(part.nodes)
	c.value = part.value
}

// AddToTagged adds v to the value of each node that has the label or taint id. It chooses the
// cheaper of a bitset operation, which costs one step per class word and override, and a loop over
// the tagged nodes.
func AddToTagged[K containers.Key](p *Partition, tags *match.Postings[K], id int, v float64) {
	const stepsPerNode = 4
	if set := tags.Set(id); set != nil && stepsPerNode*tags.Count(id) > len(p.nodes)+len(p.overrides) {
		p.AddToSet(set, v)
		return
	}
	for node := range tags.Nodes(id) {
		p.addToNode(node, v)
	}
}

// AddToDomain adds v to the value of each node in the topology domain d.
func (p *Partition) AddToDomain(tags *match.Index, d interpod.Domain, v float64) {
	if d.IsNode {
		p.addToNode(d.ID, v)
	} else {
		AddToTagged(p, &tags.Labels, d.ID, v)
	}
}

// MinMax returns the minimum and maximum value, or zeros if the partition is empty.
func (p *Partition) MinMax() (minValue, maxValue float64) {
	minValue, maxValue = math.Inf(1), math.Inf(-1)
	include := func(v float64) {
		if v < minValue {
			minValue = v
		}
		if v > maxValue {
			maxValue = v
		}
	}
	for i := range p.classes {
		if c := &p.classes[i]; !c.nodes.Empty() {
			include(c.value)
		}
	}
	for i := range p.overrides {
		include(p.overrides[i].value)
	}
	if minValue > maxValue {
		return 0, 0
	}
	return minValue, maxValue
}

// Normalize replaces each value with points(value), which must be from 0 to 100.
func (p *Partition) Normalize(points func(value float64) int64) {
	for i := range p.classes {
		if c := &p.classes[i]; c.nodes.Empty() {
			c.value = 0
		} else {
			c.value = float64(points(c.value))
		}
	}
	// Overrides have few distinct values and points usually divides, so results are memoized. The
	// value zero bypasses the memo, whose initial entries would match it.
	var memo [32]struct{ value, points float64 }
	for i := range p.overrides {
		override := &p.overrides[i]
		m := &memo[math.Float64bits(override.value)*0x9e3779b97f4a7c15>>59]
		if m.value != override.value || override.value == 0 {
			m.value, m.points = override.value, float64(points(override.value))
		}
		override.value = m.points
	}
}

// AddToTotals adds multiplier times each node's value to its entry in totals.
func (p *Partition) AddToTotals(totals []int64, multiplier int64) {
	for i := range p.classes {
		if c := &p.classes[i]; c.value != 0 {
			for node := range c.nodes.All() {
				totals[node] += int64(c.value) * multiplier
			}
		}
	}
	for _, override := range p.overrides {
		totals[override.node] += int64(override.value) * multiplier
	}
}

// AddUpperBounds adds multiplier times each node's value to its entry in bounds, minus a common
// base that it returns. The base is the first class's value, so that class needs no pass.
func (p *Partition) AddUpperBounds(bounds []float32, multiplier int64) (base int64) {
	if !p.restricted {
		base = int64(p.classes[0].value) * multiplier
	}
	for i := range p.classes {
		c := &p.classes[i]
		if extra := int64(c.value)*multiplier - base; extra != 0 && !c.nodes.Empty() {
			kernel.AddWhere(bounds, c.nodes, float32(extra), 0)
		}
	}
	for _, override := range p.overrides {
		bounds[override.node] += float32(int64(override.value)*multiplier - base)
	}
	return base
}
