package fit

// An Operator compares a label with the values of a [Requirement].
type Operator string

// The operators.
const (
	In           Operator = "In"           // the label has one of the values
	NotIn        Operator = "NotIn"        // it has none of them, or is missing
	Exists       Operator = "Exists"       // it is present; no values
	DoesNotExist Operator = "DoesNotExist" // it is missing; no values
	Gt           Operator = "Gt"           // it is an integer above the one value
	Lt           Operator = "Lt"           // it is an integer below the one value
)

// A Requirement is one test of a set of labels.
type Requirement struct {
	Key      string
	Operator Operator
	Values   []string
}

// A NodeTerm matches the nodes that pass all its tests. As in Kubernetes, a term
// with no test matches no node.
type NodeTerm struct {
	Labels   []Requirement
	Names    []string // if not empty, the node has one of these names
	NotNames []string // it has none of these
}

// A NodePreference raises the score of the nodes that its term matches.
type NodePreference struct {
	Weight int // 1 to 100
	Term   NodeTerm
}

// A Constraint restricts a request to the nodes that match one of its terms, for a reason other
// than its own affinity, such as the location of its volume. Spread constraints ignore it.
type Constraint struct {
	Terms  []NodeTerm // an empty list matches no node
	Reason string     // the message of an [Explanation] for the nodes that do not match
}
