package colgen

import (
	"math"
	"slices"

	"github.com/snug/snug/repack/internal/binpack/vec"
	"github.com/snug/snug/repack/internal/workbudget"
)

const (
	maxCells = 1 << 21 // the maximum table size, which takes about two milliseconds
	maxNodes = 100_000 // the maximum nodes of one branch and bound, which take about the same time

	// With several types the node limit falls toward minNodes, because every round prices each type.
	minNodes = 1000

	// exhaustiveFactor applies once truncated searches find no more patterns for the root program,
	// because its bound is only as tight as the last search.
	exhaustiveFactor = 32
)

// A knapsack solves the pricing problem: it finds the pattern of maximum value for one bin, given a
// price for each class.
type knapsack struct {
	p      *Problem
	budget *workbudget.Budget

	// The patterns found whose value exceeds minValue, concatenated.
	found []Part
	ends  []int32

	prices   []float64
	limits   []int32 // for each class, the maximum items in the bin
	minValue float64

	// For solveByTable.
	chunks []Part
	best   []float64 // for each capacity, the maximum value
	taken  []bool    // for each chunk and capacity

	// For solveByBranching.
	order        []vec.Ranked // the classes, by descending price per scalar size
	free         []int64
	weights      []float64 // by dimension, for the scalar size
	rates        []float64 // for each suffix of order and dimension: the maximum price per unit
	chosen       []Part
	bestValue    float64
	isExhaustive bool // multiplies the node limit by exhaustiveFactor
	isTruncated  bool // some search has reached its node limit
	nodeLimit    int
	nodeCount    int
}

// findPatterns stores in k.found patterns of type t whose value exceeds minValue, with at most
// remaining[c] items of class c. It returns an upper bound on the value of any pattern.
func (k *knapsack) findPatterns(t int, prices []float64, remaining []int32, minValue float64) float64 {
	p := k.p
	k.prices, k.minValue, k.found, k.ends = prices, minValue, k.found[:0], append(k.ends[:0], 0)
	k.limits, k.chunks = vec.Zeroed(k.limits, len(remaining)), k.chunks[:0]
	simple := p.Dims == 1
	for c, n := range remaining {
		if prices[c] <= 0 {
			continue
		}
		k.limits[c] = min(n, p.Limits[t*len(remaining)+c])
		simple = simple && p.Groups[c] == 0
		// Binary decomposition: chunks of 1, 2, 4, ... items sum to any count within the limit.
		for rest, count := k.limits[c], int32(1); rest > 0; rest, count = rest-min(count, rest), 2*count {
			k.chunks = append(k.chunks, Part{int32(c), min(count, rest)})
		}
	}
	k.budget.Consume(10 * len(remaining))
	if capacity := p.typeCapacity(t); simple && capacity[0] < maxCells/int64(len(k.chunks)+1) {
		return k.solveByTable(int(capacity[0]))
	}
	return k.solveByBranching(t)
}

// solveByTable solves a one-dimensional problem by dynamic programming. Besides the best pattern it
// records, for each class, the best pattern that contains one of its items.
func (k *knapsack) solveByTable(capacity int) float64 {
	width := capacity + 1
	k.best, k.taken = vec.Zeroed(k.best, width), vec.Zeroed(k.taken, width*len(k.chunks))
	for n, chunk := range k.chunks {
		size, value := int(k.p.Sizes[chunk.Class])*int(chunk.Count), float64(k.prices[chunk.Class]*float64(chunk.Count))
		with := k.best[size:]
		without, taken := k.best[:len(with)], k.taken[n*width+size:][:len(with)]
		for free := len(with) - 1; free >= 0; free-- {
			if sum := without[free] + value; sum > with[free] {
				with[free], taken[free] = sum, true
			}
		}
		k.budget.Consume(len(with))
	}
	if k.best[capacity] <= k.minValue {
		return k.best[capacity]
	}
	k.traceBack(capacity, width, -1)
	for c, limit := range k.limits {
		if free := capacity - int(k.p.Sizes[c]); limit > 0 && k.best[free]+k.prices[c] > k.minValue {
			k.traceBack(free, width, int32(c))
		}
	}
	return k.best[capacity]
}

// traceBack records the best pattern for capacity free, plus one item of class extra unless extra
// is negative. It discards a pattern that exceeds k.limits.
func (k *knapsack) traceBack(free, width int, extra int32) {
	k.chosen = k.chosen[:0]
	if extra >= 0 {
		k.chosen = append(k.chosen, Part{extra, 1})
	}
	k.budget.Consume(2 * len(k.chunks))
	for n, chunk := range slices.Backward(k.chunks) {
		if !k.taken[n*width+free] {
			continue
		}
		free -= int(k.p.Sizes[chunk.Class]) * int(chunk.Count)
		at := slices.IndexFunc(k.chosen, func(e Part) bool { return e.Class == chunk.Class })
		if at < 0 {
			k.chosen = append(k.chosen, chunk)
			continue
		}
		k.chosen[at].Count += chunk.Count
		if k.chosen[at].Count > k.limits[chunk.Class] {
			return
		}
	}
	k.recordPattern()
}

func (k *knapsack) recordPattern() {
	k.found = append(k.found, k.chosen...)
	k.ends = append(k.ends, int32(len(k.found)))
}

// solveByBranching solves a problem of any dimension by depth-first branch and bound, up to
// maxNodes. It records each pattern that improves on the previous ones.
func (k *knapsack) solveByBranching(t int) float64 {
	p := k.p
	k.free, k.weights = append(k.free[:0], p.typeCapacity(t)...), vec.Zeroed(k.weights, p.Dims)
	// A dimension's weight grows with the fraction of it that the priced items use.
	for c, limit := range k.limits {
		for d, x := range p.classSize(int32(c)) {
			if limit > 0 && x > 0 {
				part := float64(x) / float64(k.free[d])
				k.weights[d] += float64(k.prices[c] * part * part / float64(k.free[d]))
			}
		}
	}
	k.order = k.order[:0]
	for c, limit := range k.limits {
		if limit > 0 {
			k.order = append(k.order, vec.Ranked{Key: -k.prices[c] / (vec.Dot(k.weights, p.classSize(int32(c))) + 1e-30), ID: int32(c)})
		}
	}
	if len(k.order) == 0 {
		return 0
	}
	vec.Sort(k.order)
	k.chosen, k.bestValue, k.nodeCount = k.chosen[:0], k.minValue, 0
	k.computeRates()
	k.nodeLimit = max(minNodes, maxNodes/len(p.Types)/len(p.Types))
	if k.isExhaustive {
		k.nodeLimit *= exhaustiveFactor
	}
	k.branchFrom(0, 0)
	k.budget.Consume(100*len(k.order) + k.nodeCount*(3+p.Dims))
	if k.nodeCount >= k.nodeLimit {
		k.isTruncated = true
		return max(k.bestValue, min(k.boundByDimension(0), -k.order[0].Key*(vec.Dot(k.weights, k.free)+1e-20)))
	}
	return k.bestValue
}

// computeRates fills k.rates.
func (k *knapsack) computeRates() {
	dims := k.p.Dims
	k.rates = vec.Zeroed(k.rates, (len(k.order)+1)*dims)
	for n, r := range slices.Backward(k.order) {
		for d, x := range k.p.classSize(r.ID) {
			k.rates[n*dims+d] = max(k.rates[(n+1)*dims+d], k.prices[r.ID]/(float64(x)+1e-30))
		}
	}
}

// boundByDimension returns an upper bound on the value that the classes in k.order[from:] can add:
// the minimum over the dimensions of the free amount at the best price per unit.
func (k *knapsack) boundByDimension(from int) float64 {
	bound := math.Inf(1)
	for d, rate := range k.rates[from*len(k.free):][:len(k.free)] {
		if value := rate * (float64(k.free[d]) + 1e-20); value < bound {
			bound = value
		}
	}
	return bound
}

// branchFrom extends k.chosen, whose total price is value, with the classes in k.order[from:].
func (k *knapsack) branchFrom(from int, value float64) {
	scalarFree, full := vec.Dot(k.weights, k.free)+1e-20, true
	for n := from; n < len(k.order) && k.nodeCount < k.nodeLimit; n++ {
		k.nodeCount++
		c := k.order[n].ID
		if value-float64(k.order[n].Key*scalarFree) <= k.bestValue || value+k.boundByDimension(n) <= k.bestValue {
			break // even the best remaining price per size cannot beat bestValue
		}
		size, group := k.p.classSize(c), k.p.Groups[c]
		if !vec.Holds(k.free, size) || group > 0 && slices.ContainsFunc(k.chosen, func(e Part) bool { return k.p.Groups[e.Class] == group }) {
			continue
		}
		full = false
		for count := vec.Copies(k.free, size, int64(k.limits[c])); count > 0 && k.nodeCount < k.nodeLimit; count-- {
			k.nodeCount += 3
			k.chosen = append(k.chosen, Part{c, int32(count)})
			vec.Add(k.free, -count, size)
			k.branchFrom(n+1, value+float64(k.prices[c]*float64(count)))
			vec.Add(k.free, count, size)
			k.chosen = k.chosen[:len(k.chosen)-1]
		}
	}
	if full && value > k.bestValue {
		k.bestValue = value
		k.recordPattern()
	}
}
