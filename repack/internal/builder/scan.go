package builder

import (
	"math"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
)

// A destinationScan is a prefilter for the destinations of one shape. Most listed nodes of a large
// cluster are full or belong to another pool, and it rejects each in about a nanosecond.
type destinationScan struct {
	admitting bitset.Set // the nodes that pass the shape's static rules

	// The available amounts, by node, of two resources that the shape needs, and its amounts of them.
	available [2][]int64
	needed    [2]int64
}

// beginScan prepares findNextWithCapacity for shape s.
func (b *Builder) beginScan(s *state.Shape) {
	st, scan := b.sequencer.State(), &b.destinations.scan
	scan.admitting.CopyFrom(st.LiveNodes())
	st.FilterByStaticRules(scan.admitting, s, b.sequencer.SkipRules, &b.destinations.scratch)
	count := 0
	for _, need := range s.CheckedAmounts {
		if count < len(scan.needed) && need.Resource != state.Pods && (b.sequencer.SkipRules|s.SkipRules)&rule.Headroom == 0 {
			scan.available[count], scan.needed[count] = st.Column(need.Resource).Available, need.Value
			count++
		}
	}
	for ; count < len(scan.needed); count++ {
		scan.available[count], scan.needed[count] = st.Column(state.Pods).Available, math.MinInt64 // always passes
	}
}

// findNextWithCapacity returns the first index, from start on, of a listed node that passes the
// static rules of s and has its amounts. It returns the length of the list if there is none.
func (b *Builder) findNextWithCapacity(s *state.Shape, start int) int {
	listed, scan := b.destinations.listed, &b.destinations.scan
	first, second, firstNeeded, secondNeeded := scan.available[0], scan.available[1], scan.needed[0], scan.needed[1]
	for at := start; at < len(listed); at++ {
		node := int(listed[at])
		// One combined branch is predicted far better than a branch for each resource.
		if toBit(first[node] >= firstNeeded)&toBit(second[node] >= secondNeeded)&(scan.admitting[uint(node)/64]>>(uint(node)%64)) != 0 && b.hasCapacity(s, node) {
			return at
		}
	}
	return len(listed)
}

func toBit(value bool) uint64 {
	if value {
		return 1
	}
	return 0
}
