package numa

import (
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/checked"
)

// An allocator builds the Allocation of one request, one container at a time.
type allocator struct {
	host    *Host
	request *Request
	result  *Allocation

	candidates      gpu.Set // the NUMA nodes that may be chosen
	requiredDevices gpu.Set // the chosen NUMA nodes must include these devices
	isCheckOnly     bool    // the caller does not read result

	// What init containers hold and later containers may take over.
	reusable        [MaxResources]Amounts
	reusableDevices gpu.Set
}

// allocateRequest fills a.result and reports whether the request fits. Like the kubelet, it does
// not backtrack when a later container does not fit.
func (a *allocator) allocateRequest() bool {
	h, r := a.host, a.request
	*a.result = Allocation{}
	if !h.alignsEachContainer(r) {
		return a.allocateContainer(&r.Total)
	}
	a.isCheckOnly = false
	for i := range r.Containers {
		if !a.allocateContainer(&r.Containers[i]) {
			return false
		}
	}
	// The request's minimum link quality applies to the devices of all containers together.
	return !h.AlignsDevices || h.SkipDevices || h.GPUs.Allows(r.GPU, a.result.Devices)
}

func (a *allocator) allocateContainer(c *Container) bool {
	h, resources := a.host, a.alignedResources(c)
	if resources == 0 && !a.needsDevices(c) {
		return true
	}
	width := a.findRequiredWidth(c, resources)
	if width == 0 {
		return false
	}
	hasGroups := h.Policy != BestFit && resources&a.request.Memory != 0
	var best gpu.Set
	var bestScore int64
	for nodes := gpu.Set(1)<<width - 1; nodes <= a.candidates; nodes = nextSet(nodes) {
		switch {
		case nodes&^a.candidates != 0, a.requiredDevices&^h.DevicesOf(nodes) != 0:
		case hasGroups && (!h.Groups.allowsSet(nodes) || !a.result.Groups.allowsSet(nodes)):
		case !a.hasAmounts(c, nodes) || !a.hasDevices(c, nodes):
		case width > 1 && c == &a.request.Total && h.allocatesEachContainer(a.request):
			return a.takePod(nodes)
		case a.isCheckOnly:
			return true
		case h.Policy != BestFit: // the kubelet takes the numerically lowest set
			a.takeContainer(c, nodes)
			return true
		default:
			if score := a.scoreFree(nodes); best == 0 || score < bestScore {
				best, bestScore = nodes, score
			}
		}
	}
	if best != 0 {
		a.takeContainer(c, best)
	}
	return best != 0
}

// takePod adds a request that is aligned as a whole to several NUMA nodes, and reports whether
// the kubelet admits it. The kubelet still allocates one container at a time.
func (a *allocator) takePod(nodes gpu.Set) bool {
	for _, c := range a.request.Containers {
		// The Memory Manager overlooks reusable memory here. If the rest is too little, it
		// requires that the container alone needs as many NUMA nodes as the pod.
		memory := a.alignedResources(&c) & a.request.Memory
		for resource := range memory.All() {
			if a.sumFree(resource, nodes) < c.Amounts[resource] && a.findMinWidth(&c, memory, false) != nodes.Len() {
				return false
			}
		}
		c.GPUs = 0 // they are chosen together, for the links between them
		a.takeContainer(&c, nodes)
	}
	a.takeContainer(&Container{GPUs: a.request.Total.GPUs}, nodes)
	return true
}

// nextSet returns the next larger set with as many members as nodes (Gosper's hack).
func nextSet(nodes gpu.Set) gpu.Set {
	lowest := nodes & -nodes
	carried := nodes + lowest
	return carried | (carried^nodes)>>2/lowest
}

// alignedResources returns the resource indexes that the host aligns and c requests.
func (a *allocator) alignedResources(c *Container) (resources gpu.Set) {
	for resource := range a.host.Aligned.All() {
		if c.Amounts[resource] > 0 {
			resources |= 1 << resource
		}
	}
	return resources
}

func (a *allocator) needsDevices(c *Container) bool { return a.host.AlignsDevices && c.GPUs > 0 }

// findRequiredWidth returns the number of NUMA nodes that c must get, or 0 if the policy rejects
// c. The kubelet admits a container only if its managers agree on the minimal width: the Memory
// Manager for all kinds of memory together, and the others for each resource.
func (a *allocator) findRequiredWidth(c *Container, resources gpu.Set) int {
	h, r := a.host, a.request
	switch {
	case h.Policy == BestFit && r.NodeCount > 0:
		return r.NodeCount
	case h.Policy == BestFit:
		return a.findMinWidth(c, resources, a.needsDevices(c))
	case r.NodeCount > 1:
		return 0
	case h.Policy == SingleNode || r.NodeCount == 1:
		return 1
	}
	var widths gpu.Set
	if memory := resources & r.Memory; memory != 0 {
		widths |= 1 << a.findMinWidth(c, memory, false)
	}
	for resource := range (resources &^ r.Memory).All() {
		widths |= 1 << a.findMinWidth(c, 1<<resource, false)
	}
	if a.needsDevices(c) {
		widths |= 1 << a.findMinWidth(c, 0, true)
	}
	if widths.Len() > 1 {
		return 0
	}
	return (widths - 1).Len()
}

// findMinWidth returns the fewest NUMA nodes that could hold the given resources of c on an empty
// host, with c's devices if withDevices is true. If none could, it returns the node count.
func (a *allocator) findMinWidth(c *Container, resources gpu.Set, withDevices bool) int {
	h := a.host
	for width := 1; width < h.NodeCount; width++ {
		for nodes := gpu.Set(1)<<width - 1; nodes <= h.AllNodes(); nodes = nextSet(nodes) {
			fits := !withDevices || h.DevicesOf(nodes).Len() >= c.GPUs
			for resource := range resources.All() {
				fits = fits && h.Size[resource].sumOver(nodes) >= c.Amounts[resource]
			}
			if fits {
				return width
			}
		}
	}
	return h.NodeCount
}

// freeAmount returns what node has free of resource after the earlier containers.
func (a *allocator) freeAmount(resource, node int) int64 {
	return max(a.host.Free[resource][node], a.result.Amounts[resource][node]) - a.result.Amounts[resource][node]
}

func (a *allocator) sumFree(resource int, nodes gpu.Set) (sum int64) {
	for node := range nodes.All() {
		sum = checked.Sum(sum, a.freeAmount(resource, node))
	}
	return sum
}

func (a *allocator) hasAmounts(c *Container, nodes gpu.Set) bool {
	r := a.request
	for resource := range a.alignedResources(c).All() {
		amount, reusable := c.Amounts[resource], &a.reusable[resource]
		if r.NodeCount > 1 {
			if nodes&^a.host.Free[resource].AtLeast(Share(amount, nodes.Len()), MaxNodes) != 0 {
				return false
			}
			continue
		}
		// The CPU and Device Managers offer only sets that include all that is reusable.
		if !r.Memory.Has(resource) && reusable.AtLeast(1, a.host.NodeCount)&^nodes != 0 {
			return false
		}
		if checked.Sum(reusable.sumOver(nodes), a.sumFree(resource, nodes)) < amount {
			return false
		}
	}
	return true
}

// prepareDevices sets request and pool to the devices that c needs beyond the reusable ones, and
// to those of nodes that no earlier container took. It reports whether c needs any.
func (a *allocator) prepareDevices(c *Container, nodes gpu.Set, request *gpu.Request, pool *gpu.State) bool {
	*request, *pool = *a.request.GPU, a.host.GPUs
	devices := a.listDevices(nodes)
	if limit := a.request.deviceLimit(); limit > 0 {
		devices = 0
		for node := range nodes.All() {
			devices |= a.chooseDevicesOn(node, limit)
		}
	}
	restrictDevices(pool, devices)
	missing := c.GPUs - a.reusableDevices.Len()
	if missing != a.request.Total.GPUs {
		request.Count, request.Include = missing, 0
	}
	return missing > 0
}

// listDevices returns the devices of nodes that neither unknown work nor an earlier container holds.
func (a *allocator) listDevices(nodes gpu.Set) gpu.Set {
	return a.host.DevicesOf(nodes) &^ a.host.UsedDevices &^ a.result.Devices.Devices
}

// chooseDevicesOn returns the best whole devices of one NUMA node, as many as it has up to limit.
func (a *allocator) chooseDevicesOn(node, limit int) gpu.Set {
	request, pool, devices := *a.request.GPU, a.host.GPUs, a.listDevices(1<<node)
	restrictDevices(&pool, devices)
	request.Include &= devices
	for request.Count = limit; request.Count > 0; request.Count-- {
		if grant, ok := pool.Choose(&request); ok {
			return grant.Devices
		}
	}
	return 0
}

// restrictDevices marks the other devices of pool as unhealthy, so that it chooses among devices.
func restrictDevices(pool *gpu.State, devices gpu.Set) {
	d := pool.Devices()
	d.Unhealthy |= (1<<d.Count - 1) &^ devices
	_ = pool.Configure(d) // only the health differs from a valid configuration
}

func (a *allocator) hasDevices(c *Container, nodes gpu.Set) bool {
	if !a.needsDevices(c) || a.host.SkipDevices {
		return true
	}
	idleCount := (a.listDevices(nodes) & a.host.GPUs.Idle()).Len() + a.reusableDevices.Len()
	if a.reusableDevices&^a.host.DevicesOf(nodes) != 0 || a.request.GPU.Count > 0 && idleCount < c.GPUs {
		return false
	}
	var request gpu.Request
	var pool gpu.State
	return !a.prepareDevices(c, nodes, &request, &pool) || pool.Fits(&request)
}

// scoreFree sums the free fractions of nodes, over the aligned resources and the devices. Each
// fraction is of the host's largest NUMA node. Idle devices count even for a request without
// devices, which therefore prefers the NUMA nodes that have none.
func (a *allocator) scoreFree(nodes gpu.Set) (score int64) {
	const one = 1 << 20
	h := a.host
	for resource := range h.Aligned.All() {
		if largest := slices.Max(h.Size[resource][:]); largest > 0 {
			for node := range nodes.All() {
				score += checked.Scale(max(h.Free[resource][node], 0), largest, one)
			}
		}
	}
	if idle := h.GPUs.Idle() & h.DevicesOf(nodes); idle != 0 {
		largest := 0
		for _, devices := range h.Devices {
			largest = max(largest, devices.Len())
		}
		score += int64(idle.Len()) * (one / int64(largest))
	}
	return score
}

// takeContainer adds the amounts and devices of c on nodes to a.result, whether or not they fit.
func (a *allocator) takeContainer(c *Container, nodes gpu.Set) {
	resources := a.alignedResources(c)
	a.result.Nodes |= nodes
	if resources&a.request.Memory != 0 {
		a.result.Groups.Add(nodes)
	}
	for resource := range resources.All() {
		a.takeAmount(c, resource, nodes)
	}
	if !a.needsDevices(c) {
		return
	}
	var request gpu.Request
	var pool gpu.State
	if a.prepareDevices(c, nodes, &request, &pool) {
		chosen := pool.Force(&request)
		a.reusableDevices |= chosen.Devices
		chosen.Devices |= a.result.Devices.Devices
		a.result.Devices = chosen
	}
	for taken := 0; !c.Init && taken < c.GPUs; taken++ {
		a.reusableDevices &= a.reusableDevices - 1
	}
}

// takeAmount distributes c's amount of resource over nodes. Unless the request is split evenly, it
// follows the kubelet's CPU Manager: first the idle NUMA nodes that the amount fills, and then
// those with the least free. The CPU Manager counts what is reusable as free, whereas the other
// managers take it first.
func (a *allocator) takeAmount(c *Container, resource int, nodes gpu.Set) {
	amount, held, reusable := c.Amounts[resource], &a.result.Amounts[resource], &a.reusable[resource]
	if a.request.NodeCount > 1 {
		for node := range nodes.All() {
			held[node] = Share(amount, nodes.Len())
		}
		return
	}
	var taken, available Amounts
	for node := range nodes.All() {
		available[node] = a.freeAmount(resource, node)
		if a.request.CPU.Has(resource) {
			available[node] += reusable[node]
		} else {
			taken[node] = min(amount, reusable[node])
			amount -= taken[node]
		}
	}
	for remaining := nodes; amount > 0; {
		next, nextIsFilled := -1, false
		for node := range remaining.All() {
			isFilled := available[node] == a.host.Size[resource][node] && available[node] <= amount
			if next < 0 || isFilled && !nextIsFilled || isFilled == nextIsFilled && available[node] < available[next] {
				next, nextIsFilled = node, isFilled
			}
		}
		part := min(amount, available[next])
		if remaining &^= 1 << next; remaining == 0 {
			part = amount // a forced request overcommits the last NUMA node
		}
		taken[next] += part
		amount -= part
	}
	for node := range nodes.All() {
		reused := min(taken[node], reusable[node])
		held[node] += taken[node] - reused
		if reusable[node] -= reused; c.Init {
			reusable[node] += taken[node]
		}
	}
}
