package score

import (
	"slices"

	"github.com/snug/snug/internal/textio"
	"github.com/snug/snug/score/internal/plugins"
	"github.com/snug/snug/topology"
)

// GPULinks prefers the node that can provide the best-connected GPUs, in the order of
// [gpu.Quality.Compare]. A request for fewer than two whole devices gets 0 on every node.
//
// Points range from 0 to 100. Each step in the worst link, from unknown through the PCIe levels to
// NV18, adds at least 3.5. The total link weight and the number of NUMA nodes decide within a step:
// where all links are equal, one NUMA node beats two by about 0.9. Use [Scorer.Times] to make that
// difference count against other scorers. A worse set never gets more points, but sets with nearly
// equal weights can tie.
func GPULinks() Scorer { return newScorer(plugins.GPULinks()) }

// FillDomains prefers nodes in the most utilized domains on one level of a fabric, such as racks.
// Added to another scorer, it places small jobs in domains that are already in use, which keeps
// whole domains free for gangs.
//
// Points range from 0 to 100: the mean utilization of the domain's nodes, rounded up. A node's
// utilization is that of its most requested resource, except [fit.Pods]. A cordoned node counts as
// full, because no gang can use it. The score does not depend on the request.
func FillDomains(f *topology.Fabric, level string) Scorer {
	switch {
	case f == nil:
		return invalidScorer("fabric is nil")
	case !slices.Contains(f.Levels(), level):
		return invalidScorer("level is %s, expected one of the fabric's levels %q", textio.Quote(level), f.Levels())
	}
	return newScorer(plugins.FillDomains(f, level))
}
