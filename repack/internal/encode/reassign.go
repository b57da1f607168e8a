package encode

import (
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/repack/internal/binpack"
)

// A deviceReassigner is the part of a rule checker that recomputes the layout of a node's cards
// when an item does not fit the current one. Only the items being packed change devices.
type deviceReassigner struct {
	itemAt      []int32 // by placement: 1 + its item if its devices may be reassigned, or 0
	layout      layoutSearch
	assignments []binpack.DeviceAssignment
	infeasible  [memoEntries]uint64 // hashes of a node's devices and requests for which no layout was found
}

// canReassignDevices reports whether a new layout of bin makes item fit, and returns the work used.
func (rc *ruleChecker) canReassignDevices(item, bin int32) (ok bool, work int) {
	hash := rc.listAssignments(item, bin)
	memo := &rc.infeasible[hash%memoEntries]
	// Single-card requests of one kind already have the best layout.
	if kinds := rc.layout.kinds; len(kinds) == 1 && kinds[0].remaining == kinds[0].count || *memo == hash {
		return false, 10 * len(rc.assignments)
	}
	ok, work = rc.findLayout(bin)
	if !ok {
		*memo = hash
		return false, work
	}
	return true, 2 * work // ReassignDevices repeats the search
}

// ReassignDevices implements binpack.Rules.
func (rc *ruleChecker) ReassignDevices(item, bin int32) []binpack.DeviceAssignment {
	devices := rc.clusterState().GPUs(rc.nodeOfBin(bin))
	if devices == nil || devices.Fits(&rc.classes[rc.items[item].Class].shape.GPU) {
		return nil
	}
	rc.listAssignments(item, bin)
	if ok, _ := rc.findLayout(bin); !ok {
		return nil
	}
	kindOf := func(assignment binpack.DeviceAssignment) int32 {
		return rc.classes[rc.items[assignment.Item].Class].kind
	}
	for _, kind := range rc.layout.kinds {
		n := 0
		for k, assignment := range rc.assignments {
			if kindOf(assignment) == kind.id {
				rc.assignments[k].Devices = rc.layout.grantOf(kind.id, n)
				n++
			}
		}
	}
	return rc.assignments
}

// listAssignments lists in rc.assignments the reassignable items of bin, followed by item, and adds
// their requests to the layout search. It returns a hash of the layout problem, which is equal for
// bins of one type with equal card contents.
func (rc *ruleChecker) listAssignments(item, bin int32) (hash uint64) {
	st := rc.clusterState()
	rc.assignments, rc.layout.kinds = rc.assignments[:0], rc.layout.kinds[:0]
	site := bin
	if bin >= rc.existingBinCount {
		site = rc.existingBinCount + int32(rc.added[bin-rc.existingBinCount].typ)
	}
	for p := range st.PlacementsOn(rc.nodeOfBin(bin)) {
		g := st.GrantOf(p)
		if p < len(rc.itemAt) && rc.itemAt[p] > 0 {
			rc.assignments = append(rc.assignments, binpack.DeviceAssignment{Item: rc.itemAt[p] - 1, Devices: g})
		} else if g.Devices != 0 {
			hash += containers.MixHash(uint64(g.Devices), uint64(st.ShapeOf(p).ID)<<8|uint64(g.Slices))
		}
	}
	rc.assignments = append(rc.assignments, binpack.DeviceAssignment{Item: item})
	for _, assignment := range rc.assignments {
		c := &rc.classes[rc.items[assignment.Item].Class]
		rc.layout.addRequest(c.kind, &c.shape.GPU)
		hash += containers.MixHash(0, uint64(c.kind))
	}
	return containers.MixHash(hash, uint64(site))
}

// findLayout runs the layout search on bin for the items in rc.assignments.
func (rc *ruleChecker) findLayout(bin int32) (ok bool, work int) {
	rc.layout.devices = *rc.clusterState().GPUs(rc.nodeOfBin(bin))
	for _, assignment := range rc.assignments[:len(rc.assignments)-1] {
		rc.layout.devices.Release(assignment.Devices)
	}
	return rc.layout.findLayout()
}
