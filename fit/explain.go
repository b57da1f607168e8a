package fit

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
)

// An Explanation counts, by reason, the nodes that are infeasible for a shape. A node counts under
// the first rule that it violates, but under every resource that it lacks. Reuse an Explanation to
// avoid allocation.
type Explanation struct {
	Nodes     int      // the number of nodes checked
	Available int      // the number of feasible nodes
	Reasons   []Reason // in order of rule, then of detail
}

// A Reason is one cause of infeasibility, with the number of nodes that it applies to.
type Reason struct {
	Rule Rule

	// Detail is the resource, for RuleResources, RuleHeadroom and RuleGPUs, and
	// the constraint's Reason for RuleConstraint.
	Detail string

	Nodes int
}

// String returns Kubernetes' message for the reason, without the count: "Insufficient cpu".
func (r Reason) String() string {
	i := bits.TrailingZeros32(uint32(r.Rule))
	switch {
	case i >= len(ruleTexts):
		return r.Rule.String()
	case r.Rule == RuleResources && r.Detail == Pods:
		return "Too many pods"
	case r.Rule == RuleConstraint:
		return cmp.Or(r.Detail, ruleTexts[i].text)
	}
	return ruleTexts[i].text + r.Detail
}

// String words the explanation as a FailedScheduling event does:
//
//	0/4 nodes are available: 1 node(s) were unschedulable, 3 Insufficient cpu.
func (e Explanation) String() string {
	if e.Nodes == 0 {
		return "no nodes available to schedule pods"
	}
	head := fmt.Sprintf("%d/%d nodes are available", e.Available, e.Nodes)
	if len(e.Reasons) == 0 {
		return head + "."
	}
	var entries []string
	for _, r := range e.Reasons {
		entries = append(entries, fmt.Sprint(r.Nodes, " ", r))
	}
	slices.Sort(entries) // as text, count included, so "10 ..." comes before "2 ..."
	return head + ": " + strings.Join(entries, ", ") + "."
}

// Explain sets dst to the reasons why nodes are infeasible for s. It checks the nodes one by one,
// so call it only after a failed decision. If s is stale, dst counts no nodes.
//
// Explain does not apply a [Filter]. If a placer with a filter finds no node, the nodes that dst
// counts as available are those that the filter rejected.
func (c *Cluster) Explain(dst *Explanation, s Shape) {
	*dst = Explanation{Reasons: dst.Reasons[:0]}
	if shape := c.resolveShape(s); shape != nil {
		for node := range c.state().LiveNodes().All() {
			dst.addNode(c.state(), shape, node)
		}
	}
}

// ExplainNode is [Cluster.Explain] for one node.
func (c *Cluster) ExplainNode(dst *Explanation, s Shape, n NodeID) {
	*dst = Explanation{Reasons: dst.Reasons[:0]}
	if shape, node := c.resolveShape(s), c.nodeIndex(n); shape != nil && node != state.None {
		dst.addNode(c.state(), shape, node)
	}
}

func (e *Explanation) addNode(c *state.Cluster, s *state.Shape, node int) {
	e.Nodes++
	switch violated := c.Check(s, node, 0); {
	case violated == 0:
		e.Available++
	case violated == rule.Constraint:
		e.countReason(violated, s.Spec.Constraints[c.FirstUnmetConstraint(s, node)].Reason)
	case violated&rule.Capacity == 0 || violated == rule.NUMA:
		e.countReason(violated, "")
	default:
		named := false
		for _, a := range s.CheckedAmounts {
			if short := a.Check(c, node, s.SkipRules, state.ExcludedPlacements{}); short != 0 {
				e.countReason(short, c.ResourceName(a.Resource))
				named = true
			}
		}
		if !named {
			e.countReason(violated, c.ResourceName(s.GPUResource))
		}
	}
}

func (e *Explanation) countReason(violated rule.Set, detail string) {
	r := Reason{Rule: Rule(violated), Detail: detail}
	i, found := slices.BinarySearchFunc(e.Reasons, r, func(a, b Reason) int {
		return cmp.Or(cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Detail, b.Detail))
	})
	if !found {
		e.Reasons = slices.Insert(e.Reasons, i, r)
	}
	e.Reasons[i].Nodes++
}
