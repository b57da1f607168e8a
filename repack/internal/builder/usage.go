package builder

import (
	"cmp"
	"math"
	"slices"

	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/ordering"
)

// A usageFilter is a prefilter for the measured usage of an item. Where usage exceeds requests,
// most nodes have capacity for an item's request but not for its usage, and a full check of each
// would take a hundred times longer.
type usageFilter struct {
	resources []int   // those that have a ceiling, if usage is measured
	headrooms []int64 // by node and then by element of resources: an upper bound on the usage that fits
	needed    []int64 // by element of resources: the usage of the current item
}

// reset computes the headrooms of all nodes of st.
func (f *usageFilter) reset(st *state.Cluster, skipRules rule.Set) {
	f.resources = f.resources[:0]
	for resource := range st.ResourceSpan() {
		if col := st.Column(resource); st.Usage().IsTracked() && skipRules&rule.Headroom == 0 && col.HasCeiling() && !col.IsDevice() {
			f.resources = append(f.resources, resource)
		}
	}
	f.headrooms, f.needed = containers.Zeroed(f.headrooms, st.NodeSpan()*len(f.resources)), containers.Zeroed(f.needed, len(f.resources))
	if len(f.resources) > 0 {
		for node := range st.LiveNodes().All() {
			f.updateNode(st, node)
		}
	}
}

// updateNode recomputes the headrooms of node. They are too high by a margin for rounding.
func (f *usageFilter) updateNode(st *state.Cluster, node int) {
	const roundingMargin = 2
	for i, resource := range f.resources {
		col := st.Column(resource)
		own, shared, headroom := col.Limit(node), st.Limit(st.ResourceName(resource)), int64(math.MaxInt64)
		if ceiling := cmp.Or(own.UsageCeiling, shared.UsageCeiling, own.Ceiling, shared.Ceiling); ceiling != 0 && col.Listed.Has(node) {
			headroom = checked.Sum(max(checked.Scale(int64(ceiling), 100, col.BaseCapacity(node))-col.Load(node), 0), roundingMargin)
		}
		f.headrooms[node*len(f.resources)+i] = headroom
	}
}

// beginUsageScan prepares findNextCandidate for the item of step s.
func (b *Builder) beginUsageScan(s *ordering.Step) {
	f, source, shape := &b.destinations.usage, b.snap.State(), b.sequencer.Shape(s)
	for i, resource := range f.resources {
		f.needed[i] = 0
		if shape.SkipRules&rule.Headroom == 0 && !slices.Contains(shape.Spec.Unchecked, source.ResourceName(resource)) {
			f.needed[i] = source.Column(resource).PlacementUsage(int(s.Item)).Amount
		}
	}
}

// findNextCandidate is like findNextWithCapacity, but also skips the nodes on which the usage of
// the current item cannot fit.
func (b *Builder) findNextCandidate(s *state.Shape, start int) int {
	listed, f := b.destinations.listed, &b.destinations.usage
	for {
		for start < len(listed) && !f.mayFit(int(listed[start])) {
			start++
		}
		next := b.findNextWithCapacity(s, start)
		if next == len(listed) || f.mayFit(int(listed[next])) {
			return next
		}
		start = next + 1
	}
}

func (f *usageFilter) mayFit(node int) bool {
	for i, needed := range f.needed {
		if needed > f.headrooms[node*len(f.needed)+i] {
			return false
		}
	}
	return true
}
