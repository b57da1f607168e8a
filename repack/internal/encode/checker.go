package encode

import (
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/binpack"
	"github.com/snug/snug/repack/internal/snapshot"
)

// A ruleChecker implements binpack.Rules. It checks devices, inter-pod rules and the caller's
// filter on a private copy of the cluster. Only the items that such rules concern are mirrored in
// the copy, so the others cost nothing.
type ruleChecker struct {
	source           *fit.Cluster
	cluster          fit.Cluster
	types            []snapshot.NodeType
	typeIndexes      []int32 // by the model's type: its index in types
	filter           fit.Filter
	skipRules        rule.Set
	emptyNodesMatter bool // an empty node affects feasibility, for example as a spread domain
	factory          snapshot.NodeFactory

	items            []binpack.Item
	classes          []checkedClass
	origins          []int32 // by item: its placement in source; nil if items are new
	placement        []int32 // by item: its placement in cluster, or state.None
	existingBinCount int32   // the number of bins that are nodes of source
	added            []addedBin
	deviceReassigner
}

type checkedClass struct {
	shape             *state.Shape
	termCount         int   // the number of inter-pod terms that match the shape
	kind              int32 // equal for classes with equal device requests; set only for packing
	reassignsDevices  bool  // see binpack.Class.ReassignsDevices
	needsClusterCheck bool  // the cluster's rules, not only the caller's filter, may reject the class
	independentCopies bool  // a copy on one node never affects feasibility on another

	// If countsAtSource is set, spread and affinity count a queued item on its source node. Each
	// check then models a move that is executed after all earlier ones.
	countsAtSource bool
}

type addedBin struct {
	name      string
	typ, node int // node is state.None until it is needed
}

func (rc *ruleChecker) clusterState() *state.Cluster { return (*state.Cluster)(&rc.cluster) }

func (rc *ruleChecker) reset(c *fit.Cluster, types []snapshot.NodeType, filter fit.Filter, skipRules rule.Set) {
	rc.clusterState().CopyForSimulation((*state.Cluster)(c))
	rc.source, rc.types, rc.filter, rc.skipRules, rc.emptyNodesMatter = c, types, filter, skipRules, false
	rc.classes, rc.added, rc.placement = rc.classes[:0], rc.added[:0], rc.placement[:0]
	// No shape is compiled in the copy, so it needs only the labels that are read already, and the
	// empty key, which AddNode reports.
	rc.factory.LabelKeys = rc.clusterState().MatchIndex().AppendTrackedKeys(append(rc.factory.LabelKeys[:0], ""))
	rc.factory.Reset()
	rc.itemAt = rc.itemAt[:0]
	clear(rc.infeasible[:])
}

// undoSearch removes the items and nodes that a search for a packing has added.
func (rc *ruleChecker) undoSearch() {
	for item := range rc.placement {
		rc.Drop(int32(item))
	}
	for _, b := range slices.Backward(rc.added) {
		if b.node != state.None {
			rc.clusterState().RemoveNode(b.node)
		}
	}
	rc.added, rc.placement = rc.added[:0], rc.placement[:0]
	rc.factory.Reset()
	clear(rc.infeasible[:])
}

func (rc *ruleChecker) addNode(t int) (int, error) {
	id, err := rc.factory.Add(&rc.cluster, &rc.types[t], rc.factory.NextName(rc.source, rc.types, t))
	return id.Index(), err
}

// attachProblem prepares the rule checker for a search of p. origins holds the placement of each
// item, and is nil if the items are new.
func (rc *ruleChecker) attachProblem(p *binpack.Problem, origins []int32) {
	st := rc.clusterState()
	rc.items, rc.origins, rc.existingBinCount = p.Items, origins, int32(len(p.Bins))
	rc.placement = append(rc.placement[:0], origins...)
	needsCheck := false
	for k := range rc.classes {
		c := &rc.classes[k]
		needsCheck = needsCheck || c.needsClusterCheck
		c.countsAtSource = origins != nil && p.Classes[k].OrderDependent
		c.independentCopies = st.InterPodIndex().AreCopiesIndependent(st.MatchIndex(), c.shape.ID, rc.skipRules|c.shape.SkipRules) && !c.shape.HasRequiredAffinity()
	}
	switch {
	case !needsCheck:
	case origins == nil:
		containers.Extend(&rc.placement, len(p.Items), state.None)
	default:
		// The solver accounts for the capacity of untracked items. If they stayed in the copy, they
		// would appear never to move.
		for i, it := range p.Items {
			if !p.Classes[it.Class].Tracked {
				st.RemovePlacement(int(origins[i]))
			}
		}
	}
}

// nodeOfBin returns the node index of bin, adding the node to the copy if necessary.
func (rc *ruleChecker) nodeOfBin(bin int32) int {
	if bin < rc.existingBinCount {
		return int(bin)
	}
	b := &rc.added[bin-rc.existingBinCount]
	if b.node == state.None {
		if b.name == "" {
			b.name = rc.factory.NextName(rc.source, rc.types, int(rc.typeIndexes[b.typ]))
		}
		// This cannot fail: the model has added a node of each type already.
		id, _ := rc.factory.Add(&rc.cluster, &rc.types[rc.typeIndexes[b.typ]], b.name)
		b.node = id.Index()
	}
	return b.node
}

// countAtSource counts item on its source node for inter-pod rules, or stops counting it if sign is
// -1.
func (rc *ruleChecker) countAtSource(item int32, sign int32) {
	it := &rc.items[item]
	if c := &rc.classes[it.Class]; c.countsAtSource {
		rc.clusterState().CountTerminating(c.shape, int(it.Source), sign)
	}
}

func (rc *ruleChecker) sourceDevices(item int32) gpu.Grant {
	return (*state.Cluster)(rc.source).GrantOf(int(rc.origins[item]))
}

// Allows implements binpack.Rules.
func (rc *ruleChecker) Allows(item, bin int32) (ok bool, work int) {
	it := &rc.items[item]
	c := &rc.classes[it.Class]
	rc.countAtSource(item, -1)
	defer rc.countAtSource(item, +1)
	if bin == it.Source {
		return !c.needsClusterCheck || rc.mayStay(item, c.shape, int(bin)), 0
	}
	if c.needsClusterCheck {
		node := rc.nodeOfBin(bin)
		work = rc.estimateCheckWork(c, node)
		violated := rc.clusterState().Check(c.shape, node, rc.skipRules|rule.Static)
		if violated == rule.GPUs && c.reassignsDevices && rc.clusterState().Check(c.shape, node, rc.skipRules|rule.Static|rule.GPUs) == 0 {
			fits, searched := rc.canReassignDevices(item, bin)
			work += searched
			if fits {
				violated = 0
			}
		}
		if violated != 0 || it.Source != binpack.Nowhere && !it.StopFirst && !c.independentCopies && !rc.fitsDuringSurge(c.shape, int(it.Source), node) {
			return false, work
		}
	}
	return rc.filter.Allow == nil || bin >= rc.existingBinCount ||
		rc.filter.Allow(fit.Shape(c.shape.Handle), fit.NodeID(rc.clusterState().NodeHandle(int(bin)))), work
}

// estimateCheckWork returns the extra work of checking and placing class c on node. Each matching
// term has a count to update, and selecting several linked devices is itself a search.
func (rc *ruleChecker) estimateCheckWork(c *checkedClass, node int) int {
	const usualTerms, termWork, pairWork = 4, 100, 4
	work := max(0, c.termCount-usualTerms) * termWork
	if count := c.shape.GPU.Count; count > 1 {
		if devices := rc.clusterState().GPUs(node); devices != nil && devices.Devices().Links != nil {
			idle := devices.Idle().Len()
			work += idle * idle * min(count, idle) * pairWork
		}
	}
	return work
}

// mayStay reports whether item can remain on its source node: no incoming item may have taken its
// devices, NUMA nodes or ports, or conflict with it by anti-affinity.
func (rc *ruleChecker) mayStay(item int32, s *state.Shape, node int) bool {
	st := rc.clusterState()
	g := rc.sourceDevices(item)
	if !st.NUMA().HasCapacity(s, node, g, rule.GPUs, state.ExcludedPlacements{}) {
		return false
	}
	if g.Devices != 0 && !st.GPUs(node).Allows(&s.GPU, state.StripGrant(g)) {
		// An unhealthy device allows no request, but it has not received a new item either.
		if !(*state.Cluster)(rc.source).HoldsUnhealthyDevice(int(rc.origins[item])) || g.Devices&^st.GPUs(node).Devices().Unhealthy&^st.GPUs(node).Idle() != 0 {
			return false
		}
	}
	return st.Check(s, node, rule.Static|rule.Capacity|rule.Counts) == 0
}

// fitsDuringSurge checks the inter-pod rules for s on node while the old copy still runs on source.
func (rc *ruleChecker) fitsDuringSurge(s *state.Shape, source, node int) bool {
	st := rc.clusterState()
	st.CountTerminating(s, source, +1)
	defer st.CountTerminating(s, source, -1)
	return st.Check(s, node, rc.skipRules|rule.Static|rule.Capacity) == 0
}

// Put implements binpack.Rules.
func (rc *ruleChecker) Put(item, bin int32, devices gpu.Grant) gpu.Grant {
	it := &rc.items[item]
	if bin == it.Source {
		devices = rc.sourceDevices(item)
	}
	rc.countAtSource(item, -1)
	// Only an overflowing sum can fail. The copy then lacks the item, and the replay of the solution
	// rejects it.
	p, err := rc.clusterState().AddPlacement("", rc.classes[it.Class].shape, rc.nodeOfBin(bin), devices)
	rc.placement[item] = int32(p)
	if err != nil {
		return gpu.Grant{}
	}
	if rc.classes[it.Class].reassignsDevices {
		containers.Extend(&rc.itemAt, p+1, 0)
		rc.itemAt[p] = 1 + item
	}
	return rc.clusterState().GrantOf(p)
}

// Drop implements binpack.Rules.
func (rc *ruleChecker) Drop(item int32) {
	if p := rc.placement[item]; p != state.None {
		rc.clusterState().RemovePlacement(int(p))
		rc.placement[item] = state.None
		if int(p) < len(rc.itemAt) {
			rc.itemAt[p] = 0
		}
	}
	rc.countAtSource(item, +1)
}

// Open implements binpack.Rules.
func (rc *ruleChecker) Open(bin, typ int32) {
	if int(bin-rc.existingBinCount) == len(rc.added) {
		rc.added = append(rc.added, addedBin{typ: int(typ), node: state.None})
	}
	if rc.emptyNodesMatter {
		rc.nodeOfBin(bin)
	}
}

// Close implements binpack.Rules.
func (rc *ruleChecker) Close(bin int32) {
	if b := &rc.added[bin-rc.existingBinCount]; rc.emptyNodesMatter {
		rc.clusterState().RemoveNode(b.node)
		b.node = state.None
	}
}
