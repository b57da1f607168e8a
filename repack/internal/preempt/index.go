package preempt

import (
	"cmp"
	"math"
	"slices"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
)

// maxTracked bounds the index's memory if requests keep naming new resources. Typical requests name
// three or four.
const maxTracked = 16

// Every node gets storage for as many placements as the fullest node has, so that nothing is
// allocated when placements move. maxReservedPlacements is just above Kubernetes' default limit of
// 110, and keeps one very large node from setting the size for all.
const maxReservedPlacements = 128

// An index caches the caller's Item for each placement, and prefix sums for each node. It reads the
// cluster's change log, and recomputes only the nodes that changed.
type index struct {
	describe func(placement int) (Item, error)
	byCost   bool

	entries   []entry             // by placement
	nodes     []nodeIndex         // by node
	minVictim []victimSummary     // by node: a lower bound on any single victim
	summaries [][]resourceSummary // by tracked resource, and then by node
	tracked   []int               // the resources that have sums
	reserved  int                 // how many placements every node has storage for

	names containers.InternTable[containers.String] // of groups; each member holds a reference
	first []int32                                   // by group: the first member of its linked list

	current                      bool // false if every node must be read again
	invalidated                  state.ChangeLog
	invalidatedCursor, logCursor uint64 // positions in invalidated and in the cluster's change log
	dirty                        bitset.Set
}

// A victimSummary and a resourceSummary describe a node in a few bytes, so that most nodes are
// ruled out without reading their sums.
type (
	victimSummary   struct{ priority, started, cost int64 }
	resourceSummary struct{ terminating, largest int64 }
)

type entry struct {
	Item
	terminating       bool
	group, next, prev int32 // None outside a group
}

// A nodeIndex lists a node's placements: first the candidate victims in ascending importance, then
// the terminating and protected placements.
type nodeIndex struct {
	placements []int32
	candidates int
	grouped    bool // some candidate is in a group

	// tables holds several tables in one slice, so that a node occupies few cache lines. With n
	// candidates, they are: n priorities; n start times; n prefix sums of the costs, in ascending
	// order of cost; n costs; and a resourceSums for each tracked resource.
	tables []int64
}

func (n *nodeIndex) priorities() []int64 { return n.tables[:n.candidates] }
func (n *nodeIndex) startTimes() []int64 { return n.tables[n.candidates : 2*n.candidates] }
func (n *nodeIndex) costSums() []int64   { return n.tables[2*n.candidates : 3*n.candidates] }
func (n *nodeIndex) costs() []int64      { return n.tables[3*n.candidates : 4*n.candidates] }

// A resourceSums holds the fields below. Element freedAt+i is the amount that is freed once the
// terminating placements and the first i candidates are removed.
type resourceSums []int64

const (
	largestAt   = iota // the largest amount that one candidate holds
	smallestAt         // the smallest nonzero amount
	holdersAt          // the number of candidates that hold a nonzero amount
	bestCostAt         // the cost of the candidate with the lowest cost per unit
	bestFreesAt        // the amount that this candidate holds
	freedAt
)

func (n *nodeIndex) resourceSums(slot int) resourceSums {
	size := freedAt + n.candidates + 1
	return n.tables[4*n.candidates+slot*size:][:size]
}

// trackResources ensures that the index has sums for the resources that s needs.
func (x *index) trackResources(s *state.Shape) {
	for _, need := range s.CheckedAmounts {
		if slices.Contains(x.tracked, need.Resource) {
			continue
		}
		if len(x.tracked) == maxTracked {
			x.tracked = slices.Delete(x.tracked, 0, 1)
		}
		x.tracked, x.current = append(x.tracked, need.Resource), false
	}
}

// syncWithCluster updates the index from c. After an error, the next call rebuilds it.
func (x *index) syncWithCluster(c *state.Cluster) error {
	log := c.ChangeLog()
	containers.Extend(&x.nodes, c.NodeSpan(), nodeIndex{})
	containers.Extend(&x.minVictim, c.NodeSpan(), victimSummary{})
	containers.Resize(&x.summaries, len(x.tracked))
	for slot := range x.summaries {
		containers.Extend(&x.summaries[slot], c.NodeSpan(), resourceSummary{})
	}
	containers.Extend(&x.entries, c.PlacementSpan(), entry{})
	x.dirty.Reset(bitset.Words(len(x.nodes)))
	if x.current && log.Covers(x.logCursor) && x.invalidated.Covers(x.invalidatedCursor) {
		x.markFrom(log, x.logCursor)
		x.markFrom(&x.invalidated, x.invalidatedCursor)
	} else {
		for node := range x.nodes {
			x.dirty.Add(node)
		}
		for node := range c.LiveNodes().All() {
			x.reserved = max(x.reserved, min(c.PlacementCountOn(node), maxReservedPlacements))
		}
	}
	x.logCursor, x.invalidatedCursor, x.current = log.Position(), x.invalidated.Position(), false

	// A placement index may have been reused on another node, so all old entries are removed before
	// any new one is added.
	for node := range x.dirty.All() {
		n := &x.nodes[node]
		for _, p := range n.placements {
			x.removeEntry(p)
		}
		n.placements = n.placements[:0]
	}
	x.dirty.And(c.LiveNodes())
	for node := range x.dirty.All() {
		if err := x.readNode(c, node); err != nil {
			return err
		}
	}
	x.current = true
	return nil
}

func (x *index) markFrom(log *state.ChangeLog, position uint64) {
	for ; position < log.Position(); position++ {
		if node := log.At(position); node < len(x.nodes) {
			x.dirty.Add(node)
		}
	}
}

func (x *index) readNode(c *state.Cluster, node int) error {
	n := &x.nodes[node]
	n.candidates, n.grouped = 0, false
	n.placements = slices.Grow(n.placements, x.reserved)
	n.tables = slices.Grow(n.tables[:0], x.tableSize(x.reserved))
	for p := range c.PlacementsOn(node) {
		item, err := x.describe(p)
		if err != nil {
			return err
		}
		e := &x.entries[p]
		*e = entry{Item: item, terminating: c.ShapeOf(p).Spec.Relations.Terminating, group: state.None}
		n.placements = append(n.placements, int32(p))
		if item.Group != "" && !e.terminating {
			x.joinGroup(int32(p))
		}
		if e.isCandidate() {
			n.candidates++
			n.grouped = n.grouped || item.Group != ""
		}
	}
	slices.SortFunc(n.placements, func(p, q int32) int {
		a, b := &x.entries[p], &x.entries[q]
		if a.isCandidate() != b.isCandidate() {
			if a.isCandidate() {
				return -1
			}
			return 1
		}
		return cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(b.Started, a.Started), cmp.Compare(q, p))
	})
	x.computeTables(c, node)
	return nil
}

func (e *entry) isCandidate() bool { return !e.Protected && !e.terminating }

// tableSize returns the length of nodeIndex.tables for the given number of candidates.
func (x *index) tableSize(candidates int) int {
	return 4*candidates + len(x.tracked)*(freedAt+candidates+1)
}

// computeTables fills the tables and summaries of node.
func (x *index) computeTables(c *state.Cluster, node int) {
	n := &x.nodes[node]
	containers.Resize(&n.tables, x.tableSize(n.candidates))
	candidates, costs := n.placements[:n.candidates], n.costSums()
	m := victimSummary{priority: math.MaxInt64, started: math.MinInt64, cost: math.MaxInt64}
	for i, p := range candidates {
		e := &x.entries[p]
		m = victimSummary{min(m.priority, e.Priority), max(m.started, e.Started), min(m.cost, e.Cost)}
		n.priorities()[i], n.startTimes()[i], costs[i] = e.Priority, e.Started, e.Cost
		n.costs()[i] = e.Cost
	}
	x.minVictim[node] = m
	if x.byCost {
		slices.Sort(costs)
		for i := 1; i < len(costs); i++ {
			costs[i] = checked.Sum(costs[i-1], costs[i])
		}
	}
	for slot, resource := range x.tracked {
		sums := n.resourceSums(slot)
		sums[largestAt], sums[bestCostAt], sums[bestFreesAt], sums[freedAt] = 0, math.MaxInt64, 1, 0
		sums[smallestAt], sums[holdersAt] = math.MaxInt64, 0
		for _, p := range n.placements[n.candidates:] {
			if x.entries[p].terminating {
				sums[freedAt] += c.AmountHeld(int(p), resource)
			}
		}
		for i, p := range candidates {
			held, cost := c.AmountHeld(int(p), resource), x.entries[p].Cost
			sums[freedAt+i+1], sums[largestAt] = sums[freedAt+i]+held, max(sums[largestAt], held)
			if held == 0 {
				continue
			}
			sums[smallestAt], sums[holdersAt] = min(sums[smallestAt], held), sums[holdersAt]+1
			if x.byCost && productLess(cost, sums[bestFreesAt], sums[bestCostAt], held) {
				sums[bestCostAt], sums[bestFreesAt] = cost, held
			}
		}
		x.summaries[slot][node] = resourceSummary{sums[freedAt], sums[largestAt]}
	}
}

// joinGroup links placement p into its group's list.
func (x *index) joinGroup(p int32) {
	e := &x.entries[p]
	group, fresh := x.names.Acquire(containers.String(e.Group))
	containers.Extend(&x.first, group+1, state.None)
	if fresh {
		x.first[group] = state.None
	}
	e.group, e.next, e.prev = int32(group), x.first[group], state.None
	if e.next != state.None {
		x.entries[e.next].prev = p
	}
	x.first[group] = p
}

// removeEntry clears the entry of p, and unlinks it from its group, if any.
func (x *index) removeEntry(p int32) {
	e := x.entries[p]
	x.entries[p] = entry{}
	if e.group == state.None {
		return
	}
	if e.prev == state.None {
		x.first[e.group] = e.next
	} else {
		x.entries[e.prev].next = e.next
	}
	if e.next != state.None {
		x.entries[e.next].prev = e.prev
	}
	x.names.Release(int(e.group))
}
