package controller

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube"
	"github.com/snug/snug/kube/internal/cli/snapshot"
	"github.com/snug/snug/kube/internal/live"
	"github.com/snug/snug/kube/internal/marks"
	"github.com/snug/snug/kube/internal/policy"
)

// karpenterPoolLabel names the NodePool of a node that Karpenter manages.
const karpenterPoolLabel = "karpenter.sh/nodepool"

// checkPools returns an error if Karpenter consolidates a pool that --pool names or, at the start,
// if none of them exists. A pool without nodes may only have been scaled to zero, which is logged.
func (r *reconciler) checkPools(s *snapshot.Snapshot, state *live.State) error {
	hasKnownPool := r.isValidated || r.options.isDryRun()
	for _, name := range r.options.Pools {
		i := slices.IndexFunc(s.Pools, func(p *snapshot.Pool) bool { return p.Name == name })
		hasKnownPool = hasKnownPool || i >= 0 || state.NodePools[name] != nil
		if i < 0 {
			r.logChange("pool "+name, slog.LevelWarn, "no node is in a pool that --pool names", "pool", name, "pools", s.PoolNames())
		} else if err := checkKarpenter(s.Cluster, s.Pools[i], state); err != nil {
			return err
		}
	}
	if !hasKnownPool {
		return fmt.Errorf("--pool: got %q, expected at least one of the pools %q", r.options.Pools, s.PoolNames())
	}
	return nil
}

// checkKarpenter returns an error if Karpenter consolidates any node of pool, because two
// consolidators would undo each other's work. A NodePool that cannot be read is assumed to
// have Karpenter's defaults, under which it does.
func checkKarpenter(cluster *fit.Cluster, pool *snapshot.Pool, state *live.State) error {
	for id := range pool.Nodes.All() {
		nodePoolName, isManaged := cluster.Label(id, karpenterPoolLabel)
		if !isManaged {
			continue
		}
		var disruption map[string]any
		if nodePool := state.NodePools[nodePoolName]; nodePool != nil {
			disruption, _, _ = unstructured.NestedMap(nodePool.Object, "spec", "disruption") // a malformed field counts as absent
		}
		if disruption["consolidationPolicy"] != "WhenEmpty" && disruption["consolidateAfter"] != "Never" {
			return fmt.Errorf("--pool %s: Karpenter consolidates this pool itself; expected consolidationPolicy WhenEmpty in a readable NodePool %q", pool.Name, nodePoolName)
		}
	}
	return nil
}

// classifyFreedNodes returns those of the freed nodes in pools that have received pods and should
// return to service, and the empty ones that their run left cordoned.
func classifyFreedNodes(state *live.State, freed policy.FreedNodes, pools []string) (occupied, cordoned []string) {
	for _, name := range freed.Occupied {
		// A cordon on a node with pods may be an administrator's, which a release would lift.
		if slices.Contains(pools, state.Pool(name)) && !state.Nodes[name].Spec.Unschedulable {
			occupied = append(occupied, name)
		}
	}
	for _, name := range freed.Empty {
		if slices.Contains(pools, state.Pool(name)) && marks.IsFreedAndCordoned(state.Nodes[name]) {
			cordoned = append(cordoned, name)
		}
	}
	return occupied, cordoned
}

// findNeededNodes returns those of the cordoned nodes that first-fit uses for the
// unschedulable pods, in a copy of the cluster in which they are uncordoned.
func findNeededNodes(state *live.State, cordoned []string) (needed []string, err error) {
	if len(cordoned) == 0 {
		return nil, nil
	}
	pending := slices.DeleteFunc(state.Adapter.Pending(), func(p kube.Pod) bool { return p.Gated || !live.IsPodUnschedulable(state.Pods[p.Key]) })
	if len(pending) == 0 {
		return nil, nil
	}
	var trial fit.Cluster
	state.Adapter.Cluster().CopyTo(&trial)
	for _, resource := range trial.ResourceNames() { // the scheduler knows no headroom
		if err := trial.SetLimit(resource, fit.Limit{}); err != nil {
			return nil, err
		}
	}
	var ids []fit.NodeID
	for _, name := range cordoned {
		id, exists := trial.LookupNode(name)
		if !exists {
			continue
		}
		node, _ := trial.Node(id)
		node.Taints = slices.DeleteFunc(node.Taints, func(t fit.Taint) bool { return t.Key == v1.TaintNodeUnschedulable })
		if err := cmp.Or(trial.UpdateNode(id, node), trial.SetCordoned(id, false)); err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	for _, pod := range pending {
		for _, id := range ids {
			if _, err := trial.Place(pod.Key, pod.Shape, fit.Pick{Node: id}); err == nil {
				needed = append(needed, trial.NodeName(id))
				break
			}
		}
	}
	slices.Sort(needed)
	return slices.Compact(needed), nil
}
