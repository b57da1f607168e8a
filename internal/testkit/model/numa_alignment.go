package model

import (
	"cmp"
	"maps"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
)

// An alignment is the NUMA allocation of one request, built one container at a time.
type alignment struct {
	node    *Node
	request *fit.Request

	nodes           gpu.Set
	held, reusable  NUMAAmounts
	groups          []gpu.Set
	devices         gpu.Grant
	reusableDevices gpu.Set
}

func (n *Node) newAlignment(r *fit.Request) *alignment {
	return &alignment{node: n, request: r, held: NUMAAmounts{}, reusable: NUMAAmounts{}}
}

// listedPart returns the part of c that the node aligns.
func (a *alignment) listedPart(c fit.NUMAContainer) fit.NUMAContainer {
	c.Resources = maps.Clone(c.Resources)
	maps.DeleteFunc(c.Resources, func(resource string, _ int64) bool { return !a.node.alignsResource(resource) })
	if a.node.devicesOf(0xff) == 0 || DeviceResource(a.request) != a.node.DeviceResource() {
		c.GPUs = 0
	}
	return c
}

func (a *alignment) listedPeak() fit.NUMAContainer {
	_, peak := alignedContainers(a.request)
	return a.listedPart(peak)
}

func (a *alignment) hasContainers() bool {
	return a.node.isKubelet() && len(a.request.NUMA.Containers) > 1
}

func (a *alignment) isPerContainer() bool { return a.hasContainers() && a.node.NUMA.PerContainer }

// minWidth returns the fewest NUMA nodes that hold amounts and deviceCount on an empty machine.
func (n *Node) minWidth(amounts fit.Resources, deviceCount int) int {
	width := len(n.NUMA.Nodes)
	for nodes := gpu.Set(1); nodes < 1<<len(n.NUMA.Nodes); nodes++ {
		fits := n.devicesOf(nodes).Len() >= deviceCount
		for resource, amount := range amounts {
			for node := range nodes.All() {
				_, size := n.numaCapacity(resource, node)
				amount -= size
			}
			fits = fits && amount <= 0
		}
		if fits {
			width = min(width, nodes.Len())
		}
	}
	return width
}

// requiredWidths returns the number of NUMA nodes that each party requires c to get.
func (a *alignment) requiredWidths(c fit.NUMAContainer) (widths []int) {
	n, count := a.node, a.request.NUMA.NodeCount
	switch {
	case !n.isKubelet():
		return []int{cmp.Or(count, n.minWidth(c.Resources, c.GPUs))}
	case count > 1:
		return []int{0}
	case count == 1 || n.NUMA.Policy == fit.NUMASingleNode:
		widths = []int{1}
	}
	memory := fit.Resources{}
	for resource, amount := range c.Resources {
		if isMemory(resource) {
			memory[resource] = amount
		} else {
			widths = append(widths, n.minWidth(fit.Resources{resource: amount}, 0))
		}
	}
	if len(memory) > 0 {
		widths = append(widths, n.minWidth(memory, 0))
	}
	if c.GPUs > 0 {
		widths = append(widths, n.minWidth(nil, c.GPUs))
	}
	return widths
}

func (a *alignment) freeAmount(resource string, node int) int64 {
	return max(a.node.NUMAFree(resource, node)-a.held[resource][node], 0)
}

// deviceLimit returns the most devices that one NUMA node may provide.
func (a *alignment) deviceLimit() int {
	if count := a.request.GPU.Count; count > 0 && a.request.NUMA.NodeCount > 1 && a.listedPeak().GPUs > 0 {
		return int(divideUp(int64(count), a.request.NUMA.NodeCount))
	}
	return gpu.MaxDevices
}

// devicePool returns the devices of nodes that are still free, and what c needs of them, or nil.
func (a *alignment) devicePool(c fit.NUMAContainer, nodes gpu.Set) (*gpu.State, *gpu.Request) {
	restrict := func(devices gpu.Set) *gpu.State {
		host := *a.node
		host.GPUs.Unhealthy |= (1<<host.GPUs.Count - 1) &^ (devices &^ a.node.usedDevices() &^ a.devices.Devices)
		return host.Devices()
	}
	devices := a.node.devicesOf(nodes)
	if a.deviceLimit() < gpu.MaxDevices {
		devices = 0
		for node := range nodes.All() {
			var largest gpu.Set
			part, own := a.request.GPU, a.node.devicesOf(1<<node)&^a.node.usedDevices()
			part.Include &= own
			for part.Count = 1; part.Count <= a.deviceLimit(); part.Count++ {
				if grant, ok := restrict(own).Choose(&part); ok {
					largest = grant.Devices
				}
			}
			devices |= largest
		}
	}
	request, missing := a.request.GPU, c.GPUs-a.reusableDevices.Len()
	if missing <= 0 {
		return nil, nil
	}
	if missing < a.listedPeak().GPUs {
		request.Count, request.Include = missing, 0
	}
	return restrict(devices), &request
}

func (a *alignment) hasCapacity(c fit.NUMAContainer, nodes gpu.Set) bool {
	for resource, amount := range c.Resources {
		available := int64(0)
		for node, reusable := range a.reusable[resource] {
			switch {
			case !nodes.Has(node) && reusable > 0 && !isMemory(resource):
				return false
			case !nodes.Has(node):
			case a.request.NUMA.NodeCount > 1 && a.freeAmount(resource, node) < divideUp(amount, nodes.Len()):
				return false
			default:
				available += a.freeAmount(resource, node) + reusable
			}
		}
		if available < amount {
			return false
		}
	}
	if c.GPUs == 0 || !ChecksDevices(a.request) {
		return true
	}
	pool, request := a.devicePool(c, nodes)
	return a.reusableDevices&^a.node.devicesOf(nodes) == 0 && (request == nil || pool.Fits(request))
}

func hasMemory(c fit.NUMAContainer) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(c.Resources)), isMemory)
}

// scoreFree returns the best-fit score of nodes. Lower is better.
func (a *alignment) scoreFree(nodes gpu.Set) (score int64) {
	n, mostDevices := a.node, 1
	for resource := range a.listedPeak().Resources {
		largest := int64(1)
		for node := range n.NUMA.Nodes {
			_, size := n.numaCapacity(resource, node)
			largest = max(largest, size)
		}
		for node := range nodes.All() {
			score += a.freeAmount(resource, node) << 20 / largest
		}
	}
	for _, z := range n.NUMA.Nodes {
		mostDevices = max(mostDevices, z.GPUs.Len())
	}
	return score + int64((n.Devices().Idle()&n.devicesOf(nodes)).Len()*(1<<20/mostDevices))
}

// allocateRequest aligns each container to a set of NUMA nodes that accept returns true for.
func (a *alignment) allocateRequest(accept func(gpu.Set) bool) bool {
	containers, peak := alignedContainers(a.request)
	if !a.isPerContainer() {
		containers = []fit.NUMAContainer{peak}
	}
	for _, c := range containers {
		if c = a.listedPart(c); len(c.Resources) == 0 && c.GPUs == 0 {
			continue
		}
		var valid []gpu.Set
		widths, groups := a.requiredWidths(c), append(a.node.memoryGroups(), a.groups...)
		for nodes := gpu.Set(1); nodes < 1<<len(a.node.NUMA.Nodes); nodes++ {
			splitsGroup := slices.ContainsFunc(groups, func(g gpu.Set) bool { return g&nodes != 0 && g != nodes })
			if slices.Min(widths) == nodes.Len() && slices.Max(widths) == nodes.Len() && accept(nodes) &&
				(!a.node.isKubelet() || !hasMemory(c) || !splitsGroup) && a.hasCapacity(c, nodes) {
				valid = append(valid, nodes)
			}
		}
		if len(valid) == 0 {
			return false
		}
		if !a.node.isKubelet() {
			slices.SortStableFunc(valid, func(x, y gpu.Set) int { return cmp.Compare(a.scoreFree(x), a.scoreFree(y)) })
		}
		if a.hasContainers() && !a.isPerContainer() {
			return a.takePod(valid[0])
		}
		a.takeContainer(c, valid[0])
	}
	return !a.isPerContainer() || a.listedPeak().GPUs == 0 || !ChecksDevices(a.request) || a.node.Devices().Allows(&a.request.GPU, a.devices)
}

// takePod allocates each container on nodes. It fails if one needs reusable memory, and alone
// would fit fewer NUMA nodes.
func (a *alignment) takePod(nodes gpu.Set) bool {
	containers, _ := alignedContainers(a.request)
	for _, c := range containers {
		c = a.listedPart(c)
		memory := maps.Clone(c.Resources)
		maps.DeleteFunc(memory, func(resource string, _ int64) bool { return !isMemory(resource) })
		for resource, missing := range memory {
			for node := range nodes.All() {
				missing -= a.freeAmount(resource, node)
			}
			if missing > 0 && a.node.minWidth(memory, 0) < nodes.Len() {
				return false
			}
		}
		c.GPUs = 0
		a.takeContainer(c, nodes)
	}
	a.takeContainer(fit.NUMAContainer{GPUs: a.listedPeak().GPUs}, nodes)
	return true
}

func (a *alignment) takeContainer(c fit.NUMAContainer, nodes gpu.Set) {
	a.nodes |= nodes
	if hasMemory(c) {
		a.groups = append(a.groups, nodes)
	}
	for resource, amount := range c.Resources {
		order := slices.Collect(nodes.All())
		var returned [8]int64 // reusable CPUs, which are free to this container
		for _, node := range order {
			if resource == "cpu" {
				returned[node] = a.reusable[resource][node]
				a.held.addAmount(resource, node, -returned[node])
				a.reusable.addAmount(resource, node, -returned[node])
			}
			reused := min(amount, a.reusable[resource][node])
			if amount -= reused; !c.Init {
				a.reusable.addAmount(resource, node, -reused)
			}
		}
		for amount > 0 {
			node := slices.MinFunc(order, func(x, y int) int {
				return slices.Compare(a.takeOrder(resource, x, amount), a.takeOrder(resource, y, amount))
			})
			order = slices.DeleteFunc(order, func(other int) bool { return other == node })
			taken := amount
			if len(order) > 0 {
				taken = min(amount, a.freeAmount(resource, node))
			}
			a.held.addAmount(resource, node, taken)
			if amount -= taken; c.Init {
				a.reusable.addAmount(resource, node, taken)
			}
			returned[node] -= min(returned[node], taken)
		}
		for node, unused := range returned {
			a.held.addAmount(resource, node, unused)
			a.reusable.addAmount(resource, node, unused)
		}
	}
	if pool, request := a.devicePool(c, nodes); request != nil {
		earlier := a.devices.Devices
		a.devices = pool.Force(request)
		a.reusableDevices |= a.devices.Devices
		a.devices.Devices |= earlier
	}
	for i, device := range slices.Collect(a.reusableDevices.All()) {
		if !c.Init && i < c.GPUs {
			a.reusableDevices &^= 1 << device
		}
	}
}

// takeOrder returns a sort key: idle NUMA nodes that amount fills come first, then the fullest.
func (a *alignment) takeOrder(resource string, node int, amount int64) []int64 {
	free := a.freeAmount(resource, node)
	if _, size := a.node.numaCapacity(resource, node); free == size && free <= amount {
		return []int64{0, free}
	}
	return []int64{1, free}
}

// alignRequest returns the alignment of r with the NUMA nodes and devices of choice, or nil.
func (n *Node) alignRequest(r *fit.Request, choice gpu.Grant) *alignment {
	a := n.newAlignment(r)
	if slices.ContainsFunc(n.NUMA.Nodes, func(z fit.NUMANode) bool { return (z.GPUs & choice.Devices).Len() > a.deviceLimit() }) {
		return nil
	}
	accept := func(nodes gpu.Set) bool {
		return (choice.NUMANodes() == 0 || nodes == choice.NUMANodes()) && (a.listedPeak().GPUs == 0 || choice.Devices&^(n.devicesOf(nodes)&^n.usedDevices()) == 0)
	}
	if !a.allocateRequest(func(nodes gpu.Set) bool { return n.isKubelet() || accept(nodes) }) || !accept(a.nodes) {
		return nil
	}
	return a
}

// forceAlignment is alignRequest for a request that is already running.
func (n *Node) forceAlignment(r *fit.Request, choice gpu.Grant) *alignment {
	a, nodes := n.newAlignment(r), choice.NUMANodes()
	peak := a.listedPeak()
	if nodes == 0 {
		if fitting := n.alignRequest(r, choice); fitting != nil {
			return fitting
		}
		var order []int
		for node, z := range n.NUMA.Nodes {
			order = append(order, node)
			if peak.GPUs > 0 && z.GPUs&choice.Devices != 0 {
				nodes |= 1 << node
			}
		}
		slices.SortStableFunc(order, func(x, y int) int { return cmp.Compare(a.scoreFree(1<<y), a.scoreFree(1<<x)) })
		for _, node := range order {
			if nodes.Len() < cmp.Or(r.NUMA.NodeCount, n.minWidth(peak.Resources, peak.GPUs)) {
				nodes |= 1 << node
			}
		}
	} else if a.hasContainers() && a.allocateRequest(func(s gpu.Set) bool { return s&^nodes == 0 }) && a.nodes == nodes {
		return a
	}
	a = n.newAlignment(r)
	a.takeContainer(peak, nodes)
	return a
}

// keepsNUMANodes reports whether p stays on its NUMA nodes when it is resized to r.
func (p *Placement) keepsNUMANodes(r *fit.Request) bool {
	return HasNUMA(r) && r.NUMA.NodeCount == p.Request.NUMA.NodeCount && p.GPUs != p.GPUs.WithNUMANodes(0)
}

// admitsResize reports whether the NUMA nodes of n, from which p was released, admit r in its place.
func (n *Node) admitsResize(p *Placement, r *fit.Request) bool {
	switch {
	case !HasNUMA(r) || !ruleApplies(r, fit.RuleNUMA) || len(n.NUMA.Nodes) == 0:
		return true
	case !p.keepsNUMANodes(r):
		return n.alignRequest(r, gpu.Grant{}) != nil
	}
	_, next := alignedContainers(r)
	_, previous := alignedContainers(p.Request)
	grows := next.GPUs > 0 && (previous.GPUs == 0 || !isDeviceRequestWithin(r, p.Request))
	for resource, amount := range next.Resources {
		grows = grows || divideUp(amount, max(r.NUMA.NodeCount, 1)) > divideUp(previous.Resources[resource], max(r.NUMA.NodeCount, 1))
	}
	a := n.newAlignment(r)
	return !grows || !p.GPUs.HasUnknownNUMANodes() && a.hasCapacity(a.listedPeak(), p.GPUs.NUMANodes())
}
