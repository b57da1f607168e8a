// Package rule names the parts of the filter. Package fit documents them.
package rule

// A Set is a set of rules.
type Set uint32

// The rules, in the order that the filter applies them.
const (
	NamedNodes Set = 1 << iota
	NodeName
	Cordon
	Taints
	NodeAffinity
	Ports
	Resources
	Headroom
	GPUs
	Constraint
	SpreadLabel
	Spread
	Affinity
	AntiAffinity
	ExistingAntiAffinity
	NUMA

	end // a new rule goes just above this line, and into one of the classes below
)

// The classes of rules. Each rule is in exactly one of Static, Capacity, Conflicts and Counts. A
// caller that checks only some rules lists the classes to skip, and never takes a complement, so
// that a new rule is not skipped by accident.
const (
	// All is every rule.
	All = end - 1
	// Static rules read only a node's spec.
	Static = NamedNodes | NodeName | Cordon | Taints | NodeAffinity | Constraint
	// Capacity rules read a node's free resources.
	Capacity = Resources | Headroom | GPUs | NUMA
	// Conflicts can be violated by adding another placement, never by removing one.
	Conflicts = Ports | AntiAffinity | ExistingAntiAffinity
	// Counts can be violated by adding or by removing another placement.
	Counts = SpreadLabel | Spread | Affinity
	// InterPod rules read other placements.
	InterPod = Conflicts | Counts
)

// This does not compile if a rule is in no class, or in two.
var _ = [1]struct{}{}[Static+Capacity+Conflicts+Counts-All]

// Implied returns s with the rules that waiving s waives too.
func (s Set) Implied() Set {
	if s&NodeAffinity != 0 {
		s |= NamedNodes
	}
	if s&Resources != 0 {
		s |= Headroom | GPUs | NUMA
	}
	if s&Spread != 0 {
		s |= SpreadLabel
	}
	return s
}
