package repack_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/repack"
	"github.com/snug/snug/topology"
)

func countVictims(plan *repack.Plan) (count int) {
	for _, m := range plan.Moves {
		if m.To == "" {
			count++
		}
	}
	return count
}

// Every node is full, and runs too few low-priority items for preemption alone to clear it.
func TestMakeRoomCombinesPreemptionsOnSeveralNodesWithMoves(t *testing.T) {
	for _, c := range []struct {
		nodeCount, memberCount int
		items                  string
		lowPriority            []int // indexes into items
		victims, moves         int
	}{
		{4, 1, "1,1,1,1,1,1,1,1", []int{6, 7}, 8, 6},
		{4, 1, "1,1,1,1,1,1,1,1", []int{0, 3}, 8, 6},
		{8, 1, "1,1,1,1,1,1,1,1", []int{4}, 8, 7},
		{100, 1, "1,1,1,1,1,1,1,1", []int{6, 7}, 8, 6},
		{16, 4, "1,1,1,1,1,1,1,1", []int{6, 7}, 32, 24},
		{4, 1, "2,2,2,1,1", []int{3, 4}, 8, 3},
		{20, 2, "4,1,1,1,1", []int{1, 2, 3, 4}, 16, 2},
	} {
		t.Run(fmt.Sprintf("%d of {%s}", c.nodeCount, c.items), func(t *testing.T) {
			s := newGPUFixture(t).addNodes(repeatNodes("N", c.nodeCount, 0, c.items))
			for node := range c.nodeCount {
				for k := range strings.Count(c.items, ",") + 1 {
					if !slices.Contains(c.lowPriority, k) {
						s.items[fmt.Sprint("N", node, "x", k)] = repack.Item{Priority: 100}
					}
				}
			}
			gang := topology.Gang{Parts: []topology.Part{{Shape: s.compileShape(8), Count: c.memberCount}}}
			plan, err := s.makeRoom(repack.Pending{Gang: gang, Preempt: true, Priority: 50})
			require.NoError(t, err)
			assert.Equal(t, []int{c.victims, c.moves}, []int{countVictims(plan), len(plan.Moves) - countVictims(plan)})
		})
	}
}

// A victimRank is the maximum priority of a set of victims, and its size. Lower is better.
type victimRank [2]int

// findBestVictims returns the rank of the best set of victims after which some moves make the gang
// fit, or false if there is none. Only unpinned items with a priority below limit may be victims.
func (p *smallCluster) findBestVictims(priorities []int, limit int) (best victimRank, found bool) {
	for subset := range 1 << len(p.sizes) {
		rest, rank := smallCluster{nodeCount: p.nodeCount, pending: p.pending, memberCount: p.memberCount}, victimRank{-1, 0}
		for i, size := range p.sizes {
			if subset>>i&1 == 0 {
				rest.initial[len(rest.sizes)] = p.initial[i]
				rest.sizes, rest.pinned = append(rest.sizes, size), append(rest.pinned, p.pinned[i])
			} else if rank = (victimRank{max(rank[0], priorities[i]), rank[1] + 1}); p.pinned[i] {
				rank[0] = limit
			}
		}
		if rank[0] < limit && (!found || slices.Compare(rank[:], best[:]) < 0) && (rest.countSlots(rest.initial) >= rest.memberCount || rest.findMinMoves() >= 0) {
			best, found = rank, true
		}
	}
	return best, found
}

// generateFullCluster returns three or four nearly full nodes, and a request for most of one.
func generateFullCluster(rng *rand.Rand) smallCluster {
	p := smallCluster{nodeCount: 3 + rng.IntN(2), memberCount: 1, pending: resourcePair{7 + rng.IntN(4)}}
	for try := 0; try < 60 && len(p.sizes) < 10; try++ {
		size, node := resourcePair{2 + rng.IntN(4)}, try%p.nodeCount
		if p.computeFree(p.initial)[node][0] >= size[0] {
			p.initial[len(p.sizes)] = int8(node)
			p.sizes, p.pinned = append(p.sizes, size), append(p.pinned, rng.IntN(10) == 0)
		}
	}
	return p
}

func TestPreemptionAgainstBruteForce(t *testing.T) {
	t.Parallel()
	const pendingPriority = 2
	rng := rand.New(rand.NewPCG(5, 7))
	solvable, found, optimal, combined := 0, 0, 0, 0
	for range 150 {
		p := generateFullCluster(rng)
		s, pending := p.newFixture(t)
		priorities := make([]int, len(p.sizes))
		for i := range priorities {
			priorities[i] = rng.IntN(5)
			s.editItem(fmt.Sprint("i", i), func(it *repack.Item) { it.Priority = priorities[i] })
		}
		expected, ok := p.findBestVictims(priorities, pendingPriority)
		pending.Preempt, pending.Priority, s.opts.Work = true, pendingPriority, 3e6
		if !ok {
			continue
		}
		solvable++
		plan, err := s.makeRoom(pending)
		if err != nil {
			t.Logf("no plan for %+v with priorities %v", p, priorities)
			continue
		}
		got := victimRank{-1, countVictims(plan)}
		for _, m := range plan.Moves {
			if m.To == "" {
				got[0] = max(got[0], s.items[m.ID].Priority)
			}
		}
		require.GreaterOrEqual(t, slices.Compare(got[:], expected[:]), 0, "%+v", p)
		if found++; got == expected {
			optimal++
		}
		if got[1] > 0 && got[1] < len(plan.Moves) {
			combined++
		}
	}
	t.Log("solvable", solvable, "found", found, "optimal", optimal, "combined", combined)
	require.Greater(t, combined, 30)
	require.GreaterOrEqual(t, 100*found, 99*solvable)
	require.GreaterOrEqual(t, 100*optimal, 95*solvable)
}
