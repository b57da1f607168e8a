package htmlreport

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/cli/planner"
	"github.com/snug/snug/kube/internal/cli/printer"
	"github.com/snug/snug/kube/internal/cli/snapshot"
	"github.com/snug/snug/repack"
)

// A nodeAllocation holds the requests on one node before and after a plan, in display units.
type nodeAllocation struct {
	Name, Pool string
	IsFreed    bool
	IsAdded    bool

	capacity, before, after printer.Amounts
}

// Before and After describe the allocation of each resource, as in "cpu 40%, memory 25%".
func (n *nodeAllocation) Before() string { return n.describeAllocation(n.before) }
func (n *nodeAllocation) After() string  { return n.describeAllocation(n.after) }

func (n *nodeAllocation) describeAllocation(requested printer.Amounts) string {
	var resources, parts []string
	for name, capacity := range n.capacity {
		if capacity > 0 {
			resources = append(resources, name)
		}
	}
	for _, name := range printer.SortResources(resources) {
		parts = append(parts, printer.ShortName(name)+" "+printer.FormatPercent(requested[name], n.capacity[name]))
	}
	return strings.Join(parts, ", ")
}

// computeShare returns the largest allocated fraction of any of resources, at most 1.
func (n *nodeAllocation) computeShare(requested printer.Amounts, resources []string) (share float64) {
	for _, name := range resources {
		if n.capacity[name] > 0 {
			share = max(share, requested[name]/n.capacity[name])
		}
	}
	return min(share, 1)
}

func (n *nodeAllocation) addRequests(amounts printer.Amounts) {
	for name, amount := range amounts {
		n.after[name] += amount
	}
}

// computeAllocations returns the allocation of every node in a pool, and of the nodes that
// plan adds from types, by node name. plan may be nil.
func computeAllocations(s *snapshot.Snapshot, plan *planner.Plan, types []repack.NodeType) (_ map[string]*nodeAllocation, err error) {
	resources := s.MainResources()
	readAmounts := func(id fit.NodeID) (capacity, requested printer.Amounts) {
		capacity, requested = printer.Amounts{}, printer.Amounts{}
		for _, name := range resources {
			balance := s.Cluster.Balance(id, name)
			capacity[name], requested[name] = s.ToDisplayUnits(name, float64(balance.Capacity)), s.ToDisplayUnits(name, float64(balance.Requested))
		}
		return capacity, requested
	}
	nodes := map[string]*nodeAllocation{}
	for _, pool := range s.Pools {
		for id := range pool.Nodes.All() {
			n := &nodeAllocation{Name: s.Cluster.NodeName(id), Pool: pool.Name}
			n.capacity, n.before = readAmounts(id)
			_, n.after = readAmounts(id)
			nodes[n.Name] = n
		}
	}
	if plan == nil {
		return nodes, nil
	}

	// The plan is replayed inside a checkpoint, because only the cluster knows what a fraction of a device amounts to.
	checkpoint := s.Cluster.Checkpoint()
	defer func() { err = errors.Join(err, s.Cluster.Rollback(checkpoint)) }()
	for _, added := range plan.Source.Added {
		if i := slices.IndexFunc(types, func(t repack.NodeType) bool { return t.Name == added.Type }); i >= 0 {
			id, err := types[i].AddTo(s.Cluster, added.Name)
			if err != nil {
				return nil, fmt.Errorf("adding node %q: %w", added.Name, err)
			}
			n := &nodeAllocation{Name: added.Name, IsAdded: true}
			n.capacity, n.after = readAmounts(id)
			nodes[n.Name] = n
		}
	}
	for _, addition := range plan.Add {
		for _, name := range addition.Names {
			if n := nodes[name]; n != nil {
				n.Pool = addition.Pool
			}
		}
	}
	for _, move := range plan.Source.Moves {
		source, placement := nodes[move.From], move.Placement
		info, exists := s.Cluster.Placement(placement)
		if !exists || source == nil {
			return nil, fmt.Errorf("the plan moves %q from node %q, where it is not", move.ID, move.From)
		}
		_, moved := readAmounts(info.Node)
		if err := s.Cluster.Release(placement); err != nil {
			return nil, err
		}
		_, remaining := readAmounts(info.Node)
		for name := range moved {
			moved[name] -= remaining[name]
			source.after[name] = max(0, source.after[name]-moved[name])
		}
		if destination := nodes[move.To]; destination != nil {
			destination.addRequests(moved)
		}
	}
	if plan.For == nil {
		for _, name := range plan.Freed {
			nodes[name].IsFreed = true
		}
		return nodes, nil
	}
	for key, node := range plan.For.Nodes {
		if pod, exists := s.Adapter.Pod(key); exists && nodes[node] != nil {
			nodes[node].addRequests(s.RequestedAmounts(pod.Shape))
		}
	}
	return nodes, nil
}

// A column is one node in a chart that is 100 units high.
type column struct {
	Node   *nodeAllocation
	Height int
}

// Y returns the coordinate of the column's top.
func (c column) Y() int { return 100 - c.Height }

// sortColumns returns a column for each node, the fullest first and the freed nodes last.
func sortColumns(nodes []*nodeAllocation, resources []string, isAfterPlan bool) (columns []column) {
	for _, n := range nodes {
		switch {
		case !isAfterPlan && !n.IsAdded:
			columns = append(columns, column{n, int(100*n.computeShare(n.before, resources) + 0.5)})
		case isAfterPlan && !n.IsFreed:
			columns = append(columns, column{n, int(100*n.computeShare(n.after, resources) + 0.5)})
		}
	}
	slices.SortStableFunc(columns, func(a, b column) int { return cmp.Compare(b.Height, a.Height) })
	for _, n := range nodes {
		if isAfterPlan && n.IsFreed {
			columns = append(columns, column{n, 100})
		}
	}
	return columns
}
