package consolidate

import (
	"cmp"
	"slices"

	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/repack/internal/binpack"
	"github.com/snug/snug/repack/internal/encode"
	"github.com/snug/snug/repack/internal/snapshot"
)

// maxValidatedItems is the item count up to which every solution of the local search is validated.
// With more items validation takes longer than the search, and without groups or order-dependent
// rules the search's own deadlock test misses few cases.
const maxValidatedItems = 10_000

// A localSearch adapts the snapshot to package binpack. It also validates that package's solutions,
// by asking the sequencer to order their moves.
type localSearch struct {
	planner         *Planner
	model           encode.Model
	colocation      colocationRules
	totalValue      int64     // of the nodes that may be freed
	capacities      []float64 // by node: see binpack.Solver.AppendWeightedCapacities
	placements      []int32   // by binpack item
	itemOf          []int32   // by placement: 1 + its binpack item, or 0
	addedIndex      []int32   // by bin that binpack adds: its destination in the assignment
	removableCounts []int32   // by pool
	blockedItems    []int32
	nextRank        []int32 // by term
	terms           []int32
	dependent       []int32 // indexes of moves
	nodeItemEnd     []int32 // by node: the end of its range in placements
	trial           snapshot.Assignment
}

// A searchOutcome is what the local search has established about all plans.
type searchOutcome struct {
	bound  int64 // an upper bound on the savings
	gain   int64 // the gain of the search's solution, valid or not
	proved bool  // gain is the optimum
}

// buildProblem converts the snapshot to a problem for binpack.
func (k *localSearch) buildProblem(p *Planner) error {
	c, m := p.snap, &k.model
	k.planner = p
	o, types, allowType := &c.Options, c.Options.Types, c.Options.AllowType
	if p.isDrain {
		types, allowType = nil, nil
	}
	if err := m.Begin(c.Cluster, types, o.Filter, p.sequencer.SkipRules); err != nil {
		return err
	}
	k.totalValue = 0
	for node := range c.State().LiveNodes().All() {
		n, bin := &c.Nodes[node], &m.Bins[node]
		bin.Pool, bin.Sealed = n.Pool, n.AlwaysCordoned || n.Excluded
		if n.Freeable() {
			bin.Cost = p.nodeValue(node)
			k.totalValue += bin.Cost
		}
	}
	for t := range m.Types {
		m.Types[t].Cost, m.Types[t].Pool = c.Types[t].Price, c.Types[t].Pool
	}
	k.listItems(c)
	m.RemoveDominatedTypes(allowType)
	m.Describe(k.placements, allowType)
	k.colocation.wrapProblem(&m.Problem, c, k.placements)
	k.removableCounts = k.removableCounts[:0]
	for _, pool := range c.Pools {
		k.removableCounts = append(k.removableCounts, min(pool.RemovableCount, pool.MaxFreed))
	}
	m.ClosableByPool, m.MaxMoves, m.AllowIndirectMoves, m.Work, m.Seed = k.removableCounts, o.MaxMoves, !o.NoIndirectMoves, o.Work, o.Seed
	if p.sequencer.ChoosesDestinations() && (m.OrderDependent || len(c.Groups) > 1 || len(m.Items) <= maxValidatedItems) {
		m.Validator = k
	}
	return nil
}

// inspectProblem sets k.capacities, and returns the bound that needs no search.
func (k *localSearch) inspectProblem() searchOutcome {
	bound := k.totalValue - k.model.Solver.Inspect(&k.model.Problem).Bound
	k.capacities = k.model.Solver.AppendWeightedCapacities(k.capacities[:0])
	return searchOutcome{bound: bound}
}

// runSearch overwrites dst with the best assignment that binpack finds, and sets k.capacities.
func (k *localSearch) runSearch(dst *snapshot.Assignment) searchOutcome {
	p, m := k.planner, &k.model
	result := m.Solver.Solve(p.budget.Context(), &m.Problem)
	k.capacities = m.Solver.AppendWeightedCapacities(k.capacities[:0])
	k.convertSolution(dst, result.Solution)
	return searchOutcome{bound: k.totalValue - result.Bound, gain: p.computeGain(dst), proved: !result.Truncated}
}

// listItems lists the movable items grouped by node, as binpack expects.
func (k *localSearch) listItems(c *snapshot.Snapshot) {
	m, st := &k.model, c.State()
	k.nodeItemEnd = containers.Zeroed(k.nodeItemEnd, len(m.Bins)+1)
	for p := range c.Items {
		if c.Items[p].Movable() {
			k.nodeItemEnd[st.NodeOf(p)+1]++
		}
	}
	for node := range m.Bins {
		k.nodeItemEnd[node+1] += k.nodeItemEnd[node]
	}
	n := int(k.nodeItemEnd[len(m.Bins)])
	// The extra element keeps the slice from being nil, which would mean that the items are new.
	k.placements, k.itemOf, m.Items = containers.Zeroed(k.placements, n+1)[:n], containers.Zeroed(k.itemOf, len(c.Items)), containers.Zeroed(m.Items, n)
	for p := range c.Items {
		if it := &c.Items[p]; it.Movable() {
			source := st.NodeOf(p)
			i := k.nodeItemEnd[source]
			k.nodeItemEnd[source]++
			k.itemOf[p], k.placements[i] = 1+i, int32(p)
			m.Items[i] = binpack.Item{Class: m.Class(st.ShapeOf(p)), Source: int32(source), Group: it.Group, StopFirst: it.StopFirst, Cost: k.planner.moveCost(int32(p))}
		}
	}
}

// convertSolution overwrites dst with the assignment that solution s describes.
func (k *localSearch) convertSolution(dst *snapshot.Assignment, s *binpack.Solution) {
	m := &k.model
	dst.Reset()
	k.dependent = k.dependent[:0]
	for node, bin := range m.Bins {
		if !s.Open[node] && bin.Cost > 0 {
			dst.Freed = append(dst.Freed, int32(node))
		}
	}
	k.addedIndex = containers.Zeroed(k.addedIndex, len(s.Type))
	for i, t := range s.Type {
		if s.Open[len(m.Bins)+i] {
			k.addedIndex[i] = snapshot.AddedNode(int32(len(dst.Added)))
			dst.Added = append(dst.Added, m.TypeIndexes[t])
		}
	}
	// Moves are listed in placement order.
	for p, i := range k.itemOf {
		i--
		if i < 0 || s.BinOf[i] == m.Items[i].Source {
			continue
		}
		to := s.BinOf[i]
		if int(to) >= len(m.Bins) {
			to = k.addedIndex[int(to)-len(m.Bins)]
		}
		move := snapshot.Relocation{Item: int32(p), To: to}
		if len(s.Devices) > 0 {
			move.Devices = s.Devices[i]
		}
		if m.Classes[m.Items[i].Class].OrderDependent {
			k.dependent = append(k.dependent, int32(len(dst.Moves)))
		}
		dst.Moves = append(dst.Moves, move)
	}
	k.rankOrderDependent(dst, s)
}

// rankOrderDependent ranks the moves that share a spread or affinity term in the order in which the
// search made and checked them.
func (k *localSearch) rankOrderDependent(dst *snapshot.Assignment, s *binpack.Solution) {
	source := k.planner.snap.State()
	sequenceOf := func(n int32) int64 { return s.Sequence[k.itemOf[dst.Moves[n].Item]-1] }
	slices.SortFunc(k.dependent, func(a, b int32) int { return cmp.Compare(sequenceOf(a), sequenceOf(b)) })
	k.nextRank = containers.Zeroed(k.nextRank, source.InterPodIndex().TermSpan())
	for _, n := range k.dependent {
		move := &dst.Moves[n]
		k.terms = source.InterPodIndex().AppendTermsRead(k.terms[:0], source.ShapeOf(int(move.Item)).ID)
		for _, term := range k.terms {
			move.Rank = max(move.Rank, k.nextRank[term])
		}
		for _, term := range k.terms {
			k.nextRank[term] = move.Rank + 1
		}
	}
}

// Accept validates a solution for binpack, and returns the items whose moves cannot be ordered. It
// ignores MaxDraining, by marking the freed nodes as only cordoned. The search cannot optimize for
// that limit, and a greedy drain that uses its hints meets the limit with little loss.
func (k *localSearch) Accept(s *binpack.Solution) (blocked []int32, tries int64) {
	q, t := k.planner.sequencer, &k.trial
	k.convertSolution(t, s)
	t.Freed, t.Cordoned = t.Cordoned, t.Freed
	k.planner.best.simulated = false
	k.blockedItems, tries = k.blockedItems[:0], q.AttemptCount()
	for _, p := range q.FindBlocked(t) {
		k.blockedItems = append(k.blockedItems, k.itemOf[p]-1)
	}
	return k.blockedItems, q.AttemptCount() - tries
}

// itemsOn returns the range of the binpack items whose source is node.
func (k *localSearch) itemsOn(node int) (first, last int) {
	if node > 0 {
		first = int(k.nodeItemEnd[node-1])
	}
	return first, int(k.nodeItemEnd[node])
}
