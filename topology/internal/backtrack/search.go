// Package backtrack places a gang whose members differ, or constrain each other across hosts. That
// is as hard as bin packing, so the search has a work budget and reports whether it finished.
//
// It minimizes the cost that package knapsack defines, in three steps. First it places one part
// after another with the knapsack solver; if the result costs no more than some part would alone,
// it is optimal. Then it tries greedy constructions in single domains, narrowest level first. The
// remaining budget goes to branch and bound (branch.go).
package backtrack

import (
	"cmp"
	"math"
	"slices"

	"github.com/snug/snug/topology/internal/knapsack"
)

// A ClusterView is a cluster on which the search places and removes members.
type ClusterView interface {
	// TryPlace places a member of a part on a host, if every rule allows it.
	TryPlace(part int, host int32) bool
	// Undo reverts the most recent successful TryPlace.
	Undo()
	// Slots returns an upper bound on the number of additional members of part that host fits,
	// regardless of later placements.
	Slots(part int, host int32) int64
}

// A Part is a number of identical members. The fields are those of knapsack.Problem, except that
// Slots is an upper bound.
type Part struct {
	Count         int64
	Slots, Pinned []int64
	Segment       int64
	SegmentLevel  int
}

// A Problem is a gang to place. Undocumented fields are those of knapsack.Problem, and Placed is
// never empty. Slots and Placed change during a search, and are restored afterwards.
type Problem struct {
	Cluster ClusterView
	Parts   []Part

	Tree                       *knapsack.Tree
	Within                     int
	FreeSlots, Placed, Penalty []int64

	// OrderMatters means that placing a member may make a rejected member feasible.
	OrderMatters bool
	// HasHiddenChoices means that TryPlace makes choices, such as of devices, that could exclude a
	// later member. An exhaustive search over hosts then proves nothing.
	HasHiddenChoices bool
	Budget           int64
}

// A Move is the placement of one member.
type Move struct {
	Part int32
	Host int32
}

// A cost is compared lexicographically: newly occupied domains by level, then their free slots by
// level, then the penalty.
type cost [2*knapsack.MaxDepth + 1]int64

// A Search holds scratch space. The zero value is ready to use.
type Search struct {
	Problem
	solver knapsack.Solver
	depth  int
	work   int64
	order  []int // of parts, most constrained first

	partialPlacement
	branchState

	found                bool
	best                 []Move
	bestCost, lowerBound cost
	bestLevel            int   // the deepest level on which one domain contains best
	basePenalty          int64 // the minimum penalty, subtracted from each so that costs only increase
	scopes               []int32
	allocations          []knapsack.Allocation
}

// Run returns the cheapest placement that it finds, in a valid order, or nil. The result proven
// reports that no better placement exists. The cluster is unchanged afterwards.
func (s *Search) Run(p Problem) (moves []Move, proven bool) {
	s.reset(p)
	if !s.computeLowerBound() {
		return nil, true
	}
	s.constructAll(0)
	for level := s.depth; level >= s.widestUsefulLevel() && !s.meetsLowerBound(); level-- {
		s.constructOnLevel(level)
	}
	switch {
	case s.meetsLowerBound():
	case !s.found:
		proven = s.searchLevel(s.Within, s.Budget)
	default:
		for level := s.depth; level >= s.bestLevel && !s.meetsLowerBound(); level-- {
			proven = s.searchLevel(level, s.levelWorkLimit(level))
		}
	}
	proven = proven && !s.HasHiddenChoices || s.meetsLowerBound()
	if !s.found {
		return nil, proven
	}
	return s.best, proven
}

func (s *Search) reset(p Problem) {
	s.Problem, s.depth, s.work, s.found = p, p.Tree.Depth(), 0, false
	s.resetState()
	s.order = s.order[:0]
	for i := range s.Parts {
		s.order = append(s.order, i)
	}
	slices.SortFunc(s.order, func(i, j int) int {
		a, b := &s.Parts[i], &s.Parts[j]
		return cmp.Or(cmp.Compare(a.Slots[0]/a.Count, b.Slots[0]/b.Count), cmp.Compare(b.Count, a.Count), i-j)
	})
	s.basePenalty = 0
	if lo, hi := s.Tree.Hosts(0); len(s.Penalty) > 0 && lo < hi {
		s.basePenalty = slices.Min(s.Penalty[lo:hi])
	}
}

// widestUsefulLevel returns the widest level on which a better placement may exist.
func (s *Search) widestUsefulLevel() int {
	if s.found {
		return s.bestLevel
	}
	return s.Within
}

// levelWorkLimit returns the value of s.work at which level has used its share of the remaining
// budget.
func (s *Search) levelWorkLimit(level int) int64 {
	return s.work + (s.Budget-s.work)/int64(level-s.widestUsefulLevel()+1)
}

func (s *Search) meetsLowerBound() bool { return s.found && s.bestCost == s.lowerBound }

// solvePart solves for count members of part inside scope, ignoring the pending members of other
// parts.
func (s *Search) solvePart(part int, count int64, scope int32) (allocations []knapsack.Allocation, optimal bool) {
	p := &s.Parts[part]
	placed := s.Placed
	if placed[0] == 0 {
		placed = nil
	}
	allocations, optimal = s.solver.Solve(knapsack.Problem{
		Tree: s.Tree, Scope: scope, Count: count, Within: s.Within,
		Slots: p.Slots, FreeSlots: s.FreeSlots, Placed: placed, Penalty: s.Penalty,
		Segment: p.Segment, SegmentLevel: p.SegmentLevel, Pinned: p.Pinned,
		Budget: min(s.Budget, math.MaxInt64/solverSteps) * solverSteps,
	})
	lo, hi := s.Tree.Hosts(scope)
	s.work += 1 + (s.solver.Work()+int64(hi-lo))/solverSteps
	return allocations, optimal
}

// solverSteps is how many of the solver's steps take as long as one of the search's.
const solverSteps = 8

// computeLowerBound sets s.lowerBound to the highest cost of any part alone. It reports whether
// each part fits alone.
func (s *Search) computeLowerBound() bool {
	s.lowerBound = cost{}
	for i, p := range s.Parts {
		allocations, optimal := s.solvePart(i, p.Count, 0)
		if allocations == nil {
			return false
		}
		for _, allocation := range allocations {
			s.updateCost(allocation.Host, 1)
		}
		if optimal && slices.Compare(s.cost[:], s.lowerBound[:]) > 0 {
			s.lowerBound = s.cost
		}
		for _, allocation := range allocations {
			s.updateCost(allocation.Host, -1)
		}
	}
	return true
}

// recordIfBest stores the current placement, which must be complete, if it is the best so far.
func (s *Search) recordIfBest() {
	if s.found && !s.cheaperThanBest() {
		return
	}
	d := s.moves[0].Host
	for s.Placed[d] < s.Placed[0] {
		d = s.Tree.Parent[d]
	}
	s.found, s.bestCost, s.bestLevel = true, s.cost, int(s.Tree.Level[d])
	s.best = append(s.best[:0], s.moves...)
}

func (s *Search) cheaperThanBest() bool {
	n := 2*s.depth + 1
	return slices.Compare(s.cost[:n], s.bestCost[:n]) < 0
}

// listScopes sets s.scopes to the domains of a level that might hold the gang,
// tightest first.
func (s *Search) listScopes(level int) {
	s.scopes = s.scopes[:0]
	for d, end := s.Tree.Under(0, level); d < end; d++ {
		if s.Placed[d] == s.Placed[0] && s.mayFinish(d) {
			s.scopes = append(s.scopes, d)
		}
	}
	slices.SortFunc(s.scopes, func(a, b int32) int { return cmp.Or(s.Tree.Compare(s.FreeSlots, a, b), int(a-b)) })
}

// constructOnLevel tries the greedy constructions in the domains of level. Regardless of the budget
// it tries the largest domain and, while the gang would otherwise be rejected, every domain.
func (s *Search) constructOnLevel(level int) {
	s.listScopes(level)
	if len(s.scopes) == 0 {
		return
	}
	workLimit := s.work + (s.levelWorkLimit(level)-s.work)/2
	largest := slices.MaxFunc(s.scopes, func(a, b int32) int { return cmp.Compare(s.FreeSlots[a], s.FreeSlots[b]) })
	s.constructInScope(largest)
	for _, d := range s.scopes {
		if s.meetsLowerBound() || s.work > workLimit && (s.found || level > s.Within) {
			return
		}
		if d != largest {
			s.constructInScope(d)
		}
	}
}

func (s *Search) constructInScope(scope int32) {
	if !s.constructAll(scope) {
		s.searchScope(scope, stopAtFirstBacktrack)
	}
}

// searchLevel runs branch and bound in each domain of level until s.work reaches workLimit, and
// reports whether it finished them all.
func (s *Search) searchLevel(level int, workLimit int64) bool {
	s.listScopes(level)
	// Domains that finish early leave work for another round over the rest.
	for len(s.scopes) > 0 && s.work < workLimit && !s.meetsLowerBound() {
		unfinished := s.scopes[:0]
		for i, d := range s.scopes {
			quota := max((workLimit-s.work)/int64(len(s.scopes)-i), minWorkPerMember*s.members)
			if s.work >= workLimit || !s.searchScope(d, s.work+min(quota, workLimit-s.work)) {
				unfinished = append(unfinished, d)
			}
		}
		s.scopes = unfinished
	}
	return len(s.scopes) == 0
}

// minWorkPerMember is the smallest budget per member with which a search makes progress.
const minWorkPerMember = 64
