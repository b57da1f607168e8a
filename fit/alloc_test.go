package fit_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/testkit/alloctest"
	"github.com/snug/snug/internal/testkit/gen"
)

func TestWarmCallsDoNotAllocate(t *testing.T) {
	g := gen.New(3, gen.Ordinary|gen.Cards|gen.NUMA|gen.PlacementUsage)
	c, shapes := g.Cluster(70, 29, 4)
	var (
		nodes    = slices.Collect(c.Nodes())
		set      fit.NodeSet
		why      fit.Explanation
		snapshot fit.Cluster
		held     []fit.Placement
		usages   []fit.Resources
	)
	for _, id := range nodes {
		spec, _ := c.Node(id)
		usages = append(usages, g.Usage(spec))
	}
	// Each call returns whether it had something to do.
	for name, call := range map[string]func(s fit.Shape, n fit.NodeID) bool{
		"Fits":        c.Fits,
		"Copies":      func(s fit.Shape, n fit.NodeID) bool { return c.Copies(s, n) > 1 },
		"Feasible":    func(s fit.Shape, n fit.NodeID) bool { c.Feasible(&set, s); return set.Has(n) },
		"Explain":     func(s fit.Shape, _ fit.NodeID) bool { c.Explain(&why, s); return len(why.Reasons) > 1 },
		"ExplainNode": func(s fit.Shape, n fit.NodeID) bool { c.ExplainNode(&why, s, n); return len(why.Reasons) > 0 },
		"CopyTo":      func(fit.Shape, fit.NodeID) bool { c.CopyTo(&snapshot); return snapshot.NumNodes() > 0 },
		"FitsWithout": func(s fit.Shape, n fit.NodeID) bool {
			held = held[:0]
			for p := range c.Placements(n) {
				held = append(held, p)
			}
			return c.FitsWithout(s, n, held)
		},
		"lookups": func(_ fit.Shape, n fit.NodeID) bool {
			p, _ := c.LookupPlacement("p1")
			_, placed := c.Placement(p)
			_, named := c.LookupNode(c.NodeName(n))
			_, zoned := c.Label(n, gen.Zone)
			devices := c.GPUs(n)
			return placed && named && zoned && devices.Len() > 0 && c.Balance(n, "cpu").Room > 0
		},
		"Place and Release": func(s fit.Shape, n fit.NodeID) bool {
			p, err := c.Place("mine", s, fit.Pick{Node: n})
			return err == nil && c.Release(p) == nil
		},
		"Record, Resize and Rollback": func(s fit.Shape, n fit.NodeID) bool {
			cp := c.Checkpoint()
			_, _ = c.Record("mine", shapes[0], fit.Pick{Node: nodes[0]})
			p, _ := c.Record("mine", shapes[1], fit.Pick{Node: n})
			resized := c.Resize(p, s) == nil
			for p := range c.Placements(n) {
				_ = c.Release(p)
			}
			return c.Rollback(cp) == nil && resized
		},
		"SetUsage and SetCordoned": func(_ fit.Shape, n fit.NodeID) bool {
			cp := c.Checkpoint()
			changed := c.SetUsage(n, usages[n.Index()]) == nil && c.SetCordoned(n, true) == nil
			for p := range c.Placements(n) {
				changed = c.SetPlacementUsage(p, usages[n.Index()]) == nil && changed
			}
			return c.Rollback(cp) == nil && changed
		},
	} {
		i, busy := 0, 0
		mallocs := alloctest.Mallocs(len(shapes)*len(nodes), func() {
			i++
			if call(shapes[i%len(shapes)], nodes[i%len(nodes)]) {
				busy++
			}
		})
		assert.Zero(t, mallocs, name)
		assert.Positive(t, busy, name)
	}
}
