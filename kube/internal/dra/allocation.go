package dra

import (
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"
)

// A Result is one device that a claim has been allocated.
type Result struct {
	ID   DeviceID
	uses map[resourcev1.QualifiedName]capacityUse // nil unless the device is shared
}

// ReadResults copies the devices that an allocation occupies. Admin access occupies none.
func ReadResults(allocation *resourcev1.AllocationResult) (results []Result) {
	for _, in := range allocation.Devices.Results {
		if ptr.Deref(in.AdminAccess, false) {
			continue
		}
		r := Result{ID: DeviceID{PoolID{in.Driver, in.Pool}, in.Device}}
		for name, q := range in.ConsumedCapacity {
			if r.uses == nil {
				r.uses = map[resourcev1.QualifiedName]capacityUse{}
			}
			amount, _ := toWholeNumber(q)
			r.uses[name] = capacityUse{amount: amount}
		}
		results = append(results, r)
	}
	return results
}

// A Usage is what one allocated device takes of its node.
type Usage struct {
	Demand
	Card   int   // -1 if the device is not part of a GPU
	Slices uint8 // of a MIG instance

	// Rounded is true if the device takes less than Demand, by an amount that cannot be represented.
	Rounded bool
}

// UsageOf returns what an allocated device takes, or false if the node lacks the device.
// A nil inventory has none.
func (inv *Inventory) UsageOf(r Result) (Usage, bool) {
	if inv == nil || inv.byID[r.ID] == nil {
		return Usage{}, false
	}
	d := inv.byID[r.ID]
	usage := Usage{Card: d.card}
	switch {
	case d.model == modelNone && d.card >= 0:
		usage.Count, usage.Rounded = 1, true
	case d.model == modelNone, d.model == modelCounted && len(d.taints) > 0:
		// The node's capacity excludes such a device too.
	case d.model == modelSharedCard && r.uses == nil:
		usage.Count = 1 // it was allocated before the device became shareable
	case d.model == modelSharedCard:
		var exact bool
		usage.Demand, exact = d.capacities.computeShare(r.uses)
		usage.Rounded = !exact
	default:
		usage.Demand, _ = d.computeDemand(nil)
		if d.model == modelMIGInstance {
			usage.Slices = d.slices
		}
	}
	return usage, true
}
