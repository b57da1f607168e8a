package timeline

import (
	"math"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/topology"
)

// A sweep yields, in ascending order, the start times at which some domain has enough slots for
// the members of one shape. It keeps each node's slots for a window that starts at the current
// time, and a heap with the next time at which each may change.
type sweep struct {
	shape    *state.Shape
	duration int64
	count    int      // members
	demands  []demand // a lower bound on what one copy needs

	slots      []int32 // by node
	events     []event // a min-heap
	eligible   bitset.Set
	unfiltered bitset.Set // Filter.Allow has not been called for the node
	scratch    state.Scratch

	domains, segmentDomains   domainIndex
	onlyDomain                int32   // that of the running members, or None
	segmentSize, segmentCount int64   // of the whole segments that the gang needs
	segments                  []int64 // by domain: the whole segments that fit
	hasCandidate              bool    // a domain with enough slots has gained one
}

// A demand is the amount that one copy needs of one column of a profile.
type demand struct {
	column    int
	amount    int64
	maxCopies int64   // whose total fits in an int64
	available []int64 // by node: added to the column; nil for columnIdle
}

type event struct {
	time int64
	node int
}

// A domainIndex maps nodes to the domains of one level, and sums their slots.
type domainIndex struct {
	level          string
	nodeGeneration state.Handle
	domains        []topology.Domain
	byNode         []int32
	slots          []int64
}

func (d *domainIndex) reset(c *state.Cluster, p *topology.Placer, level string) {
	if d.level != level || d.nodeGeneration != c.NodeGeneration() || len(d.byNode) != c.NodeSpan() {
		d.level, d.nodeGeneration = level, c.NodeGeneration()
		d.domains, _ = p.AppendDomains(d.domains[:0], level, fit.Shape{}) // the placer has validated level
		containers.Resize(&d.byNode, c.NodeSpan())
		for i, domain := range d.domains {
			for _, node := range domain.Nodes {
				d.byNode[node.Index()] = int32(i)
			}
		}
	}
	d.slots = containers.Zeroed(d.slots, len(d.domains))
}

// startSweep starts a sweep for count members of part, at the current time.
func (t *Timeline) startSweep(g topology.Gang, part *topology.Part, count int, duration int64) {
	c, w := t.cluster, &t.sweep
	s := c.Shape(state.Handle(part.Shape))
	w.shape, w.duration, w.count, w.hasCandidate, w.events = s, duration, count, false, w.events[:0]
	w.slots = containers.Zeroed(w.slots, c.NodeSpan())
	t.resetDomains(g, part)
	w.demands = w.demands[:0]
	if s.SkipRules&rule.Capacity == 0 {
		// Devices come first, because they are usually freed last.
		if s.GPUResource != state.None && s.GPU.Count > 0 {
			w.demands = append(w.demands, demand{columnIdle, int64(s.GPU.Count), never / int64(s.GPU.Count), nil})
		}
		for _, a := range slices.Backward(s.CheckedAmounts) {
			w.demands = append(w.demands, demand{columnFreed + t.profiles.indexOf(a.Resource), a.Value, never / a.Value, c.Column(a.Resource).Available})
		}
	}

	w.eligible.CopyFrom(c.LiveNodes())
	c.Restrict(w.eligible, (*state.NodeSet)(t.filter.Nodes))
	c.FilterByStaticRules(w.eligible, s, 0, &w.scratch)
	w.unfiltered.CopyFrom(w.eligible)
	checksDevices := s.GPUResource != state.None && s.SkipRules&rule.GPUs == 0
	for node := range w.eligible.All() {
		if checksDevices && (c.GPUResource(node) != s.GPUResource || !c.MatchesModel(s, node)) {
			continue
		}
		next := t.findTimeForCopies(node, 1)
		if next <= t.now {
			next = t.updateNode(node, t.now)
		}
		if next != never {
			w.events = append(w.events, event{next, node})
		}
	}
	for i := len(w.events)/2 - 1; i >= 0; i-- {
		siftDown(w.events, i)
	}
}

func (t *Timeline) resetDomains(g topology.Gang, part *topology.Part) {
	w, required := &t.sweep, g.Required
	isNarrower := slices.Index(t.levels, part.Within) > slices.Index(t.levels, required)
	if isNarrower && (part.Segment == 0 || part.Segment >= part.Count) && len(part.Survivors) == 0 {
		required, isNarrower = part.Within, false // the part is one segment
	}
	w.domains.reset(t.cluster, t.placer, required)
	w.onlyDomain, w.segmentSize, w.segmentCount = state.None, 0, 0
	for i := range g.Parts {
		for _, node := range g.Parts[i].Survivors {
			if node != (fit.NodeID{}) && required == g.Required {
				w.onlyDomain = w.domains.byNode[node.Index()]
			}
		}
	}
	if isNarrower && part.Segment > 0 && len(part.Survivors) == 0 {
		w.segmentSize, w.segmentCount = int64(part.Segment), int64(part.Count/part.Segment)
		w.segmentDomains.reset(t.cluster, t.placer, part.Within)
	}
	w.segments = containers.Zeroed(w.segments, len(w.domains.slots))
}

// findTimeForCopies returns the first time at which node's profile meets the demands of the given
// number of copies, ignoring reservations.
func (t *Timeline) findTimeForCopies(node int, copies int64) int64 {
	rows, length, offset := t.profileOf(node).rows, t.profiles.rowLength(), 0
	for i := range t.sweep.demands {
		d := &t.sweep.demands[i]
		if copies > d.maxCopies {
			return never
		}
		needed, available := copies*d.amount, int64(0)
		if d.available != nil {
			available = d.available[node]
		}
		for available+rows[offset+d.column] < needed {
			if offset += length; offset == len(rows) {
				return never
			}
		}
	}
	return rows[offset+columnTime]
}

// updateNode sets node's slots for a start at the given time, and returns the next time at which
// they may change.
func (t *Timeline) updateNode(node int, at int64) (next int64) {
	c, w, p, length := t.cluster, &t.sweep, t.profileOf(node), t.profiles.rowLength()
	offset, s := p.findRow(at, length), w.shape
	slots := int64(math.MaxInt32)
	if !t.reservedNodes.Has(node) && s.SkipRules&rule.Capacity == 0 &&
		(s.GPUResource == state.None || !s.HasDeviceConstraints && s.GPU.Count > 0 && c.UniformDeviceNodes(node/64)>>(node%64)&1 != 0) {
		for _, d := range w.demands {
			available := p.rows[offset+d.column]
			if d.available != nil {
				available += d.available[node]
			}
			slots = min(slots, max(available, 0)/d.amount)
		}
	} else {
		slots = int64(t.countSlots(s, node, newWindow(at, w.duration), w.count))
	}
	if slots > 0 && t.filter.Allow != nil && w.unfiltered.Has(node) {
		if w.unfiltered.Remove(node); !t.filter.Allow(fit.Shape(s.Handle), fit.NodeID(c.NodeHandle(node))) {
			return never
		}
	}
	w.setSlots(node, int32(slots))

	if next = never; offset+length < len(p.rows) && slots < int64(w.count) {
		next = max(p.rows[offset+length+columnTime], t.findTimeForCopies(node, slots+1))
	}
	for h := t.firstHold[node]; h != nil; h = h.next {
		if h.end > at {
			next = min(next, h.end)
		}
		// From this start on, the window overlaps h.
		if w.duration < h.start-at+1 {
			next = min(next, h.start-w.duration+1)
		}
	}
	return next
}

func (w *sweep) setSlots(node int, slots int32) {
	change, domain := int64(slots-w.slots[node]), w.domains.byNode[node]
	w.slots[node] = slots
	w.domains.slots[domain] += change
	if w.segmentSize > 0 {
		total := &w.segmentDomains.slots[w.segmentDomains.byNode[node]]
		w.segments[domain] += (*total+change)/w.segmentSize - *total/w.segmentSize
		*total += change
	}
	if change > 0 && w.domains.slots[domain] >= int64(w.count) && w.segments[domain] >= w.segmentCount && (w.onlyDomain == state.None || w.onlyDomain == domain) {
		w.hasCandidate = true
	}
}

// nextCandidate advances the sweep to the next time at which the gang may fit, and returns that
// time or never. The first call may return the current time.
func (t *Timeline) nextCandidate() int64 {
	w, at := &t.sweep, t.now
	for !w.hasCandidate {
		if len(w.events) == 0 {
			return never
		}
		for at = w.events[0].time; len(w.events) > 0 && w.events[0].time == at; siftDown(w.events, 0) {
			if w.events[0].time = t.updateNode(w.events[0].node, at); w.events[0].time == never {
				last := len(w.events) - 1
				w.events[0], w.events = w.events[last], w.events[:last]
			}
		}
	}
	w.hasCandidate = false
	return at
}

func siftDown(heap []event, i int) {
	for child := 2*i + 1; child < len(heap); i, child = child, 2*child+1 {
		if child+1 < len(heap) && heap[child+1].time < heap[child].time {
			child++
		}
		if heap[child].time >= heap[i].time {
			return
		}
		heap[i], heap[child] = heap[child], heap[i]
	}
}
