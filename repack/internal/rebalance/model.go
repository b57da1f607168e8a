package rebalance

import (
	"cmp"
	"math"
	"slices"

	"github.com/snug/snug/internal/aggregate"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
)

// A model holds the nodes and the movable items of the overloaded nodes as vectors. A vector has
// the load of each threshold's resource, and then the requests of those that have a limit or a
// measurement, where load and requests differ.
type model struct {
	snap             *snapshot.Snapshot
	loadCount        int       // the number of thresholds
	dimensionCount   int       // the length of a vector
	requestResources []int     // by dimension after the loads
	weights          []float64 // by threshold: the inverse of the mean capacity
	maxLimits        []int64   // by threshold: the highest limit of any destination

	destinations   []int32
	destinationSet bitset.Set
	headrooms      [][]int64 // by dimension and node; negative above a threshold
	bestFitKeys    []int64   // by node; see updateBestFitKey
	sources        []source
	candidates     []candidate
	amounts        []int64 // a vector for each candidate
	scratch        []int64
}

// A source is a node that is overloaded before the plan.
type source struct {
	node        int32
	first, last int32   // its range in model.candidates
	minMoves    int32   // a lower bound on the moves that relieve it; 0 if no moves can
	excess      float64 // before the plan

	isRelieved bool  // in the search's solution
	rank       int64 // a source sends items only to sources of a lower rank, which are relieved first

	failure, bestFailure snapshot.Reason // why its first item could not move, in the current and the best plan
}

// A candidate is a movable item of a source.
type candidate struct {
	item, source int32
	to           int32   // its destination in the search's solution, or state.None
	nextArrival  int32   // the next candidate with the same destination, or state.None
	size         float64 // the weighted sum of its loads
	cost         float64 // of moving its whole unit; each move counts as one millionth
	isTried      bool
}

func (m *model) amountsOf(c int32) []int64 {
	return m.amounts[int(c)*m.dimensionCount:][:m.dimensionCount]
}

// loadSnapshot overwrites m from snap. Only the candidate nodes of snap become sources.
func (m *model) loadSnapshot(snap *snapshot.Snapshot) {
	st := snap.State()
	m.snap, m.loadCount = snap, len(snap.Thresholds)
	m.requestResources, m.weights, m.destinations = m.requestResources[:0], m.weights[:0], m.destinations[:0]
	m.maxLimits = containers.Zeroed(m.maxLimits, m.loadCount)
	for d, t := range snap.Thresholds {
		col, total := st.Column(t.Resource), 0.0
		for node := range st.LiveNodes().All() {
			total += float64(col.BaseCapacity(node))
			m.maxLimits[d] = max(m.maxLimits[d], t.LimitOn(st, node))
		}
		m.weights = append(m.weights, float64(st.NodeCount())/max(total, 1))
		if col.HasLimitsOrUsage() {
			m.requestResources = append(m.requestResources, t.Resource)
		}
	}
	m.dimensionCount = m.loadCount + len(m.requestResources)
	containers.Resize(&m.headrooms, m.dimensionCount)
	for d := range m.headrooms {
		containers.Resize(&m.headrooms[d], st.NodeSpan())
	}
	containers.Resize(&m.bestFitKeys, st.NodeSpan())
	m.destinationSet.Reset(bitset.Words(st.NodeSpan()))
	m.sources, m.candidates, m.amounts = m.sources[:0], m.candidates[:0], m.amounts[:0]
	for node := range st.LiveNodes().All() {
		m.readHeadroom(st, int32(node))
		if !snap.Nodes[node].Excluded {
			m.destinations = append(m.destinations, int32(node))
			m.destinationSet.Add(node)
		}
		if snap.Nodes[node].Candidate && m.isOverloaded(int32(node)) {
			m.addSource(int32(node))
		}
	}
}

// readHeadroom sets the vector of node from st.
func (m *model) readHeadroom(st *state.Cluster, node int32) {
	for d, t := range m.snap.Thresholds {
		m.headrooms[d][node] = t.HeadroomOn(st, int(node))
	}
	for i, resource := range m.requestResources {
		m.headrooms[m.loadCount+i][node] = st.Column(resource).Available[node]
	}
	m.updateBestFitKey(node)
}

// updateBestFitKey sets the key of node to the bits of its weighted total headroom. The bits of
// non-negative floats have the same order as their values, and suit the integer vector kernels.
func (m *model) updateBestFitKey(node int32) {
	total := 0.0
	for d, weight := range m.weights {
		total += float64(float64(m.headrooms[d][node]) * weight)
	}
	m.bestFitKeys[node] = int64(math.Float64bits(total))
}

// readHeadrooms sets the vectors of all nodes from st.
func (m *model) readHeadrooms(st *state.Cluster) {
	for node := range st.LiveNodes().All() {
		m.readHeadroom(st, int32(node))
	}
}

func (m *model) addSource(node int32) {
	snap, st := m.snap, m.snap.State()
	s := source{node: node, first: int32(len(m.candidates)), excess: m.computeExcess(node)}
	for item := range st.PlacementsOn(int(node)) {
		if !snap.Items[item].Movable() {
			continue
		}
		c := candidate{item: int32(item), source: int32(len(m.sources)), to: state.None}
		for member := snap.FirstOfUnit(item); member != state.None; member = snap.NextOfUnit(member) {
			c.cost += float64(snap.Items[member].Cost + 1)
		}
		for d, t := range snap.Thresholds {
			load := st.Usage().PlacementLoad(item, t.Resource, int(node))
			m.amounts, c.size = append(m.amounts, load), c.size+float64(float64(load)*m.weights[d])
		}
		for _, resource := range m.requestResources {
			m.amounts = append(m.amounts, st.AmountHeld(item, resource))
		}
		m.candidates = append(m.candidates, c)
	}
	s.last = int32(len(m.candidates))
	s.minMoves = m.computeMinMoves(&s)
	m.sources = append(m.sources, s)
}

// computeMinMoves returns source.minMoves: the fewest items that cover the excess, in the resource
// that needs the most. A measured item that exceeds every node's limit cannot move.
func (m *model) computeMinMoves(s *source) (minMoves int32) {
	for d := range m.loadCount {
		headroom := m.headrooms[d][s.node]
		m.scratch = m.scratch[:0]
		for c := s.first; c < s.last && headroom < 0; c++ {
			if !m.exceedsEveryLimit(c) {
				m.scratch = append(m.scratch, m.amountsOf(c)[d])
			}
		}
		count, isCovered := snapshot.MinCountToCover(m.scratch, -headroom)
		if !isCovered {
			return 0
		}
		minMoves = max(minMoves, int32(count))
	}
	return minMoves
}

// exceedsEveryLimit reports whether candidate c would overload even the largest empty node. A load
// that derives from requests is exact only without overcommit, which may differ between nodes.
func (m *model) exceedsEveryLimit(c int32) bool {
	for d, t := range m.snap.Thresholds {
		load, col := m.amountsOf(c)[d], m.snap.State().Column(t.Resource)
		if col.HasLimitsOrUsage() {
			load = col.PlacementUsage(int(m.candidates[c].item)).Amount
		}
		if load > m.maxLimits[d] {
			return true
		}
	}
	return false
}

func (m *model) isOverloaded(node int32) bool {
	return slices.ContainsFunc(m.headrooms[:m.loadCount], func(headrooms []int64) bool { return headrooms[node] < 0 })
}

// computeExcess returns the weighted sum of node's loads above the thresholds.
func (m *model) computeExcess(node int32) (excess float64) {
	for d, weight := range m.weights {
		excess += float64(float64(max(-m.headrooms[d][node], 0)) * weight)
	}
	return excess
}

// computeCoverage returns the share of node's excess that moving candidate c would remove, summed
// over the exceeded thresholds.
func (m *model) computeCoverage(c, node int32) (coverage float64) {
	amounts := m.amountsOf(c)
	for d := range m.loadCount {
		if headroom := m.headrooms[d][node]; headroom < 0 {
			coverage += float64(min(amounts[d], -headroom)) / float64(-headroom)
		}
	}
	return coverage
}

// isRedundant reports whether node would be within its thresholds with candidate c back on it.
func (m *model) isRedundant(c, node int32) bool {
	for d := range m.loadCount {
		if m.amountsOf(c)[d] > m.headrooms[d][node] {
			return false
		}
	}
	return true
}

// A selectionRule says which item of a source is tried next.
type selectionRule uint8

const (
	// byCoverageThenSmallest prefers the highest coverage per cost, and among equals the item that
	// takes the least capacity at its destination.
	byCoverageThenSmallest selectionRule = iota
	byCoverageThenLargest
	bySize
)

// selectCandidate marks and returns the next item of s to try, or state.None if no untried item
// would reduce the excess.
func (m *model) selectCandidate(s *source, rule selectionRule) int32 {
	best, bestKey, bestTie := int32(state.None), 0.0, 0.0
	for index := s.first; index < s.last; index++ {
		c := &m.candidates[index]
		if c.isTried {
			continue
		}
		key, tie := m.computeCoverage(index, s.node)/c.cost, -c.size
		switch {
		case key == 0:
			continue
		case rule == bySize:
			key = c.size
		case rule == byCoverageThenLargest:
			tie = c.size
		}
		if best == state.None || cmp.Or(cmp.Compare(key, bestKey), cmp.Compare(tie, bestTie)) > 0 {
			best, bestKey, bestTie = index, key, tie
		}
	}
	if best != state.None {
		m.candidates[best].isTried = true
	}
	return best
}

// findBestFit returns the destination that candidate c leaves with the least headroom, or state.None.
// It calls isFeasible only for a node that would be the best so far. hasHeadroom says whether the
// vector of c fits any node.
func (m *model) findBestFit(c int32, isFeasible func(node int32) bool) (best int32, hasHeadroom bool) {
	best = state.None
	bestKey := int64(math.MaxInt64)
	for word, nodes := range m.destinationSet {
		for d, amount := range m.amountsOf(c) {
			if nodes != 0 && (amount > 0 || d < m.loadCount) {
				nodes &= aggregate.LanesAtLeast(aggregate.Block(m.headrooms[d], word), amount)
			}
		}
		if nodes == 0 {
			continue
		}
		hasHeadroom = true
		keys := aggregate.Block(m.bestFitKeys, word)
		for lane := range aggregate.EachLane(nodes &^ aggregate.LanesAtLeast(keys, bestKey)) {
			if node := int32(word*64 + lane); keys[lane] < bestKey && isFeasible(node) {
				best, bestKey = node, keys[lane]
			}
		}
	}
	return best, hasHeadroom
}

// skipLargerCandidates marks as tried the items of s that are at least as large as c in every
// dimension, after c has been found to fit no node.
func (m *model) skipLargerCandidates(s *source, c int32) {
nextCandidate:
	for other := s.first; other < s.last; other++ {
		for d, amount := range m.amountsOf(c) {
			if m.amountsOf(other)[d] < amount {
				continue nextCandidate
			}
		}
		m.candidates[other].isTried = true
	}
}
