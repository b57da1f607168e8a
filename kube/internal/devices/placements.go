package devices

import (
	"errors"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
)

// A desiredPlacement is the target state of a placement. A zero grant accepts any devices.
type desiredPlacement struct {
	id    string
	shape fit.Shape
	grant gpu.Grant
}

// applyPlacements changes as few placements of node as possible to reach desired. It releases all that
// must change before it records any, because two may have to swap devices.
func (t *Tracker) applyPlacements(node *nodeState, desired []desiredPlacement) (err error) {
	var known, guessed []desiredPlacement
	var claimed gpu.Set
	for _, placement := range desired {
		if info := t.lookupPlacement(placement.id); placement.grant != (gpu.Grant{}) && (info.Shape != placement.shape || info.Node != node.id || !hasSameDevices(info.GPUs, placement.grant)) {
			known, claimed = append(known, placement), claimed|placement.grant.Devices
			t.releasePlacement(placement.id)
		}
	}
	state := t.cluster.GPUs(node.id)
	for device := range min(state.Len(), gpu.MaxDevices) {
		if state.Free(device) < 0 {
			claimed |= gpu.SetOf(device)
		}
	}
	for _, placement := range desired {
		if info := t.lookupPlacement(placement.id); placement.grant == (gpu.Grant{}) && (info.Shape != placement.shape || info.GPUs.Devices&claimed != 0 || node.needsReassignment) {
			placement.grant = info.GPUs
			guessed = append(guessed, placement)
			t.releasePlacement(placement.id)
		}
	}
	node.needsReassignment = false

	for _, placement := range known {
		if _, recordErr := t.cluster.Record(placement.id, placement.shape, fit.Pick{Node: node.id, GPUs: placement.grant}); recordErr != nil {
			// Two MIG instances overlap, which can happen until the release of one claim is observed.
			guessed = append(guessed, desiredPlacement{id: placement.id, shape: placement.shape})
		}
	}
	for _, placement := range guessed {
		r, _ := t.cluster.Request(placement.shape)
		if state = t.cluster.GPUs(node.id); !requestsGPUs(&r.GPU) || !state.Allows(&r.GPU, placement.grant) {
			placement.grant = gpu.Grant{}
		}
		_, recordErr := t.cluster.Record(placement.id, placement.shape, fit.Pick{Node: node.id, GPUs: placement.grant})
		err = errors.Join(err, recordErr)
	}
	return err
}

// lookupPlacement describes the placement with an id. It is zero if there is none.
func (t *Tracker) lookupPlacement(id string) fit.PlacementInfo {
	placement, _ := t.cluster.LookupPlacement(id)
	info, _ := t.cluster.Placement(placement)
	return info
}

func hasSameDevices(a, b gpu.Grant) bool {
	for device := range a.Devices.All() {
		if a.SlicesOf(device) != b.SlicesOf(device) {
			return false
		}
	}
	return a.Devices == b.Devices
}

// releasePlacement removes the placement with an id, if there is one.
func (t *Tracker) releasePlacement(id string) {
	if placement, ok := t.cluster.LookupPlacement(id); ok {
		_ = t.cluster.Release(placement) // it fails only for a stale handle
	}
}
