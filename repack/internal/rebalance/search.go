package rebalance

import (
	"cmp"
	"math"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/workbudget"
)

const (
	// An iteration undoes the moves of up to maxRuinSeeds sources, and of the sources that send
	// items to those. It is skipped if that makes more than maxRuinedSources.
	maxRuinSeeds     = 6
	maxRuinedSources = 16

	// One in skipOneIn of the best items and destinations is passed over, which varies the result.
	skipOneIn = 12
)

// A localSearch improves a solution on the model's vectors by ruin and recreate. In a solution each
// source either is relieved or has no moves. An iteration undoes the moves of a few sources,
// relieves them again in a random order, and keeps the result unless it is worse.
type localSearch struct {
	*model
	budget *workbudget.Budget
	random workbudget.Random

	score        score
	lastRank     int64
	firstArrival []int32 // by node: a candidate that moves there, or state.None
	ruined       []savedSource
	savedMoves   []savedMove
	unrelieved   []int32 // the sources that are not relieved, but could be
}

type savedSource struct {
	index      int32
	isRelieved bool
	rank       int64
}

type savedMove struct{ candidate, to int32 }

// findSolution builds a solution greedily for the sources in order, and improves it until the budget is
// exhausted or it relieves every source that can be relieved with the fewest possible moves.
func (ls *localSearch) findSolution(m *model, budget *workbudget.Budget, order []int32) {
	ls.model, ls.budget, ls.random, ls.score = m, budget, workbudget.Random(m.snap.Options.Seed), score{}
	m.readHeadrooms(m.snap.State())
	ls.firstArrival = ls.firstArrival[:0]
	containers.Extend(&ls.firstArrival, len(m.snap.Nodes), state.None)
	minMoves := 0
	for _, i := range order {
		ls.score.overloadedCount++
		minMoves += int(m.sources[i].minMoves)
	}
	for _, i := range order {
		if !budget.PollContext() {
			ls.relieveSource(&m.sources[i], false)
		}
	}
	for ls.listUnrelieved(); !budget.IsExhausted() && (len(ls.unrelieved) > 0 || ls.score.moveCount > minMoves || ls.score.cost > 0); {
		ls.runIteration()
	}
}

func (ls *localSearch) listUnrelieved() {
	ls.unrelieved = ls.unrelieved[:0]
	for i := range ls.sources {
		if s := &ls.sources[i]; !s.isRelieved && s.minMoves > 0 {
			ls.unrelieved = append(ls.unrelieved, int32(i))
		}
	}
	ls.budget.Consume(len(ls.sources))
}

func (ls *localSearch) runIteration() {
	ls.budget.Consume(iterationWork)
	if !ls.selectRuined() {
		return
	}
	before := ls.score
	before.excess, ls.savedMoves = ls.sumUnrelievedExcess(), ls.savedMoves[:0]
	for _, saved := range ls.ruined {
		s := &ls.sources[saved.index]
		for c := s.first; c < s.last; c++ {
			if to := ls.candidates[c].to; to != state.None {
				ls.savedMoves = append(ls.savedMoves, savedMove{c, to})
			}
		}
		ls.resetSource(s)
	}
	for i := range ls.ruined {
		j := i + ls.random.IntN(len(ls.ruined)-i)
		ls.ruined[i], ls.ruined[j] = ls.ruined[j], ls.ruined[i]
		ls.relieveSource(&ls.sources[ls.ruined[i].index], true)
	}
	after := ls.score
	if after.excess = ls.sumUnrelievedExcess(); after.compare(before) <= 0 {
		if slices.ContainsFunc(ls.ruined, func(saved savedSource) bool { return saved.isRelieved != ls.sources[saved.index].isRelieved }) {
			ls.listUnrelieved()
		}
		return
	}
	for _, saved := range ls.ruined {
		s := &ls.sources[saved.index]
		ls.resetSource(s)
		s.isRelieved, s.rank = saved.isRelieved, saved.rank
	}
	for _, saved := range ls.savedMoves {
		ls.setDestination(saved.candidate, saved.to)
	}
	ls.score.overloadedCount = before.overloadedCount
}

// sumUnrelievedExcess returns the excess of the ruined sources that are not relieved. It is rounded,
// so that it does not depend on their order.
func (ls *localSearch) sumUnrelievedExcess() (sum float64) {
	for _, saved := range ls.ruined {
		if s := &ls.sources[saved.index]; !s.isRelieved {
			sum += math.Round(s.excess * 1e6)
		}
	}
	return sum
}

// selectRuined sets ls.ruined to random sources, to others that use the same destinations, and to
// all that send items to any of them. It reports false if those are too many.
func (ls *localSearch) selectRuined() bool {
	ls.ruined = ls.ruined[:0]
	if len(ls.unrelieved) > 0 && ls.random.IntN(2) == 0 {
		ls.addRuined(ls.unrelieved[ls.random.IntN(len(ls.unrelieved))])
	}
	for seedCount := 1 + ls.random.IntN(maxRuinSeeds); seedCount > 0; seedCount-- {
		if ls.random.IntN(2) == 0 {
			ls.addRuined(int32(ls.random.IntN(len(ls.sources))))
		} else {
			ls.addSendersTo(ls.destinations[ls.random.IntN(len(ls.destinations))])
		}
	}
	for i := 0; i < len(ls.ruined) && len(ls.ruined) <= maxRuinedSources; i++ {
		ls.addSendersTo(ls.sources[ls.ruined[i].index].node)
	}
	return len(ls.ruined) <= maxRuinedSources
}

func (ls *localSearch) addSendersTo(node int32) {
	for c := ls.firstArrival[node]; c != state.None && len(ls.ruined) <= maxRuinedSources; c = ls.candidates[c].nextArrival {
		ls.addRuined(ls.candidates[c].source)
	}
}

func (ls *localSearch) addRuined(index int32) {
	if s := &ls.sources[index]; !slices.ContainsFunc(ls.ruined, func(saved savedSource) bool { return saved.index == index }) {
		ls.ruined = append(ls.ruined, savedSource{index, s.isRelieved, s.rank})
	}
}

// resetSource undoes the moves off s.
func (ls *localSearch) resetSource(s *source) {
	for c := s.first; c < s.last; c++ {
		ls.setDestination(c, state.None)
	}
	if s.isRelieved {
		s.isRelieved = false
		ls.score.overloadedCount++
	}
}

// relieveSource moves items off s until it is within its thresholds, or else moves none. Members of
// groups are left to the builder.
func (ls *localSearch) relieveSource(s *source, isRandomized bool) {
	if s.minMoves == 0 {
		return
	}
	selection := byCoverageThenSmallest
	if isRandomized && ls.random.IntN(4) == 0 {
		selection = byCoverageThenLargest
	}
	for c := s.first; c < s.last; c++ {
		ls.candidates[c].isTried = ls.snap.Items[ls.candidates[c].item].Group != 0
	}
	maxMoves := cmp.Or(ls.snap.Options.MaxMoves, math.MaxInt)
	for ls.isOverloaded(s.node) {
		ls.budget.Consume(candidateWork * int(s.last-s.first))
		c := ls.selectCandidate(s, selection)
		if c == state.None || ls.score.moveCount == maxMoves {
			ls.resetSource(s)
			return
		}
		if isRandomized && ls.random.IntN(skipOneIn) == 0 {
			continue
		}
		ls.budget.Consume(scanWork * len(ls.destinationSet))
		to, hasHeadroom := ls.findBestFit(c, func(node int32) bool {
			return (!isRandomized || ls.random.IntN(skipOneIn) != 0) && ls.isFeasible(int(ls.candidates[c].item), int(node))
		})
		if ls.setDestination(c, to); !hasHeadroom {
			ls.skipLargerCandidates(s, c)
		}
	}
	for c := s.first; c < s.last; c++ {
		if ls.candidates[c].to != state.None && ls.isRedundant(c, s.node) {
			ls.setDestination(c, state.None)
		}
	}
	ls.lastRank++
	s.isRelieved, s.rank = true, ls.lastRank
	ls.score.overloadedCount--
}

// isFeasible checks a move against the cluster before the plan. The capacity of a source is not
// checked, since it has changed by the time that the source takes items.
func (ls *localSearch) isFeasible(item, node int) bool {
	st, skipRules := ls.snap.State(), rule.Set(0)
	shape := st.ShapeOf(item)
	if ls.snap.Thresholds.AreExceededOn(st, node) {
		skipRules = rule.Capacity
	}
	ls.budget.Used += checkWork + ls.snap.ExtraWork(shape).Check()
	return st.Check(shape, node, skipRules) == 0 && ls.snap.Permits(fit.Shape(shape.Handle), node)
}

// setDestination changes the destination of candidate index to the node to, or to state.None.
func (ls *localSearch) setDestination(index, to int32) {
	c := &ls.candidates[index]
	if c.to != state.None {
		link := &ls.firstArrival[c.to]
		for *link != index {
			link = &ls.candidates[*link].nextArrival
		}
		*link = c.nextArrival
		ls.countMove(index, -1)
	}
	if c.to = to; to != state.None {
		c.nextArrival, ls.firstArrival[to] = ls.firstArrival[to], index
		ls.countMove(index, +1)
	}
}

// countMove adds the move of candidate index to the vectors and the score, or with a sign of -1
// subtracts it.
func (ls *localSearch) countMove(index int32, sign int64) {
	c := &ls.candidates[index]
	from := ls.sources[c.source].node
	for d, amount := range ls.amountsOf(index) {
		ls.headrooms[d][from] += sign * amount
		ls.headrooms[d][c.to] -= sign * amount
	}
	ls.updateBestFitKey(from)
	ls.updateBestFitKey(c.to)
	ls.score.moveCount += int(sign)
	ls.score.cost += sign * ls.snap.Items[c.item].Cost
}
