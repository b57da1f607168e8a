package model

import (
	"cmp"
	"maps"
	"math/big"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
)

// ruleApplies reports whether r does not skip rule.
func ruleApplies(r *fit.Request, rule fit.Rule) bool {
	parent := map[fit.Rule]fit.Rule{
		fit.RuleNamedNodes: fit.RuleNodeAffinity, fit.RuleHeadroom: fit.RuleResources,
		fit.RuleGPUs: fit.RuleResources, fit.RuleNUMA: fit.RuleResources, fit.RuleSpreadLabel: fit.RuleSpread,
	}
	return r.Waive == 0 || r.Waive&(rule|parent[rule]) == 0
}

func newReasons(rule fit.Rule, detail string) []fit.Reason {
	return []fit.Reason{{Rule: rule, Detail: detail, Nodes: 1}}
}

// ListRejections returns the reasons why r does not fit n: the first violated rule, or every insufficient
// resource. It is empty if r fits.
func (c *Cluster) ListRejections(r *fit.Request, n *Node) []fit.Reason {
	cordon := fit.Taint{Key: "node.kubernetes.io/unschedulable", Effect: fit.NoSchedule}
	for _, test := range []struct {
		rule   fit.Rule
		broken bool
	}{
		{fit.RuleNamedNodes, n.isExcludedByName(r)},
		{fit.RuleNodeName, r.NodeName != "" && r.NodeName != n.Name},
		{fit.RuleCordon, n.Cordoned && !toleratesTaint(r, cordon)},
		{fit.RuleTaints, n.countUntolerated(r, false) > 0},
		{fit.RuleNodeAffinity, !n.matchesNodeAffinity(r)},
		{fit.RulePorts, n.portTaken(r)},
	} {
		if test.broken && ruleApplies(r, test.rule) {
			return newReasons(test.rule, "")
		}
	}
	if short := c.findShortages(r, n, RequestedAmounts(r)); short != nil {
		return short
	}
	if short := c.deviceShortage(r, n); short != nil {
		return short
	}
	for _, k := range r.Constraints {
		if ruleApplies(r, fit.RuleConstraint) && !slices.ContainsFunc(k.Terms, n.matchesTerm) {
			return newReasons(fit.RuleConstraint, k.Reason)
		}
	}
	if rule := c.violatedInterPodRule(r, n); rule != 0 {
		return newReasons(rule, "")
	}
	if HasNUMA(r) && ruleApplies(r, fit.RuleNUMA) && n.alignRequest(r, gpu.Grant{}) == nil {
		return newReasons(fit.RuleNUMA, "")
	}
	return nil
}

func (c *Cluster) findShortages(r *fit.Request, n *Node, requested fit.Resources) (short []fit.Reason) {
	for _, resource := range slices.Sorted(maps.Keys(requested)) {
		amount := big.NewInt(requested[resource])
		switch {
		case amount.Sign() <= 0 || !ruleApplies(r, fit.RuleResources) || slices.Contains(r.Unchecked, resource):
		case amount.Cmp(c.Free(n, resource)) > 0:
			short = append(short, newReasons(fit.RuleResources, resource)...)
		case ruleApplies(r, fit.RuleHeadroom) && amount.Cmp(c.Available(n, resource)) > 0:
			short = append(short, newReasons(fit.RuleHeadroom, resource)...)
		}
	}
	return short
}

// ChecksDevices reports whether a request asks for devices, and must find them.
func ChecksDevices(r *fit.Request) bool {
	kind := DeviceResource(r)
	return kind != "" && ruleApplies(r, fit.RuleGPUs) && !slices.Contains(r.Unchecked, kind)
}

func (c *Cluster) deviceShortage(r *fit.Request, n *Node) []fit.Reason {
	switch kind := DeviceResource(r); {
	case !ChecksDevices(r):
	case !n.hasDevices(r):
		return newReasons(fit.RuleGPUs, kind)
	case IsSizedByGrant(r):
		return c.findShortages(r, n, fit.Resources{kind: n.forceDevices(r).Amount()})
	}
	return nil
}

func (c *Cluster) violatedInterPodRule(r *fit.Request, n *Node) fit.Rule {
	for _, s := range r.Spread {
		switch {
		case s.Soft:
		case !n.hasLabel(s.TopologyKey):
			if ruleApplies(r, fit.RuleSpreadLabel) {
				return fit.RuleSpreadLabel
			}
		case ruleApplies(r, fit.RuleSpread) && c.exceedsMaxSkew(r, s, n):
			return fit.RuleSpread
		}
	}
	switch {
	case ruleApplies(r, fit.RuleAffinity) && !c.affinityMet(r, n):
		return fit.RuleAffinity
	case ruleApplies(r, fit.RuleAntiAffinity) && len(r.AntiAffinity) > 0 &&
		c.anyPlacement(func(other *fit.Request, at *Node) bool { return hasAntiAffinity(r, n, other, at) }):
		return fit.RuleAntiAffinity
	case ruleApplies(r, fit.RuleExistingAntiAffinity) &&
		c.anyPlacement(func(other *fit.Request, at *Node) bool { return hasAntiAffinity(other, at, r, n) }):
		return fit.RuleExistingAntiAffinity
	}
	return 0
}

// Fits reports whether a request fits a node.
func (c *Cluster) Fits(r *fit.Request, n *Node) bool { return len(c.ListRejections(r, n)) == 0 }

// Allows reports whether a request fits a node on the given devices, or on any
// if the grant is zero.
func (c *Cluster) Allows(r *fit.Request, n *Node, g gpu.Grant) bool {
	waived := !ruleApplies(r, fit.RuleGPUs) || DeviceResource(r) != "" && !ChecksDevices(r)
	switch devices := g.WithNUMANodes(0); {
	case !c.Fits(r, n), devices != gpu.Grant{} && !waived && !n.Devices().Allows(&r.GPU, devices):
		return false
	case !HasNUMA(r):
		return g == devices
	}
	return !ruleApplies(r, fit.RuleNUMA) || !g.HasUnknownNUMANodes() && n.alignRequest(r, g) != nil
}

// Feasible returns the nodes that a request fits, in the cluster's order.
func (c *Cluster) Feasible(r *fit.Request) []*Node {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(n *Node) bool { return !c.Fits(r, n) })
}

// Explain counts the refusals of the given nodes.
func (c *Cluster) Explain(r *fit.Request, nodes ...*Node) fit.Explanation {
	e, counts := fit.Explanation{Nodes: len(nodes)}, map[fit.Reason]int{}
	for _, n := range nodes {
		reasons := c.ListRejections(r, n)
		if len(reasons) == 0 {
			e.Available++
		}
		for _, reason := range reasons {
			counts[reason]++
		}
	}
	for reason, count := range counts {
		reason.Nodes = count
		e.Reasons = append(e.Reasons, reason)
	}
	slices.SortFunc(e.Reasons, func(a, b fit.Reason) int {
		return cmp.Or(cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Detail, b.Detail))
	})
	return e
}

// CountCopies places r on n until it is rejected or the count reaches maxCount, removes the copies again,
// and returns the count.
func (c *Cluster) CountCopies(r *fit.Request, n *Node, maxCount int) int {
	before := n.Placements
	defer func() { n.Placements = before }()
	n.Placements = slices.Clone(before)
	copies := 0
	for copies < maxCount && c.Fits(r, n) && n.Record("", r, gpu.Grant{}) != nil {
		copies++
	}
	return copies
}
