package drive

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/workqueue"

	"github.com/snug/snug/kube/internal/live"
	"github.com/snug/snug/kube/internal/marks"
	"github.com/snug/snug/kube/internal/policy"
	"github.com/snug/snug/repack"
)

// nodePatchConcurrency is how many nodes are patched at once.
const nodePatchConcurrency = 8

// nodeMutations maps each action on a node to the change that performs it.
var nodeMutations = map[repack.Action]func(*v1.Node, marks.Value){
	repack.ActionCordon:       cordonNode,
	repack.ActionUncordon:     uncordonNode,
	repack.ActionAvoid:        avoidNode,
	repack.ActionUnavoid:      func(node *v1.Node, value marks.Value) { removeTaint(node, marks.AvoidKey, value) },
	repack.ActionSoftCordon:   softCordonNode,
	repack.ActionSoftUncordon: func(node *v1.Node, value marks.Value) { removeTaint(node, marks.FreeKey, value) },
}

// performNodeSteps performs steps on nodes, with one request for each node, and reports them.
func (r *run) performNodeSteps(ctx context.Context, steps []repack.Step) error {
	actions := map[string][]repack.Action{}
	for _, step := range steps {
		actions[step.Node] = append(actions[step.Node], step.Action)
	}
	err := r.patchNodes(ctx, slices.Sorted(maps.Keys(actions)), func(node *v1.Node) {
		for _, action := range actions[node.Name] {
			nodeMutations[action](node, marks.NewValue(r.id, ""))
		}
	})
	if err == nil {
		r.reportSteps(ctx, nil, steps...)
	}
	return err
}

// patchNodes applies mutate to the named nodes, and returns once the watcher shows the
// changes and propagationDelay has passed.
func (r *run) patchNodes(ctx context.Context, names []string, mutate func(*v1.Node)) error {
	if len(names) == 0 {
		return nil
	}
	versions, err := patchNodesConcurrently(ctx, r.client, names, mutate)
	if err != nil {
		return err
	}
	for i, name := range names {
		if !r.watcher.WaitUntil(ctx, requestTimeout, func(state *live.State) bool { return isNodeCurrent(state.Nodes[name], versions[i]) }) {
			return cmp.Or(context.Cause(ctx), fmt.Errorf("patching node %s: the watch did not show the change within %v", name, requestTimeout))
		}
	}
	live.Sleep(ctx, propagationDelay)
	return nil
}

// patchNodesConcurrently calls [patchObject] for each named node until ctx ends, and returns the versions.
func patchNodesConcurrently(ctx context.Context, client kubernetes.Interface, names []string, mutate func(*v1.Node)) (versions []string, err error) {
	versions, errs := make([]string, len(names)), make([]error, len(names))
	workqueue.ParallelizeUntil(ctx, nodePatchConcurrency, len(names), func(i int) {
		if versions[i], errs[i] = patchObject(ctx, client.CoreV1().Nodes(), names[i], mutate); errs[i] != nil {
			errs[i] = fmt.Errorf("patching node %s: %w", names[i], errs[i])
		}
	})
	return versions, cmp.Or(errs...)
}

// isNodeCurrent reports whether node, which is nil if deleted, has reached the resource
// version that a patch returned. version is empty if the patch found no node.
func isNodeCurrent(node *v1.Node, version string) bool {
	if node == nil || version == "" {
		return node == nil
	}
	// A controller removes the cordon's taint shortly after an uncordon.
	hasCordonTaint := slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == v1.TaintNodeUnschedulable })
	order, err := resourceversion.CompareResourceVersion(node.ResourceVersion, version)
	return err == nil && order >= 0 && (node.Spec.Unschedulable || !hasCordonTaint)
}

// listOccupiedFreedNodes returns the nodes that are marked as freed but have pods other than daemons.
func (r *run) listOccupiedFreedNodes() (names []string, err error) {
	err = r.withView(func(v repack.View, _ *live.State) error {
		names = policy.FindFreedNodes(v.Cluster, v.Options.Item).Occupied
		return nil
	})
	return names, err
}

// dropOccupiedNodes returns freed without the nodes that received a pod just before they
// were cordoned, and returns those to service. A script may delete every node in the result.
func (r *run) dropOccupiedNodes(ctx context.Context, freed []string) ([]string, error) {
	if err := r.patchNodes(ctx, freed, func(*v1.Node) {}); err != nil { // only waits for the watcher
		return nil, err
	}
	occupied, err := r.listOccupiedFreedNodes()
	if err != nil {
		return nil, err
	}
	occupied = slices.DeleteFunc(occupied, func(name string) bool { return !slices.Contains(freed, name) })
	return slices.DeleteFunc(freed, func(name string) bool { return slices.Contains(occupied, name) }), r.patchNodes(ctx, occupied, releaseNode)
}
