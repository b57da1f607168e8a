package score

import (
	"cmp"

	"github.com/snug/snug/score/internal/plugins"
)

// NodeAffinity sums the weights of the [fit.Request.PreferredNodes] terms that a node matches. It
// gives 0 to 100 points, relative to the best feasible node.
func NodeAffinity() Scorer { return newScorer(plugins.NodeAffinity()) }

// TaintToleration counts a node's PreferNoSchedule taints that the request does not tolerate. It
// gives 100 points for none, down to 0 for the highest count on any feasible node.
func TaintToleration() Scorer { return newScorer(plugins.TaintToleration()) }

// TopologySpread prefers the domains with the fewest matching placements under the request's soft
// [fit.Spread] constraints. It gives 100 points to the best feasible node, and 0 to a node that
// lacks a topology key. A request without soft constraints gets 0 on every node.
func TopologySpread() Scorer { return newScorer(plugins.TopologySpread()) }

// InterPodOptions configures [InterPodAffinity]. The zero value is Kubernetes' default.
type InterPodOptions struct {
	// RequiredWeight, at most 100, is Kubernetes' hardPodAffinityWeight: the weight of an existing
	// placement's required affinity term that matches the request. Zero means 1, and a negative
	// value means 0.
	RequiredWeight int

	// OnlyIfPreferring gives 0 on every node to a request that has no preferred terms, as
	// Kubernetes' ignorePreferredTermsOfExistingPods does.
	OnlyIfPreferring bool
}

// InterPodAffinity sums the weights of the [fit.Request.Preferred] terms that would be satisfied on
// a node, both the request's and those of existing placements. It gives 0 points to the worst
// feasible node and 100 to the best, or 0 to all if they are equal.
func InterPodAffinity(o InterPodOptions) Scorer {
	if o.RequiredWeight > 100 {
		return invalidScorer("InterPodOptions.RequiredWeight is %d, expected at most 100", o.RequiredWeight)
	}
	requiredWeight := max(cmp.Or(o.RequiredWeight, 1), 0)
	return newScorer(plugins.InterPodAffinity(int64(requiredWeight), o.OnlyIfPreferring))
}
