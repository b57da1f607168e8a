package framework

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/leanovate/gopter"
	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"
	"github.com/stretchr/testify/assert"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/testkit/proptest"
)

func TestPartitionEqualsAMapOfValues(t *testing.T) {
	const span = 256
	var p Partition // reused, as a placer's is
	overflowed := 0
	properties := gopter.NewProperties(proptest.NewParameters(1))
	properties.Property("equal", prop.ForAllNoShrink(func(seed uint64) bool {
		r := rand.New(rand.NewPCG(seed, 0))
		draw := func(words int) bitset.Set {
			set := make(bitset.Set, words)
			for w := range set {
				set[w] = r.Uint64() | r.Uint64()&-uint64(r.IntN(2))
			}
			return set
		}
		all, reference := draw(span/64), map[int]float64{}
		p.Reset(all)
		kept := all
		if r.IntN(3) == 0 {
			kept = draw(span / 64)
			p.Restrict(kept)
		}
		for node := range all.All() {
			if kept.Has(node) {
				reference[node] = 0
			}
		}
		for range r.IntN(30) {
			v, set := float64(r.IntN(41)-20), draw(1+r.IntN(span/64))
			if node := r.IntN(span); r.IntN(2) == 0 {
				set = make(bitset.Set, span/64)
				set.Add(node)
				p.addToNode(node, v)
			} else {
				p.AddToSet(set, v)
			}
			for node := range reference {
				if set.Has(node) {
					reference[node] += v
				}
			}
		}
		if len(p.classes) == maxClasses {
			overflowed++
		}
		values := slices.Sorted(maps.Values(reference))
		minValue, top := p.MinMax()
		ok := minValue == values[0] && top == values[len(values)-1]

		points := func(v float64) int64 { return 7 + int64(v-minValue)%90 }
		p.Normalize(points)
		totals, bounds := make([]int64, span), make([]float32, span)
		p.AddToTotals(totals, 3)
		base := p.AddUpperBounds(bounds, 3)
		for node := range all.All() {
			var expected int64
			if v, in := reference[node]; in {
				expected = points(v)
			}
			ok = ok && int64(p.Value(node)) == expected && totals[node] == 3*expected && int64(bounds[node])+base == 3*expected
		}
		return ok
	}, gen.UInt64()))
	properties.TestingRun(t)
	assert.Greater(t, overflowed, 5, "some values must be too varied for classes")
}
