package topology

import (
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
)

// A devicePicker chooses the devices of a gang's members.
type devicePicker struct {
	latest []nodeDeviceState // by node
	states []gpu.State       // copies of the devices of the nodes that get several members
	trial  *state.Cluster    // used only for members with NUMA alignment
}

// A nodeDeviceState holds indexes into the members and into devicePicker.states, plus 1 so that
// zero means none.
type nodeDeviceState struct {
	member int32 // the last member assigned on the node; its devices are not yet taken in the state
	state  int32
}

// assignDevices gives each member the devices that the cluster would choose if the members were
// placed in order.
func (d *devicePicker) assignDevices(c *state.Cluster, members []Member, g *Gang) {
	containers.Extend(&d.latest, c.NodeSpan(), nodeDeviceState{})
	shapeOf := func(m *Member) *state.Shape { return c.Shape(state.Handle(g.Parts[m.Part].Shape)) }
	if slices.ContainsFunc(g.Parts, func(p Part) bool { return c.NUMA().Constrains(c.Shape(state.Handle(p.Shape))) }) {
		d.assignAligned(c, members, shapeOf)
		return
	}
	for i := range members {
		m := &members[i]
		shape, node := shapeOf(m), m.Pick.Node.Index()
		if shape.GPUResource == state.None || shape.GPUResource != c.GPUResource(node) || c.GPUs(node) == nil {
			continue
		}
		devices, use := c.GPUs(node), &d.latest[node]
		if use.member != 0 {
			if use.state == 0 {
				d.states = append(d.states, *devices)
				use.state = int32(len(d.states))
			}
			before := &members[use.member-1]
			devices = &d.states[use.state-1]
			_, _ = devices.Take(&shapeOf(before).GPU, before.Pick.GPUs) // Take accepts what Force returns
		}
		m.Pick.GPUs, use.member = devices.Force(&shape.GPU), int32(i+1)
	}
	for i := range members {
		d.latest[members[i].Pick.Node.Index()] = nodeDeviceState{}
	}
	d.states = d.states[:0]
}

// assignAligned is assignDevices for a gang with NUMA alignment. If members share a node, it
// places them on a copy of the cluster.
func (d *devicePicker) assignAligned(c *state.Cluster, members []Member, shapeOf func(*Member) *state.Shape) {
	sharesNode := false
	for i := range members {
		use := &d.latest[members[i].Pick.Node.Index()]
		sharesNode, use.member = sharesNode || use.member != 0, 1
	}
	if sharesNode {
		if d.trial == nil {
			d.trial = new(state.Cluster)
		}
		d.trial.CopyFrom(c)
		c = d.trial
	}
	for i := range members {
		m := &members[i]
		node := m.Pick.Node.Index()
		m.Pick.GPUs, d.latest[node] = c.ChooseDevices(shapeOf(m), node), nodeDeviceState{}
		if sharesNode {
			_, _ = c.AddPlacement("", shapeOf(m), node, m.Pick.GPUs) // the caller's Place reports an overflow
		}
	}
}
