package knapsack

import (
	"fmt"
	"math"
	"math/rand"
	"slices"
	"testing"

	"github.com/leanovate/gopter"
	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/internal/testkit/proptest"
)

// randomProblem uses every feature of a Problem, each some of the time.
func randomProblem(r *rand.Rand, maxHosts int) Problem {
	depth := 1 + r.Intn(4)
	forks := make([]uint8, 1+r.Intn(maxHosts))
	regular := r.Intn(4) == 0
	for i := range forks {
		fork := depth
		for n := i; fork > 1 && (i == 0 || regular && n%2 == 0 || !regular && r.Intn(3) == 0); n /= 2 {
			fork--
		}
		forks[i] = uint8(fork)
	}
	t := new(Tree)
	t.Build(depth, forks)
	column := func(value func() int64) []int64 {
		v := make([]int64, t.Len())
		for h, end := t.Hosts(0); h < end; h++ {
			v[h] = value()
		}
		t.Sum(v, 0)
		return v
	}
	oneIn := func(n int) int64 { return int64(r.Intn(n) / (n - 1)) }
	most := []int64{1, 1, 2, 4, 9}[r.Intn(5)]
	p := Problem{Tree: t, Budget: math.MaxInt64}
	p.Slots = column(func() int64 {
		if regular && r.Intn(8) > 0 {
			return most
		}
		return r.Int63n(most + 1)
	})
	p.FreeSlots, p.Count = p.Slots, 1+r.Int63n(1+p.Slots[0]>>r.Intn(3))
	if r.Intn(4) == 0 {
		p.FreeSlots = column(func() int64 { return oneIn(5) })
		for d := range p.FreeSlots {
			p.FreeSlots[d] += p.Slots[d]
		}
	}
	if r.Intn(3) == 0 {
		p.Penalty = column(func() int64 { return r.Int63n(7) - 3 })
	}
	if r.Intn(4) == 0 {
		p.Within = r.Intn(depth + 1)
	}
	if r.Intn(4) == 0 {
		p.Placed = column(func() int64 { return oneIn(2 + len(forks)/2) })
	}
	if r.Intn(2) == 0 {
		p.Segment, p.SegmentLevel = 1+r.Int63n(5), 1+r.Intn(depth)
		if p.Placed != nil {
			p.Pinned = make([]int64, t.Len())
			for d, end := t.Under(0, p.SegmentLevel); d < end; d++ {
				if p.Placed[d] > 0 && p.Pinned[0] < p.Count {
					t.Add(p.Pinned, d, min(r.Int63n(3), p.Count-p.Pinned[0]))
				}
			}
		}
	}
	return p
}

// costOf returns the cost of giving each host the members in take, or nil if
// that breaks a rule.
func costOf(p Problem, take []int64) []int64 {
	t, depth := p.Tree, p.Tree.Depth()
	t.Sum(take, 0)
	if take[0] != p.Count {
		return nil
	}
	cost := make([]int64, 2*depth+1)
	var shorts, spanned int
	for d := int32(1); int(d) < t.Len(); d++ {
		level := int(t.Level[d])
		if take[d] > p.Slots[d] {
			return nil
		}
		if level == p.Within && (take[d] > 0 || p.isOccupied(d)) {
			spanned++
		}
		if p.Segment > 0 && level == p.SegmentLevel {
			n := take[d] - p.pinnedCount(d)
			if n < 0 {
				return nil
			}
			if n%p.Segment != 0 {
				shorts++
			}
		}
		if take[d] > 0 && !p.isOccupied(d) {
			cost[level-1]++
			cost[depth+level-1] += p.FreeSlots[d]
			if level == depth && p.Penalty != nil {
				cost[2*depth] += p.Penalty[d]
			}
		}
	}
	if shorts > 1 || spanned > 1 {
		return nil
	}
	return cost
}

// bruteForce tries every way to deal the members out.
func bruteForce(p Problem) (best []int64) {
	take := make([]int64, p.Tree.Len())
	lo, hi := p.Tree.Hosts(0)
	var deal func(h int32, left, slots int64)
	deal = func(h int32, left, slots int64) {
		if h == hi {
			if cost := costOf(p, take); cost != nil && (best == nil || slices.Compare(cost, best) < 0) {
				best = cost
			}
			return
		}
		slots -= p.Slots[h]
		for n := max(left-slots, 0); n <= min(left, p.Slots[h]); n++ {
			take[h] = n
			deal(h+1, left-n, slots)
		}
	}
	deal(lo, p.Count, p.Slots[0])
	return best
}

// referenceKnapsack is the recurrence with no bounds, for trees too large for
// bruteForce. Its tables are keyed by members, and by short segments used.
func referenceKnapsack(p Problem) []int64 {
	t, depth := p.Tree, p.Tree.Depth()
	type table map[[2]int64][]int64
	var solve func(d int32) table
	solve = func(d int32) table {
		level := int(t.Level[d])
		all := table{{}: make([]int64, 2*depth+1)}
		if level == depth {
			for n := range min(p.Slots[d], p.Count) {
				all[[2]int64{n + 1}] = make([]int64, 2*depth+1)
			}
		} else {
			for c, end := t.Children(d); c < end; c++ {
				next := table{}
				for kb, b := range solve(c) {
					for ka, a := range all {
						k, sum := [2]int64{ka[0] + kb[0], ka[1] + kb[1]}, slices.Clone(a)
						for i := range sum {
							sum[i] += b[i]
						}
						if k[0] <= p.Count && k[1] <= 1 && (next[k] == nil || slices.Compare(sum, next[k]) < 0) {
							next[k] = sum
						}
					}
				}
				all = next
			}
		}
		out := table{}
		for k, cost := range all {
			if p.Segment > 0 && level == p.SegmentLevel {
				if k[0] < p.pinnedCount(d) {
					continue
				}
				k[1] = min((k[0]-p.pinnedCount(d))%p.Segment, 1)
			}
			if level == p.Within && k[0] > 0 && (k[0] < p.Count || p.Placed != nil && p.Placed[d] < p.Placed[0]) {
				continue
			}
			if level > 0 && k[0] > 0 && !p.isOccupied(d) {
				cost[level-1]++
				cost[depth+level-1] += p.FreeSlots[d]
				if level == depth && p.Penalty != nil {
					cost[2*depth] += p.Penalty[d]
				}
			}
			out[k] = cost
		}
		return out
	}
	all := solve(0)
	if cost := all[[2]int64{p.Count}]; cost != nil {
		return cost
	}
	return all[[2]int64{p.Count, 1}]
}

func costOfAllocations(p Problem, allocations []Allocation) []int64 {
	take := make([]int64, p.Tree.Len())
	for _, share := range allocations {
		take[share.Host] += int64(share.Count)
	}
	return costOf(p, take)
}

func forSeeds(t *testing.T, runs int, check func(r *rand.Rand) string) {
	parameters := proptest.NewParameters(1)
	parameters.MinSuccessfulTests = runs
	properties := gopter.NewProperties(parameters)
	properties.Property(t.Name(), prop.ForAllNoShrink(func(seed int64) string {
		return check(rand.New(rand.NewSource(seed)))
	}, gen.Int64()))
	properties.TestingRun(t)
}

func agreesWith(oracle func(Problem) []int64, maxHosts int) func(*rand.Rand) string {
	var s Solver // shared, so that stale scratch would show
	return func(r *rand.Rand) string {
		p := randomProblem(r, maxHosts)
		allocations, optimal := s.Solve(p)
		got, expected := costOfAllocations(p, allocations), oracle(p)
		if !optimal || !slices.Equal(got, expected) || (allocations == nil) != (expected == nil) {
			return fmt.Sprintf("got %v costing %v, expected cost %v: %+v %+v", allocations, got, expected, p, *p.Tree)
		}
		return ""
	}
}

func TestSolveEqualsBruteForce(t *testing.T) { forSeeds(t, 3000, agreesWith(bruteForce, 8)) }

func TestSolveEqualsReferenceKnapsack(t *testing.T) {
	forSeeds(t, 3000, agreesWith(referenceKnapsack, 60))
}

func TestExhaustedBudgetGivesAValidResult(t *testing.T) {
	var s Solver
	cut := 0
	forSeeds(t, 4000, func(r *rand.Rand) string {
		p := randomProblem(r, 60)
		best, _ := s.Solve(p)
		expected := costOfAllocations(p, best)
		p.Budget = r.Int63n(1 + s.Work())
		allocations, optimal := s.Solve(p)
		got := costOfAllocations(p, allocations)
		if (got == nil) != (expected == nil) || optimal && !slices.Equal(got, expected) {
			return fmt.Sprintf("got %v costing %v, best %v: %+v", allocations, got, expected, p)
		}
		if !optimal {
			cut++
		}
		return ""
	})
	require.Greater(t, cut, 1000)
}

func TestEmptyTreeHoldsNothing(t *testing.T) {
	var tree Tree
	tree.Build(3, nil)
	slots := make([]int64, tree.Len())
	tree.Sum(slots, 0)
	allocations, _ := new(Solver).Solve(Problem{Tree: &tree, Count: 1, Slots: slots, FreeSlots: slots})
	require.Nil(t, allocations)
}
