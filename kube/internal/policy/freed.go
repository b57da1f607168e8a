package policy

import (
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/marks"
	"github.com/snug/snug/repack"
)

// freedPoolSuffix moves a freed node into a pool of its own. No label value contains a space.
const freedPoolSuffix = " (freed)"

// FreedNodes are the nodes that carry the mark of a finished run, by name and sorted.
type FreedNodes struct {
	// Empty nodes hold only daemons, and wait for an autoscaler or an operator to remove them.
	Empty []string

	// Occupied nodes have received pods since they were freed, and should lose the mark.
	Occupied []string
}

// FindFreedNodes returns the freed nodes of cluster. describeItem identifies daemons; if
// it is nil, there are none.
func FindFreedNodes(cluster *fit.Cluster, describeItem func(fit.Placement) repack.Item) (freed FreedNodes) {
	for id := range cluster.Nodes() {
		node, _ := cluster.Node(id)
		if !slices.ContainsFunc(node.Taints, func(t fit.Taint) bool { return marks.IsPersistent(t.Key, t.Value) }) {
			continue
		}
		if slices.ContainsFunc(slices.Collect(cluster.Placements(id)), func(p fit.Placement) bool { return describeItem == nil || !describeItem(p).Daemon }) {
			freed.Occupied = append(freed.Occupied, node.Name)
		} else {
			freed.Empty = append(freed.Empty, node.Name)
		}
	}
	slices.Sort(freed.Empty)
	slices.Sort(freed.Occupied)
	return freed
}

// ExcludeFreedNodes changes o so that a consolidation treats the named nodes as removed:
// it does not free them again, moves no pod onto them, and does not count them toward
// the size of their pools. The node sets in o are replaced, not modified.
func ExcludeFreedNodes(o *repack.PlanOptions, cluster *fit.Cluster, names []string) {
	if len(names) == 0 {
		return
	}
	freed, candidates, unwanted := new(fit.NodeSet), new(fit.NodeSet), new(fit.NodeSet)
	for _, name := range names {
		id, _ := cluster.LookupNode(name)
		freed.Add(id)
	}
	for id := range cluster.Nodes() {
		if !freed.Has(id) && (o.Candidates == nil || o.Candidates.Has(id)) {
			candidates.Add(id)
		}
		if freed.Has(id) || o.Unwanted != nil && o.Unwanted.Has(id) {
			unwanted.Add(id)
		}
	}
	describeHost := o.Host
	o.Candidates, o.Unwanted = candidates, unwanted
	o.Host = func(id fit.NodeID) (host repack.Host) {
		if describeHost != nil {
			host = describeHost(id)
		}
		if freed.Has(id) {
			host.Pool += freedPoolSuffix
		}
		return host
	}
}

// ExcludeFreedNodes applies [ExcludeFreedNodes] to r, unless its policy makes room, for
// which freed nodes are valid destinations. It returns the freed nodes.
func (r *Rules) ExcludeFreedNodes() FreedNodes {
	cluster := r.cluster
	freed := FindFreedNodes(cluster, r.Options.Item)
	if r.policy.Target.Key == "" {
		ExcludeFreedNodes(&r.Options, cluster, freed.Empty)
		for _, name := range freed.Empty {
			id, _ := cluster.LookupNode(name)
			r.ExcludedNodes[id] = "was freed by an earlier run"
		}
	}
	return freed
}

// DisableHandover changes o so that no item can be handed over.
func DisableHandover(o *repack.PlanOptions) {
	if describeItem := o.Item; describeItem != nil {
		o.Item = func(placement fit.Placement) repack.Item {
			item := describeItem(placement)
			item.Handover = false
			return item
		}
	}
}
