package disruption

import (
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/cache"
)

// excludeAligningNodes keeps an aligned request off the nodes whose topology is not modelled, and
// records in g that its pods must not leave them.
func (p *Policy) excludeAligningNodes(g *groupPolicy, request *fit.Request) {
	if names := p.nodes.unmodelledNUMANodes; len(names) > 0 && len(request.NUMA.Resources) > 0 {
		g.aligningNodes = names
		g.addConstraint(request, fit.NodeTerm{NotNames: names}, "node(s) would align the pod to NUMA nodes in a way that is not modelled")
	}
}

// addNUMANodes sets s.unmodelledNUMANodes.
func (s *nodeSummary) addNUMANodes(nodes map[string]*cache.Node) {
	for name, node := range nodes {
		if !node.IsNUMAModelled {
			s.unmodelledNUMANodes = append(s.unmodelledNUMANodes, name)
		}
	}
	slices.Sort(s.unmodelledNUMANodes)
}
