package fit

import (
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/state"
)

// A Request describes a piece of work: a pod, a task or a virtual machine. The
// zero value takes one pod slot, on any node that is neither tainted nor cordoned.
type Request struct {
	// Resources is what the request takes. An amount of zero is never checked, so
	// a node that is overcommitted on CPU still takes a request for memory alone.
	Resources Resources

	// ScoreAs replaces, for the resources that it names, the amounts that the
	// LeastAllocated, MostAllocated and RequestedToCapacityRatio scorers see.
	// Kubernetes scores a container that requests nothing as 100m and 200Mi.
	ScoreAs Resources

	// GPU asks for whole devices, shares of devices, or MIG instances.
	GPU gpu.Request

	// GPUResource is the kind of device to ask for; empty means [GPU].
	GPUResource string

	// NUMA aligns resources and devices to the NUMA nodes of machines that list some.
	NUMA NUMARequest `json:",omitzero"`

	// A node must have the NodeName, if there is one; have all the labels of
	// NodeSelector; match one of the NodeAffinity terms, if there are any; and meet
	// all the Constraints.
	NodeName     string
	NodeSelector map[string]string
	NodeAffinity []NodeTerm
	Constraints  []Constraint

	PreferredNodes []NodePreference
	Tolerations    []Toleration
	Ports          []Port

	// These fields are what the affinity terms and spread constraints of other requests match. A
	// Terminating placement holds its resources, but spread does not count it.
	Namespace       string
	NamespaceLabels map[string]string
	Labels          map[string]string
	Terminating     bool

	// Affinity requires, in the domain of each term, a placement that matches all the terms. If the
	// cluster has no such placement and the request matches the terms itself, any node with the
	// topology keys is feasible.
	Affinity []Term

	// AntiAffinity forbids the domains of placements that any term matches. Once the request is
	// placed, its domain is also forbidden to requests that match.
	AntiAffinity []Term

	Preferred []Preference
	Spread    []Spread

	// Waive lists the rules to skip for this request, and Unchecked the resources whose amounts are
	// not checked. Once placed, the request's amounts still count against other requests.
	Waive     Rule
	Unchecked []string
}

// A Shape is a compiled [Request]. It stays valid as nodes are added and removed, in its cluster
// and in later copies. It is comparable. The zero value identifies no shape.
type Shape state.Handle

// Index returns a small integer for the shape, as [NodeID.Index] does for a node.
func (s Shape) Index() int { return state.Handle(s).Index() }

func (c *Cluster) resolveShape(s Shape) *state.Shape { return c.state().Shape(state.Handle(s)) }

// Compile returns the shape of r, and retains none of r's maps or slices. Equal requests have the
// same shape.
//
// Each call takes a reference, which [Cluster.Forget] releases, and each placement holds one more.
// A shape without references is freed and becomes stale.
func (c *Cluster) Compile(r Request) (Shape, error) {
	var spec state.ShapeSpec
	if err := r.toSpec(&spec); err != nil {
		return Shape{}, err
	}
	s, sibling, err := c.state().Compile(&spec)
	if err != nil {
		return Shape{}, err
	}
	if isNew := s.Spec.Request == nil; isNew {
		s.Spec.Request = r.retainFor(s, sibling)
	}
	return Shape(s.Handle), nil
}

// Forget releases the reference taken by one call of Compile. It returns [ErrStale] if none is
// left. The shape stays valid while it has placements, or while an open checkpoint could restore
// one; a copy of the cluster has no open checkpoint.
func (c *Cluster) Forget(s Shape) error {
	shape := c.resolveShape(s)
	return errorIfStale(shape != nil && c.state().ReleaseShape(shape))
}

// Request returns a request that compiles to s, or false if s is stale. It
// allocates maps and slices that the caller may change.
func (c *Cluster) Request(s Shape) (Request, bool) {
	if shape := c.resolveShape(s); shape != nil {
		return requestOf(shape).clone(), true
	}
	return Request{}, false
}
