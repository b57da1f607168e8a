package fit

import (
	"fmt"
	"slices"

	"github.com/snug/snug/internal/state"
)

// Resources maps non-empty resource names to non-negative amounts.
type Resources map[string]int64

// Predefined resource names.
const (
	// Pods counts placements. Each takes one, unless its request says otherwise.
	Pods = "pods"

	// GPU is the default name under which devices count as a resource, in thousandths
	// of a device.
	//
	// A name counts either devices, as a GPUResource, or a plain amount, as in
	// [Node.Capacity] and [Request.Resources]. Using it the other way is [ErrInvalid]
	// for as long as any node, shape or limit mentions it, even the node being
	// updated.
	GPU = "nvidia.com/gpu"
)

// A Limit says how far a resource may be filled. A field of zero is not set.
type Limit struct {
	// Overcommit scales capacity, for fitting, scoring and measuring alike. It is
	// a percentage up to 1,000,000: 400 lets requests reach four times the
	// capacity. Devices cannot be overcommitted.
	Overcommit int

	// Ceiling keeps headroom. It is a percentage up to 100: nothing fits that would take the node's
	// requests above that part of its scaled capacity, or its usage above that part of its real
	// capacity. Scores ignore it, and a request can skip it with [RuleHeadroom].
	//
	// Usage comes from [Cluster.SetUsage] and [Cluster.SetPlacementUsage]. A placement without a
	// measurement counts as using its request divided by Overcommit.
	Ceiling int

	// UsageCeiling, if set, replaces Ceiling for usage. Set it alone to limit usage while requests
	// may fill the node.
	UsageCeiling int `json:",omitzero"`
}

const maxOvercommit = 1_000_000

func (l Limit) validate(resource string) error {
	switch {
	case resource == "":
		return fmt.Errorf("%w Limit: the resource has no name", ErrInvalid)
	case l.Overcommit < 0 || l.Overcommit > maxOvercommit:
		return fmt.Errorf("%w Overcommit of %q: got %d%%, expected 0 to %d", ErrInvalid, resource, l.Overcommit, maxOvercommit)
	case l.Ceiling < 0 || l.Ceiling > 100:
		return fmt.Errorf("%w Ceiling of %q: got %d%%, expected 0 to 100", ErrInvalid, resource, l.Ceiling)
	case l.UsageCeiling < 0 || l.UsageCeiling > 100:
		return fmt.Errorf("%w UsageCeiling of %q: got %d%%, expected 0 to 100", ErrInvalid, resource, l.UsageCeiling)
	}
	return nil
}

// SetLimit sets the limit on a resource for all nodes, present and future, that
// do not override it in [Node.Limits]. The zero Limit removes it.
func (c *Cluster) SetLimit(resource string, l Limit) error {
	if err := l.validate(resource); err != nil {
		return err
	}
	return c.state().SetLimit(resource, state.Limit(l))
}

// Limit returns what [Cluster.SetLimit] last set for a resource, or the zero Limit.
// A node's own limits are in [Cluster.Node].
func (c *Cluster) Limit(resource string) Limit { return Limit(c.state().Limit(resource)) }

// A Balance is the account of one resource on one node.
type Balance struct {
	Capacity  int64 // after overcommit, less what is unused of unhealthy GPUs; MaxInt32 for unlimited Pods
	Requested int64 // by the node's placements, which may be more than Capacity
	Measured  int64 // the usage that measurements account for; 0 if there are none
	Room      int64 // the available amount: the largest request that fits; negative above a ceiling
}

// Balance returns the account of a resource on a node: zeros if either is unknown.
// It does not allocate.
func (c *Cluster) Balance(id NodeID, resource string) Balance {
	node, r := c.nodeIndex(id), c.state().ResourceIndex(resource)
	if node == state.None || r == state.None {
		return Balance{}
	}
	col := c.state().Column(r)
	return Balance{col.Capacity[node], col.Used[node], col.Measured(node), col.Available[node]}
}

// ResourceNames returns, sorted, the names of the resources that any node, shape
// or limit mentions. [Pods] is among them once anything has been added.
func (c *Cluster) ResourceNames() []string {
	var names []string
	for r := range c.state().ResourceSpan() {
		if name := c.state().ResourceName(r); name != "" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// validate returns an error for the first invalid entry in alphabetical order. It does not allocate
// if all entries are valid.
func (r Resources) validate(field string) error {
	invalid, found := "", false
	for name, amount := range r {
		if (name == "" || amount < 0) && (!found || name < invalid) {
			invalid, found = name, true
		}
	}
	switch {
	case !found:
		return nil
	case invalid == "":
		return fmt.Errorf("%w %s: a resource has no name", ErrInvalid, field)
	}
	return fmt.Errorf("%w %s: %q is negative (%d)", ErrInvalid, field, invalid, r[invalid])
}
