package executor

import (
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
)

// readUsage returns the measured usage of it, by resource name.
func (s *clusterSnapshot) readUsage(it *item) (usage map[string]state.PlacementUsage) {
	st := toState(s.present)
	for resource := 0; st.Usage().IsTracked() && resource < st.ResourceSpan(); resource++ {
		if u := st.Column(resource).PlacementUsage(it.placement.Index()); u.Source != state.UsageUnmeasured {
			containers.SetEntry(&usage, st.ResourceName(resource), u)
		}
	}
	return usage
}

// inheritUsage gives each replacement in the present copy that has not been measured yet the usage
// of the item that it replaces. Otherwise its node would seem to have headroom for further moves.
func (s *clusterSnapshot) inheritUsage() {
	st := toState(s.present)
	for _, m := range s.e.started {
		it := s.findItem(m.replacement.id)
		if len(m.usage) == 0 || it == nil || it.placementKey != m.replacement {
			continue
		}
		for name, usage := range m.usage {
			resource, p := st.ResourceIndex(name), it.placement.Index()
			if resource != state.None && st.Column(resource).Listed.Has(it.nodeID.Index()) && st.Column(resource).PlacementUsage(p).Source == state.UsageUnmeasured {
				st.Usage().Restore(p, resource, usage)
			}
		}
	}
}

// exceedsUsageLimit reports whether the usage of it would take node n of the copy c above a ceiling
// or above a threshold of the goal.
func (s *clusterSnapshot) exceedsUsageLimit(c *fit.Cluster, it *item, n fit.NodeID) bool {
	skipRules := rule.Set(0)
	if s.e.isDrain {
		skipRules = rule.Headroom
	}
	st, source, p := toState(c), s.usageSource(it), it.placement.Index()
	return st.Usage().Check(source, p, n.Index(), skipRules, state.ExcludedPlacements{}) != 0 || s.thresholds.WouldBeExceeded(st, source, p, n.Index())
}

// usageSource returns a cluster that holds the placement of it, whatever is being simulated.
func (s *clusterSnapshot) usageSource(it *item) *state.Cluster {
	if present := toState(s.present); present.PlacementIndex(state.Handle(it.placement)) != state.None {
		return present
	}
	return toState(s.Cluster)
}

// isOverloaded reports whether a node exceeds a threshold of the goal in the future copy.
func (s *clusterSnapshot) isOverloaded(node string) bool {
	n, exists := s.future.LookupNode(node)
	return exists && s.thresholds.AreExceededOn(toState(s.future), n.Index())
}

// updateRelieved recomputes which of the goal's overloaded nodes are within the thresholds and
// have no active move.
func (e *Executor) updateRelieved(s *clusterSnapshot) {
	e.relieved = slices.DeleteFunc(slices.Clone(e.overloaded), func(node string) bool {
		return !s.hasNode(node) || s.isOverloaded(node) || slices.ContainsFunc(e.active, func(m *activeMove) bool { return m.From == node })
	})
}
