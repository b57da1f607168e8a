package lookahead

import (
	"cmp"
	"slices"
	"strings"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
)

// nodeSpecs records the parts of the node specs that the shapes of a mix depend on. Derived data
// then stays valid across any other update, such as a new label that no shape selects.
type nodeSpecs struct {
	resources      []int // the resources that the shapes request
	live           bitset.Set
	capacityHashes []uint64 // by node: a hash of its capacities in resources and in devices
	kindIndex      []int32  // by node: its index in kinds
	kinds          []deviceKind
	memorySizes    []int64 // the distinct GPU memory sizes; index 0 is 0, for unknown
	selectors      []selector

	order   []int32
	empty   gpu.State
	scratch state.Scratch
}

// A deviceKind represents the nodes that have identical devices, ignoring links.
type deviceKind struct {
	deviceSpec
	memoryIndex   int   // index in nodeSpecs.memorySizes
	uniformMemory int64 // the memory of every card, or 0 if that is unknown or varies, or with MIG
}

type deviceSpec struct {
	resource int
	gpu.Devices
}

const (
	// A node is compared with this many of the most recent kinds, so an older kind may be listed
	// twice.
	recentKinds = 32

	// Each memory size needs its own remainderTable. Further sizes are mapped to the nearest.
	maxMemorySizes = 9
)

// A selector represents the shapes that have the same node name, selectors and tolerations.
type selector struct {
	shape *state.Shape
	nodes bitset.Set // the nodes that those rules allow, including cordoned nodes
}

// readNodes rereads all nodes, and sets the fields of expected that depend on them.
func (ns *nodeSpecs) readNodes(c *state.Cluster, expected []expectedShape) {
	ns.resources, ns.order = ns.resources[:0], ns.order[:0]
	for i := range expected {
		ns.order = append(ns.order, int32(i))
		for _, a := range expected[i].CheckedAmounts {
			if !slices.Contains(ns.resources, a.Resource) {
				ns.resources = append(ns.resources, a.Resource)
			}
		}
	}
	ns.live.CopyFrom(c.LiveNodes())
	containers.Resize(&ns.capacityHashes, c.NodeSpan())
	for node := range ns.live.All() {
		ns.capacityHashes[node] = ns.hashCapacities(c, node)
	}
	ns.readKinds(c, slices.ContainsFunc(expected, func(e expectedShape) bool { return e.GPU.Memory > 0 }))
	for i := range expected {
		if e := &expected[i]; e.HasVariableAmount {
			e.share = ns.shareOnFirstKind(e)
		}
	}

	slices.SortFunc(ns.order, func(a, b int32) int { return compareSelectors(expected[a].Shape, expected[b].Shape) })
	ns.selectors = ns.selectors[:0]
	for _, i := range ns.order {
		e, last := &expected[i], len(ns.selectors)-1
		if last < 0 || compareSelectors(ns.selectors[last].shape, e.Shape) != 0 {
			last++
			containers.Resize(&ns.selectors, last+1)
			s := &ns.selectors[last]
			s.shape = e.Shape
			s.nodes.CopyFrom(ns.live)
			c.FilterByStaticRules(s.nodes, s.shape, rule.Cordon, &ns.scratch)
		}
		e.selected = ns.selectors[last].nodes
	}
}

func (ns *nodeSpecs) readKinds(c *state.Cluster, byMemory bool) {
	containers.Resize(&ns.kindIndex, c.NodeSpan())
	ns.kinds, ns.memorySizes = ns.kinds[:0], append(ns.memorySizes[:0], 0)
	noDevices := state.None // the kind of most nodes, which needs no comparison of specs
	for node := range ns.live.All() {
		hasDevices := c.GPUResource(node) != state.None || c.GPUs(node) != nil
		if !hasDevices && noDevices != state.None {
			ns.kindIndex[node] = int32(noDevices)
			continue
		}
		spec, from := readDeviceSpec(c, node), max(len(ns.kinds)-recentKinds, 0)
		i := slices.IndexFunc(ns.kinds[from:], func(k deviceKind) bool { return k.deviceSpec == spec })
		if i < 0 {
			kind := deviceKind{deviceSpec: spec, uniformMemory: ns.findUniformMemory(spec.Devices)}
			if byMemory {
				kind.memoryIndex = ns.findMemoryIndex(spec.Devices)
			}
			i, ns.kinds = len(ns.kinds)-from, append(ns.kinds, kind)
		}
		ns.kindIndex[node] = int32(from + i)
		if !hasDevices {
			noDevices = from + i
		}
	}
}

// emptyState returns the state of devices d with nothing allocated.
func (ns *nodeSpecs) emptyState(d gpu.Devices) *gpu.State {
	ns.empty = gpu.State{}
	_ = ns.empty.Configure(d) // cannot fail: the cluster validated d
	return &ns.empty
}

// findMemoryIndex returns the index in memorySizes for the largest card of d, adding the size if
// there is space.
func (ns *nodeSpecs) findMemoryIndex(d gpu.Devices) int {
	var size int64
	empty := ns.emptyState(d)
	for id := range d.Count {
		size = max(size, empty.FreeMemory(id))
	}
	if !slices.Contains(ns.memorySizes, size) && len(ns.memorySizes) < maxMemorySizes {
		ns.memorySizes = append(ns.memorySizes, size)
	}
	gap := func(a int64) int64 { return max(a-size, size-a) }
	return slices.Index(ns.memorySizes, slices.MinFunc(ns.memorySizes, func(a, b int64) int { return cmp.Compare(gap(a), gap(b)) }))
}

func (ns *nodeSpecs) findUniformMemory(d gpu.Devices) int64 {
	if d.Cards == nil || d.MIG != nil {
		return 0
	}
	empty := ns.emptyState(d)
	for id := range d.Count {
		if empty.FreeMemory(id) != empty.FreeMemory(0) {
			return 0
		}
	}
	return empty.FreeMemory(0)
}

func (ns *nodeSpecs) kindOf(node int) *deviceKind { return &ns.kinds[ns.kindIndex[node]] }

// memoryIndex returns the index in memorySizes of node's cards.
func (ns *nodeSpecs) memoryIndex(node int) int { return ns.kindOf(node).memoryIndex }

// amountOn returns the thousandths, at least 1, that s takes on empty devices of kind k, or 0 if s
// does not fit them.
func (ns *nodeSpecs) amountOn(s *state.Shape, k *deviceKind) int64 {
	if k.resource != s.GPUResource {
		return 0
	}
	r := s.GPU
	r.MinLink, r.MinNIC, r.MaxNUMA = 0, 0, 0
	if g, ok := ns.emptyState(k.Devices).Choose(&r); ok {
		return max(g.Amount(), 1)
	}
	return 0
}

// shareOnFirstKind returns the thousandths of one part of e, on the first device kind that it fits.
func (ns *nodeSpecs) shareOnFirstKind(e *expectedShape) int {
	for i := range ns.kinds {
		if amount := ns.amountOn(e.Shape, &ns.kinds[i]); amount > 0 {
			return min(max(int(amount)/e.parts, e.GPU.Share, 1), gpu.Whole)
		}
	}
	return 0
}

func compareSelectors(a, b *state.Shape) int {
	return cmp.Or(strings.Compare(a.SelectorKey, b.SelectorKey), cmp.Compare(a.SkipRules, b.SkipRules))
}

func (ns *nodeSpecs) hashCapacities(c *state.Cluster, node int) uint64 {
	devices := c.GPUResource(node)
	hash := uint64(devices)
	if devices != state.None {
		hash = containers.MixHash(hash, uint64(c.Column(devices).Capacity[node]))
	}
	for _, resource := range ns.resources {
		hash = containers.MixHash(hash, uint64(c.Column(resource).Capacity[node]))
	}
	return hash
}

func readDeviceSpec(c *state.Cluster, node int) deviceSpec {
	d := deviceSpec{resource: c.GPUResource(node)}
	if st := c.GPUs(node); st != nil {
		d.Devices = st.Devices()
	}
	if d.Links = nil; d.resource != state.None {
		d.Model = c.MatchIndex().Model(node)
	}
	return d
}

// hasChanged reports whether a node in the change log after position since differs from its
// recorded spec. Unless isNewGeneration is set, only capacities can have changed.
func (ns *nodeSpecs) hasChanged(c *state.Cluster, since uint64, isNewGeneration bool) bool {
	if len(ns.capacityHashes) != c.NodeSpan() {
		return true
	}
	for log := c.ChangeLog(); since < log.Position(); since++ {
		node := log.At(since)
		live := c.LiveNodes().Has(node)
		if live != ns.live.Has(node) || live && (ns.hashCapacities(c, node) != ns.capacityHashes[node] || isNewGeneration && ns.hasStaticChange(c, node)) {
			return true
		}
	}
	return false
}

func (ns *nodeSpecs) hasStaticChange(c *state.Cluster, node int) bool {
	const skip = rule.All&^rule.Static | rule.Cordon
	return readDeviceSpec(c, node) != ns.kindOf(node).deviceSpec || slices.ContainsFunc(ns.selectors, func(s selector) bool {
		return s.nodes.Has(node) != (c.Check(s.shape, node, skip) == 0)
	})
}
