package repack

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/checked"
	"github.com/snug/snug/repack/internal/snapshot"
)

// A NodeType is a kind of node that can be added.
type NodeType struct {
	// Name must be non-empty and unique in its list of types.
	Name string

	// Node is the template for nodes of the type. The name and the kubernetes.io/hostname label are
	// set for each node.
	Node fit.Node

	// Price is the price of one node, in any unit, from 0 to 1e9. It is rounded to millionths.
	Price float64

	// Daemons are placed on each new node of the type before any other request.
	Daemons []fit.Shape

	// Max is the maximum number of nodes of the type in one packing or plan; 0 means no limit.
	Max int

	// Quotas are limits that the type shares with every other type that lists the same pointer.
	Quotas []*Quota

	// Pool is the node pool that the nodes join, for a [Planner].
	Pool string

	// Reserved is the system-reserved amount that a node has in addition to its capacity. Only estimates and quotas use it.
	Reserved fit.Resources
}

// A Quota limits the total of the nodes that one packing or plan adds, over all types that list it.
// Examples are a node pool's limits and a cloud account's vCPU quota. Subtract the existing nodes
// yourself: nodes that a plan frees are not credited, because their replacements start first. The
// zero value limits nothing.
type Quota struct {
	// Name identifies the quota in errors.
	Name string

	// Nodes is the maximum number of added nodes; 0 means no limit.
	Nodes int

	// Resources holds the maximum total of each listed resource; 0 allows no node that has the
	// resource. A node counts with its capacity plus [NodeType.Reserved], and each of its GPUs as
	// [gpu.Whole] of its GPU resource.
	Resources fit.Resources
}

// An Addition is a node to be added.
type Addition struct {
	Name string // the type's name and a number; unique in the cluster
	Type string // a [NodeType.Name]
}

// AddTo adds a node of the type with the given name to c and records its daemons, as packers and
// planners assume. After an error c is unchanged.
func (t *NodeType) AddTo(c *fit.Cluster, name string) (fit.NodeID, error) {
	return new(snapshot.NodeFactory).Add(c, &snapshot.NodeType{Name: t.Name, Node: t.Node, Daemons: t.Daemons}, name)
}

// capacityOf returns the amount of resource on one node of the type.
func (t *NodeType) capacityOf(resource string) int64 {
	if count := t.Node.GPUs.Count; count > 0 && resource == cmp.Or(t.Node.GPUResource, fit.GPU) {
		return int64(count) * gpu.Whole
	}
	return t.Node.Capacity[resource]
}

// internalTypes converts types for the internal packages.
func internalTypes(types []NodeType) []snapshot.NodeType {
	converted := make([]snapshot.NodeType, len(types))
	firstRows, rowCount := map[*Quota]int{}, 0
	for i, t := range types {
		c := &converted[i]
		*c = snapshot.NodeType{Name: t.Name, Node: t.Node, Price: t.Price, Daemons: t.Daemons, Max: t.Max, Pool: t.Pool}
		for k, q := range t.Quotas {
			if slices.Contains(t.Quotas[:k], q) {
				continue
			}
			// A quota has one row for its node count, then one for each resource.
			if _, ok := firstRows[q]; !ok {
				firstRows[q], rowCount = rowCount, rowCount+1+len(q.Resources)
			}
			if q.Nodes > 0 {
				c.Quotas = append(c.Quotas, snapshot.QuotaUse{Row: firstRows[q], Amount: 1, Limit: int64(q.Nodes)})
			}
			for j, resource := range slices.Sorted(maps.Keys(q.Resources)) {
				if amount := checked.Sum(t.capacityOf(resource), t.Reserved[resource]); amount > 0 {
					c.Quotas = append(c.Quotas, snapshot.QuotaUse{Row: firstRows[q] + 1 + j, Amount: amount, Limit: q.Resources[resource]})
				}
			}
		}
	}
	return converted
}

// checkTypes returns the first error in types that does not depend on a cluster.
func checkTypes(types []NodeType) error {
	seen := make(map[string]bool, len(types))
	for i := range types {
		t := &types[i]
		switch _, err := snapshot.ToMicro(t.Price); {
		case t.Name == "":
			return fmt.Errorf("%w Types[%d].Name: got \"\", expected a non-empty name", fit.ErrInvalid, i)
		case seen[t.Name]:
			return fmt.Errorf("%w Types[%d].Name: got %q twice, expected unique names", fit.ErrInvalid, i, t.Name)
		case err != nil:
			return fmt.Errorf("%w Price of node type %q: %w", fit.ErrInvalid, t.Name, err)
		case t.Max < 0:
			return fmt.Errorf("%w Max of node type %q: got %d, expected a value >= 0", fit.ErrInvalid, t.Name, t.Max)
		}
		for k, q := range t.Quotas {
			if err := q.validate(); err != nil {
				return fmt.Errorf("%w Quotas[%d] of node type %q: %w", fit.ErrInvalid, k, t.Name, err)
			}
		}
		seen[t.Name] = true
	}
	return nil
}

func (q *Quota) validate() error {
	if q == nil {
		return errors.New("got nil, expected a quota")
	}
	if q.Nodes < 0 {
		return fmt.Errorf("quota %q: got Nodes %d, expected a value >= 0", q.Name, q.Nodes)
	}
	for _, resource := range slices.Sorted(maps.Keys(q.Resources)) {
		if amount := q.Resources[resource]; amount < 0 {
			return fmt.Errorf("quota %q: got Resources[%q] %d, expected a value >= 0", q.Name, resource, amount)
		}
	}
	return nil
}
