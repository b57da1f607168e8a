package gpu_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/testkit/alloctest"
)

func TestNothingAllocates(t *testing.T) {
	dgx := must(gpu.Box("dgx-1v"))
	for name, d := range map[string]gpu.Devices{
		"bare":   {Count: 8},
		"ranked": {Count: 8, Links: dgx},
		"large":  {Count: 20, Links: must(gpu.NewLinks(randomWiring(rand.New(rand.NewPCG(1, 1)), 20)))},
		"runs":   {Count: 8, Links: dgx, Allowed: must(gpu.Runs(8, gpu.RunOptions{Wrap: true}))},
		"cards":  {Count: 8, Cards: must(gpu.NewCards(slices.Repeat([]gpu.Card{{Memory: 80}}, 8)...))},
		"mig":    newA100State(8, gpu.MIGOptions{Layouts: halves, Repartition: true}).Devices(),
	} {
		placed := 0
		mallocs := alloctest.Mallocs(200, func() {
			// These stay on the stack only if no method lets them escape.
			var s gpu.State
			requests := [...]gpu.Request{
				{Count: 2, Models: []string{""}},
				{Count: 2, MinLink: gpu.NVLink, MaxNUMA: 1},
				{Share: 300},
				{Profile: "2g.10gb"},
				{Profiles: []string{"1g.5gb", "3g.20gb"}},
				{Profiles: []string{"2g.10gb", "2g.10gb", "2g.10gb", "1g.10gb", "1g.5gb"}, OneDevice: true},
				{Profiles: []string{"2g.10gb", "2g.10gb", "4g.20gb"}, OneDevice: true},
				{Memory: 8, Parts: 2},
				{Count: 3},
			}
			must(0, s.Configure(d))
			var g gpu.Grant
			for i := range requests {
				r := &requests[i]
				g = s.Force(r)
				if s.Fits(r) && s.Allows(r, g) && s.Copies(r) > 0 {
					placed++
				}
				g = must(s.Take(r, g))
				d.Links.Quality(g.Devices)
				d.Links.Choose(s.Idle(), r)
			}
			s.Release(g)
		})
		assert.Zero(t, mallocs, name)
		assert.Positive(t, placed, name)
	}
}
