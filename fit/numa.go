package fit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/numa"
	"github.com/snug/snug/internal/state"
)

// A NUMAPolicy says how the NUMA nodes of a placement are chosen.
type NUMAPolicy string

// The policies. NUMASingleNode and NUMARestricted are the kubelet's Topology Manager policies of
// the same names. Under them, the cluster predicts the kubelet's choice, which is the numerically
// lowest set of NUMA nodes that fits, and [Cluster.Place] rejects any other. "memory" and
// "hugepages-*" then follow the Memory Manager: a NUMA node whose memory is pinned accepts only
// requests that get the same set of NUMA nodes.
const (
	// NUMABestFit lets the cluster choose. It takes the NUMA nodes that have the least free.
	NUMABestFit NUMAPolicy = ""

	// NUMASingleNode admits only requests that fit one NUMA node.
	NUMASingleNode NUMAPolicy = "single-numa-node"

	// NUMARestricted admits a request on the fewest NUMA nodes that could hold it on an empty
	// machine. That number must be the same for each of its aligned resources.
	NUMARestricted NUMAPolicy = "restricted"
)

var numaPolicies = [...]NUMAPolicy{numa.BestFit: NUMABestFit, numa.SingleNode: NUMASingleNode, numa.Restricted: NUMARestricted}

// A NUMATopology divides a node's resources among NUMA nodes. With the zero value, only the
// node's totals are checked.
type NUMATopology struct {
	// Nodes lists up to 8 NUMA nodes. Their ids are their indexes.
	Nodes []NUMANode

	Policy NUMAPolicy

	// PerContainer is the kubelet's scope "container": the containers of a request are aligned
	// one at a time, in order. Otherwise, and under NUMABestFit, they are aligned together.
	PerContainer bool
}

// A NUMANode is one NUMA node. A resource is aligned on a machine only if one of its NUMA nodes
// has it in Capacity, and the devices only if one has GPUs.
type NUMANode struct {
	// Capacity is what aligned requests may take. Each resource must also be in [Node.Capacity],
	// which still limits the total. Under NUMABestFit, [Limit.Overcommit] scales it.
	Capacity Resources

	// Reserved is what the NUMA node has beyond Capacity, such as the system's CPUs. The kubelet
	// counts it, except for memory, when it computes the fewest NUMA nodes for a request.
	Reserved Resources

	// Used is the part of Capacity that is held by work whose NUMA nodes the cluster does not
	// know. No release frees it. See [gpu.Grant.WithUnknownNUMANodes].
	Used Resources

	// GPUs holds the ids of the devices that are attached to the NUMA node.
	GPUs gpu.Set

	// UsedGPUs is to GPUs as Used is to Capacity: no aligned request gets these devices.
	UsedGPUs gpu.Set
}

// A NUMARequest aligns some of a request's resources to NUMA nodes. The zero value aligns none.
// The chosen NUMA nodes are part of the grant: see [gpu.Grant.NUMANodes].
type NUMARequest struct {
	// Resources names the aligned resources: up to 8 from [Request.Resources], and the request's
	// GPU resource to keep its devices on the same NUMA nodes. Any other name is invalid.
	// Amounts of zero, and the resources in [Request.Unchecked], are ignored.
	Resources []string

	// NodeCount is the number of NUMA nodes, up to 8. Zero means the fewest that could hold the
	// request on an empty machine. With two or more, each provides an equal part of every aligned
	// amount, rounded up, and at most such a part of the whole GPUs. Only machines with
	// NUMABestFit admit that.
	NodeCount int `json:"Nodes"`

	// Containers, if not empty, gives the aligned amounts of each container, in starting order.
	// They may sum to less than the request. Otherwise the whole amounts are aligned.
	Containers []NUMAContainer
}

// A NUMAContainer is the aligned part of one container of a pod.
type NUMAContainer struct {
	// Resources holds amounts of the resources that [NUMARequest.Resources] names.
	Resources Resources

	// GPUs is the number of aligned devices. The containers must account for all of the
	// request's devices, and shares or MIG instances must belong to one container.
	GPUs int

	// Init marks a container that exits before the next one starts, so that later containers
	// reuse its resources. A sidecar is not one.
	Init bool
}

// validateNUMA checks n.NUMA and converts it. The result is nil if n lists no NUMA nodes.
func (n *Node) validateNUMA() (*state.NUMASpec, error) {
	t := &n.NUMA
	policy := slices.Index(numaPolicies[:], t.Policy)
	switch {
	case policy < 0:
		return nil, fmt.Errorf("%w NUMA.Policy: got %q, expected %q, %q or none", ErrInvalid, t.Policy, NUMASingleNode, NUMARestricted)
	case len(t.Nodes) == 0 && t.Policy == NUMABestFit:
		return nil, nil
	case len(t.Nodes) == 0 || len(t.Nodes) > numa.MaxNodes:
		return nil, fmt.Errorf("%w NUMA.Nodes: got %d, expected 1 to %d", ErrInvalid, len(t.Nodes), numa.MaxNodes)
	}
	spec := &state.NUMASpec{Policy: numa.Policy(policy), PerContainer: t.PerContainer, NodeCount: len(t.Nodes)}
	var unassigned gpu.Set
	if n.GPUs.Count <= gpu.MaxDevices {
		unassigned = 1<<n.GPUs.Count - 1
	}
	for i, node := range t.Nodes {
		field := fmt.Sprintf("NUMA.Nodes[%d]", i)
		if err := cmp.Or(validateSubset(field+".Capacity", node.Capacity, n.Capacity, "the node's Capacity"),
			validateSubset(field+".Reserved", node.Reserved, node.Capacity, "the NUMA node's Capacity"),
			validateSubset(field+".Used", node.Used, node.Capacity, "the NUMA node's Capacity")); err != nil {
			return nil, err
		}
		if invalid := node.GPUs &^ unassigned; invalid != 0 {
			return nil, fmt.Errorf("%w %s.GPUs: devices %v do not exist or belong to another NUMA node", ErrInvalid, field, invalid)
		}
		if invalid := node.UsedGPUs &^ node.GPUs; invalid != 0 {
			return nil, fmt.Errorf("%w %s.UsedGPUs: devices %v are not in the NUMA node's GPUs", ErrInvalid, field, invalid)
		}
		unassigned &^= node.GPUs
		spec.UsedDevices |= node.UsedGPUs
		spec.Devices[i] = node.GPUs
		spec.Nodes = append(spec.Nodes, state.NUMANodeSpec{Capacity: maps.Clone(node.Capacity), Reserved: maps.Clone(node.Reserved), Used: maps.Clone(node.Used)})
	}
	return spec, nil
}

// validateSubset returns an error if amounts is invalid or names a resource that parent lacks.
func validateSubset(field string, amounts, parent Resources, parentName string) error {
	for _, name := range containers.SortedKeys(amounts) {
		if _, ok := parent[name]; !ok {
			return fmt.Errorf("%w %s: %q is not in %s", ErrInvalid, field, name, parentName)
		}
	}
	return amounts.validate(field)
}

// topologyOf is the inverse of validateNUMA. It shares no memory with spec.
func topologyOf(spec *state.NUMASpec) (t NUMATopology) {
	if spec == nil {
		return t
	}
	t.Policy, t.PerContainer = numaPolicies[spec.Policy], spec.PerContainer
	for i, n := range spec.Nodes {
		t.Nodes = append(t.Nodes, NUMANode{maps.Clone(n.Capacity), maps.Clone(n.Reserved), maps.Clone(n.Used), spec.Devices[i], spec.Devices[i] & spec.UsedDevices})
	}
	return t
}

// compileNUMA validates r.NUMA and sets spec.NUMA. The other amounts and the devices of spec must
// be valid.
func (r *Request) compileNUMA(spec *state.ShapeSpec) error {
	if r.NUMA.NodeCount < 0 || r.NUMA.NodeCount > numa.MaxNodes {
		return fmt.Errorf("%w NUMA.NodeCount: got %d, expected 0 to %d", ErrInvalid, r.NUMA.NodeCount, numa.MaxNodes)
	}
	if len(r.NUMA.Resources) == 0 {
		if r.NUMA.NodeCount > 0 || len(r.NUMA.Containers) > 0 {
			return fmt.Errorf("%w NUMA.Resources: expected the names of the resources to align", ErrInvalid)
		}
		return nil
	}
	for _, name := range r.NUMA.Resources {
		if _, ok := r.Resources[name]; !ok && name != cmp.Or(r.GPUResource, GPU) {
			return fmt.Errorf("%w NUMA.Resources: %q is neither in Resources nor the GPU resource %q", ErrInvalid, name, cmp.Or(r.GPUResource, GPU))
		}
	}
	parts := r.NUMA.Containers
	deviceCount := 0
	if spec.GPUResource != "" && slices.Contains(r.NUMA.Resources, spec.GPUResource) {
		deviceCount = max(spec.GPU.Count, spec.GPU.Parts, 1)
	}
	if len(parts) == 0 {
		parts = []NUMAContainer{{Resources: r.Resources, GPUs: deviceCount}}
	} else if err := r.validateContainers(deviceCount); err != nil {
		return err
	}
	names := slices.DeleteFunc(sortedUnique(r.NUMA.Resources), func(name string) bool {
		return name == Pods || slices.Contains(r.Unchecked, name) ||
			!slices.ContainsFunc(parts, func(c NUMAContainer) bool { return c.Resources[name] > 0 })
	})
	if len(names) > numa.MaxResources {
		return fmt.Errorf("%w NUMA.Resources: got %d resources, expected at most %d and the GPUs", ErrInvalid, len(names), numa.MaxResources)
	}
	if len(names) == 0 && deviceCount == 0 {
		return nil
	}
	spec.NUMA = &state.NUMARequestSpec{Resources: names, NodeCount: r.NUMA.NodeCount}
	for _, part := range parts {
		container := numa.Container{GPUs: part.GPUs, Init: part.Init}
		for i, name := range names {
			container.Amounts[i] = part.Resources[name]
		}
		spec.NUMA.Containers = append(spec.NUMA.Containers, container)
	}
	return nil
}

// validateContainers checks that r.NUMA.Containers never hold more than r requests, and that they
// account for its deviceCount aligned devices.
func (r *Request) validateContainers(deviceCount int) error {
	running, runningDevices, peakDevices := Resources{}, 0, 0
	for i, c := range r.NUMA.Containers {
		field := fmt.Sprintf("NUMA.Containers[%d]", i)
		if err := c.Resources.validate(field + ".Resources"); err != nil {
			return err
		}
		for _, name := range containers.SortedKeys(c.Resources) {
			sum, ok := checked.Add(running[name], c.Resources[name])
			switch {
			case !slices.Contains(r.NUMA.Resources, name):
				return fmt.Errorf("%w %s.Resources: %q is not in NUMA.Resources", ErrInvalid, field, name)
			case !ok || sum > r.Resources[name]:
				return fmt.Errorf("%w %s.Resources: the containers exceed the request's %d of %q", ErrInvalid, field, r.Resources[name], name)
			case !c.Init:
				running[name] = sum
			}
		}
		isShared := r.GPU.Count == 0 && c.GPUs > 0 && peakDevices > 0
		if c.GPUs < 0 || c.GPUs > deviceCount-runningDevices || isShared {
			return fmt.Errorf("%w %s.GPUs: got %d, which exceeds what is left of the request's %d aligned devices", ErrInvalid, field, c.GPUs, deviceCount)
		}
		peakDevices = max(peakDevices, runningDevices+c.GPUs)
		if !c.Init {
			runningDevices += c.GPUs
		}
	}
	if peakDevices != deviceCount {
		return fmt.Errorf("%w NUMA.Containers: got %d GPUs in all, expected the request's %d", ErrInvalid, peakDevices, deviceCount)
	}
	return nil
}

// NUMAFree returns the free amount of resource on one NUMA node of node id, which is negative if
// it is overcommitted. It returns false if the node does not align the resource or lacks that
// NUMA node. It does not allocate.
func (c *Cluster) NUMAFree(id NodeID, numaNode int, resource string) (int64, bool) {
	node, r := c.nodeIndex(id), c.state().ResourceIndex(resource)
	if node == state.None || r == state.None {
		return 0, false
	}
	if free := c.state().NUMA().Free(r, node); numaNode >= 0 && numaNode < len(free) {
		return free[numaNode], true
	}
	return 0, false
}
