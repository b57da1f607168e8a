package fit

// A Port is a host port that a placement reserves. Two ports conflict if they have the same number
// and protocol, and either the same IP or a wildcard IP.
type Port struct {
	Number   int    // 1 to 65535
	Protocol string // empty means "TCP"
	IP       string // empty or "0.0.0.0" means every address
}

// A Term is a pod affinity term. It selects placements, and defines their topology domain: two
// placements are near each other if their nodes have the same value of the label TopologyKey.
type Term struct {
	// Selector tests [Request.Labels]. An empty one matches every placement.
	Selector []Requirement

	TopologyKey string

	// The term covers the listed Namespaces, the namespaces whose labels match a non-empty
	// NamespaceSelector, or all namespaces. If none of the three is set, it covers the namespace of
	// its own request.
	Namespaces        []string
	NamespaceSelector []Requirement
	AllNamespaces     bool
}

// A Preference raises a node's score for each placement in the node's domain that Term selects, or
// lowers it if Weight is negative. It is symmetric: once placed, a request also affects the scores
// of later requests that its Term selects.
type Preference struct {
	Weight int // -100 to 100, but not 0
	Term   Term
}

// A Spread is a topology spread constraint. It balances placements across domains, the groups of
// nodes that share a value of the label TopologyKey. Full and cordoned nodes still form domains. A
// node that lacks the key of any hard constraint is infeasible.
type Spread struct {
	// Selector picks the placements to count, among those in the request's
	// namespace that are not terminating. As in Kubernetes, an empty one counts none.
	Selector []Requirement

	TopologyKey string

	// MaxSkew, at least 1, is the maximum difference between a domain's count and the minimum count.
	MaxSkew int

	// With fewer domains than MinDomains, the minimum count is taken to be 0.
	MinDomains int

	// Soft makes the constraint affect scores only.
	Soft bool

	// KeyOptional, for a soft constraint, scores a node that lacks the key by the other constraints.
	// Without it, such a node scores 0. Kubernetes' built-in default constraints behave this way.
	KeyOptional bool

	// Only the nodes that match the request's NodeSelector and NodeAffinity count toward domains,
	// unless IgnoreNodeAffinity is set. HonorTaints also excludes the nodes with a NoSchedule or
	// NoExecute taint that the request does not tolerate.
	IgnoreNodeAffinity, HonorTaints bool
}
