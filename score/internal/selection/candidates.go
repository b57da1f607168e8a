package selection

import (
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/interpod"
	"github.com/snug/snug/internal/state"
)

// A candidateSet holds the nodes that one decision has not yet excluded.
//
// Pod anti-affinity can exclude thousands of hosts, and removing them all from the mask would cost
// more than the rest of the decision. The mask therefore starts as a superset, and only nodes that
// would win are checked. If those checks add up to the cost of the bulk filter, the bulk filter is
// applied after all.
type candidateSet struct {
	mask bitset.Set

	cluster    *state.Cluster
	shape      *state.Shape
	checksLeft int // single-node checks before the bulk filter is applied; 0 once the mask is exact
	scratch    state.Scratch
}

// stepsPerCheck is the approximate number of domains that the bulk filter removes in the time of
// one single-node check.
const stepsPerCheck = 4

// reset sets the mask to the nodes that may pass the inter-pod rules of s. If within is not nil, it
// keeps only nodes of that set.
func (cs *candidateSet) reset(c *state.Cluster, s *state.Shape, within *state.NodeSet) {
	cs.cluster, cs.shape = c, s
	cs.mask.CopyFrom(c.LiveNodes())
	c.Restrict(cs.mask, within)
	deferredCount := c.InterPodIndex().FilterApproximately(cs.mask, c.MatchIndex(), s.ID, s.SkipRules, &cs.scratch)
	cs.checksLeft = (deferredCount + stepsPerCheck - 1) / stepsPerCheck
}

// applyInterPodFilter removes every node that fails an inter-pod rule from the mask.
func (cs *candidateSet) applyInterPodFilter() {
	if cs.checksLeft > 0 {
		cs.checksLeft = 0
		cs.cluster.FilterByInterPodRules(cs.mask, cs.shape, 0, &cs.scratch)
	}
}

// contains reports whether node is in the mask and passes the inter-pod rules.
func (cs *candidateSet) contains(node int) bool {
	if cs.checksLeft == 1 {
		cs.applyInterPodFilter()
	}
	if in := cs.mask.Has(node); !in || cs.checksLeft == 0 {
		return in
	}
	cs.checksLeft--
	if cs.cluster.InterPodIndex().Check(cs.cluster.MatchIndex(), cs.shape.ID, node, cs.shape.SkipRules, interpod.ExcludedPlacements{}) != 0 {
		cs.mask.Remove(node)
		return false
	}
	return true
}

// isFeasible is like contains, but also checks that the node's devices and NUMA nodes can serve the shape.
func (cs *candidateSet) isFeasible(node int) bool {
	return (!cs.shape.NeedsGrant || cs.cluster.FitsLocally(cs.shape, node)) && cs.contains(node)
}
