package consolidate

import (
	"cmp"
	"slices"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
)

// Every cordon is set before the first move. If a scheduler chooses the destinations, or a spread
// constraint honours taints, each move depends on the whole set of cordons. That set must then be
// chosen in advance, and a node that cannot be emptied stays cordoned.
//
// The first set has as many nodes as the capacity of the others could replace (capacity.go). After
// a drain in which some nodes failed, half of those are removed from the set. After a drain in which
// none failed, the set is extended.

const (
	// requiredCordonSets is how many sets are tried regardless of the work budget. On generated
	// clusters the third set frees within 2% of the best of any number.
	requiredCordonSets = 3

	// maxCordonSets ends the search on a small cluster, where the work budget would not.
	maxCordonSets = 24
)

// cordonSearch holds the reusable buffers of searchCordons.
type cordonSearch struct {
	cordonSet, remaining []int32
	largest              []rankedNode
	capacity             capacityModel
	dropCounts           []int32 // by node class
	mask                 bitset.Set
	tmp                  state.Scratch
}

// searchCordons drains under successive cordon sets, taking the nodes in p.greedy.order.
func (p *Planner) searchCordons(s greedyStrategy, round int) {
	c := &p.cordonSearch
	if round > 0 && p.budget.IsExhausted() {
		return
	}
	c.cordonSet, c.remaining = c.cordonSet[:0], append(c.remaining[:0], p.greedy.order...)
	if c.capacity.snap == nil {
		c.capacity.classifyNodes(p.snap)
	}
	p.extendCordonSet(len(c.remaining))
	step := len(c.cordonSet)
	for try := 0; try < maxCordonSets && !p.budget.CheckContext(); try++ {
		if (try >= requiredCordonSets || round > 0) && p.budget.IsExhausted() {
			return
		}
		p.beginBuilder(nil)
		p.cordonAll(c.cordonSet)
		p.setDestinations(s, nil)
		p.drainInOrder(p.sortByLargestItem(c.cordonSet))
		if p.budget.CheckContext() {
			return
		}
		failed, infeasible := p.shrinkCordonSet()
		more := infeasible
		if failed > 0 {
			step = failed
		} else {
			step = max(step/2, 1)
			more = step
		}
		if !p.extendCordonSet(more) && failed == 0 {
			return
		}
	}
}

// maxIncrementalCandidates is the most candidates for which addCordonsIncrementally runs. It
// repeats the whole drain for each, and one node matters little in a larger cluster.
const maxIncrementalCandidates = 64

// addCordonsIncrementally grows the cordon set by one node at a time, repeats the whole drain, and
// keeps the node only if every node of the set is freed.
func (p *Planner) addCordonsIncrementally() {
	c, b := &p.cordonSearch, &p.builder
	for _, key := range [...]orderKey{byMoves, byCapacity} {
		p.rankCandidates(key)
		if len(p.greedy.order) > maxIncrementalCandidates {
			return
		}
		c.cordonSet, c.remaining = c.cordonSet[:0], append(c.remaining[:0], p.greedy.order...)
		for _, node := range c.remaining {
			if p.budget.IsExhausted() {
				return
			}
			c.cordonSet = append(c.cordonSet, node)
			p.beginBuilder(nil)
			p.cordonAll(c.cordonSet)
			p.setDestinations(greedyStrategy{window: wideWindow}, nil)
			p.drainInOrder(c.cordonSet)
			if len(b.Plan.Freed) < len(c.cordonSet) {
				c.cordonSet = c.cordonSet[:len(c.cordonSet)-1]
			}
		}
	}
}

func (p *Planner) cordonAll(nodes []int32) {
	for _, node := range nodes {
		p.builder.Cordon(int(node))
	}
}

// extendCordonSet adds up to n of the remaining nodes that the pool limits, MaxMoves and the
// capacity model allow to be freed, and reports whether it added any.
func (p *Planner) extendCordonSet(n int) bool {
	c, moves := &p.cordonSearch, 0
	p.checkPoolLimits(&snapshot.Assignment{Freed: c.cordonSet})
	c.capacity.reset()
	for _, node := range c.cordonSet {
		c.capacity.tryRemove(int(node))
		moves += int(p.snap.Nodes[node].ItemCount)
	}
	before, maxMoves := len(c.cordonSet), p.snap.Options.MaxMoves
	c.remaining = slices.DeleteFunc(c.remaining, func(node int32) bool {
		known := &p.snap.Nodes[node]
		pool := &p.pools[known.Pool]
		if len(c.cordonSet) == before+n || pool.RemovableCount <= 0 || pool.MaxFreed <= 0 || maxMoves > 0 && moves+int(known.ItemCount) > maxMoves {
			return false
		}
		if !c.capacity.tryRemove(int(node)) {
			return false
		}
		pool.RemovableCount, pool.MaxFreed, moves = pool.RemovableCount-1, pool.MaxFreed-1, moves+int(known.ItemCount)
		c.cordonSet = append(c.cordonSet, node)
		return true
	})
	return len(c.cordonSet) > before
}

// shrinkCordonSet removes nodes that the last drain did not free: all those for which more capacity
// would not have helped, which it counts in infeasible, and the lower-ranked half of the others
// in each node class.
func (p *Planner) shrinkCordonSet() (failed, infeasible int) {
	c, b := &p.cordonSearch, &p.builder
	c.dropCounts = containers.Zeroed(c.dropCounts, len(c.capacity.representatives))
	c.cordonSet = slices.DeleteFunc(c.cordonSet, func(node int32) bool {
		if b.IsFreed(int(node)) {
			return false
		}
		failed++
		if !p.lacksCapacity(p.reasons[node]) {
			infeasible++
			return true
		}
		c.dropCounts[c.capacity.classOf[node]]++
		return false
	})
	for class, count := range c.dropCounts {
		c.dropCounts[class] = (count + 1) / 2
	}
	for k, node := range slices.Backward(c.cordonSet) {
		if count := &c.dropCounts[c.capacity.classOf[node]]; *count > 0 && !b.IsFreed(int(node)) {
			c.cordonSet, *count = slices.Delete(c.cordonSet, k, k+1), *count-1
		}
	}
	return failed, infeasible
}

// lacksCapacity reports whether a node that failed for the given reason might be freed if other
// nodes had more capacity.
func (p *Planner) lacksCapacity(reason snapshot.Reason) bool {
	switch reason.Cause {
	case snapshot.CauseNotFound, snapshot.CauseFailure:
		return true
	case snapshot.CauseScorer:
		t, s := &p.cordonSearch, p.sequencer.StepOf(snapshot.Relocation{Item: reason.Item})
		p.sequencer.Candidates(&t.mask, &s, &t.tmp)
		t.mask.AndNot(p.sequencer.CordonedNodes())
		return t.mask.Len() > 0
	}
	return false
}

// sortByLargestItem returns nodes in descending order of their largest item, because a scheduler
// that spreads leaves only small gaps toward the end of a drain.
func (p *Planner) sortByLargestItem(nodes []int32) []int32 {
	c, g, source := &p.cordonSearch, &p.greedy, p.snap.State()
	c.largest = c.largest[:0]
	for _, node := range nodes {
		r := rankedNode{node: node}
		for item := range source.PlacementsOn(int(node)) {
			if !p.snap.Items[item].Daemon {
				r.key = max(r.key, p.snap.ShapeSize(source.ShapeOf(item)))
			}
		}
		c.largest = append(c.largest, r)
	}
	slices.SortStableFunc(c.largest, func(a, b rankedNode) int { return cmp.Compare(b.key, a.key) })
	g.order = g.order[:0]
	for _, r := range c.largest {
		g.order = append(g.order, r.node)
	}
	return g.order
}
