package model

import (
	"cmp"
	"maps"
	"slices"

	"github.com/snug/snug/fit"
)

func (n *Node) portTaken(r *fit.Request) bool {
	everywhere := func(ip string) bool { return ip == "" || ip == "0.0.0.0" }
	for _, p := range n.Placements {
		for _, held := range p.Request.Ports {
			for _, expected := range r.Ports {
				if held.Number == expected.Number && cmp.Or(held.Protocol, "TCP") == cmp.Or(expected.Protocol, "TCP") &&
					(held.IP == expected.IP || everywhere(held.IP) || everywhere(expected.IP)) {
					return true
				}
			}
		}
	}
	return false
}

// termMatches reports whether t, a term of the request owner, matches the request other.
func termMatches(t fit.Term, owner, other *fit.Request) bool {
	covered := t.AllNamespaces || slices.Contains(t.Namespaces, other.Namespace) ||
		len(t.NamespaceSelector) > 0 && Matches(t.NamespaceSelector, other.NamespaceLabels) ||
		len(t.Namespaces)+len(t.NamespaceSelector) == 0 && owner.Namespace == other.Namespace
	return covered && Matches(t.Selector, other.Labels)
}

func allTermsMatch(terms []fit.Term, owner, other *fit.Request) bool {
	return !slices.ContainsFunc(terms, func(t fit.Term) bool { return !termMatches(t, owner, other) })
}

func (n *Node) hasLabel(key string) bool {
	_, present := n.Labels[key]
	return present
}

func inSameDomain(a, b *Node, key string) bool {
	return a.hasLabel(key) && b.hasLabel(key) && a.Labels[key] == b.Labels[key]
}

// anyPlacement reports whether any placement, with its node, passes a test.
func (c *Cluster) anyPlacement(test func(*fit.Request, *Node) bool) bool {
	for _, n := range c.Nodes {
		for _, p := range n.Placements {
			if test(p.Request, n) {
				return true
			}
		}
	}
	return false
}

func (c *Cluster) affinityMet(r *fit.Request, n *Node) bool {
	met, first := true, allTermsMatch(r.Affinity, r, r)
	for _, t := range r.Affinity {
		if !n.hasLabel(t.TopologyKey) {
			return false
		}
		met = met && c.anyPlacement(func(other *fit.Request, at *Node) bool {
			return inSameDomain(n, at, t.TopologyKey) && allTermsMatch(r.Affinity, r, other)
		})
		first = first && !c.anyPlacement(func(other *fit.Request, at *Node) bool {
			return at.hasLabel(t.TopologyKey) && allTermsMatch(r.Affinity, r, other)
		})
	}
	return met || first
}

// hasAntiAffinity reports whether owner on node a has an anti-affinity term that matches other on
// node b.
func hasAntiAffinity(owner *fit.Request, a *Node, other *fit.Request, b *Node) bool {
	for _, t := range owner.AntiAffinity {
		if inSameDomain(a, b, t.TopologyKey) && termMatches(t, owner, other) {
			return true
		}
	}
	return false
}

// countSpreadMatches returns how many of the node's placements a spread constraint counts.
func (n *Node) countSpreadMatches(r *fit.Request, s fit.Spread) int {
	count := 0
	for _, p := range n.Placements {
		other := p.Request
		if len(s.Selector) > 0 && !other.Terminating && other.Namespace == r.Namespace && Matches(s.Selector, other.Labels) {
			count++
		}
	}
	return count
}

// hasKeys reports whether the node has every key that the request's hard, or
// soft, constraints need.
func (n *Node) hasKeys(r *fit.Request, soft bool) bool {
	return !slices.ContainsFunc(r.Spread, func(s fit.Spread) bool {
		return s.Soft == soft && !s.KeyOptional && !n.hasLabel(s.TopologyKey)
	})
}

// Domains returns the count in each domain of one of a request's spread
// constraints. As in Kubernetes, nodes that may lack the key form the domain "".
func (c *Cluster) Domains(r *fit.Request, s fit.Spread) map[string]int {
	counts := map[string]int{}
	for _, n := range c.Nodes {
		if n.hasKeys(r, s.Soft) && (s.IgnoreNodeAffinity || n.matchesNodeAffinity(r)) && (!s.HonorTaints || n.countUntolerated(r, false) == 0) {
			counts[n.Labels[s.TopologyKey]] += n.countSpreadMatches(r, s)
		}
	}
	return counts
}

func (c *Cluster) exceedsMaxSkew(r *fit.Request, s fit.Spread, n *Node) bool {
	counts, least, self := c.Domains(r, s), 0, 0
	if len(counts) >= max(s.MinDomains, 1) {
		least = slices.Min(slices.Collect(maps.Values(counts)))
	}
	if Matches(s.Selector, r.Labels) {
		self = 1
	}
	return counts[n.Labels[s.TopologyKey]]+self-least > s.MaxSkew
}
