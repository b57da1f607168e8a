package backtrack

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/leanovate/gopter"
	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/internal/testkit/proptest"
	"github.com/snug/snug/topology/internal/knapsack"
)

// A vectorCluster is a ClusterView in which each host has two resources.
type vectorCluster struct {
	free     map[int32][2]int64 // by host
	requests [][2]int64         // by part
	moves    []Move

	// If needsLeader is set, part 1 may use only the racks that contain a member of part 0.
	needsLeader bool
	tree        *knapsack.Tree
}

func (c *vectorCluster) Slots(part int, host int32) int64 {
	return min(c.free[host][0]/c.requests[part][0], c.free[host][1]/c.requests[part][1])
}

func (c *vectorCluster) addRequest(m Move, factor int64) {
	free, request := c.free[m.Host], c.requests[m.Part]
	c.free[m.Host] = [2]int64{free[0] - factor*request[0], free[1] - factor*request[1]}
}

func (c *vectorCluster) TryPlace(part int, host int32) bool {
	isLeaderInRack := func(m Move) bool { return m.Part == 0 && c.tree.Parent[m.Host] == c.tree.Parent[host] }
	if c.Slots(part, host) == 0 || c.needsLeader && part == 1 && !slices.ContainsFunc(c.moves, isLeaderInRack) {
		return false
	}
	c.moves = append(c.moves, Move{int32(part), host})
	c.addRequest(c.moves[len(c.moves)-1], 1)
	return true
}

func (c *vectorCluster) Undo() {
	last := len(c.moves) - 1
	c.addRequest(c.moves[last], -1)
	c.moves = c.moves[:last]
}

// randomProblem returns a gang of two or three parts on up to six hosts in racks.
func randomProblem(r *rand.Rand) (Problem, *vectorCluster) {
	tree, forks := new(knapsack.Tree), []uint8{1}
	for range 1 + r.IntN(5) {
		forks = append(forks, uint8(1+r.IntN(2)))
	}
	tree.Build(2, forks)
	c := &vectorCluster{free: map[int32][2]int64{}, tree: tree, needsLeader: r.IntN(3) == 0}
	lo, hi := tree.Hosts(0)
	for host := lo; host < hi; host++ {
		c.free[host] = [2]int64{1 + r.Int64N(7), 1 + r.Int64N(7)}
	}
	p := Problem{Cluster: c, Tree: tree, Within: r.IntN(2), OrderMatters: c.needsLeader, Budget: 1 << 20,
		FreeSlots: make([]int64, tree.Len()), Placed: make([]int64, tree.Len())}
	for part := range 2 + r.IntN(2) {
		c.requests = append(c.requests, [2]int64{1 + r.Int64N(3), 1 + r.Int64N(3)})
		slots := make([]int64, tree.Len())
		for host := lo; host < hi; host++ {
			tree.Add(slots, host, c.Slots(part, host))
			tree.Add(p.FreeSlots, host, slots[host])
		}
		p.Parts = append(p.Parts, Part{Count: 1 + r.Int64N(2), Slots: slots})
	}
	return p, c
}

// computeCost returns the cost of moves, or nil if they violate p.Within.
func computeCost(p Problem, moves []Move) []int64 {
	result, opened := make([]int64, 4), map[int32]bool{}
	for _, m := range moves {
		opened[m.Host], opened[p.Tree.Parent[m.Host]] = true, true
	}
	for d := range opened {
		result[p.Tree.Level[d]-1]++
		result[p.Tree.Level[d]+1] += p.FreeSlots[d]
	}
	if p.Within == 1 && result[0] > 1 {
		return nil
	}
	return result
}

// bruteForce returns the minimum cost over all placements of the remaining members, or nil.
func bruteForce(p Problem, c *vectorCluster, part int, placed int64) (best []int64) {
	switch {
	case part == len(p.Parts):
		return computeCost(p, c.moves)
	case placed == p.Parts[part].Count:
		return bruteForce(p, c, part+1, 0)
	}
	for host, end := p.Tree.Hosts(0); host < end; host++ {
		if c.TryPlace(part, host) {
			if got := bruteForce(p, c, part, placed+1); got != nil && (best == nil || slices.Compare(got, best) < 0) {
				best = got
			}
			c.Undo()
		}
	}
	return best
}

// requireValid checks that the cluster accepts moves in order, and that they are the whole gang.
func requireValid(t *testing.T, p Problem, c *vectorCluster, moves []Move) {
	require.Empty(t, c.moves, "the search must undo its placements")
	counts := make([]int64, len(p.Parts))
	for _, m := range moves {
		require.True(t, c.TryPlace(int(m.Part), m.Host))
		counts[m.Part]++
	}
	for i, part := range p.Parts {
		require.Equal(t, part.Count, counts[i])
	}
	require.NotNil(t, computeCost(p, moves))
}

func checkProblems(t *testing.T, check func(p Problem, c *vectorCluster, optimum []int64)) {
	parameters := proptest.NewParameters(1)
	parameters.MinSuccessfulTests = 400
	properties := gopter.NewProperties(parameters)
	properties.Property("holds", prop.ForAllNoShrink(func(seed uint64) bool {
		p, c := randomProblem(rand.New(rand.NewPCG(seed, 0)))
		check(p, c, bruteForce(p, c, 0, 0))
		return true
	}, gen.UInt64()))
	properties.TestingRun(t)
}

func TestRunEqualsBruteForce(t *testing.T) {
	var search Search // reused, so that stale scratch space would show
	feasibleCount := 0
	checkProblems(t, func(p Problem, c *vectorCluster, optimum []int64) {
		slots := slices.Clone(p.Parts[0].Slots)
		moves, proven := search.Run(p)
		require.True(t, proven)
		require.Equal(t, slots, p.Parts[0].Slots, "Slots must be restored")
		require.Zero(t, slices.Max(p.Placed), "Placed must be restored")
		require.Equal(t, optimum == nil, moves == nil)
		if moves != nil {
			feasibleCount++
			requireValid(t, p, c, moves)
			require.Equal(t, optimum, computeCost(p, moves))
		}
	})
	assert.Greater(t, feasibleCount, 100)
}

func TestExhaustedBudgetGivesValidResultsAndNoFalseProof(t *testing.T) {
	var search Search
	unprovenCount := 0
	checkProblems(t, func(p Problem, c *vectorCluster, optimum []int64) {
		p.Budget = 1
		moves, proven := search.Run(p)
		var got []int64
		if moves != nil {
			requireValid(t, p, c, moves)
			got = computeCost(p, moves)
		}
		if proven {
			require.Equal(t, optimum, got)
		} else {
			unprovenCount++
		}
	})
	assert.Positive(t, unprovenCount)
}

func TestLargestPartialOfAnInfeasibleGang(t *testing.T) {
	var search Search
	checkProblems(t, func(p Problem, c *vectorCluster, _ []int64) {
		if moves, _ := search.Run(p); moves != nil {
			return
		}
		domain, count, moves := search.FindLargestPartial()
		require.Nil(t, moves)
		require.Less(t, count, search.members)
		require.Equal(t, p.Within, int(p.Tree.Level[domain]))
		require.Empty(t, c.moves)
	})
}
