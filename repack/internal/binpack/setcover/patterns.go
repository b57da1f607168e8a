package setcover

import (
	"github.com/snug/snug/repack/internal/binpack/vec"
	"github.com/snug/snug/repack/internal/workbudget"
)

const (
	maxDepth       = 10      // the maximum items in a pattern
	maxListingWork = 25e6    // a quarter of the solver's default budget
	maxPatterns    = 1 << 20 // 4 bytes each, and 2 for each of their items
	samplePaths    = 256     // enough to estimate the work within a factor of two
)

// A patternList stores sets of items, concatenated.
type patternList struct {
	ends  []int32
	items []uint16
}

func (l *patternList) reset()   { l.ends, l.items = append(l.ends[:0], 0), l.items[:0] }
func (l *patternList) len() int { return len(l.ends) - 1 }

func (l *patternList) at(j int32) []uint16 { return l.items[l.ends[j]:l.ends[j+1]] }

func (l *patternList) add(pattern []uint16) {
	l.items = append(l.items, pattern...)
	l.ends = append(l.ends, int32(len(l.items)))
}

// A candidate is an item that fits together with the items chosen so far.
type candidate struct {
	packedSize uint64
	item       uint16
}

// An enumerator lists all maximal patterns by depth-first search.
type enumerator struct {
	all patternList

	p           *Problem
	budget      *workbudget.Budget
	chosen      [maxDepth]uint16
	candidates  [maxDepth + 1][]candidate
	freeAmounts []int64 // the free capacity at each depth
	order       []vec.Ranked
	deadline    int64
}

func (l *enumerator) freeAt(depth int) []int64 {
	dims := len(l.p.Capacity)
	return l.freeAmounts[depth*dims:][:dims]
}

// listPatterns fills l.all, and returns false if there are too many patterns.
func (l *enumerator) listPatterns(p *Problem, budget *workbudget.Budget, rand *workbudget.Random) bool {
	l.p, l.budget = p, budget
	l.all.reset()
	l.freeAmounts = vec.Zeroed(l.freeAmounts, (maxDepth+1)*len(p.Capacity))
	copy(l.freeAmounts, p.Capacity)
	for depth := range l.candidates {
		l.candidates[depth] = vec.Zeroed(l.candidates[depth], len(p.Items))[:0]
	}
	l.order = l.order[:0]
	for i, it := range p.Items {
		if it.ScalarSize > 0 {
			l.order = append(l.order, vec.Ranked{Key: float64(it.ScalarSize), ID: int32(i)})
		}
	}
	vec.Sort(l.order)
	for _, r := range l.order {
		l.candidates[0] = append(l.candidates[0], candidate{p.Lanes.Pack(p.Items[r.ID].Size), uint16(r.ID)})
	}
	if l.estimateWork(rand) > maxListingWork {
		return false
	}
	l.deadline = budget.Used + 2*maxListingWork
	return l.extendPattern(0, 0)
}

// estimateWork predicts the work of the enumeration from random paths through the search tree, by
// Knuth's method.
func (l *enumerator) estimateWork(rand *workbudget.Random) (work float64) {
	for range samplePaths {
		width := 1.0
		for depth, from := 0, 0; from < len(l.candidates[depth]); depth++ {
			if depth == maxDepth {
				return 2 * maxListingWork
			}
			n := len(l.candidates[depth]) - from
			width *= float64(n)
			before := l.budget.Used
			from = l.filterCandidates(depth, from+rand.IntN(n))
			work += float64(width * float64(l.budget.Used-before))
		}
	}
	return work / samplePaths
}

// filterCandidates chooses candidate k at depth, and lists at depth+1 the candidates that still
// fit. It returns how many of those precede k.
func (l *enumerator) filterCandidates(depth, k int) (earlier int) {
	list, items := l.candidates[depth], l.p.Items
	l.chosen[depth] = list[k].item
	free, before := l.freeAt(depth+1), l.freeAt(depth)
	for d, x := range items[list[k].item].Size {
		free[d] = before[d] - x
	}
	guards := l.p.Lanes.Guards
	packed := l.p.Lanes.Pack(free) | guards
	next := l.candidates[depth+1][:0]
	checks := 0
	for j := range list {
		c := &list[j]
		if (packed-c.packedSize)&guards != guards || j == k {
			continue
		}
		checks++
		if vec.Holds(free, items[c.item].Size) {
			next = append(next, *c)
			if j < k {
				earlier++
			}
		}
	}
	l.candidates[depth+1] = next
	l.budget.Consume(len(list)/2 + (4+len(free)/2)*(checks+2))
	return earlier
}

// extendPattern lists the patterns that extend the chosen items with the candidates at index from
// and above. It returns false if a limit is exceeded.
func (l *enumerator) extendPattern(depth, from int) bool {
	if len(l.candidates[depth]) == 0 {
		l.all.add(l.chosen[:depth])
		return l.all.len() < maxPatterns
	}
	if depth == maxDepth || l.budget.Used > l.deadline || l.budget.IsExhausted() {
		return false
	}
	for k := from; k < len(l.candidates[depth]); k++ {
		if !l.extendPattern(depth+1, l.filterCandidates(depth, k)) {
			return false
		}
	}
	return true
}
