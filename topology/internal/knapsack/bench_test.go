package knapsack

import (
	"fmt"
	"math"
	"math/rand"
	"testing"
)

func BenchmarkSolve(b *testing.B) {
	fills := []struct {
		name  string
		slots func(*rand.Rand) int64
	}{
		{"whole", func(r *rand.Rand) int64 { return r.Int63n(2) }},
		{"mixed", func(r *rand.Rand) int64 { return r.Int63n(9) }},
		{"empty", func(*rand.Rand) int64 { return 1 }},
	}
	for _, fill := range fills {
		for _, size := range [][3]int64{{5120, 64, 0}, {5120, 640, 0}, {51200, 64, 0}, {5120, 64, 4}, {5120, 640, 4}} {
			b.Run(fmt.Sprintf("hosts=%s/nodes=%d/members=%d/segment=%d", fill.name, size[0], size[1], size[2]), func(b *testing.B) {
				forks := make([]uint8, size[0])
				for i := range forks {
					forks[i] = uint8(1 + min(i%256, 1) + min(i%16, 1))
				}
				var t Tree
				t.Build(3, forks)
				var problems [8]Problem
				r := rand.New(rand.NewSource(1))
				for i := range problems {
					slots := make([]int64, t.Len())
					for h, end := t.Hosts(0); h < end; h++ {
						slots[h] = fill.slots(r)
					}
					t.Sum(slots, 0)
					problems[i] = Problem{Tree: &t, Count: size[1], Slots: slots, FreeSlots: slots, Segment: size[2], SegmentLevel: 2, Budget: math.MaxInt64}
				}
				var s Solver
				var work int64
				for i := 0; b.Loop(); i++ {
					s.Solve(problems[i%len(problems)])
					work += s.Work()
				}
				b.ReportMetric(float64(work)/float64(b.N), "steps/op")
			})
			if testing.Short() {
				break
			}
		}
	}
}
