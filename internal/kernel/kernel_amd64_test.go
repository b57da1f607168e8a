//go:build !purego

package kernel

import (
	"math"
	"math/rand/v2"
	"testing"

	"golang.org/x/sys/cpu"
)

type prefilterForm struct {
	name      string
	supported bool
	next      func(*Prefilter, []uint64, int) (int, uint64)
}

func assemblyPrefilters() []prefilterForm {
	return []prefilterForm{{"avx2", cpu.X86.HasAVX2, prefilterAVX2}, {"avx512", hasAVX512(), prefilterAVX512}}
}

func TestEveryFormOfThePrefilterEqualsReference(t *testing.T) {
	for _, form := range assemblyPrefilters() {
		t.Run(form.name, func(t *testing.T) {
			if !form.supported {
				t.Skip("this CPU lacks the instructions")
			}
			equalsPrefilterGo(t, form.next)
		})
	}
}

// BenchmarkPrefilter filters 5,120 nodes on two resources, for a score that none reaches.
func BenchmarkPrefilter(b *testing.B) {
	const nodes = 5120
	r := rand.New(rand.NewPCG(1, 2))
	column := func() []float32 { return generateSlice(nodes, func() float32 { return 40 * r.Float32() }) }
	s := &Prefilter{Offset: Tolerance, Least: 190}
	for range 2 {
		s.Terms = append(s.Terms, Term{Load: column(), Unit: column(), Amount: 1, Weight: 1})
		s.Limits = append(s.Limits, Limit{Available: column(), Need: 1})
	}
	mask := generateSlice(nodes/64, func() uint64 { return math.MaxUint64 })
	for _, form := range append(assemblyPrefilters(), prefilterForm{"go", true, prefilterGo}) {
		b.Run("impl="+form.name, func(b *testing.B) {
			if !form.supported {
				b.Skip("this CPU lacks the instructions")
			}
			for b.Loop() {
				if _, hits := form.next(s, mask, 0); hits != 0 {
					b.Fatal("a node passed")
				}
			}
		})
	}
}
