package binpack

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
)

// A testProblem is a Problem with a reference implementation of its constraints.
type testProblem struct{ Problem }

// generateProblem returns a random problem. If hasSources is set, its items start in its bins.
func generateProblem(r *rand.Rand, bins, items int, hasSources bool) *testProblem {
	p := &testProblem{Problem{Dims: 1 + r.IntN(3), AllowIndirectMoves: r.IntN(4) > 0, Seed: r.Uint64()}}
	scale := int64(1) << (r.IntN(3) * 20) // beyond the precision of the lanes
	vector := func(minimum, maximum int64) (v []int64) {
		for range p.Dims {
			v = append(v, (minimum+r.Int64N(maximum-minimum+1))*scale+r.Int64N(scale)/16)
		}
		return v
	}
	for range bins {
		b := Bin{Pool: r.Int32N(2), Sealed: r.IntN(12) == 0, Rigid: r.IntN(12) == 0}
		if hasSources && r.IntN(6) > 0 {
			b.Cost = 10 + r.Int64N(3)*5
		}
		p.Bins, p.Capacities = append(p.Bins, b), append(p.Capacities, vector(8, 14)...)
	}
	if !hasSources || r.IntN(2) == 0 {
		for range 1 + r.IntN(2) {
			p.Types = append(p.Types, Type{Cost: 4 + r.Int64N(16), Max: 1 + r.Int32N(int32(items)), Pool: r.Int32N(2)})
			p.Capacities = append(p.Capacities, vector(5, 18)...)
		}
	}
	for range 1 + r.IntN(items) {
		c := Class{ExclusiveGroup: max(0, r.Int32N(10)-7)}
		if r.IntN(5) == 0 {
			c.Sites = []uint64{r.Uint64() | r.Uint64()}
		}
		p.Classes, p.Sizes = append(p.Classes, c), append(p.Sizes, vector(0, 6)...)
	}
	if hasSources && r.IntN(4) == 0 {
		p.ClosableByPool = []int32{r.Int32N(3), r.Int32N(int32(bins))}
	}
	if hasSources && r.IntN(4) == 0 {
		p.MaxMoves = 1 + r.IntN(items)
	}
	costly, grouped := r.IntN(3) == 0, r.IntN(4) == 0
	var at []int32
	for range items {
		it := Item{Class: r.Int32N(int32(len(p.Classes))), Source: Nowhere}
		if hasSources {
			it.Source, it.StopFirst = r.Int32N(int32(bins)), r.IntN(6) == 0
			if costly {
				it.Cost = r.Int64N(4) * r.Int64N(5)
			}
			if grouped {
				it.Group = max(0, r.Int32N(6)-3)
			}
		}
		p.Items, at = append(p.Items, it), append(at, it.Source)
		if hasSources && !p.binHolds(at, it.Source, it.Source) {
			p.Items, at = p.Items[:len(at)-1], at[:len(at)-1]
		}
	}
	return p
}

// binHolds reports whether bin, of site site, can hold the items that at assigns to it.
func (p *testProblem) binHolds(at []int32, bin, site int32) bool {
	var used [3]int64
	var groupCount [3]int
	for i, b := range at {
		if b != bin {
			continue
		}
		it := p.Items[i]
		c := p.Classes[it.Class]
		if it.Source != bin && (int(site) < len(p.Bins) && p.Bins[site].Sealed || c.Sites != nil && c.Sites[0]>>site&1 == 0) {
			return false
		}
		groupCount[c.ExclusiveGroup]++
		if c.ExclusiveGroup > 0 && groupCount[c.ExclusiveGroup] > 1 {
			return false
		}
		for d := range p.Dims {
			used[d] += p.Sizes[int(it.Class)*p.Dims+d]
			if used[d] > p.Capacities[int(site)*p.Dims+d] {
				return false
			}
		}
	}
	return true
}

func (p *testProblem) siteOf(s *Solution, bin int32) int32 {
	if k := int(bin) - len(p.Bins); k >= 0 {
		return int32(len(p.Bins)) + s.Type[k]
	}
	return bin
}

// scoreSolution returns the score and bin cost of s, or the constraint that it violates.
func (p *testProblem) scoreSolution(s *Solution) (sc score, price int64, err error) {
	var lost [2]int32
	provisioned := make([]int32, len(p.Types))
	for k, open := range s.Open {
		b := int32(k)
		switch t := k - len(p.Bins); {
		case !open && slices.Contains(s.BinOf, b), !p.binHolds(s.BinOf, b, p.siteOf(s, b)):
			return sc, 0, errors.New("a bin violates its capacity or rules")
		case t >= 0 && open:
			typ := p.Types[s.Type[t]]
			price += typ.Cost
			lost[typ.Pool]--
			provisioned[s.Type[t]]++
			if provisioned[s.Type[t]] > typ.Max {
				return sc, 0, errors.New("a type exceeds its Max")
			}
		case t >= 0:
		case open:
			price += p.Bins[b].Cost
		case p.Bins[b].Cost == 0:
			return sc, 0, errors.New("a bin with zero cost is closed")
		default:
			lost[p.Bins[b].Pool]++
		}
	}
	sc.cost = price
	var members, moved, evicted [3]int
	for i, it := range p.Items {
		members[it.Group]++
		switch {
		case s.BinOf[i] == Nowhere:
			sc.unplaced++
		case it.Source != Nowhere && s.BinOf[i] != it.Source:
			sc.moves, sc.cost = sc.moves+1, sc.cost+it.Cost
			moved[it.Group]++
			if !s.Open[it.Source] {
				evicted[it.Group]++
			} else if it.Group == 0 && (!p.AllowIndirectMoves || p.Bins[it.Source].Rigid) {
				return sc, 0, errors.New("an indirect move is not allowed")
			}
		}
	}
	for g := 1; g < len(members); g++ {
		if moved[g] > 0 && (moved[g] != members[g] || evicted[g] == 0) {
			return sc, 0, errors.New("a group is split, or moves although no source bin closes")
		}
	}
	switch {
	case p.ClosableByPool != nil && (lost[0] > p.ClosableByPool[0] || lost[1] > p.ClosableByPool[1]):
		err = errors.New("a pool is too small")
	case p.MaxMoves > 0 && sc.moves > p.MaxMoves:
		err = errors.New("too many moves")
	case !p.hasMoveOrder(s):
		err = errors.New("the moves form a dependency cycle")
	}
	return sc, price, err
}

// hasMoveOrder reports whether the moves of s can be executed one at a time, considering only
// amounts.
func (p *testProblem) hasMoveOrder(s *Solution) bool {
	loose := testProblem{p.Problem}
	loose.Classes = make([]Class, len(p.Classes))
	at := make([]int32, len(p.Items))
	for i, it := range p.Items {
		at[i] = it.Source
		if it.StopFirst && s.BinOf[i] != it.Source {
			at[i] = Nowhere
		}
	}
	failed := map[uint64]bool{}
	var finish func(moved uint64) bool
	finish = func(moved uint64) bool {
		done := true
		for i, to := range s.BinOf {
			// No move depends on an item that leaves a closed bin, so those items can move last.
			if from, source := at[i], p.Items[i].Source; from != to && source != Nowhere && s.Open[source] {
				at[i], done = to, false
				if next := moved | 1<<i; !failed[next] && loose.binHolds(at, to, p.siteOf(s, to)) && finish(next) {
					return true
				}
				at[i] = from
			}
		}
		failed[moved] = true
		return done
	}
	return finish(0)
}

// findOptimum enumerates every solution that places all items. It returns the best score and the
// minimum bin cost, and reports whether any solution exists.
func (p *testProblem) findOptimum() (best score, cheapest int64, found bool) {
	s := &Solution{Open: make([]bool, len(p.Bins))}
	var idle []int32 // empty bins that may be open or closed
	var shut func(k int)
	shut = func(k int) {
		if k < len(idle) {
			for _, s.Open[idle[k]] = range []bool{false, true} {
				shut(k + 1)
			}
		} else if sc, price, err := p.scoreSolution(s); err == nil {
			if !found || sc.less(best) {
				best = sc
			}
			if !found || price < cheapest {
				cheapest = price
			}
			found = true
		}
	}
	var place func()
	try := func(b int32) {
		s.BinOf = append(s.BinOf, b)
		if p.binHolds(s.BinOf, b, p.siteOf(s, b)) {
			place()
		}
		s.BinOf = s.BinOf[:len(s.BinOf)-1]
	}
	place = func() {
		if len(s.BinOf) == len(p.Items) {
			idle = idle[:0]
			for b, spec := range p.Bins {
				s.Open[b] = true
				if spec.Cost > 0 && !slices.Contains(s.BinOf, int32(b)) {
					idle = append(idle, int32(b))
				}
			}
			shut(0)
			return
		}
		for b := range s.Open {
			try(int32(b))
		}
		for t := range p.Types {
			s.Open, s.Type = append(s.Open, true), append(s.Type, int32(t))
			try(int32(len(s.Open) - 1))
			s.Open, s.Type = s.Open[:len(s.Open)-1], s.Type[:len(s.Type)-1]
		}
	}
	place()
	return best, cheapest, found
}

// checkResult is scoreSolution plus checks of r's cost and bound.
func (p *testProblem) checkResult(r Result) (score, error) {
	sc, price, err := p.scoreSolution(r.Solution)
	switch {
	case err != nil:
	case price != r.Cost:
		err = fmt.Errorf("the bins cost %d, not %d", price, r.Cost)
	case sc.unplaced > 0 && p.Items[0].Source != Nowhere:
		err = errors.New("an item with a source bin is unplaced")
	case sc.unplaced == r.Unplaceable && r.Bound > price:
		err = fmt.Errorf("the bound is %d, but the bins cost %d", r.Bound, price)
	}
	if err != nil {
		err = fmt.Errorf("%w\n%v\n%v", err, p.Problem, *r.Solution)
	}
	return sc, err
}
