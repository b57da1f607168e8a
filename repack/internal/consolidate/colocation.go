package consolidate

import (
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/repack/internal/binpack"
	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/snapshot"
)

// colocationRules adds the colocation limits of the workloads to the binpack.Rules of a problem.
// Without it, the local search gathers the replicas of a workload on one node, because they have
// the same size, and the sequencer rejects nearly all of its solutions.
type colocationRules struct {
	binpack.Rules

	snap       *snapshot.Snapshot
	items      []binpack.Item
	placements []int32         // by binpack item
	classes    []binpack.Class // as the embedded Rules need them
	binOf      []int32         // by placement: its current bin, or binpack.Nowhere
	zoneOf     []int32         // by bin
}

// wrapProblem installs r as the rules of p, if a workload has colocation limits.
func (r *colocationRules) wrapProblem(p *binpack.Problem, snap *snapshot.Snapshot, placements []int32) {
	if !snap.HasColocationLimits {
		return
	}
	r.Rules, r.snap, r.items, r.placements = p.Rules, snap, p.Items, placements
	r.classes = append(r.classes[:0], p.Classes...)
	r.binOf, r.zoneOf = containers.Zeroed(r.binOf, len(snap.Items)), r.zoneOf[:0]
	for placement := range snap.Items {
		if snap.IsColocationLimited(placement) {
			r.binOf[placement] = int32(snap.State().NodeOf(placement))
		}
	}
	for node := range p.Bins {
		r.zoneOf = append(r.zoneOf, snap.Nodes[node].Zone)
	}
	for i, placement := range placements {
		if snap.IsColocationLimited(int(placement)) {
			class := &p.Classes[p.Items[i].Class]
			class.Checked, class.Tracked = true, true
		}
	}
	p.Rules = r
}

// Allows implements binpack.Rules.
func (r *colocationRules) Allows(item, bin int32) (ok bool, work int) {
	// A replica that is in no bin counts as being elsewhere, and is checked when it is placed.
	locate := func(replica int) (isOnNode, isInZone bool) {
		other := r.binOf[replica]
		return other == bin, other != binpack.Nowhere && int(bin) < len(r.zoneOf) && r.zoneOf[other] == r.zoneOf[bin]
	}
	if ordering.ExceedsColocationLimit(r.snap, int(r.placements[item]), locate) {
		return false, 0
	}
	if !r.classes[r.items[item].Class].Checked {
		return true, 0
	}
	return r.Rules.Allows(item, bin)
}

// Put implements binpack.Rules.
func (r *colocationRules) Put(item, bin int32, devices gpu.Grant) gpu.Grant {
	r.binOf[r.placements[item]] = bin
	if !r.classes[r.items[item].Class].Tracked {
		return devices
	}
	return r.Rules.Put(item, bin, devices)
}

// Drop implements binpack.Rules.
func (r *colocationRules) Drop(item int32) {
	r.binOf[r.placements[item]] = binpack.Nowhere
	if r.classes[r.items[item].Class].Tracked {
		r.Rules.Drop(item)
	}
}

// Open implements binpack.Rules.
func (r *colocationRules) Open(bin, nodeType int32) {
	containers.Extend(&r.zoneOf, int(bin)+1, 0)
	r.zoneOf[bin] = r.snap.Types[nodeType].Zone
	r.Rules.Open(bin, nodeType)
}
