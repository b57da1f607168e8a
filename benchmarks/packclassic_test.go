package benchmarks

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/snug/snug/internal/traces/vbp"
)

var (
	classicEach = flag.Int("classic.each", 10, "draw `n` instances for each setting of a classic set")
	classicSeed = flag.Uint64("classic.seed", 1, "the `seed` of the classic sets")
)

// A classicSetting draws one-dimensional instances with one choice of a set's parameters.
type classicSetting func(*rand.Rand) *vbp.Instance

// uniformSizes has sizes drawn evenly from least to most.
func uniformSizes(items int, least, most, capacity int64) classicSetting {
	return func(rng *rand.Rand) *vbp.Instance {
		in := &vbp.Instance{Capacity: []int64{capacity}}
		for range items {
			in.Rows = append(in.Rows, vbp.Row{Size: []int64{least + rng.Int64N(most-least+1)}, Count: 1})
		}
		return in
	}
}

// tripletSizes has items that fill bins of 1,000 exactly, three to each.
func tripletSizes(items int) classicSetting {
	return func(rng *rand.Rand) *vbp.Instance {
		in := &vbp.Instance{Capacity: []int64{1000}}
		for range items / 3 {
			first := 380 + rng.Int64N(111)
			second := 250 + rng.Int64N((1000-first)/2-249)
			for _, size := range []int64{first, second, 1000 - first - second} {
				in.Rows = append(in.Rows, vbp.Row{Size: []int64{size}, Count: 1})
			}
		}
		rng.Shuffle(len(in.Rows), func(i, j int) { in.Rows[i], in.Rows[j] = in.Rows[j], in.Rows[i] })
		return in
	}
}

type classicSet struct {
	name     string
	settings []classicSetting
}

// classicSets follows the definitions of Falkenauer (1996), of Scholl, Klein and
// Jürgens (1997), and of Schwerin and Wäscher (1997).
func classicSets() []classicSet {
	var uniform, triplets, scholl1, scholl2 []classicSetting
	for _, items := range []int{120, 250, 500, 1000} {
		uniform = append(uniform, uniformSizes(items, 20, 100, 150))
	}
	for _, items := range []int{60, 120, 249, 501} {
		triplets = append(triplets, tripletSizes(items))
	}
	for _, items := range []int{50, 100, 200, 500} {
		for _, capacity := range []int64{100, 120, 150} {
			for _, least := range []int64{1, 20, 30} {
				scholl1 = append(scholl1, uniformSizes(items, least, 100, capacity))
			}
		}
		for _, perBin := range []int64{3, 5, 7, 9} {
			for _, percent := range []int64{20, 50, 90} {
				scholl2 = append(scholl2, uniformSizes(items, 10*(100-percent)/perBin, 10*(100+percent)/perBin, 1000))
			}
		}
	}
	return []classicSet{
		{"FalkenauerU", uniform}, {"FalkenauerT", triplets},
		{"Scholl1", scholl1}, {"Scholl2", scholl2}, {"Scholl3", []classicSetting{uniformSizes(200, 20_000, 35_000, 100_000)}},
		{"Schwerin", []classicSetting{uniformSizes(100, 150, 200, 1000), uniformSizes(120, 150, 200, 1000)}},
	}
}

// packInstances packs n instances of each setting at the default budget. It returns how
// many answers are 0, 1, and 2 or more bins above their lower bound.
func (set classicSet) packInstances(b testing.TB, n int) (over [3]int) {
	for k, setting := range set.settings {
		rng := rand.New(rand.NewPCG(*classicSeed, uint64(k)))
		for range n {
			in := setting(rng)
			p, check := packVectors(b, vectorInstance{Instance: in})
			check()
			over[min(int(p.Cost-p.Bound), 2)]++
		}
	}
	return over
}

// Without column generation, the local search leaves most of these a bin above the optimum.
func TestUniformInstancesArePackedOptimally(t *testing.T) {
	set := classicSet{settings: []classicSetting{uniformSizes(1000, 20, 100, 150), tripletSizes(249)}}
	require.Equal(t, [3]int{6, 0, 0}, set.packInstances(t, 3))
}

// BenchmarkClassicPack packs instances drawn as those of the classic
// one-dimensional sets were. An answer counts as optimal only if it meets the bound.
func BenchmarkClassicPack(b *testing.B) {
	table := "| set | instances | optimal | 1 above the bound | more | ms each |\n|---|---|---|---|---|---|\n"
	for _, set := range classicSets() {
		each := max(1, *classicEach)
		if testing.Short() {
			set.settings, each = set.settings[:1], 1
		}
		b.Run("set="+set.name, func(b *testing.B) {
			var over [3]int
			for b.Loop() {
				over = set.packInstances(b, each)
			}
			n := each * len(set.settings)
			ms := float64(b.Elapsed()) / float64(time.Millisecond) / float64(n*b.N)
			b.ReportMetric(100*float64(over[0])/float64(n), "optimal-%")
			table += fmt.Sprintf("| %s | %d | %d | %d | %d | %.0f |\n", set.name, n, over[0], over[1], over[2], ms)
		})
	}
	fmt.Print(table)
}
