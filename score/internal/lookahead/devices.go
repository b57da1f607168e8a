package lookahead

import (
	"math"
	"math/bits"
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/state"
)

// A deviceView describes one node's devices, and the options for placing the current request on
// them. A device's free amount is the largest share that it could accept: the minimum of its free
// compute and memory, or zero if it is unhealthy or at its tenant limit.
type deviceView struct {
	cluster *state.Cluster
	shape   *state.Shape

	freeTotal int64 // in thousandths of a device
	idleCount int
	partial   []device // neither idle nor full

	// A request for shares or MIG instances takes partCount of the options. Other requests have no
	// options.
	options      []deviceOption
	partCount    int
	taken        int64 // thousandths requested, or variableAmount if that differs between options
	fixedOptions bool  // the cluster chose the devices, so every option is taken

	deviceBuffer [gpu.MaxDevices]device
	optionBuffer [gpu.MaxDevices]deviceOption
	trial        gpu.State
}

const variableAmount = -1

type device struct{ id, free int }

// A deviceOption is a device on which the request can place one part.
type deviceOption struct {
	device
	remaining int // the free amount after the placement
	idle      bool
}

// A deviceSelection is a set of options, with their totals.
type deviceSelection struct {
	devices   gpu.Set
	taken     int64
	idleCount int
	value     float64
}

// hasUniformDevices reports whether node's devices differ only in their allocated thousandths.
func (v *deviceView) hasUniformDevices(node int) bool {
	return v.cluster.UniformDeviceNodes(node/64)>>(node%64)&1 != 0
}

// usableShare returns the largest share that device id could accept.
func usableShare(st *gpu.State, id int) int {
	if st.Tenants(id) > 0 && !st.Allows(&gpu.Request{Share: 1}, gpu.Grant{Devices: 1 << id}) {
		return 0
	}
	return max(st.Free(id), 0)
}

// readDevices sets freeTotal, idleCount and partial for node.
func (v *deviceView) readDevices(node int) {
	c, st := v.cluster, v.cluster.GPUs(node)
	v.freeTotal, v.idleCount, v.partial = 0, 0, v.deviceBuffer[:0]
	resource := c.GPUResource(node)
	if resource == state.None {
		return
	}
	if c.HasUnindexedDevices(node) {
		const maxIdleCount = 1 << 20 // prevents overflow in products
		v.idleCount = int(min(max(c.Column(resource).Available[node], 0)/gpu.Whole, maxIdleCount))
	} else {
		v.idleCount = st.Idle().Len()
		for id := range (allDevices(st) &^ st.Idle()).All() {
			if free := usableShare(st, id); free > 0 {
				v.partial = append(v.partial, device{id, free})
				v.freeTotal += int64(free)
			}
		}
	}
	v.freeTotal += int64(v.idleCount) * gpu.Whole
}

func allDevices(st *gpu.State) gpu.Set { return gpu.Set(1)<<st.Len() - 1 }

// findOptions reads node's devices, and lists the current request's options on them.
func (v *deviceView) findOptions(node int) {
	c, s, st := v.cluster, v.shape, v.cluster.GPUs(node)
	v.readDevices(node)
	v.options, v.partCount, v.taken, v.fixedOptions = v.optionBuffer[:0], 1, 0, false
	r := &s.GPU
	switch {
	case s.GPUResource == state.None || s.GPUResource != c.GPUResource(node) || c.HasUnindexedDevices(node) && r.Count == 0:
	case r.Count > 0:
		v.taken = int64(min(r.Count, v.idleCount)) * gpu.Whole
	case r.Profile != "" || len(r.Profiles) > 0 || r.Parts > 1 && (r.Include != 0 || r.MinLink != 0 || r.MaxNUMA != 0):
		// MIG layouts and links determine the choice, so it is left to package gpu.
		if g, ok := st.Choose(r); ok {
			v.simulateGrant(st, r, g)
			v.partCount, v.fixedOptions = len(v.options), true
		}
	case s.HasVariableAmount || !v.hasUniformDevices(node) && st.Devices().Cards != nil:
		v.findCardOptions(st)
	default:
		v.findShareOptions(st, !s.HasDeviceConstraints && v.hasUniformDevices(node))
	}
}

// findShareOptions lists the options for a share in thousandths, in order of device ID. It omits a
// device whose free amount equals that of an earlier option.
func (v *deviceView) findShareOptions(st *gpu.State, unconstrained bool) {
	r := &v.shape.GPU
	allows := func(id int) bool { return unconstrained || st.Allows(r, gpu.Grant{Devices: 1 << id}) }
	for _, d := range v.partial {
		if d.free >= r.Share && !slices.ContainsFunc(v.options, func(option deviceOption) bool { return option.free == d.free }) && allows(d.id) {
			v.options = append(v.options, deviceOption{device: d, remaining: d.free - r.Share})
		}
	}
	for id := range st.Idle().All() {
		if allows(id) {
			index := 0
			for index < len(v.options) && v.options[index].id < id {
				index++
			}
			v.options = slices.Insert(v.options, index, deviceOption{device{id, gpu.Whole}, gpu.Whole - r.Share, true})
			break
		}
	}
	if len(v.options) > 0 {
		v.taken = int64(r.Share)
	}
}

// findCardOptions lists every device that could accept one part of the request.
func (v *deviceView) findCardOptions(st *gpu.State) {
	part := v.shape.GPU
	v.partCount, part.Parts = max(part.Parts, 1), 0
	var hosts gpu.Set
	for id := range allDevices(st).All() {
		if st.Allows(&part, gpu.Grant{Devices: 1 << id}) {
			hosts |= 1 << id
		}
	}
	if hosts.Len() >= v.partCount {
		v.simulateGrant(st, &part, gpu.Grant{Devices: hosts})
	}
}

// simulateGrant lists the devices of grant g as options. It finds their remaining amounts by
// applying g to a copy of st.
func (v *deviceView) simulateGrant(st *gpu.State, r *gpu.Request, g gpu.Grant) {
	v.trial = *st
	if _, err := v.trial.Take(r, g); err != nil {
		return
	}
	for id := range g.Devices.All() {
		v.options = append(v.options, deviceOption{device{id, usableShare(st, id)}, usableShare(&v.trial, id), st.Idle().Has(id)})
	}
	v.taken = variableAmount
}

// selectOptions greedily selects partCount options. Each step adds the first option that maximizes
// selectionScore. A selection's value is the sum of optionValue over its options.
func (v *deviceView) selectOptions(optionValue func(deviceOption) float64, selectionScore func(deviceSelection) float64) (chosen deviceSelection, best float64) {
	for range v.partCount {
		base := chosen
		best = math.Inf(-1)
		for _, option := range v.options {
			if base.devices.Has(option.id) {
				continue
			}
			next := deviceSelection{base.devices | 1<<option.id, base.taken + int64(option.free-option.remaining), base.idleCount, base.value + optionValue(option)}
			if option.idle {
				next.idleCount++
			}
			if points := selectionScore(next); points > best {
				chosen, best = next, points
			}
		}
	}
	return chosen, best
}

// buildGrant returns the grant for the selected devices. It returns the zero grant to leave the
// choice to the cluster, which considers links.
func (v *deviceView) buildGrant(node int, devices gpu.Set) gpu.Grant {
	if len(v.options) == 0 || v.fixedOptions {
		return gpu.Grant{}
	}
	st, r := v.cluster.GPUs(node), v.shape.GPU
	if v.partCount == 1 && devices&st.Idle() != 0 {
		// Idle devices score equally, so take the one whose loss least affects multi-GPU requests.
		g, ok := st.Choose(&gpu.Request{Count: 1, Include: r.Include, MinNIC: r.MinNIC, Class: r.Class, Memory: r.Memory})
		if ok && (v.taken != variableAmount || v.remainingOn(g.Devices) == v.remainingOn(devices)) {
			devices = g.Devices
		}
	}
	r.Include = devices
	g, _ := st.Choose(&r)
	return g
}

// remainingOn returns the remaining amount of the option on device, or -1 if there is no such
// option.
func (v *deviceView) remainingOn(device gpu.Set) int {
	for _, option := range v.options {
		if option.id == bits.TrailingZeros64(uint64(device)) {
			return option.remaining
		}
	}
	return -1
}
