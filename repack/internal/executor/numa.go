package executor

import (
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
)

// isAligned reports whether the NUMA nodes of some node can reject the replacement of it.
func (s *clusterSnapshot) isAligned(it *item) bool {
	st := toState(s.future)
	shape := st.Shape(state.Handle(it.Shape))
	return shape != nil && st.NUMA().Constrains(shape)
}

// hasAlignedReplacement reports whether a replacement of u is aligned.
func (s *clusterSnapshot) hasAlignedReplacement(u moveUnit) bool {
	return slices.ContainsFunc(u, func(m resolvedMove) bool { return m.To != "" && s.isAligned(m.item) })
}

// appendMisalignedNodes appends the names of the reachable nodes whose NUMA nodes would reject the
// replacement of it, either while terminating items still run or once they are gone. A scheduler
// that checks only a node's totals would bind it there, and the kubelet would then fail it.
func (s *clusterSnapshot) appendMisalignedNodes(dst []string, it *item, reachable []fit.NodeID) []string {
	if !s.isAligned(it) {
		return dst
	}
	const otherRules = rule.Static | rule.InterPod | rule.Headroom
	for _, c := range [...]*fit.Cluster{s.present, s.future} {
		st := toState(c)
		shape := st.Shape(state.Handle(it.Shape))
		for _, n := range reachable {
			if shape != nil && st.Check(shape, n.Index(), otherRules) == rule.NUMA {
				dst = append(dst, st.NodeName(n.Index()))
			}
		}
	}
	return dst
}
