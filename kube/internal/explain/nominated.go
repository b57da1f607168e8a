package explain

import (
	"errors"
	"fmt"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/kube/internal/cache"
)

// findNominatedRejections returns the reasons of each node that rejects shape, the request
// of pod, once the pods that are nominated to that node are added to it. As in
// kube-scheduler, only other pods of equal or higher priority count, and only on their own node.
func (e *Explainer) findNominatedRejections(pod *cache.Pod, shape fit.Shape) (map[fit.NodeID][]fit.Reason, error) {
	cluster, priority := e.cache.Cluster, e.cache.PriorityOf(pod)
	rejections := map[fit.NodeID][]fit.Reason{}
	for node, nominated := range e.cache.NominatedPods() {
		nominated = slices.DeleteFunc(nominated, func(other *cache.Pod) bool { return other == pod || e.cache.PriorityOf(other) < priority })
		if len(nominated) == 0 {
			continue
		}
		var err error
		var explanation fit.Explanation
		checkpoint := cluster.Checkpoint()
		for _, other := range nominated {
			_, recordErr := cluster.Record(other.Key, other.Group.Shape, fit.Pick{Node: node.ID})
			err = errors.Join(err, recordErr)
		}
		cluster.ExplainNode(&explanation, shape, node.ID)
		if err = errors.Join(err, cluster.Rollback(checkpoint)); err != nil {
			return nil, fmt.Errorf("adding the pods nominated to node %q: %w", cluster.NodeName(node.ID), err)
		}
		if explanation.Available == 0 {
			rejections[node.ID] = explanation.Reasons
		}
	}
	return rejections, nil
}

// excludeNodes returns a shape like that of request that fits none of the keys of nodes.
// The caller must release it.
func (e *Explainer) excludeNodes(request fit.Request, nodes map[fit.NodeID][]fit.Reason) (fit.Shape, error) {
	var names []string
	for id := range nodes {
		names = append(names, e.cache.Cluster.NodeName(id))
	}
	if len(names) > 0 {
		request.Constraints = append(request.Constraints, fit.Constraint{Terms: []fit.NodeTerm{{NotNames: names}}, Reason: "node(s) were reserved for nominated pods"})
	}
	return e.cache.Cluster.Compile(request)
}
