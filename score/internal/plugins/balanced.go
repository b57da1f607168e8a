package plugins

import (
	"math"
	"slices"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/kernel"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/score/internal/framework"
)

// The minor versions of Kubernetes in which BalancedAllocation changed.
const (
	skipsBestEffortSince = 33 // a request for none of the resources scores 0
	BalanceChangeSince   = 36 // the score is the change in balance
)

// BalancedAllocation returns the term for score.BalancedAllocationAt.
func BalancedAllocation(minorVersion int, resourceNames []string) framework.Term {
	var resources []ResourceWeight
	for _, name := range resourceNames {
		resources = append(resources, ResourceWeight{name, 1})
	}
	return framework.NodeTerm(func() framework.NodeScorer {
		return &balancedAllocation{resources: resources, minorVersion: minorVersion, fractions: make([]float64, len(resources))}
	})
}

type balancedAllocation struct {
	resourceTerms
	minorVersion int
	isScored     bool
	fractions    []float64
	baselines    []*baseline // most recently used first
}

func (b *balancedAllocation) Prepare(c *state.Cluster, s *state.Shape) uint64 {
	b.resolveTerms(c, s, false)
	b.isScored = b.hasVariableAmount || b.minorVersion < skipsBestEffortSince
	for i := range b.terms {
		b.isScored = b.isScored || b.terms[i].amount > 0
	}
	if !b.isScored { // the shape may still request a resource that no node has
		b.isScored = slices.ContainsFunc(b.resources, func(r ResourceWeight) bool {
			id := c.ResourceIndex(r.Name)
			return id != state.None && id != state.Pods && s.Amount(id).Value > 0
		})
	}
	return 0
}

func (b *balancedAllocation) Score(node int) int64 {
	switch {
	case !b.isScored:
		return 0
	case b.minorVersion < BalanceChangeSince:
		return b.nodeBalance(node, true)
	}
	return 50 + (50+b.nodeBalance(node, true)-b.nodeBalance(node, false))/2
}

// nodeBalance returns node's balanceScore, with the request if placed is set and otherwise without.
func (b *balancedAllocation) nodeBalance(node int, placed bool) int64 {
	n := 0
	for i := range b.terms {
		if t := &b.terms[i]; t.capacity[node] > 0 {
			used := t.used[node]
			if placed {
				used = checked.Sum(used, b.amountOn(t, node))
			}
			b.fractions[n] = min(float64(used)/float64(t.capacity[node]), 1)
			n++
		}
	}
	return balanceScore(b.fractions[:n])
}

// maxBalancedTerms keeps the kernel's error in the standard deviation within the margin that
// AddUpperBounds adds.
const maxBalancedTerms = 16

func (b *balancedAllocation) CanBound() bool {
	return !b.isScored || !b.hasVariableAmount && len(b.terms) > 0 && len(b.terms) <= maxBalancedTerms
}

func (b *balancedAllocation) AddUpperBounds(bounds []float32, nodes bitset.Set, multiplier float32) float32 {
	if !b.isScored {
		return 0
	}
	// The error in the percentages propagates to the deviation unchanged. The kernel's own rounding
	// error grows with the number of terms, and is negligible for two.
	n := float32(len(b.terms))
	balance := kernel.Balance{Terms: b.buildKernelTerms(), Share: 1 / n, Top: 100 + float32(kernel.Tolerance*n*n), Base: b.updateBaseline(), Scale: 0.5, Gain: multiplier}
	if b.minorVersion < BalanceChangeSince {
		balance.Scale = 1
	}
	balance.AddTo(bounds, nodes)
	return 100
}

// A baseline caches the part of each node's score that does not depend on the request: 150 minus
// its current balanceScore, or zero before Kubernetes 1.36. It is exact, because an upper bound
// would be one point too high on every perfectly balanced node, and an idle cluster has thousands
// of those.
type baseline struct {
	resources []int // the terms' resources, which vary with the extended resources requested
	points    []float32
	logCursor uint64 // position in the cluster's change log
}

// maxBaselines is enough for every combination of three extended resources.
const maxBaselines = 8

// updateBaseline returns the up-to-date baseline for the current terms.
func (b *balancedAllocation) updateBaseline() []float32 {
	i := slices.IndexFunc(b.baselines, func(entry *baseline) bool {
		return slices.EqualFunc(entry.resources, b.terms, func(id int, t resourceTerm) bool { return id == t.resource })
	})
	if i < 0 {
		if len(b.baselines) < maxBaselines {
			b.baselines = append(b.baselines, new(baseline))
		}
		i = len(b.baselines) - 1
		entry := b.baselines[i]
		entry.resources, entry.points = entry.resources[:0], entry.points[:0]
		for j := range b.terms {
			entry.resources = append(entry.resources, b.terms[j].resource)
		}
	}
	entry := b.baselines[i]
	copy(b.baselines[1:i+1], b.baselines)
	b.baselines[0] = entry

	log, span, validCount := b.cluster.ChangeLog(), b.cluster.NodeSpan(), 0
	if log.Covers(entry.logCursor) {
		validCount = min(len(entry.points), span)
	}
	containers.Resize(&entry.points, span)
	if b.minorVersion >= BalanceChangeSince {
		for node := validCount; node < span; node++ {
			entry.points[node] = float32(150 - b.nodeBalance(node, false))
		}
		for position := entry.logCursor; validCount > 0 && position < log.Position(); position++ {
			if node := log.At(position); node < validCount {
				entry.points[node] = float32(150 - b.nodeBalance(node, false))
			}
		}
	}
	entry.logCursor = log.Position()
	return entry.points
}

// balanceScore returns 100 minus the standard deviation of fractions, in percent. The float64
// conversions prevent fused multiply-add, which would round differently.
func balanceScore(fractions []float64) int64 {
	var deviation float64
	switch n := float64(len(fractions)); {
	case n == 2:
		deviation = math.Abs(float64((fractions[0] - fractions[1]) / 2))
	case n > 2:
		var total, squares float64
		for _, f := range fractions {
			total += f
		}
		for _, f := range fractions {
			d := f - total/n
			squares += float64(d * d)
		}
		deviation = math.Sqrt(squares / n)
	}
	return int64((1 - deviation) * 100)
}
