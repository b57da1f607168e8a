package repack_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/topology"
)

type resourcePair [2]int

// A smallCluster has nodes with 10 units of each of two resources, and a pending gang that does not
// fit. It is small enough for exhaustive search.
type smallCluster struct {
	nodeCount   int
	sizes       []resourcePair
	pinned      []bool
	initial     itemLayout
	pending     resourcePair
	memberCount int
}

// An itemLayout holds the node of each item.
type itemLayout [12]int8

func generateSmallCluster(rng *rand.Rand) smallCluster {
	for {
		p := smallCluster{nodeCount: 3 + rng.IntN(3), memberCount: max(1, rng.IntN(5)-2)}
		second := rng.IntN(2) // half of the cases have one resource
		for range 30 {
			size, node := resourcePair{1 + rng.IntN(6), second * (1 + rng.IntN(6))}, rng.IntN(p.nodeCount)
			if free := p.computeFree(p.initial)[node]; len(p.sizes) < min(len(p.initial), 3*p.nodeCount-1) && free[0] >= size[0] && free[1] >= size[1] {
				p.initial[len(p.sizes)] = int8(node)
				p.sizes, p.pinned = append(p.sizes, size), append(p.pinned, rng.IntN(8) == 0)
			}
		}
		p.pending = resourcePair{2 + rng.IntN(9), second * (1 + rng.IntN(9))}
		var total resourcePair
		for _, free := range p.computeFree(p.initial) {
			total = resourcePair{total[0] + free[0], total[1] + free[1]}
		}
		if p.countSlots(p.initial) < p.memberCount && total[0] >= p.memberCount*p.pending[0] && total[1] >= p.memberCount*p.pending[1] {
			return p
		}
	}
}

func (p *smallCluster) computeFree(at itemLayout) []resourcePair {
	free := make([]resourcePair, p.nodeCount)
	for n := range free {
		free[n] = resourcePair{10, 10}
	}
	for i, size := range p.sizes {
		free[at[i]] = resourcePair{free[at[i]][0] - size[0], free[at[i]][1] - size[1]}
	}
	return free
}

// countSlots returns how many members of the gang fit the layout.
func (p *smallCluster) countSlots(at itemLayout) (slotCount int) {
	for _, free := range p.computeFree(at) {
		if n := free[0] / p.pending[0]; p.pending[1] == 0 {
			slotCount += n
		} else {
			slotCount += min(n, free[1]/p.pending[1])
		}
	}
	return slotCount
}

// reachableLayouts yields, breadth first, each layout that a sequence of valid moves produces, and
// the number of moves. No item moves twice.
func (p *smallCluster) reachableLayouts(yield func(itemLayout, int) bool) {
	seen := map[itemLayout]bool{}
	for depth, front := 1, []itemLayout{p.initial}; len(front) > 0; depth++ {
		var next []itemLayout
		for _, at := range front {
			for node, free := range p.computeFree(at) {
				for i, size := range p.sizes {
					to := at
					to[i] = int8(node)
					if p.pinned[i] || at[i] != p.initial[i] || to == at || free[0] < size[0] || free[1] < size[1] || seen[to] {
						continue
					}
					if !yield(to, depth) {
						return
					}
					seen[to], next = true, append(next, to)
				}
			}
		}
		front = next
	}
}

// findMinMoves returns the minimum number of moves after which the gang fits, or -1 if there is
// none.
func (p *smallCluster) findMinMoves() int {
	for at, moves := range p.reachableLayouts {
		if p.countSlots(at) >= p.memberCount {
			return moves
		}
	}
	return -1
}

// survivesNodeLoss reports whether the items of node fit on the other nodes that are not listed in
// gone.
func (p *smallCluster) survivesNodeLoss(at itemLayout, node int8, gone []string) bool {
	i := slices.Index(at[:len(p.sizes)], node)
	if i < 0 {
		return true
	}
	for to, free := range p.computeFree(at) {
		if int8(to) != node && !slices.Contains(gone, fmt.Sprint(to)) && free[0] >= p.sizes[i][0] && free[1] >= p.sizes[i][1] {
			next := at
			if next[i] = int8(to); p.survivesNodeLoss(next, node, gone) {
				return true
			}
		}
	}
	return false
}

func (p *smallCluster) applyPlan(plan *repack.Plan) itemLayout {
	at := p.initial
	for _, m := range plan.Moves {
		i, _ := strconv.Atoi(m.ID[1:])
		at[i] = int8(m.To[0] - '0')
	}
	return at
}

func (p *smallCluster) newFixture(t testing.TB) (*planFixture, repack.Pending) {
	s := newCPUFixture(t)
	request := func(size resourcePair) fit.Request {
		return fit.Request{Resources: fit.Resources{"cpu": int64(size[0]), "memory": int64(size[1])}}
	}
	for n := range p.nodeCount {
		_, err := s.cluster.AddNode(fit.Node{Name: fmt.Sprint(n), Capacity: request(resourcePair{10, 10}).Resources})
		require.NoError(t, err)
	}
	for i, size := range p.sizes {
		s.recordItem(fmt.Sprint("i", i), fmt.Sprint(p.initial[i]), request(size))
		s.items[fmt.Sprint("i", i)] = repack.Item{Pinned: p.pinned[i]}
	}
	return s, repack.Pending{Gang: topology.Gang{Parts: []topology.Part{{Shape: s.compileRequest(request(p.pending)), Count: p.memberCount}}}}
}

// compareWithBruteForce returns how many of caseCount random cases have a plan, for how many the
// planner finds one, and how many of its plans have the minimum number of moves.
func compareWithBruteForce(t testing.TB, seed uint64, caseCount int) (solvable, found, optimal int) {
	rng := rand.New(rand.NewPCG(seed, 7))
	for range caseCount {
		p := generateSmallCluster(rng)
		expected := p.findMinMoves()
		if expected < 0 {
			continue // any plan would be invalid, which the property tests detect
		}
		s, pending := p.newFixture(t)
		plan, err := s.makeRoom(pending)
		require.LessOrEqual(t, plan.Bound, float64(expected), "%+v", p)
		if solvable++; err == nil {
			require.GreaterOrEqual(t, len(plan.Moves), expected, "%+v", p)
			found++
		}
		if len(plan.Moves) == expected {
			optimal++
		} else {
			t.Logf("%+v: %d moves for %d, cut short: %v", p, len(plan.Moves), expected, plan.CutShort)
		}
	}
	return solvable, found, optimal
}

func TestMakeRoomAgainstBruteForce(t *testing.T) {
	t.Parallel()
	solvable, found, optimal := compareWithBruteForce(t, 1, 200)
	require.Greater(t, solvable, 100)
	require.GreaterOrEqual(t, 100*found, 99*solvable)
	require.GreaterOrEqual(t, 100*optimal, 95*solvable)
}

// The moves deadlock unless the search ejects one more item than the final layout requires.
func TestMakeRoomBreaksADeadlock(t *testing.T) {
	p := smallCluster{nodeCount: 5, pending: resourcePair{8, 2}, memberCount: 1,
		sizes:   []resourcePair{{2, 2}, {1, 1}, {3, 3}, {3, 5}, {1, 5}, {3, 6}, {5, 4}, {6, 4}, {2, 2}, {5, 5}, {3, 5}, {1, 1}},
		pinned:  []bool{2: true, 8: true, 10: true, 11: false},
		initial: itemLayout{1, 0, 1, 0, 1, 3, 2, 3, 4, 4, 2, 4}}
	s, pending := p.newFixture(t)
	plan, err := s.makeRoom(pending)
	require.NoError(t, err)
	require.Len(t, plan.Moves, p.findMinMoves())
}

func BenchmarkMakeRoomQuality(b *testing.B) {
	caseCount := 10_000
	if testing.Short() {
		caseCount = 200
	}
	for b.Loop() {
		solvable, found, optimal := compareWithBruteForce(b, 2, caseCount)
		b.ReportMetric(float64(solvable), "solvable")
		b.ReportMetric(100*float64(found)/float64(solvable), "found-%")
		b.ReportMetric(100*float64(optimal)/float64(solvable), "fewest-%")
	}
}

// generateSparseCluster returns a cluster with so few items that all layouts can be enumerated and
// nodes can be freed.
func generateSparseCluster(rng *rand.Rand) smallCluster {
	p := generateSmallCluster(rng)
	p.sizes = p.sizes[:min(len(p.sizes), 4+rng.IntN(3))]
	return p
}

func TestBoundsAgainstBruteForce(t *testing.T) {
	t.Parallel()
	rng := rand.New(rand.NewPCG(3, 7))
	var freed, holes [2]float64 // the planner's total, and the optimum
	for range 60 {
		p := generateSparseCluster(rng)
		empty := func(at itemLayout) int {
			return p.nodeCount - len(slices.Compact(slices.Sorted(slices.Values(at[:len(p.sizes)]))))
		}
		maxFreed, maxHoles := empty(p.initial), 0
		for at := range p.reachableLayouts {
			maxFreed, maxHoles = max(maxFreed, empty(at)), max(maxHoles, p.countSlots(at)-p.countSlots(p.initial))
		}
		s, pending := p.newFixture(t)
		s.opts.Work = 2e6
		plan := s.consolidate()
		require.GreaterOrEqual(t, plan.Bound, float64(maxFreed), "%+v", p)
		require.True(t, plan.CutShort || len(plan.Freed) == maxFreed, "%+v", p)
		freed = [2]float64{freed[0] + plan.Savings, freed[1] + float64(maxFreed)}

		mix := fragment.NewMix(s.cluster, fragment.MixOptions{})
		require.NoError(t, mix.Add(pending.Gang.Parts[0].Shape, 1))
		plan = s.defragment(mix)
		require.GreaterOrEqual(t, plan.Bound, float64(maxHoles), "%+v", p)
		require.EqualValues(t, p.countSlots(p.applyPlan(plan))-p.countSlots(p.initial), plan.Holes, "%+v", p)
		holes = [2]float64{holes[0] + plan.Holes, holes[1] + float64(maxHoles)}
	}
	t.Log("freed", freed, "holes", holes)
	require.GreaterOrEqual(t, freed[0], 0.95*freed[1])
	require.GreaterOrEqual(t, holes[0], 0.9*holes[1])
}

func TestFailuresAgainstBruteForce(t *testing.T) {
	t.Parallel()
	rng := rand.New(rand.NewPCG(4, 7))
	answers, freed := map[repack.Answer]int{}, 0
	for range 100 {
		p := generateSmallCluster(rng)
		s, _ := p.newFixture(t)
		got, err := s.newPlanner().CanLose(t.Context(), s.nodeID("0"))
		require.NoError(t, err)
		require.Equal(t, map[bool]repack.Answer{true: repack.Yes, false: repack.No}[p.survivesNodeLoss(p.initial, 0, nil)], got, "%+v", p)
		answers[got]++

		p = generateSparseCluster(rng)
		s, _ = p.newFixture(t)
		s.opts.SurviveFailure, s.opts.Work = true, 200_000
		plan := s.consolidate()
		for node := 0; node < p.nodeCount && len(plan.Freed) > 0; node++ {
			require.True(t, p.survivesNodeLoss(p.applyPlan(plan), int8(node), plan.Freed), "node %d of %+v", node, p)
		}
		freed += len(plan.Freed)
	}
	require.Len(t, answers, 2)
	require.Greater(t, freed, 30)
}
